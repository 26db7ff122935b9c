//! The ply that changes nothing, and measures: every call goes to the child as it is, past a [`Meter`].

mod histogram;
mod meter;

use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use plyfs_core::{
    Access, Attr, DirEntry, Errno, File, Finding, Found, Inspect, Judge, Kind, NewNode, Node, NodeTable, Ply,
    Rename, Result, Seek, SetAttr, SetXattr, Space, Verify, Vitals, downcast,
};

use self::meter::Call;
pub use self::meter::{Figures, Meter};

/// Records in `meter` all that goes to `child`. `above` is the meter of the nearest trace further up.
pub fn over(child: Arc<dyn Ply>, meter: Arc<Meter>, above: Option<Arc<Meter>>) -> Arc<dyn Ply> {
    Probe::new(meter, above).over(child)
}

/// Records calls in a meter, whether they are for files or for objects.
#[derive(Clone)]
pub struct Probe {
    meter: Arc<Meter>,
    above: Option<Arc<Meter>>,
}

impl Probe {
    pub(crate) fn new(meter: Arc<Meter>, above: Option<Arc<Meter>>) -> Self {
        Self { meter, above }
    }

    pub(crate) fn over(self, child: Arc<dyn Ply>) -> Arc<dyn Ply> {
        let trace = Arc::new(Trace { probe: self, nodes: NodeTable::default() });
        Arc::new(TracePly { root: trace.node(child.root()), trace, child })
    }

    /// Runs one call.
    pub fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        let _call = Call::begin(&self.meter, self.above.as_deref());
        call()
    }

    /// Counts bytes that a call has returned.
    pub fn has_read(&self, len: usize) {
        self.meter.read.fetch_add(len as u64, Ordering::Relaxed);
    }

    /// Counts bytes that a call has stored.
    pub fn has_written(&self, len: usize) {
        self.meter.written.fetch_add(len as u64, Ordering::Relaxed);
    }
}

/// What the nodes and files of one ply share.
struct Trace {
    probe: Probe,
    nodes: NodeTable<TraceNode>,
}

impl Trace {
    fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        self.probe.time(call)
    }

    fn node(self: &Arc<Self>, child: Arc<dyn Node>) -> Arc<dyn Node> {
        self.nodes.intern(child, |_, child| TraceNode { trace: self.clone(), child })
    }

    fn found(self: &Arc<Self>, found: Found) -> Found {
        Found { node: self.node(found.node), ..found }
    }

    fn file(self: &Arc<Self>, child: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(TraceFile { trace: self.clone(), child: Some(child) })
    }
}

struct TracePly {
    trace: Arc<Trace>,
    root: Arc<dyn Node>,
    child: Arc<dyn Ply>,
}

impl Ply for TracePly {
    fn root(&self) -> Arc<dyn Node> {
        self.root.clone()
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        self.trace.time(|| self.child.private(access).map(|node| self.trace.node(node)))
    }

    fn settle(&self) -> Result<()> {
        self.trace.time(|| self.child.settle())
    }

    fn vitals(&self) -> Vitals {
        self.child.vitals()
    }
}

struct TraceNode {
    trace: Arc<Trace>,
    child: Arc<dyn Node>,
}

impl TraceNode {
    /// The child's form of the second node of a link or rename in this directory.
    fn under<'a>(&self, other: &'a dyn Node) -> Result<&'a dyn Node> {
        if self.kind() != Kind::Directory {
            return Err(Errno::NOTDIR.into());
        }
        Ok(&*downcast::<Self>(other)?.child)
    }
}

impl Drop for TraceNode {
    fn drop(&mut self) {
        self.trace.nodes.forget(&self.child);
    }
}

impl Node for TraceNode {
    fn kind(&self) -> Kind {
        self.child.kind()
    }

    fn attr(&self) -> Result<Attr> {
        self.trace.time(|| self.child.attr())
    }

