//! Recovery from a crash: seals each file that was in flight as it is now, so that its note can go.
//!
//! Such files read correctly without it. But until their note has gone, a cut or a zeroed block would pass for the
//! crash's doing. A note does not list its files, so recovery looks at both ends of every file.

use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};

use super::Content;
use super::node::ContentNode;
use super::note::Note;
use super::reseal::recover_file;
use crate::{
    Access, DirEntry, Errno, Error, Finding, Inspect, Kind, Node, Result, background, downcast, tree,
};

/// Nodes that are still to be looked at, or why they could not be found.
type Waiting = Vec<Result<Arc<dyn Node>>>;

#[derive(Default)]
pub(super) struct Recovery {
    /// Whether a crash in this very store may have left files that have not been looked at.
    pub(super) is_due: AtomicBool,
    /// Held throughout a recovery.
    running: Mutex<()>,
    /// Shared by the calls that move an entry, until they have reported it.
    moving: RwLock<()>,
    /// They may have gone to where the recovery has already been. `None` unless one is under way.
    moved: Mutex<Option<Waiting>>,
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

    fn take_moved(&self) -> Waiting {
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

    /// The broken notes that were written in this very store, or in any of its copies that a mirror has at hand.
    pub(super) fn own_notes(&self) -> Result<Vec<Arc<Note>>> {
        let has_copies = self.child.vitals().has_copies;
        Ok(self.broken_notes()?.into_iter().filter(|note| note.is_from_here || has_copies).collect())
    }

    /// Recovers from the crashes in this store. Only on request does it touch notes from `elsewhere`, whose writer
    /// may be at work, and its files on their way. It gives up as soon as `go_on` fails.
    pub(super) fn recover(self: &Arc<Self>, elsewhere: bool, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        let _running = self.recovery.running.lock();
        let keys = self.ring.keys().generation;
        let notes = if elsewhere { self.broken_notes() } else { self.own_notes() }?;
        let Some(note) = notes.first() else {
            self.recovery.is_due.store(false, Ordering::Relaxed);
            return Ok(());
        };
        if self.is_draining {
            return Err(Errno::ROFS.into());
        }
        note.check_writable()?;
        *self.recovery.moved.lock() = Some(Vec::new());
        let walked = self.walk(&notes, go_on);
        let _left = self.recovery.moved.lock().take();
        walked?;
        if self.ring.keys().generation != keys {
            // That has started another.
            return Ok(());
        }
        self.recovery.is_due.store(false, Ordering::Relaxed);
        // Without some key, a directory is hidden, and with it any file that lies inside.
        if !self.ring.is_complete() {
            return Ok(());
        }
        self.child.settle()?;
        self.notes.discard(&notes)
    }

    fn walk(self: &Arc<Self>, notes: &[Arc<Note>], go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        let mut waiting: Waiting = vec![Ok(self.wrap(self.child.root()))];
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
            self.recover(true, &background::go_on)?;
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
