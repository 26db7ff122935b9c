//! Recovery from a crash: seals each file that was in flight as it is now, so that its note can go.
//!
//! Such files read correctly without it. But until their note has gone, a cut or a zeroed block would pass for the
//! crash's doing. A note does not list its files, so recovery looks at both ends of every file.

use std::ffi::OsStr;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::node::ContentNode;
use super::note::Note;
use super::scan::search_back;
use super::state::State;
use super::{Content, block, layout, spare};
use crate::{Access, DirEntry, Errno, Error, Finding, Inspect, Kind, Node, Result, downcast, tree};

/// Keeps a recovery from missing a file that moves to where it has already been.
#[derive(Default)]
pub(super) struct Recovery {
    /// Held throughout a recovery.
    running: Mutex<()>,
    /// Held alone while a file is recovered. An inspection reads past the file's own lock, and so shares this.
    pub(super) resealing: RwLock<()>,
    /// Shared by the calls that move an entry, until they have reported it.
    moving: RwLock<()>,
    /// `None` unless a recovery is under way.
    moved: Mutex<Option<Vec<Result<Arc<dyn Node>>>>>,
}

impl Recovery {
    /// Runs a call that may put a node at each of `places`.
    pub(super) fn moving<T>(&self, places: &[(&ContentNode, &OsStr)], call: impl FnOnce() -> T) -> T {
        let _moving = self.moving.read();
        let result = call();
        if self.moved.lock().is_some() {
            let found = places.iter().map(|(directory, name)| Ok(directory.lookup(name)?.node));
            let found: Vec<_> = found.collect();
            if let Some(moved) = &mut *self.moved.lock() {
                moved.extend(found);
            }
        }
        result
    }

    fn take_moved(&self) -> Vec<Result<Arc<dyn Node>>> {
        let _moving = self.moving.write();
        self.moved.lock().as_mut().map(std::mem::take).unwrap_or_default()
    }
}

/// Whether an error is that of one entry which a recovery can do nothing for.
fn is_beyond_help(error: &Error) -> bool {
    error.is_damage() || [Errno::NOENT, Errno::STALE, Errno::PROTO].contains(&error.errno())
}

impl Content {
    fn broken_notes(&self) -> Result<Vec<Arc<Note>>> {
        let mut notes = Vec::new();
        for (key, _) in self.ring.keys().list.iter() {
            notes.extend(self.notes.broken(*key)?);
        }
        Ok(notes)
    }

    /// Whether a crash in this very store has left work that can be done with the keys at hand.
    pub(super) fn is_recovery_due(&self) -> bool {
        let is_due = self.broken_notes().is_ok_and(|notes| notes.iter().any(|note| note.is_from_here));
        is_due && self.ring.is_complete()
    }

    /// Recovers from the crashes in this store. Only on request does it touch notes from `elsewhere`, whose writer
    /// may be at work, and its files on their way. It gives up as soon as `go_on` fails.
    pub(super) fn recover(self: &Arc<Self>, elsewhere: bool, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        let _running = self.recovery.running.lock();
        let (mut notes, keys) = (self.broken_notes()?, self.ring.keys().generation);
        notes.retain(|note| note.is_from_here || elsewhere);
        // Without some key, a directory is hidden, and with it any file that lies inside.
        let Some(note) = notes.first().filter(|_| self.ring.is_complete()) else { return Ok(()) };
        note.check_writable()?;
        *self.recovery.moved.lock() = Some(Vec::new());
        let walked = self.walk(&notes, go_on);
        let _left = self.recovery.moved.lock().take();
        walked?;
        if self.ring.keys().generation != keys {
            return Err(Error::new(Errno::AGAIN, "the keys have changed"));
        }
        self.child.settle()?;
        self.notes.discard(&notes)
    }

