//! Renames under a code. Cut short between two members, one would leave too few pieces under either name, or pair
//! the pieces of two files. So it is announced in the journal, and recovery finishes it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use plyfs_core::{Access, Errno, Node, Rename, Result, tree};

use super::entry::{Entry, Path};
use crate::faults::is_fault;
use crate::group::moves::Move;
use crate::group::node::{Anchor, GroupNode};
use crate::group::slot::Link;

fn path((directory, name): (&GroupNode, &OsStr)) -> Result<(Anchor, OsString)> {
    let (anchor, names) = directory.path().ok_or(Errno::NOENT)?;
    Ok((anchor, names.iter().map(|name| &**name).chain([name]).collect::<Vec<_>>().join(OsStr::new("/"))))
}

impl Move<'_> {
    pub(in crate::group) fn journalled(&self) -> Result<()> {
        let (shared, from, to) = (&self.moving.shared, path(self.from)?, path(self.to)?);
        // Giving a new file a free name puts nothing at stake in a power cut, so order is enough.
        let durably = !self.moving.is_unpromised() || self.replaces || self.how == Rename::Exchange;
        let sync_directories = || {
            let same = std::ptr::eq(self.from.0, self.to.0);
            shared.each_at_once(|link| {
                [self.from.0, self.to.0][usize::from(same)..]
                    .iter()
                    .try_for_each(|directory| directory.part(link)?.sync_entries())
            })
        };
        if durably {
            self.moving.contents.iter().for_each(|contents| contents.lock().made_in = 0);
            if self.replaces && self.moving.contents.is_some() && self.moving.is_fresh() {
                // As ext4 does, so that a power cut leaves the old file or the new.
                let striped = self.moving.striped(Access::Read)?;
                let _state = striped.state.read();
                striped.sync(true)?;
            }
            // Recovery must find every member's tree as it is now.
            sync_directories()?;
        }

        let mut journal = shared.journal.lock();
        let how = if self.how == Rename::Replace && !self.replaces { Rename::NoReplace } else { self.how };
        shared.append(&mut journal, |link| {
            let serial = if how == Rename::Exchange { self.moving.part(link)?.attr()?.serial } else { 0 };
            Ok(Entry::Rename { from: (from.0, &from.1), to: (to.0, &to.1), how, serial })
        })?;
        let mut any = false;
        let mut rename = || {
            if durably {
                shared.sync_journal(&mut journal)?;
            }
            let undo = |link: &Link| self.undo(link);
            shared
                .each(if self.replaces { None } else { Some(&undo) }, |link| {
                    self.on(link).map(|()| any = true)
                })
                .map(drop)
        };
        let renamed = rename();
        let mut finish = || {
            if let (Err(error), true) = (&renamed, any && (self.replaces || shared.is_unsettled())) {
                return Err(error.clone());
            }
            if durably && any {
                sync_directories()?;
            }
            shared.append(&mut journal, |_| Ok(Entry::Done))?;
            // Or a power cut could have it made again, on another file of that name.
            if durably { shared.sync_journal(&mut journal) } else { Ok(()) }
        };
        let finished = finish();
        if let Err(error) = &finished {
            shared.halt(error);
        }
        renamed.and(finished)
    }
}

/// Makes a rename on one member, unless it has been made there.
pub(super) fn redo(link: &Link, entry: &Entry<'_>) -> Result<()> {
    let Entry::Rename { from, to, how, serial } = entry else { return Ok(()) };
    fn resolve<'a>(link: &Link, (anchor, path): Path<'a>) -> Result<(Arc<dyn Node>, &'a OsStr)> {
        let top = if anchor == Anchor::Root { link.ply.root() } else { link.ply.private(Access::Read)? };
        let mut names = path.as_bytes().split(|&byte| byte == b'/').map(OsStr::from_bytes);
        let last = names.next_back().unwrap_or_default();
        Ok((names.try_fold(top, |directory, name| directory.lookup(name).map(|found| found.node))?, last))
    }
    let redo = || {
        let ((from, name), (to, new_name)) = (resolve(link, *from)?, resolve(link, *to)?);
        let pending = tree::optional(from.lookup(name))?
            .is_some_and(|found| *how != Rename::Exchange || found.attr.serial == *serial);
        if pending { from.rename(name, &*to, new_name, *how) } else { Ok(()) }
    };
    // A member that refuses it now refused it then.
    redo().or_else(|error| if is_fault(&error) { Err(error) } else { Ok(()) })
}
