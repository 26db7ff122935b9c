//! A held node.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use plyfs_core::{
    Access, Attr, DirEntry, Errno, File, Finding, Found, Inspect, Judge, Kind, NewNode, Node, Rename, Result,
    SetAttr, SetXattr, Space, downcast,
};

use super::file::ObjectFile;
use super::full::{Asker, RESERVE};
use super::room::Effect;
use super::tidy::IN_RESERVE;
use super::{Life, Shared, State};
use crate::tree::{Id, Inode, Tree};

/// What is claimed for a store that does not tell its room, in bytes and in nodes.
const ENDLESS: u64 = 1 << 50;

pub struct ObjectNode {
    life: Arc<Life>,
    pub tie: Arc<Tie>,
    kind: Kind,
}

/// What a held node shares with the state, which must be able to look at it without holding the node.
pub struct Tie {
    /// It changes only in a merge, so it stays while the state is locked or the gate is held.
    id: AtomicU64,
    pub opens: AtomicU32,
}

impl Tie {
    pub fn id(&self) -> Id {
        self.id.load(Relaxed)
    }
}

pub struct Held {
    node: Weak<ObjectNode>,
    pub tie: Arc<Tie>,
}

impl State {
    /// Lets a held node go on under another id.
    pub(super) fn move_held(&mut self, old: Id, new: Id) {
        let Some(held) = self.held.remove(&old) else { return };
        held.tie.id.store(new, Relaxed);
        self.held.entry(new).or_insert(held);
        let losses = self.losses.remove(&old);
        self.losses.extend(losses.map(|losses| (new, losses)));
    }

    /// Frees a node that has lost a name, if that was its last and nobody holds it.
    fn reap(&mut self, id: Id) -> bool {
        !self.held.contains_key(&id) && self.tree.release(id)
    }
}

impl ObjectNode {
    /// The result must not be dropped while the state is locked.
    pub(super) fn hold(life: &Arc<Life>, state: &mut State, id: Id, kind: Kind) -> Arc<Self> {
        state.held.get(&id).and_then(|held| held.node.upgrade()).unwrap_or_else(|| {
            let tie = Arc::new(Tie { id: id.into(), opens: 0.into() });
            let node = Arc::new(Self { life: life.clone(), tie: tie.clone(), kind });
            state.held.insert(id, Held { node: Arc::downgrade(&node), tie });
            node
        })
    }

    pub fn id(&self) -> Id {
        self.tie.id()
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.life.0
    }

    fn found(&self, state: &mut State, id: Id) -> Result<Found> {
        let attr = state.tree.get(id)?.attr(id);
        Ok(Found { node: Self::hold(&self.life, state, id, attr.kind), attr })
    }

    fn look<T>(&self, call: impl FnOnce(&Inode) -> Result<T>) -> Result<T> {
        let state = self.shared().view();
        call(state.tree.get(self.id())?)
    }

    /// Runs a call that makes the tree larger. `more` is as for [`Shared::change`].
    fn grow<T>(
        &self,
        more: impl Fn(&Tree) -> usize,
        call: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        self.shared().admit(0)?;
        self.shared().change(Effect::Grows, more, call)
    }

    /// Runs a call that makes it no larger. Its commit takes room all the same, and the last is kept for deleting.
    fn alter<T>(
        &self,
        more: impl Fn(&Tree) -> usize,
        call: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        self.shared().admit(RESERVE.len() - 1)?;
        self.shared().change(Effect::Alters, more, call)
    }

    fn free(&self, call: impl FnOnce(&mut State) -> Result<()>) -> Result<()> {
        self.shared().change(Effect::Frees, |_| 0, call)
    }

    /// What a new entry's ACLs add to a commit. A directory gets two.
    fn inherited_bound(&self, tree: &Tree) -> usize {
        2 * tree.xattrs_bound(self.id())
    }

