//! Calls that find, add, remove and move entries.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use plyfs_core::{Attr, Errno, Kind, NewNode, Node, Owner, Rename, Result, SetAttr};
use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags};

use super::node::FolderNode;
use super::sequential;
use super::sys::{self, Identity, Stat};

const SET_IDS: u32 = 0o6000;
const SET_GID: u32 = 0o2000;

/// An entry that is about to go, with the descriptor that will keep its node usable.
struct Leaving {
    fd: Option<OwnedFd>,
    stat: Stat,
}

impl FolderNode {
    pub(super) fn find(&self, name: &OsStr) -> Result<(Arc<Self>, Attr)> {
        let fd = self.directory()?;
        let _entries = self.entries.read();
        let stat = self.folder.permitted(&fd, || self.stat_entry(&fd, name))?;
        Ok((self.intern(Some(self.place(name, stat.identity)), &stat, false), stat.attr))
    }

    pub(super) fn make(&self, name: &OsStr, new: &NewNode<'_>) -> Result<(Arc<Self>, Attr)> {
        let fd = self.directory()?;
        let mode = Mode::from_raw_mode(self.first_mode(new));
        let (node, attr) = {
            let _entries = self.entries.write();
            self.folder.permitted(&fd, || match new.kind {
                Kind::Directory => fs::mkdirat(&fd, name, mode),
                Kind::Symlink => fs::symlinkat(new.target, &fd, name),
                kind => sys::make_special(&fd, name, kind, mode, new.device),
            })?;
            let stat = self.folder.permitted(&fd, || self.stat_entry(&fd, name))?;
            (self.intern(Some(self.place(name, stat.identity)), &stat, true), stat.attr)
        };
        let attr = self.hand_over(&node, attr, new)?;
        Ok((node, attr))
    }

    pub(super) fn make_file(
        &self,
        name: Option<&OsStr>,
        new: &NewNode<'_>,
    ) -> Result<(Arc<Self>, Attr, Arc<OwnedFd>)> {
        let directory = self.directory()?;
        let (path, flags) =
            name.map_or((OsStr::new("."), OFlags::TMPFILE), |name| (name, OFlags::CREATE | OFlags::EXCL));
        let (node, attr, fd) = {
            let _entries = self.entries.write();
            let open = || sys::open_at(&directory, path, flags | OFlags::RDWR, self.first_mode(new));
            let fd = Arc::new(self.folder.permitted(&directory, open)?);
            if self.folder.is_sequential() {
                sequential::finish(&fd)?;
            }
            self.overwrite_in_place_if_private(&fd);
            let stat = self.identified(path, self.folder.stat(&fd, "")?);
            let node = self.intern(name.map(|name| self.place(name, stat.identity)), &stat, true);
            let mut state = node.state.lock();
            state.open = vec![Arc::downgrade(&fd)];
            state.pin = name.is_none().then(|| fd.clone());
            drop(state);
            (node, stat.attr, fd)
        };
        let attr = self.hand_over(&node, attr, new)?;
        Ok((node, attr, fd))
    }

    fn other_owner(&self, new: &NewNode<'_>) -> Option<Owner> {
        new.owner.filter(|owner| *owner != self.folder.process)
    }

    /// Until it has been handed over, which may fail, set-id bits would let its maker act as this process's user.
    fn first_mode(&self, new: &NewNode<'_>) -> u32 {
        if self.other_owner(new).is_some() { new.mode & !SET_IDS } else { new.mode }
    }

    /// Gives a new entry of this directory to the user who asked for it, if the process may.
    fn hand_over(&self, node: &Self, attr: Attr, new: &NewNode<'_>) -> Result<Attr> {
        let Some(owner) = self.other_owner(new) else { return Ok(attr) };
        // A directory takes these bits from its parent alone.
        let mode = attr.mode | if new.kind == Kind::Directory { 0 } else { new.mode & SET_IDS };
        let change = SetAttr {
            uid: Some(owner.uid),
            gid: (self.attr()?.mode & SET_GID == 0).then_some(owner.gid),
            mode: (mode & SET_IDS != 0 && new.kind != Kind::Symlink).then_some(mode),
            ..SetAttr::default()
        };
        node.set_attr(&change).or_else(|error| if error.is(Errno::PERM) { Ok(attr) } else { Err(error) })
    }

    pub(super) fn add_link(&self, name: &OsStr, node: &Self) -> Result<Attr> {
        let (source, fd) = (node.descriptor()?, self.directory()?);
        let _entries = self.entries.write();
        let link = || fs::linkat(fs::CWD, sys::path_of(&source), &fd, name, AtFlags::SYMLINK_FOLLOW);
        self.folder.permitted(&fd, link)?;
        if self.folder.is_fuse {
            // Or the kernel would go on counting one link under the old name.
            let _ = sys::stat_afresh(&source, "");
        }
        let stat = self.folder.permitted(&fd, || self.stat_entry(&fd, name))?;
        node.take_place(&self.place(name, stat.identity));
        Ok(stat.attr)
    }

