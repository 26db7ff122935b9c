//! Gives one member a node that it has lost, or whose copy is of no use.
//!
//! A new copy is built in the member's quarantine and then renamed into place, so that a crash cannot leave half of
//! one to be believed. A file is copied with no lock held. If it is written meanwhile, the copy is compared with it once
//! more while its writers wait. Only a file with several names is rewritten where it is.

use std::ffi::OsStr;
use std::sync::Arc;

use plyfs_core::{Access, Errno, File, Kind, NewNode, Node, Pages, Rename, Result, background, tree};

use crate::copy::{CHUNK, copy_all_attributes, copy_bytes, next_chunk, read_padded, target_of};
use crate::faults::{is_unreadable, is_unsupported};
use crate::mirror::fs::{MirrorFile, MirrorNode, Place};
use crate::mirror::members::Link;

/// Gives the member the node's name at `place`, and the directories above it. What is under a directory is left to
/// the scrubs of its entries.
pub(super) fn name(node: &MirrorNode, link: &Link, place: &Place) -> Result<()> {
    let above = std::iter::successors(Some(place.parent.clone()), |parent| Some(parent.place()?.parent));
    let lacking: Vec<_> = above.take_while(|parent| parent.part(link).is_err()).collect();
    for directory in lacking.iter().rev() {
        put(directory, link, &directory.place().ok_or(Errno::STALE)?, Source::Others(None))?;
    }
    let links = node.attr()?.links;
    if node.kind != Kind::Directory && links > 1 {
        // A new copy would be a file of its own, and would go stale at the first write under the other name.
        node.find_names(links)?;
        let held = |other: &Place| other.parent.part(link).and_then(|parent| parent.lookup(&other.name)).ok();
        if let Some(twin) = node.places().iter().filter_map(held).find(|held| held.attr.kind == node.kind) {
            return put(node, link, place, Source::Twin(twin.node));
        }
    }
    put(node, link, place, Source::Others(None))
}

/// Replaces the member's copy of a node. A symlink gets this `target`, if one is given.
pub(super) fn copy(node: &MirrorNode, link: &Link, target: Option<&OsStr>) -> Result<()> {
    let (old, place) = (node.part(link)?, node.place().ok_or(Errno::STALE)?);
    if node.kind != Kind::File || old.attr()?.links <= 1 {
        return put(node, link, &place, Source::Others(target));
    }
    let (source, _entered) = (MirrorFile::open(node.arc(), Access::Read)?, node.shared.gate.enter());
    let (_order, attr, file) = (node.order.write(), node.attr()?, old.open(Access::Write)?);
    refuse_unless_current(node, link)?;
    let (kept, new) = (link.quarantine().new_file(&place.name)?, link.quarantine().place_for(&place.name)?);
    match copy_bytes(&*file, &*kept, &|| Ok(())) {
        Err(error) if !is_unreadable(&error) => return Err(error),
        _ => kept.sync(true)?,
    }
    // By way of another file, since some of the right bytes may be in this very copy.
    let (_, whole) = new.0.create_open(Some(&new.1), &NewNode::new(Kind::File, 0o600))?;
    copy_bytes(&source, &*whole, &|| Ok(())).and_then(|()| whole.sync(true))?;
    file.set_len(0).and_then(|()| copy_bytes(&*whole, &*file, &|| Ok(()))).and_then(|()| file.sync(true))?;
    drop((file, whole));
    node.shared.nodes.reopen(node, link);
    new.0.unlink(&new.1).and_then(|()| copy_all_attributes(node, &attr, &*old))
}

fn refuse_unless_current(node: &MirrorNode, link: &Link) -> Result<()> {
    if node.shared.members.is_current(link) { Ok(()) } else { Err(Errno::STALE.into()) }
}

enum Source<'a> {
    /// What the mirror shows, with this target for a symlink.
    Others(Option<&'a OsStr>),
    /// The member's own file, under another name.
    Twin(Arc<dyn Node>),
}

/// A copy of a file that was made beside its writers.
struct Draft {
    content: MirrorFile,
    file: Arc<dyn File>,
    /// The file's count of changes before it was copied.
    changes: u64,
}