    fn tie_of<'a>(&self, other: &'a dyn Node) -> Result<&'a Tie> {
        if self.kind != Kind::Directory {
            return Err(Errno::NOTDIR.into());
        }
        let other = downcast::<Self>(other)?;
        if Arc::ptr_eq(&self.life, &other.life) { Ok(&other.tie) } else { Err(Errno::XDEV.into()) }
    }

    fn remove(&self, name: &OsStr, a_directory: bool) -> Result<()> {
        self.free(|state| state.tree.remove((self.id(), name), a_directory).map(|id| _ = state.reap(id)))
    }
}

impl Shared {
    fn forget(&self, state: &mut State, tie: &Arc<Tie>) {
        let id = tie.id();
        // A lookup may have made a successor while this waited for the lock.
        if state.held.get(&id).is_some_and(|held| Arc::ptr_eq(&held.tie, tie)) {
            state.held.remove(&id);
            state.losses.remove(&id);
            if state.reap(id) {
                self.commit_soon(state);
            }
        }
    }

    fn forget_dropped(&self) {
        let mut state = self.state.lock();
        let dropped = std::mem::take(&mut *self.dropped.lock());
        dropped.iter().for_each(|tie| self.forget(&mut state, tie));
    }
}

impl Drop for ObjectNode {
    /// A local disk that hangs keeps the state locked, and a mirror that goes on without it drops its nodes.
    fn drop(&mut self) {
        let shared = self.shared();
        let wait = || shared.dropped.lock().is_empty().then_some(Duration::from_millis(500));
        if let Some(mut state) = shared.state.try_lock().or_else(|| shared.state.try_lock_for(wait()?)) {
            return shared.forget(&mut state, &self.tie);
        }
        let mut dropped = shared.dropped.lock();
        dropped.push(self.tie.clone());
        let (is_first, own) = (dropped.len() == 1, shared.clone());
        drop(dropped);
        if is_first && plyfs_core::threads::spawn("plyfs-forget", move || own.forget_dropped()).is_err() {
            shared.forget_dropped();
        }
    }
}

impl Node for ObjectNode {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn attr(&self) -> Result<Attr> {
        self.look(|inode| Ok(inode.attr(self.id())))
    }

    fn set_attr(&self, change: &SetAttr) -> Result<Attr> {
        let acl = |tree: &Tree| tree.xattrs_bound(self.id());
        self.alter(acl, |state| {
            state.tree.set_attr(self.id(), change)?;
            Ok(state.tree.get(self.id())?.attr(self.id()))
        })
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        let mut state = self.shared().view();
        let id = state.tree.visit((self.id(), name))?;
        self.found(&mut state, id)
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        let tree = &self.shared().view().tree;
        let entries = tree.get(self.id())?.directory()?.entries.iter();
        entries
            .map(|(name, entry)| {
                Ok(DirEntry { name: OsStr::from_bytes(name).into(), kind: tree.get(entry.id)?.meta.kind })
            })
            .collect()
    }

