//! Comparing two nodes, and making one like another.

use std::ffi::{OsStr, OsString};

use plyfs_core::{Access, Found, Kind, NewNode, Node, Result};

use super::bytes;

/// Whether two nodes, of which the first is no directory, have the same content.
pub fn same(a: &Found, b: &Found) -> Result<bool> {
    match a.attr.kind {
        kind if kind != b.attr.kind => Ok(false),
        Kind::File => bytes::same([&*a.node.open(Access::Read)?, &*b.node.open(Access::Read)?]),
        Kind::Symlink => Ok(a.node.read_link()? == b.node.read_link()?),
        _ => Ok(a.attr.device == b.attr.device),
    }
}

/// Copies a symlink or a special file, for its owner alone.
pub fn create_like(parent: &dyn Node, name: &OsStr, source: &Found) -> Result<Found> {
    let kind = source.attr.kind;
    let target = if kind == Kind::Symlink { source.node.read_link()? } else { OsString::new() };
    parent.create(name, &NewNode { device: source.attr.device, target: &target, ..NewNode::new(kind, 0o600) })
}