    pub(super) fn remove(&self, name: &OsStr, flags: AtFlags) -> Result<()> {
        let fd = self.directory()?;
        let _entries = self.entries.write();
        let leaving = self.before_removal(&fd, name)?;
        self.folder.permitted(&fd, || fs::unlinkat(&fd, name, flags))?;
        self.after_removal(name, leaving);
        Ok(())
    }

    fn before_removal(&self, directory: &OwnedFd, name: &OsStr) -> Result<Leaving, Errno> {
        self.folder.permitted(directory, || {
            // Deleting must work even when no descriptor is to be had.
            match self.folder.pins_unlinked.then(|| self.folder.open_and_stat(directory, name, OFlags::PATH))
            {
                Some(Ok((fd, stat))) => Ok(Leaving { fd: Some(fd), stat: self.identified(name, stat) }),
                Some(Err(Errno::NOENT)) => Err(Errno::NOENT),
                _ => self.stat_entry(directory, name).map(|stat| Leaving { fd: None, stat }),
            }
        })
    }

    fn after_removal(&self, name: &OsStr, Leaving { fd, stat }: Leaving) {
        let links = if stat.attr.kind == Kind::Directory { 0 } else { stat.attr.links.saturating_sub(1) };
        let Some(node) = self.leave(name, &stat, links == 0) else { return };
        let (mut known, mut state) = (self.folder.known.lock(), node.state.lock());
        // The caller holds this directory, so dropping the place drops no node.
        state.places.retain(|place| !place.is(self, name));
        if !state.places.is_empty() {
            known.drop_number(&node, &state.places, stat.identity);
        } else {
            drop(known);
            (state.identity, state.cached) = (stat.identity, None);
            state.pin = fd.map(|fd| state.held().unwrap_or_else(|| Arc::new(fd)));
            state.remains = state.pin.is_none().then(|| Box::new(Attr { links, ..stat.attr }));
        }
    }

    pub(super) fn move_entry(&self, name: &OsStr, to: &Self, new_name: &OsStr, how: Rename) -> Result<()> {
        let (from_fd, to_fd) = (self.directory()?, to.directory()?);
        let (first, second) = if std::ptr::from_ref(self) < to { (self, to) } else { (to, self) };
        let entries = (first.entries.write(), (!std::ptr::eq(self, to)).then(|| second.entries.write()));

        let moving = self.folder.permitted(&from_fd, || self.stat_entry(&from_fd, name))?;
        let target = match to.before_removal(&to_fd, new_name) {
            Err(Errno::NOENT) => None,
            target => Some(target?),
        };
        let flags = match how {
            Rename::NoReplace if target.is_some() => return Err(Errno::EXIST.into()),
            Rename::NoReplace => RenameFlags::NOREPLACE,
            Rename::Replace => RenameFlags::empty(),
            Rename::Exchange => RenameFlags::EXCHANGE,
        };
        let rename = |flags| {
            self.folder.permitted(&from_fd, || fs::renameat_with(&from_fd, name, &to_fd, new_name, flags))
        };
        match rename(flags) {
            // The store has no such flag, but the name was just seen to be free.
            Err(Errno::INVAL) if how == Rename::NoReplace => rename(RenameFlags::empty()),
            done => done,
        }?;

        let mut kinds = target.iter().map(|target| target.stat.attr.kind).chain([moving.attr.kind]);
        if self.folder.is_fuse && kinds.any(|kind| kind == Kind::Directory) {
            self.folder.begin_epoch();
        }
        // Between two names of one file, a rename does nothing.
        let stays = || {
            self.folder.is_fuse
                && how == Rename::Replace
                && moving.attr.links > 1
                && sys::stat_afresh(&from_fd, name).is_ok()
        };
        if target.as_ref().is_some_and(|target| target.stat.identity == moving.identity || stays()) {
            return Ok(());
        }
        let leave =
            |from: &Self, name, stat: &Stat| from.leave(name, stat, stat.attr.kind == Kind::Directory);
        let (moved, mut swapped) = (leave(self, name, &moving), None);
        match target {
            Some(target) if how == Rename::Exchange => {
                swapped = Some((leave(to, new_name, &target.stat), target.stat))
            }
            Some(target) => to.after_removal(new_name, target),
            None => {}
        }
        // Gives a directory whose entries may have new numbers too.
        let arrive =
            |node: Option<Arc<Self>>, before: Identity, from, (parent, fd, name): (&Self, &OwnedFd, _)| {
                let after = parent.number_after_move(fd, name, before);
                let node = node?;
                node.arrive(from, parent.place(name, before));
                if after != before && node.kind != Kind::Directory {
                    node.renumber(parent, name, after);
                }
                Some(node).filter(|node| after != before && node.kind == Kind::Directory)
            };
        let renumbered = [
            swapped
                .and_then(|(node, stat)| arrive(node, stat.identity, (to, new_name), (self, &from_fd, name))),
            arrive(moved, moving.identity, (self, name), (to, &to_fd, new_name)),
        ];
        drop(entries);
        renumbered.into_iter().flatten().for_each(|directory| directory.renumber_open_files());
        Ok(())
    }
}
