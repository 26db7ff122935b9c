//! Writes a repair to one member, while the group may be in use.
//!
//! What it overwrites first goes to the member's `aside` directory. A whole file or tree is built there too, and
//! then renamed into place, so that a crash cannot leave half of one to be believed. Changes are held back only
//! for that last step. A file with several names is rewritten where it is, and its writers wait for that.

use std::ffi::OsStr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use plyfs_core::{Access, Errno, Error, File, Kind, NewNode, Node, Rename, Result, background, tree};

use super::chores::copy_attributes;
use super::copier::{Copier, Scope};
use super::holders::is_among;
use super::node::{GroupNode, Place};
use super::overwrite::{Failed, Piece, WHOLE, overwrite};
use super::slot::Link;
use super::striped::Examined;
use super::twins::Twins;
use crate::faults::is_unsupported;

/// How often a new piece is brought up to date beside the file's writers, before they have to wait for it.
const PASSES: usize = 4;

/// A page that a member holds wrongly.
pub(super) struct Fix {
    pub(super) offset: u64,
    /// `None` if it cannot be read.
    pub(super) old: Option<Vec<u8>>,
    pub(super) new: Vec<u8>,
}

/// The repair of single pages in one member's file.
#[derive(Default)]
pub(super) struct Mending {
    open: Option<Patient>,
    failure: Option<Error>,
}

struct Patient {
    part: Arc<dyn Node>,
    file: Arc<dyn File>,
    /// Keeps what is overwritten.
    kept: Arc<dyn File>,
}

impl Mending {
    /// Call it inside a change, while the file cannot be written.
    pub(super) fn write(&mut self, node: &GroupNode, link: &Link, fixes: &[Fix]) {
        let mut write = || {
            let Patient { part, file, kept } = match &self.open {
                Some(open) => open,
                None => {
                    let (part, kept) = (node.part(link)?, file_aside(node, link)?);
                    self.open.insert(Patient { file: part.open(Access::Write)?, part, kept })
                }
            };
            let (_order, before) = (node.order.write(), part.attr()?);
            let written = fixes.iter().try_for_each(|Fix { offset, old, new }| {
                old.iter().try_for_each(|old| kept.write_at(*offset, old))?;
                file.write_at(*offset, new)
            });
            written.and(part.set_attr(&before.unnoticed()).map(drop))
        };
        if self.failure.is_none() && !fixes.is_empty() {
            self.failure = write().err();
        }
    }

    pub(super) fn finish(self) -> Result<()> {
        if let Some(Patient { file, kept, .. }) = self.open {
            kept.sync(true)?;
            file.sync(false)?;
        }
        self.failure.map_or(Ok(()), Err)
    }
}

/// Gives one member a new copy of a node. A symlink gets this `target`, if one is given.
///
/// A directory comes with all that is under it, except in the background: the copy could miss writes to files that
/// are open. There it stays empty, and its entries are restored as the check comes to them.
pub(super) fn replace(node: &GroupNode, link: &Link, target: Option<&OsStr>) -> Result<()> {
    let (attr, old) = (node.attr()?, node.named_part(link).ok());
    let examined = node.contents.as_ref().map(|_| node.examine()).transpose()?;
    let replacement = Replacement { node, link, examined: examined.as_ref() };
    if let Some((old, examined)) = old.as_ref().zip(examined.as_ref()).filter(|_| attr.links > 1) {
        // In place, or its other names would keep the spoilt one.
        return replacement.rewrite(&**old, examined);
    }
    let Place { parent, name } = node.place().ok_or(Errno::STALE)?;
    if old.is_none()
        && tree::optional(parent.part(link)?.lookup(&name))?.is_none()
        && let Some(twin) = Twins::default().of(node, &attr, link)?
    {
        return replacement
            .alone(|| replacement.put(&twin, |directory, name| directory.link(name, &*twin).map(drop)));
    }
    let target = match target {
        None if attr.kind == Kind::Symlink => node.read_link()?,
        target => target.unwrap_or_default().to_owned(),
    };
    let (aside, temporary) = node.shared.change(|| node.shared.aside(link))?;
    let (aside, temporary) = (&*aside, OsStr::new(&temporary));
    let copy = aside.create(temporary, &NewNode::like(&attr, &target))?.node;
    let replaced = replacement.fill_and_put(&copy, |directory, name| {
        if tree::optional(directory.lookup(name))?.is_some() {
            match aside.rename(temporary, directory, name, Rename::Exchange) {
                Err(error) if error.is(Errno::INVAL) || is_unsupported(&error) => {
                    node.shared.set_aside(link, directory, name)?
                }
                exchanged => return exchanged,
            }
        }
        aside.rename(temporary, directory, name, Rename::NoReplace)
    });
    if aside.lookup(temporary).is_ok_and(|left| Arc::ptr_eq(&left.node, &copy)) {
        // It was never put in place, and would only take room.
        let _ = aside.unlink(temporary);
    }
    replaced
}