    fn create(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Found> {
        let acls = |tree: &Tree| self.inherited_bound(tree);
        self.grow(acls, |state| {
            state.tree.create(self.id(), Some(name), new).and_then(|id| self.found(state, id))
        })
    }

    fn create_open(&self, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        let acls = |tree: &Tree| self.inherited_bound(tree);
        self.grow(acls, |state| {
            let id = state.tree.create(self.id(), name, &NewNode { kind: Kind::File, ..*new })?;
            let found = self.found(state, id)?;
            Ok((found, ObjectFile::open(Self::hold(&self.life, state, id, Kind::File), Access::Write, state)))
        })
    }

    fn link(&self, name: &OsStr, node: &dyn Node) -> Result<Attr> {
        let tie = self.tie_of(node)?;
        let content = |tree: &Tree| tree.link_bound(tie.id());
        self.grow(content, |state| {
            let id = tie.id();
            state.tree.link((self.id(), name), id)?;
            Ok(state.tree.get(id)?.attr(id))
        })
    }

    fn unlink(&self, name: &OsStr) -> Result<()> {
        self.remove(name, false)
    }

    fn rmdir(&self, name: &OsStr) -> Result<()> {
        self.remove(name, true)
    }

    fn rename(&self, name: &OsStr, directory: &dyn Node, new_name: &OsStr, how: Rename) -> Result<()> {
        let directory = self.tie_of(directory)?;
        let (from, to) = (|| (self.id(), name), || (directory.id(), new_name));
        // A stored file must not give way to one for which there may never be room.
        let at_risk = |State { tree, commit_room, wary, .. }: &State| {
            let has_room = *wary == 0 && commit_room.is_allocated();
            let replaces = how == Rename::Replace && !has_room && tree.lookup(to()).is_ok();
            let id = tree.lookup(from()).ok().filter(|&id| replaces && tree.is_unsent(id))?;
            Some(tree.replacing_len() + tree.get(id).ok()?.extents().ok()?.room)
        };
        let state = self.shared().state.lock();
        let outgrows_reserve = |len| self.shared().keeps_accepted() && len > IN_RESERVE;
        let must_send = at_risk(&state).is_some_and(|len| state.wary > 0 || outgrows_reserve(len));
        drop(state);
        if must_send {
            self.shared().sync(Asker::Names)?;
        }
        self.alter(
            |_| 0,
            |state| {
                if state.wary > 0 && at_risk(state).is_some() {
                    return Err(Errno::NOSPC.into());
                }
                let replaced = state.tree.rename(from(), to(), how)?;
                Ok(_ = replaced.map(|id| state.reap(id)))
            },
        )
    }

    fn read_link(&self) -> Result<OsString> {
        self.look(|inode| match self.kind {
            Kind::Symlink => Ok(OsStr::from_bytes(inode.target()).into()),
            _ => Err(Errno::INVAL.into()),
        })
    }

    fn open(&self, access: Access) -> Result<Arc<dyn File>> {
        let mut state = self.shared().view();
        state.tree.get(self.id())?.extents()?;
        if access == Access::Write {
            state.check_writable()?;
        }
        Ok(ObjectFile::open(Self::hold(&self.life, &mut state, self.id(), self.kind), access, &state))
    }

    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        self.look(|inode| Ok(inode.xattrs.get(name.as_bytes()).ok_or(Errno::NODATA)?.to_vec()))
    }

    fn list_xattrs(&self) -> Result<Vec<OsString>> {
        self.look(|inode| Ok(inode.xattrs.keys().map(|name| OsStr::from_bytes(name).into()).collect()))
    }

    fn set_xattr(&self, name: &OsStr, value: &[u8], how: SetXattr) -> Result<()> {
        self.grow(|_| value.len(), |state| state.tree.set_xattr(self.id(), name.as_bytes(), Some(value), how))
    }

    fn remove_xattr(&self, name: &OsStr) -> Result<()> {
        self.free(|state| state.tree.set_xattr(self.id(), name.as_bytes(), None, SetXattr::Replace))
    }

    fn mark_read(&self) -> Result<()> {
        // Reading writes nothing to the store.
        Ok(())
    }

    fn sync_entries(&self) -> Result<()> {
        self.look(|inode| inode.directory().map(drop))?;
        self.shared().sync(Asker::Names)
    }

    fn space(&self) -> Result<Space> {
        let shared = self.shared();
        let is_low = |space: Space| space.total > 0 && space.available < 2 * shared.options.pack_size as u64;
        let is_low = shared.vault.store.space().is_some_and(is_low);
        let state = shared.state.lock();
        let is_tight = is_low || state.wary > 0;
        let has_waste =
            || state.due.is_some() || !state.garbage.is_empty() || state.dead_packs().next().is_some();
        let may_free = is_tight && state.barred.is_none() && has_waste();
        drop(state);
        // Whoever asks on a full store wants to see what deleting has freed.
        if may_free {
            let _ = shared.make_room(Asker::Names);
        }
        let state = shared.state.lock();
        let (free, nodes) =
            (ENDLESS.saturating_sub(state.tree.stored(self.shared().vault.sizes).0), state.tree.len() as u64);
        let bytes = shared.vault.store.space();
        let bytes = bytes.unwrap_or(Space { total: ENDLESS, free, available: free, ..Space::default() });
        Ok(Space { nodes: ENDLESS, free_nodes: ENDLESS - nodes, ..bytes })
    }

    fn inspect(&self, how: Inspect, _: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        self.shared().inspect(self.id(), how)
    }
}