    fn set_attr(&self, change: &SetAttr) -> Result<Attr> {
        self.trace.time(|| self.child.set_attr(change))
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        self.trace.time(|| self.child.lookup(name).map(|found| self.trace.found(found)))
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        self.trace.time(|| self.child.list())
    }

    fn create(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Found> {
        self.trace.time(|| self.child.create(name, new).map(|found| self.trace.found(found)))
    }

    fn create_open(&self, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        self.trace.time(|| {
            self.child
                .create_open(name, new)
                .map(|(found, file)| (self.trace.found(found), self.trace.file(file)))
        })
    }

    fn link(&self, name: &OsStr, node: &dyn Node) -> Result<Attr> {
        self.trace.time(|| self.child.link(name, self.under(node)?))
    }

    fn unlink(&self, name: &OsStr) -> Result<()> {
        self.trace.time(|| self.child.unlink(name))
    }

    fn rmdir(&self, name: &OsStr) -> Result<()> {
        self.trace.time(|| self.child.rmdir(name))
    }

    fn rename(&self, name: &OsStr, directory: &dyn Node, new_name: &OsStr, how: Rename) -> Result<()> {
        self.trace.time(|| self.child.rename(name, self.under(directory)?, new_name, how))
    }

    fn read_link(&self) -> Result<OsString> {
        self.trace.time(|| self.child.read_link())
    }

    fn open(&self, access: Access) -> Result<Arc<dyn File>> {
        self.trace.time(|| self.child.open(access).map(|file| self.trace.file(file)))
    }

    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        self.trace.time(|| self.child.xattr(name))
    }

    fn list_xattrs(&self) -> Result<Vec<OsString>> {
        self.trace.time(|| self.child.list_xattrs())
    }

    fn set_xattr(&self, name: &OsStr, value: &[u8], how: SetXattr) -> Result<()> {
        self.trace.time(|| self.child.set_xattr(name, value, how))
    }

    fn remove_xattr(&self, name: &OsStr) -> Result<()> {
        self.trace.time(|| self.child.remove_xattr(name))
    }

    fn mark_read(&self) -> Result<()> {
        self.trace.time(|| self.child.mark_read())
    }

    fn sync_entries(&self) -> Result<()> {
        self.trace.time(|| self.child.sync_entries())
    }

    fn space(&self) -> Result<Space> {
        self.trace.time(|| self.child.space())
    }

    fn inspect(&self, how: Inspect, judge: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        self.trace.time(|| self.child.inspect(how, judge))
    }
}

struct TraceFile {
    trace: Arc<Trace>,
    /// Taken only to be closed, which is a call like any other.
    child: Option<Arc<dyn File>>,
}

impl TraceFile {
    fn child(&self) -> &dyn File {
        self.child.as_deref().expect("a file is open until it is dropped")
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        self.trace.time(|| self.child = None);
    }
}

impl File for TraceFile {
    fn len(&self) -> Result<u64> {
        self.trace.time(|| self.child().len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.trace
            .time(|| self.child().read_at(offset, buffer).inspect(|&len| self.trace.probe.has_read(len)))
    }

    fn recover(&self, offset: u64, bytes: &mut [u8], verify: &Verify<'_>) -> Result<bool> {
        self.trace.time(|| self.child().recover(offset, bytes, verify))
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.trace.time(|| {
            self.child().write_at(offset, data).inspect(|()| self.trace.probe.has_written(data.len()))
        })
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.trace.time(|| self.child().set_len(len))
    }

    fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        self.trace.time(|| self.child().punch_hole(offset, len))
    }

    fn allocate(&self, offset: u64, len: u64) -> Result<()> {
        self.trace.time(|| self.child().allocate(offset, len))
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        self.trace.time(|| self.child().seek(offset, what))
    }

    fn flush(&self) -> Result<()> {
        self.trace.time(|| self.child().flush())
    }

    fn needs_flush(&self) -> bool {
        self.child().needs_flush()
    }

    fn sync(&self, attributes: bool) -> Result<()> {
        self.trace.time(|| self.child().sync(attributes))
    }
}