    fn walk(self: &Arc<Self>, notes: &[Arc<Note>], go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        let mut waiting: Vec<Result<Arc<dyn Node>>> = vec![Ok(self.wrap(self.child.root()))];
        waiting.extend(tree::optional(self.private(Access::Read)).transpose());
        let mut outcome = Ok(());
        let mut record = |result: Result<()>| match result {
            Err(error) if !is_beyond_help(&error) => outcome = Err(error),
            _ => {}
        };
        while !waiting.is_empty() {
            while let Some(node) = waiting.pop() {
                match node.and_then(|node| Ok((visit(&*node, notes)?, node))) {
                    Err(error) => record(Err(error)),
                    Ok((entries, directory)) => {
                        for DirEntry { name, kind } in entries {
                            go_on()?;
                            let node = directory.lookup(&name).map(|found| found.node);
                            match kind {
                                Kind::Directory => waiting.push(node),
                                _ => record(node.and_then(|node| visit(&*node, notes)).map(drop)),
                            }
                        }
                    }
                }
            }
            waiting = self.recovery.take_moved();
        }
        outcome
    }

    /// What an inspection of the top directory has to say of the notes.
    pub(super) fn inspect_notes(self: &Arc<Self>, how: Inspect) -> Result<Option<Finding>> {
        if how == Inspect::Glance || self.broken_notes()?.is_empty() {
            return Ok(None);
        }
        let mut finding = Finding::notice(
            "files were being written when a mount crashed or this folder was copied, so they may be incomplete",
        );
        if how == Inspect::Repair && self.ring.is_complete() {
            self.recover(true, &|| Ok(()))?;
            finding.repair = Some("recorded their lengths as they are".into());
        }
        Ok(Some(finding))
    }
}

/// Recovers a file, or lists a directory.
fn visit(node: &dyn Node, notes: &[Arc<Note>]) -> Result<Vec<DirEntry>> {
    let node = downcast::<ContentNode>(node)?;
    match node.kind() {
        Kind::Directory => node.list(),
        Kind::File if !node.is_plain() => recover_file(node, notes).map(|()| Vec::new()),
        _ => Ok(Vec::new()),
    }
}

fn recover_file(node: &ContentNode, notes: &[Arc<Note>]) -> Result<()> {
    let reader = node.handle(Access::Read)?;
    let state = reader.open.changeable()?;
    let is_torn = state.stored.torn.is_some_and(|torn| notes.iter().any(|note| note.period == torn.period));
    // A file with no sign of the crash may have been growing in it.
    let is_ours = is_torn || (state.stored.torn.is_none() && state.writers == 0);
    if !is_ours || state.stored.is_damaged() || state.is_whole()? {
        return Ok(());
    }
    drop(state);
    let _resealing = node.content.recovery.resealing.write();
    let finished = node.handle(Access::Write).and_then(|writer| {
        let mut state = writer.writable()?;
        state.erase_spares()?;
        state.is_unfinished = true;
        state.finish()
    });
    // Only a torn file depends on the note.
    if is_torn { finished } else { Ok(()) }
}

impl State {
    /// Whether the file is as a close leaves it, and all that its stored seal says is true.
    fn is_whole(&self) -> Result<bool> {
        let has_no_gap = || Ok::<_, Error>(!self.has_zero_page(self.gaps.ranges())?);
        let is_sparse = || Ok::<_, Error>(self.stored.seal.holes && self.stray_spares()?.is_empty());
        Ok(self.stored.is_clean()
            && !spare::is_overwritten(&*self.file, &self.stored)?
            && (has_no_gap()? || is_sparse()?))
    }

    /// The pages where a power cut has kept a spare id that the file had grown past.
    fn stray_spares(&self) -> Result<Vec<u64>> {
        let mut strays = Vec::new();
        let blocks = layout::blocks(self.stored.seal.len).max(1)..layout::blocks(self.stored.size);
        search_back(&*self.file, blocks, |index, page| {
            strays.extend(block::is_blank(page).then_some(index));
            None::<()>
        })?;
        Ok(strays)
    }

    fn erase_spares(&mut self) -> Result<()> {
        for index in self.stray_spares()? {
            self.unnoticed(|state| spare::erase(&*state.file, index))?;
        }
        Ok(())
    }
}