struct Replacement<'a> {
    node: &'a GroupNode,
    link: &'a Link,
    /// Set for a regular file.
    examined: Option<&'a Examined>,
}

fn copy_ranges(piece: &dyn Piece, file: &dyn File, ranges: &[Range<u64>]) -> Result<()> {
    Ok(overwrite(piece, file, ranges, |_| background::go_on())?)
}

impl Replacement<'_> {
    /// A member that has dropped out is missing changes, and only catching up may write to its tree.
    fn refuse_if_out(&self) -> Result<()> {
        let is_current = is_among(self.link.id, &self.node.shared.active());
        if is_current { Ok(()) } else { Err(Error::new(Errno::IO, "the store is no longer current")) }
    }

    /// Runs a change while all others wait.
    fn alone(&self, call: impl FnOnce() -> Result<()>) -> Result<()> {
        let shared = &self.node.shared;
        let _frozen = shared.gate.write();
        shared.refuse_if_halted()?;
        shared.arm()?;
        shared.changes.fetch_add(1, Ordering::AcqRel);
        self.refuse_if_out()?;
        self.examined.map_or(Ok(()), |examined| examined.unchanging(true, || Ok(())))?;
        self.refuse_if_out().and_then(|()| call())
    }

    fn rewrite(&self, old: &dyn Node, examined: &Examined) -> Result<()> {
        let (node, link) = (self.node, self.link);
        node.shared.change(|| {
            let file = old.open(Access::Write)?;
            let kept = file_aside(node, link)?;
            match overwrite(&file, &*kept, &[WHOLE], |_| Ok(())) {
                Err(Failed::Dest(error)) => return Err(error),
                // It is kept as far as it can be read.
                Ok(()) | Err(Failed::Source(_)) => kept.sync(true)?,
            }
            // Not to be stopped half-way, when its header already vouches for the rest.
            examined.unchanging(true, || {
                self.refuse_if_out()?;
                overwrite(&examined.rebuilt(link), &*file, &[WHOLE], |_| Ok(()))?;
                examined.reopen(link);
                Ok(())
            })?;
            file.sync(true)
        })?;
        self.alone(|| copy_attributes(node, &node.attr()?, old))
    }

    fn fill_and_put(
        &self,
        copy: &Arc<dyn Node>,
        put: impl FnOnce(&dyn Node, &OsStr) -> Result<()>,
    ) -> Result<()> {
        let (node, link) = (self.node, self.link);
        let rebuilt = self.examined.map(|examined| examined.rebuilt(link));
        let file = (node.kind == Kind::File).then(|| copy.open(Access::Write)).transpose()?;
        match (&file, &rebuilt) {
            (Some(file), Some(rebuilt)) => {
                copy_ranges(rebuilt, &**file, &[WHOLE])?;
                (0..PASSES).try_for_each(|_| copy_ranges(rebuilt, &**file, &rebuilt.take_rewritten()))?;
            }
            (None, _) if node.kind == Kind::Directory && !background::is_on() => {
                let copied = AtomicU64::new(0);
                let mut copier = Copier::new(&node.shared, link, &copied);
                copier.twins = Some(Twins::default());
                copier.tree(&node.arc(), copy, Scope::ALL)?;
            }
            _ => {}
        }
        // Most of the waiting for the disk comes before the others have to wait too.
        match &file {
            Some(file) => file.sync(false)?,
            None => copy_attributes(node, &node.attr()?, &**copy).and_then(|()| link.ply.settle())?,
        }
        self.alone(|| {
            if let Some((file, rebuilt)) = file.as_ref().zip(rebuilt) {
                copy_ranges(&rebuilt, &**file, &rebuilt.take_rewritten())?;
            }
            drop(file);
            copy_attributes(node, &node.attr()?, &**copy)?;
            if node.kind == Kind::File {
                copy.open(Access::Read)?.sync(true)?;
            }
            self.put(copy, put)
        })
    }

    /// Has `put` give `copy` the node's name in the member, and makes it the node's part there.
    fn put(&self, copy: &Arc<dyn Node>, put: impl FnOnce(&dyn Node, &OsStr) -> Result<()>) -> Result<()> {
        let (node, link) = (self.node, self.link);
        let Place { parent, name } = node.place().ok_or(Errno::STALE)?;
        let directory = parent.part(link)?;
        let (_order, before) = (parent.order.write(), directory.attr()?);
        put(&*directory, &name)?;
        node.retain_parts(|id| id != link.id);
        node.add_part(link, copy.clone());
        self.examined.inspect(|examined| examined.reopen(link));
        directory.set_attr(&before.unnoticed())?;
        directory.sync_entries()
    }
}

/// A new file for what a repair overwrites.
fn file_aside(node: &GroupNode, link: &Link) -> Result<Arc<dyn File>> {
    let (aside, name) = node.shared.aside(link)?;
    Ok(aside.create_open(Some(name.as_ref()), &NewNode::new(Kind::File, 0o600))?.1)
}
