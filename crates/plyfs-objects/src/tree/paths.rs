//! Going between paths and nodes, for reports.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use plyfs_core::Result;

use super::{Extent, Id, ROOT, Tree};

impl Tree {
    /// The conflict copies that the last merge found, and that are still there.
    pub fn conflicts(&self) -> Vec<PathBuf> {
        let path = |(directory, name): &(Id, Box<[u8]>)| {
            self.lookup((*directory, OsStr::from_bytes(name))).ok()?;
            let (mut names, mut id) = (vec![name], *directory);
            while id != ROOT && names.len() <= self.len() {
                let inode = self.get(id).ok()?;
                names.push(&inode.directory().ok()?.name);
                id = inode.parent;
            }
            Some(names.iter().rev().map(|name| OsStr::from_bytes(name)).collect())
        };
        let mut paths: Vec<_> = self.conflicts.iter().filter_map(path).collect();
        paths.sort();
        paths
    }

    /// The extents of the files at or under a path from the top, or of all. It follows no symlink.
    pub fn extents_under(&self, path: Option<&Path>) -> Result<Vec<Extent>> {
        let names =
            path.into_iter().flat_map(Path::components).filter(|part| matches!(part, Component::Normal(_)));
        let top = names.into_iter().try_fold(ROOT, |id, name| self.lookup((id, name.as_os_str())))?;
        let (mut extents, mut left) = (Vec::new(), vec![top]);
        left.extend(path.is_none().then_some(super::PRIVATE));
        while let Some(id) = left.pop() {
            let Ok(inode) = self.get(id) else { continue };
            extents.extend(inode.extents().into_iter().flat_map(|all| all.all()).map(|(_, extent)| extent));
            left.extend(
                inode.directory().into_iter().flat_map(|all| all.entries.values()).map(|entry| entry.id),
            );
        }
        Ok(extents)
    }
}
