//! Copies one node's bytes or attributes to another, as they are.

use std::ffi::{OsStr, OsString};
use std::ops::Range;

use plyfs_core::{Attr, File, Kind, NewNode, Node, PAGE, Pages, Result, Seek, SetAttr, SetXattr, is_zero};

use crate::faults::{if_supported, is_unsupported};

pub(crate) const PAGE_LEN: u64 = PAGE as u64;
/// How much is read at a time.
pub(crate) const CHUNK: usize = 64 * PAGE;

/// The next run of at most a chunk in `range` where some file has data. It starts at a page.
pub(crate) fn next_chunk(files: &[&dyn File], range: Range<u64>) -> Result<Option<Range<u64>>> {
    let mut first = None;
    for file in files {
        first = first.into_iter().chain(file.seek(range.start, Seek::Data)?).min();
    }
    let start = first.map(|first| first.max(range.start)).filter(|&start| start < range.end);
    Ok(start
        .map(|start| start / PAGE_LEN * PAGE_LEN)
        .map(|start| start..range.end.min(start.saturating_add(CHUNK as u64))))
}

/// Fills `bytes`, with zeros beyond the end.
pub(crate) fn read_padded(file: &dyn File, offset: u64, bytes: &mut [u8]) -> Result<()> {
    file.read_at(offset, bytes).map(|len| bytes[len..].fill(0))
}

/// Copies a file into an empty one, with holes for its pages of zeros. `go_on` is asked before each chunk.
pub(crate) fn copy_bytes(from: &dyn File, to: &dyn File, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
    let (len, mut at, mut bytes) = (from.len()?, 0, Pages::new(CHUNK));
    while let Some(chunk) = next_chunk(&[from], at..len)? {
        go_on()?;
        let bytes = &mut bytes[..(chunk.end - chunk.start) as usize];
        read_padded(from, chunk.start, bytes)?;
        let zeros: Vec<_> = bytes.chunks(PAGE).map(is_zero).collect();
        let mut start = 0;
        for run in zeros.chunk_by(|a, b| a == b) {
            let end = bytes.len().min(start + run.len() * PAGE);
            if !run[0] {
                to.write_at(chunk.start + start as u64, &bytes[start..end])?;
            }
            start = end;
        }
        at = chunk.end;
    }
    to.set_len(len)
}

pub(crate) fn is_same_bytes(a: &dyn File, b: &dyn File) -> Result<bool> {
    let (len, mut at, mut left, mut right) = (a.len()?, 0, Pages::new(CHUNK), Pages::new(CHUNK));
    if b.len()? != len {
        return Ok(false);
    }
    while let Some(chunk) = next_chunk(&[a, b], at..len)? {
        read_padded(a, chunk.start, &mut left)?;
        read_padded(b, chunk.start, &mut right)?;
        if *left != *right {
            return Ok(false);
        }
        at = chunk.end;
    }
    Ok(true)
}

/// Zeroes a range, with a hole if the store has them.
pub(crate) fn zero(file: &dyn File, range: Range<u64>) -> Result<()> {
    match file.punch_hole(range.start, range.end - range.start) {
        Err(error) if is_unsupported(&error) => {
            let (zeros, end) = (Pages::zeroed(CHUNK), range.end.min(file.len()?));
            let write = |at: u64| file.write_at(at, &zeros[..(end - at).min(CHUNK as u64) as usize]);
            (range.start..end).step_by(CHUNK).try_for_each(write)
        }
        punched => punched,
    }
}

/// A symlink's target, and nothing for any other node.
pub(crate) fn target_of(node: &dyn Node) -> Result<OsString> {
    if node.kind() == Kind::Symlink { node.read_link() } else { Ok(OsString::new()) }
}

/// Makes an entry like `model`, without its content.
pub(crate) fn make_like(
    model: &dyn Node,
    attr: &Attr,
    parent: &dyn Node,
    name: &OsStr,
) -> Result<plyfs_core::Found> {
    parent.create(name, &NewNode::like(attr, &target_of(model)?))
}

/// Gives `node` this owner, mode and mtime, as far as its store can keep them.
pub(crate) fn copy_attr(attr: &Attr, node: &dyn Node) -> Result<()> {
    let mut held = node.attr()?;
    if held.owner != attr.owner {
        let (uid, gid) = (Some(attr.owner.uid), Some(attr.owner.gid));
        if_supported(node.set_attr(&SetAttr { uid, gid, ..SetAttr::default() }).map(|now| held = now))?;
    }
    let change = SetAttr {
        mode: Some(attr.mode).filter(|&mode| mode != held.mode && attr.kind != Kind::Symlink),
        atime: Some(attr.atime).filter(|_| attr.mtime != held.mtime),
        mtime: Some(attr.mtime).filter(|&mtime| mtime != held.mtime),
        ..SetAttr::default()
    };
    if change == SetAttr::default() { Ok(()) } else { if_supported(node.set_attr(&change)) }
}

/// Whether an extended attribute is a store's own affair, as labels and quotas are.
pub(crate) fn is_local_xattr(name: &OsStr) -> bool {
    name == "security.selinux" || name.as_encoded_bytes().starts_with(b"btrfs.")
}

/// Gives a new node all the attributes of `model`. A change of owner takes capabilities away, so it comes first.
pub(crate) fn copy_all_attributes(model: &dyn Node, attr: &Attr, node: &dyn Node) -> Result<()> {
    copy_attr(attr, node)?;
    let mut names = model.list_xattrs()?.into_iter().filter(|name| !is_local_xattr(name));
    names.try_for_each(|name| if_supported(node.set_xattr(&name, &model.xattr(&name)?, SetXattr::Any)))
}
