//! Gives the new directories their keys and attributes, once their entries have arrived, and removes the old ones.

use std::path::Path;
use std::sync::Arc;

use plyfs_core::{Attr, Errno, Error, Found, Inspect, Kind, Node, Ply, Result, SetAttr, Severity};

use super::leaves::OWNER_MAY_ALL;
use super::ledger::{Directories, Ledger};
use super::{Mover, Stop, nowhere};
use crate::ops::walk::{Directory, Place, Visitor, walk};

impl Mover<'_> {
    pub(super) fn move_directories(&self) -> Result<(), Stop> {
        let (top, stamps) = (self.source.ply.root(), self.ledger.directories().map_err(nowhere)?);
        walk(&top, &Finisher { mover: self, stamps });
        self.outcome()?;
        self.confirm().map_err(nowhere)?;
        walk(&top, &Remover(self));
        self.outcome()
    }

    fn enters<S>(&self, place: &Place<S>, found: &Found) -> bool {
        found.attr.kind == Kind::Directory && !self.is_stopped() && !self.source.stays(place, found)
    }
}

struct Finisher<'a> {
    mover: &'a Mover<'a>,
    stamps: Directories,
}

impl Visitor for Finisher<'_> {
    /// The new directory.
    type State = Arc<dyn Node>;

    fn visit(&self, place: &Place<Self::State>, found: &Found) -> Result<Option<Self::State>> {
        let mover = self.mover;
        if !mover.enters(place, found) {
            return Ok(None);
        }
        let (path, copy) = (place.path(), mover.directory_for(place)?);
        // An entry whose name is damaged is in no listing.
        for finding in found.node.inspect(Inspect::Glance, None)? {
            if finding.severity == Severity::Damage && finding.entry.is_some() {
                mover.lose(&path, finding)?;
            }
        }
        mover.put_under(&path, &*copy, mover.key_for(found)).map(|()| Some(copy))
    }

    fn leave(&self, Directory { place, found, state }: &Directory<Self::State>) {
        let path = place.path();
        let mut attr = self.stamps.original(&path, found.attr);
        // Those in the top have yet to be lifted, which takes the right to write.
        if path.components().count() <= 1 {
            attr.mode |= OWNER_MAY_ALL;
        }
        if let Err(error) =
            self.mover.copy_metadata(&path, &Found { attr, node: found.node.clone() }, &**state)
        {
            self.fail(place, error);
        }
    }

    fn fail(&self, place: &Place<Self::State>, error: Error) {
        self.mover.fail(place.path(), error);
    }
}

struct Remover<'a>(&'a Mover<'a>);

impl Visitor for Remover<'_> {
    type State = ();

    fn visit(&self, place: &Place<()>, found: &Found) -> Result<Option<()>> {
        Ok(self.0.enters(place, found).then_some(()))
    }

    fn leave(&self, Directory { place, .. }: &Directory<()>) {
        match place.parent.as_ref().map(|parent| parent.found.node.rmdir(&place.name)) {
            // It holds a stranger's file, or damage that has been reported.
            Some(Err(error)) if !error.is(Errno::NOTEMPTY) => self.fail(place, error),
            _ => {}
        }
    }

    fn fail(&self, place: &Place<()>, error: Error) {
        if !error.is_damage() {
            self.0.fail(place.path(), error);
        }
    }
}

/// Gives the top and the directories in it their modes and times, once they are in place, and removes the ledger.
pub(in super::super) fn finish_top(ply: &dyn Ply) -> Result<()> {
    let (ledger, top) = (Ledger::open(ply)?, ply.root());
    let stamps = ledger.directories()?;
    let restore = |path: &Path, node: &dyn Node| {
        let Attr { mode, atime, mtime, .. } = stamps.original(path, node.attr()?);
        node.set_attr(&SetAttr {
            mode: Some(mode),
            atime: Some(atime),
            mtime: Some(mtime),
            ..SetAttr::default()
        })
    };
    for entry in top.list()?.iter().filter(|entry| entry.kind == Kind::Directory) {
        if stamps.has(entry.name.as_ref()) {
            restore(entry.name.as_ref(), &*top.lookup(&entry.name)?.node)?;
        }
    }
    // The top of a folder store may be another user's, and has then kept its mode.
    let _ = restore(Path::new(""), &*top);
    ply.settle()?;
    ledger.remove()
}
