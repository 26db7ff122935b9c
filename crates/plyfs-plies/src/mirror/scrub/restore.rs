//! Gives one member a node that it has lost, or whose copy is of no use.
//!
//! A new copy is built in the member's quarantine and then renamed into place, so that a crash cannot leave half of
//! one to be believed. Only a file with several names is rewritten where it is.

use std::ffi::OsStr;
use std::sync::Arc;

use plyfs_core::{Access, Errno, File, Kind, NewNode, Node, Rename, Result, tree};

use crate::faults::{is_unreadable, is_unsupported};
use crate::mirror::copy::{copy_all_attributes, copy_bytes, target_of};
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

fn put(node: &MirrorNode, link: &Link, Place { parent, name }: &Place, source: Source<'_>) -> Result<()> {
    let content =
        (node.kind == Kind::File).then(|| MirrorFile::open(node.arc(), Access::Read)).transpose()?;
    let (aside, temporary) = link.quarantine().place_for(name)?;
    let build = || match &source {
        Source::Twin(twin) => aside.link(&temporary, &**twin).map(|_| twin.clone()),
        Source::Others(target) => {
            let (attr, own) = (node.attr()?, target_of(node)?);
            let copy = aside.create(&temporary, &NewNode::like(&attr, target.unwrap_or(&own)))?.node;
            let fill = |content: &MirrorFile| {
                let file = copy.open(Access::Write)?;
                copy_bytes(content as &dyn File, &*file, &|| Ok(())).and_then(|()| file.sync(true))
            };
            content.as_ref().map_or(Ok(()), fill)?;
            copy_all_attributes(node, &attr, &*copy).map(|()| copy)
        }
    };
    // A directory's own lock is not taken, since a rename takes two of them in any order.
    let _held =
        (node.shared.gate.enter(), parent.order.write(), content.as_ref().map(|_| node.order.write()));
    refuse_unless_current(node, link)?;
    if !node.places().iter().any(|now| now.is(parent, name)) {
        return Err(Errno::STALE.into());
    }
    let directory = parent.part(link)?;
    let before = directory.attr()?;
    let copy = build().inspect_err(|_| _ = aside.unlink(&temporary).or_else(|_| aside.rmdir(&temporary)))?;
    let rename = |how| aside.rename(&temporary, &*directory, name, how);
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
