//! What catching up, repair and recovery all do to the tree of a single member.

use super::Shared;
use super::entries::remove_from;
use super::node::aside_name;
use super::slot::Link;
use crate::faults::if_supported;
use plyfs_core::{Access, Attr, Kind, Node, Rename, Result, SetAttr, SetXattr, Time, tree};
use std::ffi::OsStr;
use std::sync::Arc;

/// Gives `dest` the attributes `attr` and the extended ones of `source`, as far as its store can keep them.
pub(super) fn copy_attributes(source: &dyn Node, attr: &Attr, dest: &dyn Node) -> Result<()> {
    // First, because a change of owner takes away a file's capabilities.
    if dest.attr()?.owner != attr.owner {
        if_supported(dest.set_attr(&SetAttr {
            uid: Some(attr.owner.uid),
            gid: Some(attr.owner.gid),
            ..SetAttr::default()
        }))?;
    }
    let names = source.list_xattrs()?;
    for name in dest.list_xattrs()?.iter().filter(|name| !names.contains(name)) {
        if_supported(dest.remove_xattr(name))?;
    }
    for name in &names {
        let value = source.xattr(name)?;
        if !dest.xattr(name).is_ok_and(|held| held == value) {
            if_supported(dest.set_xattr(name, &value, SetXattr::Any))?;
        }
    }
    let held = dest.attr()?;
    let change = SetAttr {
        mode: Some(attr.mode).filter(|&mode| mode != held.mode && attr.kind != Kind::Symlink),
        atime: Some(attr.atime).filter(|_| attr.mtime != held.mtime),
        mtime: Some(attr.mtime).filter(|&mtime| mtime != held.mtime),
        ..SetAttr::default()
    };
    if change == SetAttr::default() { Ok(()) } else { if_supported(dest.set_attr(&change)) }
}

pub(super) fn remove_tree(parent: &dyn Node, name: &OsStr) -> Result<()> {
    let top = parent.lookup(name)?;
    let mut open = vec![(top.node, name.to_owned(), top.attr.kind != Kind::Directory)];
    let mut parents: Vec<Arc<dyn Node>> = Vec::new();
    while let Some((node, name, emptied)) = open.pop() {
        if emptied {
            parents.pop_if(|last| Arc::ptr_eq(last, &node));
            remove_from(parents.last().map_or(parent, |last| &**last), &name, node.kind())?;
            continue;
        }
        open.push((node.clone(), name, true));
        for entry in node.list()? {
            match entry.kind {
                Kind::Directory => open.push((node.lookup(&entry.name)?.node, entry.name, false)),
                _ => node.unlink(&entry.name)?,
            }
        }
        parents.push(node);
    }
    Ok(())
}

impl Shared {
    /// A directory and a free name in it, for something that a repair takes out of a member's tree.
    pub(super) fn aside(&self, link: &Link) -> Result<(Arc<dyn Node>, String)> {
        let directory =
            tree::subdirectory(&*link.ply.private(Access::Write)?, aside_name(self.level), Access::Write)?;
        // What comes here may be plain, and have had no shelter but the mode of its directory.
        if directory.attr()?.mode & 0o077 != 0 {
            if_supported(directory.set_attr(&SetAttr { mode: Some(0o700), ..SetAttr::default() }))?;
        }
        Ok((directory, format!("{}-{:08x}", Time::now().seconds, rand::random::<u32>())))
    }

    pub(super) fn set_aside(&self, link: &Link, parent: &dyn Node, name: &OsStr) -> Result<()> {
        let (directory, free) = self.aside(link)?;
        parent.rename(name, &*directory, free.as_ref(), Rename::NoReplace)
    }
}
