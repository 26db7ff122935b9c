//! Keeps a file to one node in a FUSE store, where each name has attributes of its own in the kernel's cache, and
//! may have its own inode number. That number may be a hash of the path, as in rclone and mergerfs.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use plyfs_core::{Errno, Kind, Result, SetAttr, Time};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Folder;
use super::node::{FolderNode, Place};
use super::sys::{self, Identity, Stat};

#[derive(Default)]
pub(super) struct Numbers {
    /// Whether a rename has been seen to change one.
    follow_names: AtomicBool,
    /// The nodes that are open, and some that have been.
    opened: Mutex<Vec<Weak<FolderNode>>>,
    /// Held from the search for a file's other names until it counts as open.
    opening: Mutex<()>,
}

impl Folder {
    /// Like [`sys::stat`], but past the kernel's cache where that may have missed a change under another name.
    pub(super) fn stat(&self, fd: &OwnedFd, name: impl AsRef<OsStr>) -> Result<Stat, Errno> {
        let stat = sys::stat(fd, name.as_ref())?;
        let is_doubtful = self.is_fuse
            && stat.attr.kind != Kind::Directory
            && (stat.attr.links > 1 || self.numbers.follow_names.load(Ordering::Relaxed));
        if is_doubtful { sys::stat_afresh(fd, name.as_ref()) } else { Ok(stat) }
    }

    /// The nodes that are open. Only a FUSE store keeps count of them.
    pub(super) fn open_nodes(&self) -> Vec<Arc<FolderNode>> {
        let mut nodes: Vec<_> = self.numbers.opened.lock().iter().filter_map(Weak::upgrade).collect();
        nodes.retain(|node| node.is_open());
        nodes
    }
}

impl FolderNode {
    /// `stat` of this directory's entry `name`, with the number that it is known by. A sequential store has no hard
    /// links, and its numbers change some time after each rename. So there the place stands in for the number.
    pub(super) fn identified(&self, name: &OsStr, mut stat: Stat) -> Stat {
        if self.folder.is_sequential() && stat.attr.kind != Kind::Directory {
            stat.identity.1 = xxh3_64_with_seed(name.as_bytes(), std::ptr::from_ref(self).addr() as u64);
        }
        stat
    }

    pub(super) fn stat_entry(&self, fd: &OwnedFd, name: &OsStr) -> Result<Stat, Errno> {
        Ok(self.identified(name, self.folder.stat(fd, name)?))
    }

    fn is_open(&self) -> bool {
        let state = self.state.lock();
        state.staged.strong_count() > 0 || state.open.iter().any(|fd| fd.strong_count() > 0)
    }

    pub(super) fn count_as_open(&self) {
        if !self.folder.is_fuse {
            return;
        }
        let (this, mut opened) = (self.this.clone(), self.folder.numbers.opened.lock());
        if opened.len() == opened.capacity() {
            opened.retain(|node| node.upgrade().is_some_and(|node| node.is_open()));
        }
        if !opened.iter().any(|node| node.ptr_eq(&this)) {
            opened.push(this);
        }
    }

    /// The number of the entry `name` of this directory, which had the number `before` under another name.
    pub(super) fn number_after_move(&self, fd: &OwnedFd, name: &OsStr, before: Identity) -> Identity {
        let stat = self.folder.is_fuse.then(|| sys::stat_afresh(fd, name).ok()).flatten();
        let after = stat.map_or(before, |stat| self.identified(name, stat).identity);
        if after != before && !self.folder.is_sequential() {
            self.folder.numbers.follow_names.store(true, Ordering::Relaxed);
        }
        after
    }

    /// Follows the open files under this directory, which has moved. A closed one is stale, and is looked up again.
    pub(super) fn renumber_open_files(&self) {
        let is_below = |place: &Place| {
            std::iter::successors(Some(place.parent.clone()), |directory| directory.parent())
                .any(|directory| std::ptr::eq(&*directory, self))
        };
        for node in self.folder.open_nodes() {
            let places = node.state.lock().places.clone();
            for Place { parent, name, .. } in places.into_iter().filter(is_below) {
                let Ok(fd) = parent.directory() else { continue };
                let _entries = parent.entries.write();
                if let Ok(stat) = sys::stat_afresh(&fd, &*name) {
                    node.renumber(&parent, &name, parent.identified(&name, stat).identity);
                }
            }
        }
    }

    /// Runs `register`, which makes this file count as open for writing through `fd`. But if it is open as another
    /// node, by another name, two writers would overwrite each other's blocks. Then that node takes over this one's
    /// names, and `ESTALE` makes the caller look it up.
    pub(super) fn unless_open_as_another(&self, fd: &OwnedFd, register: impl FnOnce()) -> Result<()> {
        let is_linked = self.folder.is_fuse && sys::stat(fd, "")?.attr.links > 1;
        let _opening = is_linked.then(|| self.folder.numbers.opening.lock());
        if let Some(other) = is_linked.then(|| self.open_as_another(fd)).flatten() {
            self.give_places_to(&other);
            return Err(Errno::STALE.into());
        }
        register();
        Ok(())
    }

    /// Nothing that `stat` shows proves two names to be one file, but a change that shows under both does.
    fn open_as_another(&self, fd: &OwnedFd) -> Option<Arc<Self>> {
        let attr = |node: &Self| {
            let held = node.state.lock().held()?;
            Some(sys::stat_afresh(&held, "").ok()?.attr)
        };
        let own = sys::stat_afresh(fd, "").ok()?.attr;
        let mut others = self.folder.open_nodes();
        others.retain(|node| {
            !std::ptr::eq(&**node, self) && attr(node).is_some_and(|attr| attr.links == own.links)
        });
        others.first()?;
        // In the future, so that no read moves it meanwhile.
        let mark = Time { seconds: Time::now().seconds + rand::random_range(100_000..10_000_000), nanos: 0 };
        let set_atime = |atime| sys::apply(fd, &SetAttr { atime: Some(atime), ..SetAttr::default() });
        set_atime(mark).ok()?;
        let same = others.into_iter().find(|node| attr(node).is_some_and(|attr| attr.atime == mark));
        let _ = set_atime(own.atime);
        same
    }
}
