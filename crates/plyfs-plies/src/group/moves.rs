//! Renames in a group. They go through the journal.

use super::node::GroupNode;
use super::slot::Link;
use plyfs_core::{Errno, Kind, Rename, Result};
use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

impl GroupNode {
    pub(super) fn move_entry(&self, name: &OsStr, to: &Self, new_name: &OsStr, how: Rename) -> Result<()> {
        to.vacant(new_name)?;
        self.shared.change(|| {
            let _renaming = self.shared.renaming.lock();
            let (first, second) = if std::ptr::from_ref(self) < to { (self, to) } else { (to, self) };
            let _order = (first.order.write(), (!std::ptr::eq(self, to)).then(|| second.order.write()));
            let (moving, target) = match (self.seize(name), to.seize(new_name)) {
                (Ok(Some((moving, _))), Ok(target)) => (moving, target),
                // Of several faults, the one that a file system would report.
                (_, Err(error)) if error.is(Errno::NOTDIR) => return Err(error),
                (Err(error), _) | (_, Err(error)) => return Err(error),
                (Ok(None), _) => return Err(Errno::NOENT.into()),
            };
            let (moving, target) = (&moving, &target);
            match target {
                Some(_) if how == Rename::NoReplace => return Err(Errno::EXIST.into()),
                Some((target, _)) if Arc::ptr_eq(target, moving) => return Ok(()),
                Some((target, _))
                    if how == Rename::Replace && moving.kind == Kind::Directory && !to.is_within(moving) =>
                {
                    target.refuse_unless_empty()?;
                }
                _ => {}
            }
            if moving.kind == Kind::Directory
                || target.as_ref().is_some_and(|(target, _)| target.kind == Kind::Directory)
            {
                self.shared.note_moved_directory()?;
            }

            let rename = Move {
                from: (self, name),
                to: (to, new_name),
                how,
                moving,
                replaces: target.is_some() && how == Rename::Replace,
            };
            let moved = rename.journalled();
            self.touch_entry(name);
            to.touch_entry(new_name);
            self.shared.name_freed.store(true, Ordering::Release);
            moved?;

            let shift =
                |node: &Self, (parent, name): (&Self, &OsStr), (new_parent, new_name): (&Self, &OsStr)| {
                    node.add_place(new_parent, new_name);
                    let _gone: Vec<_> =
                        node.state.lock().places.extract_if(.., |place| place.is(parent, name)).collect();
                };
            match target {
                Some((target, _)) if how == Rename::Exchange => shift(target, rename.to, rename.from),
                Some((target, attr)) => target.lose_name(to, new_name, attr),
                None => {}
            }
            shift(moving, rename.from, rename.to);
            Ok(())
        })
    }

    fn is_within(&self, other: &Self) -> bool {
        std::iter::successors(Some(self.arc()), |node| node.place().map(|place| place.parent))
            .any(|node| std::ptr::eq(&*node, other))
    }
}

/// A rename that has been checked as far as the group can.
pub(super) struct Move<'a> {
    pub(super) from: (&'a GroupNode, &'a OsStr),
    pub(super) to: (&'a GroupNode, &'a OsStr),
    pub(super) how: Rename,
    pub(super) moving: &'a GroupNode,
    /// Another entry is lost by it, so it cannot be undone.
    pub(super) replaces: bool,
}

impl Move<'_> {
    pub(super) fn on(&self, link: &Link) -> Result<()> {
        // Not the member's refusal, but its fault, if it lacks the entry.
        self.moving.part(link)?;
        self.from.0.part(link)?.rename(self.from.1, &*self.to.0.part(link)?, self.to.1, self.how)
    }

    pub(super) fn undo(&self, link: &Link) -> Result<()> {
        self.to.0.part(link)?.rename(self.to.1, &*self.from.0.part(link)?, self.from.1, self.how)
    }
}
