//! Passes every call to the store, directly or by way of a worker.

use std::borrow::Borrow;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use plyfs_core::{
    Access, Attr, DirEntry, Errno, File, Finding, Found, Inspect, Judge, Kind, NewNode, Node, Pages, Ply,
    Rename, Result, Seek, SetAttr, SetXattr, Space, Verify, Vitals, downcast,
};

use super::{Call, Lifeline, Watch, hung};

/// Makes a call. A worker may outlive the caller, so it gets copies of the borrowed arguments that are listed.
macro_rules! watched {
    ($watch:expr, $call:expr, $target:expr, |$child:ident $(, $argument:ident: $type:ty)*| $body:expr) => {
        if $watch.is_direct($call) {
            let $child = &$target;
            let result = $body;
            $watch.answered($call);
            result
        } else {
            let $child = $target.clone();
            $(let $argument = <$type>::to_owned($argument);)*
            $watch.run($call, move || {
                $(let $argument: &$type = $argument.borrow();)*
                $body
            })
        }
    };
}

/// A store whose calls give `ETIMEDOUT` for good once it has hung, and the mirror above can do without it.
pub(crate) struct Watched {
    watch: Arc<Watch>,
    root: Arc<dyn Node>,
    child: Arc<dyn Ply>,
}

impl Watched {
    pub(crate) fn new(child: Arc<dyn Ply>, lifeline: Arc<Lifeline>, patience: Duration) -> Arc<Self> {
        let watch = Watch::new(&*child, lifeline, patience);
        Arc::new(Self { root: watch.node(child.root()), watch, child })
    }

    /// Its node over one of the store's.
    pub(crate) fn node(&self, child: Arc<dyn Node>) -> Arc<dyn Node> {
        self.watch.node(child)
    }
}

impl Watch {
    fn node(self: &Arc<Self>, child: Arc<dyn Node>) -> Arc<dyn Node> {
        self.nodes.intern(child, |_, child| WatchedNode { watch: self.clone(), child })
    }

    fn found(self: &Arc<Self>, found: Found) -> Found {
        Found { node: self.node(found.node), ..found }
    }

    fn file(self: &Arc<Self>, child: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(WatchedFile { watch: self.clone(), child: Some(child), unsynced: AtomicU64::new(0) })
    }

    /// For a call with a judge, which no worker can take.
    fn unless_given_up(&self) -> Result<()> {
        if self.is_given_up.load(Relaxed) { Err(hung()) } else { Ok(()) }
    }
}

impl Ply for Watched {
    fn root(&self) -> Arc<dyn Node> {
        self.root.clone()
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        let call = if access == Access::Write { Call::Change } else { Call::Read };
        watched!(self.watch, call, self.child, |child| child.private(access)).map(|node| self.node(node))
    }

    fn settle(&self) -> Result<()> {
        let (unsynced, child) = (self.watch.unsynced.load(Relaxed), self.child.clone());
        self.watch.run(Call::Settle, move || child.settle()).map(|()| self.watch.synced(unsynced))
    }

    fn vitals(&self) -> Vitals {
        self.child.vitals()
    }
}

pub(super) struct WatchedNode {
    watch: Arc<Watch>,
    child: Arc<dyn Node>,
}

impl Drop for WatchedNode {
    fn drop(&mut self) {
        self.watch.nodes.forget(&self.child);
    }
}

/// Calls the child of a node.
macro_rules! call {
    ($this:ident, $call:ident, $($closure:tt)*) => { watched!($this.watch, Call::$call, $this.child, $($closure)*) };
}

/// The same description, with no borrow in it.
fn detached(new: &NewNode<'_>) -> NewNode<'static> {
    NewNode { kind: new.kind, mode: new.mode, owner: new.owner, device: new.device, target: OsStr::new("") }
}

impl WatchedNode {
    /// The child's form of the second node of a link or rename in this directory.
    fn under<'a>(&self, other: &'a dyn Node) -> Result<&'a Arc<dyn Node>> {
        if self.kind() != Kind::Directory {
            return Err(Errno::NOTDIR.into());
        }
        Ok(&downcast::<Self>(other)?.child)
    }
}

impl Node for WatchedNode {
    fn kind(&self) -> Kind {
        self.child.kind()
    }

    fn attr(&self) -> Result<Attr> {
        call!(self, Read, |child| child.attr())
    }

    fn set_attr(&self, change: &SetAttr) -> Result<Attr> {
        call!(self, Change, |child, change: SetAttr| child.set_attr(change))
    }

    fn mark_read(&self) -> Result<()> {
        call!(self, Read, |child| child.mark_read())
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        call!(self, Read, |child, name: OsStr| child.lookup(name)).map(|found| self.watch.found(found))
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        call!(self, Read, |child| child.list())
    }