impl Draft {
    fn make(node: &MirrorNode, copy: &dyn Node) -> Result<Self> {
        let (content, file) = (MirrorFile::open(node.arc(), Access::Read)?, copy.open(Access::Write)?);
        let changes = node.order.read().changes;
        copy_bytes(&content, &*file, &background::go_on).and_then(|()| file.sync(true))?;
        Ok(Self { content, file, changes })
    }

    /// Call it while the file cannot be written, with its count of changes.
    fn finish(self, changes: u64) -> Result<()> {
        if changes == self.changes {
            return Ok(());
        }
        let (len, mut at, mut wanted, mut held) =
            (self.content.len()?, 0, Pages::new(CHUNK), Pages::new(CHUNK));
        self.file.set_len(len)?;
        while let Some(chunk) = next_chunk(&[&self.content, &*self.file], at..len)? {
            background::go_on()?;
            let count = (chunk.end - chunk.start) as usize;
            read_padded(&self.content, chunk.start, &mut wanted[..count])?;
            read_padded(&*self.file, chunk.start, &mut held[..count])?;
            if wanted[..count] != held[..count] {
                self.file.write_at(chunk.start, &wanted[..count])?;
            }
            at = chunk.end;
        }
        self.file.sync(true)
    }
}

fn put(node: &MirrorNode, link: &Link, place: &Place, source: Source<'_>) -> Result<()> {
    let (aside, temporary) = link.quarantine().place_for(&place.name)?;
    let (copy, is_new) = match source {
        Source::Twin(twin) => aside.link(&temporary, &*twin).map(|_| (twin, false))?,
        Source::Others(target) => {
            let (attr, own) = (node.attr()?, target_of(node)?);
            (aside.create(&temporary, &NewNode::like(&attr, target.unwrap_or(&own)))?.node, true)
        }
    };
    let draft = (is_new && node.kind == Kind::File).then(|| Draft::make(node, &*copy)).transpose();
    let put = draft.and_then(|draft| {
        // A directory's own lock is not taken, since a rename takes two of them in any order.
        let _held = (node.shared.gate.enter(), place.parent.order.write());
        let logged = (node.kind == Kind::File).then(|| node.order.write());
        refuse_unless_current(node, link)?;
        if !node.places().iter().any(|now| now.is(&place.parent, &place.name)) {
            return Err(Errno::STALE.into());
        }
        draft.zip(logged.as_ref()).map_or(Ok(()), |(draft, logged)| draft.finish(logged.changes))?;
        if is_new {
            copy_all_attributes(node, &node.attr()?, &*copy)?;
        }
        swap_in(node, link, place, (&*aside, &temporary), copy.clone())
    });
    if put.is_err() && aside.lookup(&temporary).is_ok_and(|left| Arc::ptr_eq(&left.node, &copy)) {
        let _ = aside.unlink(&temporary).or_else(|_| aside.rmdir(&temporary));
    }
    put
}

/// Moves `copy` from the quarantine to the node's place, and what was there to the quarantine.
fn swap_in(
    node: &MirrorNode,
    link: &Link,
    Place { parent, name }: &Place,
    (aside, temporary): (&dyn Node, &OsStr),
    copy: Arc<dyn Node>,
) -> Result<()> {
    let directory = parent.part(link)?;
    let before = directory.attr()?;
    let rename = |how| aside.rename(temporary, &*directory, name, how);
    match tree::optional(directory.lookup(name))?.map(|_| rename(Rename::Exchange)) {
        None => rename(Rename::NoReplace),
        Some(Err(error)) if error.is(Errno::INVAL) || is_unsupported(&error) => {
            link.quarantine().take(&*directory, name).and_then(|()| rename(Rename::NoReplace))
        }
        Some(exchanged) => exchanged,
    }?;
    node.retain_parts(|id| id != link.id);
    node.add_part(link, copy);
    node.shared.nodes.reopen(node, link);
    directory.set_attr(&before.unnoticed())?;
    directory.sync_entries()
}
