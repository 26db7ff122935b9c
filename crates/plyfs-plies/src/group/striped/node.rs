//! What a node does differently when its file is striped.

use super::file::Handle;
use super::overlay::Overlay;
use super::{OpenPiece, State, Striped, header, read};
use crate::group::node::GroupNode;
use crate::group::overwrite::Piece;
use crate::group::quorum::Answers;
use crate::group::slot::Link;
use plyfs_core::{Access, Attr, Errno, File, Result};
use std::sync::Arc;
use std::sync::atomic::Ordering;

impl GroupNode {
    pub(super) fn striped(&self, access: Access) -> Result<Arc<Striped>> {
        let contents = self.contents.as_ref().ok_or(Errno::INVAL)?;
        // Keeps a second opener out, without holding up those who only ask for the length.
        let _order = self.order.write();
        if let Some(open) = contents.lock().open.upgrade() {
            return Ok(open);
        }
        let open = Striped::open(self, access)?;
        let mut contents = contents.lock();
        (contents.open, contents.len) = (Arc::downgrade(&open), Some(open.state.read().len()));
        Ok(open)
    }

    pub(in crate::group) fn open_striped(&self, access: Access) -> Result<Arc<dyn File>> {
        Ok(Arc::new(Handle { striped: self.striped(access)?, access }))
    }

    pub(in crate::group) fn open_new_striped(&self, files: Answers<Arc<dyn File>>) -> Result<Arc<dyn File>> {
        let access = Access::Write;
        let pieces = files.into_iter().map(|(link, file)| OpenPiece {
            link: link.id,
            access,
            file: Some(file),
            serial: None,
        });
        let new = Striped::new(
            self,
            pieces.collect(),
            State { header: None, tail_clean: true, dense: true },
            Overlay::default(),
        )?;
        let _order = self.order.write();
        let mut contents = self.contents.as_ref().ok_or(Errno::INVAL)?.lock();
        let striped = contents.open.upgrade().unwrap_or(new);
        contents.open = Arc::downgrade(&striped);
        contents.len.get_or_insert(0);
        contents.made_in = self.shared.names_synced.load(Ordering::Relaxed);
        Ok(Arc::new(Handle { striped, access }))
    }

    /// What the member at `index` should hold.
    pub(in crate::group) fn striped_piece(&self, index: usize) -> Result<Box<dyn Piece>> {
        Ok(Box::new(read::Expected { striped: self.striped(Access::Read)?, index }))
    }

    /// Whether neither the content nor the name of this file has been promised to outlast a power cut.
    pub(super) fn is_unpromised(&self) -> bool {
        let synced = self.shared.names_synced.load(Ordering::Relaxed);
        self.contents.as_ref().is_some_and(|contents| contents.lock().made_in == synced)
    }

    pub(super) fn is_fresh(&self) -> bool {
        let settled = self.shared.settled.load(Ordering::Relaxed);
        self.contents.as_ref().is_some_and(|contents| contents.lock().fresh_in == settled)
    }

    /// The attributes of the file, from those of a piece. If its length cannot be had, opening it will say why.
    pub(in crate::group) fn whole(&self, attr: Attr) -> Attr {
        let (Some(contents), code) = (&self.contents, self.shared.scheme.code()) else { return attr };
        let known = contents.lock().len;
        let from_lead = || {
            if self.shared.is_unsettled() {
                return None;
            }
            let claim = if attr.size == 0 {
                Ok(header::Claim::EMPTY)
            } else {
                self.shared.first(|link| header::examine(&*self.part(link)?.open(Access::Read)?))
            };
            let len = claim.ok()?.len(&**code)?;
            Some(*contents.lock().len.get_or_insert(len))
        };
        let from_all = || self.striped(Access::Read).ok().and_then(|_| contents.lock().len);
        let size = known.or_else(from_lead).or_else(from_all).unwrap_or(attr.size);
        Attr { size, blocks: attr.blocks.saturating_mul(code.data() as u64), ..attr }
    }

    /// After a name has gone, has the journal let go of the file, which may be all that keeps its room.
    pub(in crate::group) fn release_contents(&self) {
        let open = self.contents.as_ref().and_then(|contents| contents.lock().open.upgrade());
        if let Some(open) = open.filter(|_| self.state.lock().nameless) {
            open.remember(|contents| contents.orphaned = Some(open.overlay.clone()));
            self.shared.journal.lock().release(&open);
        }
    }

    /// Whether an entry is only what a crash or a failure has left on too few members, for recovery to remove.
    pub(in crate::group) fn is_fragment(&self, name: &std::ffi::OsStr) -> bool {
        let lacks = |link: &&Arc<Link>| {
            self.part(link).and_then(|part| part.lookup(name)).is_err_and(|error| error.is(Errno::NOENT))
        };
        let links = self.shared.active();
        links.len() - links.iter().filter(lacks).count() < self.shared.scheme.needed()
    }
}
