//! Files under a [`Code`](super::Code): each member holds a *piece*, a header page and then one page of each stripe.
//!
//! The pages of a stripe only make sense together, and no two members are written at the same instant. So what
//! overwrites a stripe goes to the journal first. A file is *fresh* while nothing of it has been made durable
//! since it was empty. Its entries are applied at once, which is enough for a kill, and what lies beyond its end
//! needs none. Every other file has all its changes journalled, and applied only once the journal is durable.

mod entry;
mod examined;
mod file;
mod header;
mod journal;
mod leftovers;
mod length;
mod node;
mod overlay;
mod pieces;
mod read;
mod reconcile;
mod recovery;
mod rename;
mod write;

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use plyfs_core::{Access, Errno, Error, File, Result};

pub(super) use self::examined::Examined;
use self::examined::Rewritten;
use self::header::Header;
pub(super) use self::journal::{Journal, journal_name};
use self::overlay::Overlay;
use super::holders::is_among;
use super::node::GroupNode;
use super::slot::Link;
use super::{Code, PAGE_LEN};
use crate::faults::is_fault;

/// What a file's node remembers between opens.
#[derive(Default)]
pub(super) struct Contents {
    open: Weak<Striped>,
    len: Option<u64>,
    /// The group's count of settlings when the file was last empty, or 0 if it has been synced since.
    fresh_in: u64,
    /// The group's count of synced names when the file was made, or 0 if it has been synced since.
    made_in: u64,
    /// The changes that were waiting when it lost its last name. Whoever still has the node may open it again.
    orphaned: Option<Arc<Mutex<Overlay>>>,
}

/// An open file. All its handles share one, and the journal holds it while it has changes to apply.
pub(super) struct Striped {
    node: Arc<GroupNode>,
    code: Arc<dyn Code>,
    /// Shared by reads, and held alone by changes. The journal never takes it.
    state: RwLock<State>,
    pieces: Mutex<Vec<OpenPiece>>,
    overlay: Arc<Mutex<Overlay>>,
    /// The repairs that are building a new piece, and must hear of every change.
    watchers: Mutex<Vec<Weak<Rewritten>>>,
}

#[derive(Default)]
struct State {
    /// `None` while the file is empty.
    header: Option<Header>,
    /// Whether all that the pieces hold beyond the length is known to be zero.
    tail_clean: bool,
    /// Whether every stripe is known to have its room.
    dense: bool,
}

struct OpenPiece {
    link: u64,
    access: Access,
    /// `None` stands for a piece that is not of this file, or not whole.
    file: Option<Arc<dyn File>>,
    serial: Option<u64>,
}

impl State {
    fn len(&self) -> u64 {
        self.header.map_or(0, |header| header.len)
    }
}

impl Striped {
    fn new(node: &GroupNode, pieces: Vec<OpenPiece>, state: State, overlay: Overlay) -> Result<Arc<Self>> {
        let code = node.shared.scheme.code().clone();
        let orphaned = node.contents.as_ref().and_then(|contents| contents.lock().orphaned.clone());
        let overlay = orphaned.unwrap_or_else(|| Arc::new(Mutex::new(overlay)));
        let state = State { header: overlay.lock().header.or(state.header), ..state };
        Ok(node.shared.open_files.add(Self {
            node: node.arc(),
            code,
            state: RwLock::new(state),
            pieces: Mutex::new(pieces),
            overlay,
            watchers: Mutex::default(),
        }))
    }

    /// Opens every piece, and goes by the header that enough of them bear out.
    fn open(node: &GroupNode, access: Access) -> Result<Arc<Self>> {
        let (shared, mut first_error) = (&node.shared, None);
        let mut found = Vec::new();
        for link in shared.active().iter() {
            let open = |part: Arc<dyn plyfs_core::Node>| {
                part.open(access).and_then(|file| Ok((header::examine(&*file)?, file)))
            };
            match node.part(link).and_then(open) {
                Ok((claim, file)) => found.push((link.id, Some((claim, file)))),
                Err(error) if is_fault(&error) || error.is(crate::faults::UNCONCERNED) => {
                    shared.suspect(link);
                    found.push((link.id, None));
                    first_error.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        let unsettled = shared.is_unsettled() && shared.access == Access::Read;
        let mut claims: Vec<_> =
            found.iter().map(|(_, piece)| piece.as_ref().map(|(claim, _)| *claim)).collect();
        let code = shared.scheme.code();
        let overlay = if unsettled {
            shared.journal.lock().unapplied.foresee(&**code, &mut claims)
        } else {
            Overlay::default()
        };
        let (header, valid) = match header::elect(&**code, &claims) {
            Some(elected) => elected,
            // Recovery will empty it.
            None if unsettled => (None, vec![true; claims.len()]),
            None => {
                return Err(first_error
                    .filter(|error| error.is(Errno::IO))
                    .or(shared.halted.get().cloned())
                    .unwrap_or_else(|| Error::damage("too few stores have a whole piece of the file")));
            }
        };
        let pieces = found.into_iter().zip(valid).map(|((link, piece), valid)| {
            let file = piece.filter(|_| valid).map(|(_, file)| file);
            OpenPiece { link, access, file, serial: None }
        });
        Self::new(node, pieces.collect(), State { header, ..State::default() }, overlay)
    }

    /// The piece in one member, open at least for `access`.
    fn piece(&self, link: &Link, access: Access) -> Result<Arc<dyn File>> {
        let mut pieces = self.pieces.lock();
        match pieces.iter().find(|piece| piece.link == link.id) {
            Some(OpenPiece { file: Some(file), access: held, .. }) if *held >= access => {
                return Ok(file.clone());
            }
            Some(OpenPiece { file: None, .. }) => {
                self.node.part(link)?;
                return Err(Error::new(Errno::STALE, "its piece of a file is damaged"));
            }
            _ => {}
        }
        let file = self.node.part(link)?.open(access)?;
        pieces.retain(|piece| piece.link != link.id);
        pieces.push(OpenPiece { link: link.id, access, file: Some(file.clone()), serial: None });
        Ok(file)
    }

    /// The number by which recovery can find the piece even if its change of ctime was lost.
    fn serial(&self, link: &Link) -> Result<u64> {
        if let Some(serial) =
            self.pieces.lock().iter().find(|piece| piece.link == link.id).and_then(|piece| piece.serial)
        {
            return Ok(serial);
        }
        let serial = self.node.part(link)?.attr()?.serial;
        self.pieces
            .lock()
            .iter_mut()
            .filter(|piece| piece.link == link.id)
            .for_each(|piece| piece.serial = Some(serial));
        Ok(serial)
    }

    fn stripe_len(&self) -> u64 {
        self.code.stripe_len()
    }

    fn remember(&self, change: impl FnOnce(&mut Contents)) {
        if let Some(contents) = &self.node.contents {
            change(&mut contents.lock());
        }
    }

    /// Closes the pieces in members that have gone.
    pub(super) fn keep_only(&self, links: &[Arc<Link>]) {
        let gone = |piece: &mut OpenPiece| piece.file.is_some() && !is_among(piece.link, links);
        let _gone: Vec<_> = self.pieces.lock().extract_if(.., gone).collect();
    }
}