    fn create(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Found> {
        let (target, new) = (new.target, detached(new));
        call!(self, Change, |child, name: OsStr, target: OsStr| child
            .create(name, &NewNode { target, ..new }))
        .map(|found| self.watch.found(found))
    }

    fn create_open(&self, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        let (has_name, name, new) = (name.is_some(), name.unwrap_or_default(), detached(new));
        call!(self, Change, |child, name: OsStr| child.create_open(has_name.then_some(name), &new))
            .map(|(found, file)| (self.watch.found(found), self.watch.file(file)))
    }

    fn link(&self, name: &OsStr, node: &dyn Node) -> Result<Attr> {
        let node = self.under(node)?;
        call!(self, Change, |child, name: OsStr, node: Arc<dyn Node>| child.link(name, &**node))
    }

    fn unlink(&self, name: &OsStr) -> Result<()> {
        call!(self, Change, |child, name: OsStr| child.unlink(name))
    }

    fn rmdir(&self, name: &OsStr) -> Result<()> {
        call!(self, Change, |child, name: OsStr| child.rmdir(name))
    }

    fn rename(&self, name: &OsStr, directory: &dyn Node, new_name: &OsStr, how: Rename) -> Result<()> {
        let to = self.under(directory)?;
        call!(self, Change, |child, name: OsStr, to: Arc<dyn Node>, new_name: OsStr| child
            .rename(name, &**to, new_name, how))
    }

    fn read_link(&self) -> Result<OsString> {
        call!(self, Read, |child| child.read_link())
    }

    fn open(&self, access: Access) -> Result<Arc<dyn File>> {
        call!(self, Read, |child| child.open(access)).map(|file| self.watch.file(file))
    }

    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        call!(self, Read, |child, name: OsStr| child.xattr(name))
    }

    fn list_xattrs(&self) -> Result<Vec<OsString>> {
        call!(self, Read, |child| child.list_xattrs())
    }

    fn set_xattr(&self, name: &OsStr, value: &[u8], how: SetXattr) -> Result<()> {
        call!(self, Change, |child, name: OsStr, value: [u8]| child.set_xattr(name, value, how))
    }

    fn remove_xattr(&self, name: &OsStr) -> Result<()> {
        call!(self, Change, |child, name: OsStr| child.remove_xattr(name))
    }

    fn sync_entries(&self) -> Result<()> {
        call!(self, Sync, |child| child.sync_entries())
    }

    fn space(&self) -> Result<Space> {
        call!(self, Read, |child| child.space())
    }

    fn inspect(&self, how: Inspect, judge: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        self.watch.unless_given_up().and_then(|()| self.child.inspect(how, judge))
    }
}

struct WatchedFile {
    watch: Arc<Watch>,
    /// Taken only to be closed.
    child: Option<Arc<dyn File>>,
    /// Its part of what the store has not synced.
    unsynced: AtomicU64,
}

impl WatchedFile {
    fn child(&self) -> &Arc<dyn File> {
        self.child.as_ref().expect("a file is open until it is dropped")
    }
}

impl Drop for WatchedFile {
    fn drop(&mut self) {
        self.child.take().into_iter().for_each(|file| self.watch.close(file));
    }
}

impl File for WatchedFile {
    fn len(&self) -> Result<u64> {
        watched!(self.watch, Call::Read, self.child(), |child| child.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        if self.watch.is_direct(Call::Read) {
            return self.child().read_at(offset, buffer).inspect(|_| self.watch.answered(Call::Read));
        }
        let (child, mut pages) = (self.child().clone(), Pages::new(buffer.len()));
        let (len, pages) =
            self.watch.run(Call::Read, move || Ok((child.read_at(offset, &mut pages)?, pages)))?;
        buffer[..len].copy_from_slice(&pages[..len]);
        Ok(len)
    }

    fn recover(&self, offset: u64, bytes: &mut [u8], verify: &Verify<'_>) -> Result<bool> {
        self.watch.unless_given_up().and_then(|()| self.child().recover(offset, bytes, verify))
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        [&self.unsynced, &self.watch.unsynced]
            .iter()
            .for_each(|count| _ = count.fetch_add(data.len() as u64, Relaxed));
        if self.watch.is_direct(Call::Change) {
            return self.child().write_at(offset, data).inspect(|()| self.watch.answered(Call::Change));
        }
        // In a buffer that is aligned as the caller's was, and that comes back to this thread.
        let (child, mut pages) = (self.child().clone(), Pages::new(data.len()));
        pages.copy_from_slice(data);
        self.watch.run(Call::Change, move || child.write_at(offset, &pages).map(|()| pages)).map(drop)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        watched!(self.watch, Call::Change, self.child(), |child| child.set_len(len))
    }

    fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        watched!(self.watch, Call::Change, self.child(), |child| child.punch_hole(offset, len))
    }

    fn allocate(&self, offset: u64, len: u64) -> Result<()> {
        watched!(self.watch, Call::Change, self.child(), |child| child.allocate(offset, len))
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        watched!(self.watch, Call::Read, self.child(), |child| child.seek(offset, what))
    }

    fn flush(&self) -> Result<()> {
        watched!(self.watch, Call::Change, self.child(), |child| child.flush())
    }

    fn needs_flush(&self) -> bool {
        self.child().needs_flush()
    }

    fn sync(&self, attributes: bool) -> Result<()> {
        let unsynced = self.unsynced.swap(0, Relaxed);
        watched!(self.watch, Call::Sync, self.child(), |child| child.sync(attributes))
            .map(|()| self.watch.synced(unsynced))
    }
}
