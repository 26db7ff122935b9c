//! All that this device keeps of one tree: `stores/FINGERPRINT` in the state folder, and its twin in the cache.
//!
//! It goes by the tree's key and not by a URL, so it follows a store that moves, and a new volume at an old URL starts
//! afresh. Each URL in a group has a shelf by its own name too, with nothing but its way in.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use plyfs_crypto::{Fingerprint, Key};
use plyfs_objects::store::Spool;

use super::{Folders, entrances, make_folder, mirrors};
use crate::Stack;
use crate::document::{Document, VolumeId};
use crate::paths::replace_durably;
use crate::remote::Remote;

pub(super) const STORES: &str = "stores";
const REVISION: &str = "revision";
const IN_USE: &str = "in-use";

pub(super) struct Shelf {
    path: PathBuf,
    pub(super) cache: Option<PathBuf>,
}

impl Shelf {
    /// Makes nothing. The error says why there is no state folder.
    pub(super) fn of(folders: &Folders, tree: Fingerprint) -> Result<Self, String> {
        let path = folders.state.as_ref()?.path.join(STORES).join(tree.to_string());
        Ok(Self { path, cache: folders.cache.as_ref().ok().map(|cache| cache.path.join(tree.to_string())) })
    }

    pub(super) fn make(&self) -> Result<(), String> {
        make_folder(&self.path)
            .and_then(|()| Ok(rustix::fs::access(&self.path, rustix::fs::Access::WRITE_OK)?))
            .map_err(|error| format!("cannot write in {}: {error}", self.path.display()))
    }

    /// Keeps the shelf from being cleared for as long as the result lives.
    pub(super) fn hold(&self) -> Option<fs::File> {
        let file = fs::File::options().read(true).append(true).create(true).open(self.file(IN_USE)).ok()?;
        file.lock_shared().is_ok().then_some(file)
    }

    pub(super) fn exists(&self) -> bool {
        self.path.is_dir()
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(super) fn spool(&self) -> PathBuf {
        self.file("spool")
    }

    pub(super) fn number(&self, name: &str) -> Option<u64> {
        fs::read_to_string(self.file(name)).ok()?.trim().parse().ok()
    }

    /// Raises the number in a file. Nothing is lost if that fails.
    pub(super) fn raise(&self, name: &str, number: u64) {
        if self.number(name) < Some(number) {
            let _ = replace_durably(&self.file(name), format!("{number}\n").as_bytes());
        }
    }

    /// Notes a volume file that is not deniable.
    pub(super) fn note(&self, document: &Document) {
        self.raise(REVISION, document.revision.into());
    }

    /// A store could put back a volume file from a time when the volume was deniable, to make the device forget.
    pub(super) fn has_seen_past(&self, document: &Document) -> bool {
        self.number(REVISION) > Some(document.revision.into())
    }

    /// Removes all but what exists nowhere else. While changes wait, or the shelf is in use, it removes nothing.
    /// Says whether the shelf is cleared.
    pub(super) fn clear(&self) -> bool {
        let (spool, kept) = (self.spool(), Spool::kept_in(&self.spool()));
        let lock = fs::File::open(self.file(IN_USE));
        if lock.as_ref().is_ok_and(|file| file.try_lock().is_err()) || Spool::has_backlog(&spool) {
            return false;
        }
        let files = fs::read_dir(&self.path).into_iter().flatten().flatten().map(|file| file.path());
        files.filter(|path| *path != kept).for_each(|path| remove(&path, 0));
        if fs::remove_dir(&self.path).is_ok() {
            remove_parents(&self.path, 2);
        } else if kept.exists() {
            log::warn!("{} holds changes that never reached the store, and shows the volume", kept.display());
        }
        self.cache.iter().for_each(|cache| remove(cache, 1));
        true
    }
}

/// Removes a file or folder if it is there, and then so many folders around it, as far as they are empty.
fn remove(path: &Path, parents: usize) {
    let Ok(found) = path.symlink_metadata() else { return };
    match if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            log::warn!("cannot remove {}, which shows the volume: {error}", path.display());
        }
        _ => remove_parents(path, parents),
    }
}

fn remove_parents(path: &Path, count: usize) {
    let _ = path.ancestors().skip(1).take(count).try_for_each(fs::remove_dir);
}

/// Removes what this device has seen of a volume's mirrors.
pub(crate) fn forget_mirrors(folders: &Folders, id: &VolumeId) {
    if let Ok(state) = &folders.state {
        remove(&mirrors::folder_of(&state.path, id), 2);
    }
}

/// Removes what this device has kept of a volume that is deniable now. Says whether changes wait, which are spared.
/// Unless that `is_asked` for, it also spares what was kept under a newer volume file.
pub(crate) fn erase(folders: &Folders, document: &Document, stack_key: &Key, is_asked: bool) -> bool {
    forget_mirrors(folders, &document.id);
    let shelves = shelf_names(&document.stack).into_iter();
    let shelves =
        shelves.filter_map(|name| Shelf::of(folders, Remote::tree_key(name, stack_key).fingerprint()).ok());
    let has_unsent = |shelf: &Shelf| {
        remove(&shelf.file(REVISION), 0);
        !shelf.clear() && Spool::has_backlog(&shelf.spool())
    };
    shelves.filter(|shelf| is_asked || !shelf.has_seen_past(document)).filter(has_unsent).count() > 0
}

fn shelf_names(stack: &Stack) -> BTreeSet<&str> {
    stack.trees().into_iter().map(|tree| tree.name).chain(stack.urls().map(|(name, _)| name)).collect()
}

/// Removes what this device has kept under a stack key that the volume no longer has, but for changes that wait.
pub(crate) fn forget_key(folders: &Folders, stack: &Stack, stack_key: &Key) {
    let shelves = shelf_names(stack).into_iter();
    let shelves =
        shelves.filter_map(|name| Shelf::of(folders, Remote::tree_key(name, stack_key).fingerprint()).ok());
    shelves.filter(Shelf::exists).for_each(|shelf| _ = shelf.clear());
}

/// Removes what this device has kept of the trees and the URLs that the `old` stack has, and the `new` one has not.
pub(crate) fn discard(folders: &Folders, old: &Stack, new: &Stack, stack_key: &Key) {
    let kept = shelf_names(new);
    for name in shelf_names(old) {
        let Ok(shelf) = Shelf::of(folders, Remote::tree_key(name, stack_key).fingerprint()) else { continue };
        if !kept.contains(name) {
            shelf.clear();
        } else if old.layer(name).is_ok() && new.layer(name).is_err() {
            // The tree outlives the store that it is named after.
            entrances::remove(&shelf);
        }
    }
}
