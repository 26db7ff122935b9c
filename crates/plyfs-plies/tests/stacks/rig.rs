//! A stack over real folders that can be taken away, and a way to see all that a tree holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Finding, Inspect, Kind, NewNode, Node, Ply, Rename, Result, Severity, tree};
use plyfs_plies::folder;
use plyfs_plies::health::Condition;
use plyfs_plies::tower::{Plan, Tower};
use plyfs_testkit::{Machine, MemoryStore};
use tempfile::TempDir;

use crate::shapes;

pub struct Rig {
    pub text: String,
    pub base: Arc<TempDir>,
    pub away: Arc<Mutex<BTreeSet<usize>>>,
    /// Runs when a store is next settled, as one that is catching up is between two passes.
    pub on_settle: Hook,
}

pub type Hook = Arc<Mutex<Option<Box<dyn FnOnce() + Send>>>>;

pub struct Running {
    pub tower: Arc<Tower>,
    pub top: Arc<dyn Ply>,
}

impl Rig {
    pub fn new(text: &str) -> Self {
        let rig = Self::empty(text);
        let plan = rig.plan(text);
        shapes::tower(plan.clone(), Access::Write, false).create(&plan.name).unwrap();
        rig
    }

    /// With stores that hold nothing yet.
    pub fn empty(text: &str) -> Self {
        println!("stack {text}");
        let rig = Self {
            text: text.into(),
            base: Arc::new(tempfile::tempdir().unwrap()),
            away: Arc::default(),
            on_settle: Arc::default(),
        };
        // With a mode of their own, since other tests change the umask.
        (0..16).for_each(|index| DirBuilder::new().mode(0o755).create(rig.store(index)).unwrap());
        rig
    }

    pub fn store(&self, index: usize) -> PathBuf {
        self.base.path().join(index.to_string())
    }

    pub fn plan(&self, text: &str) -> Plan {
        let (base, away, hook) = (self.base.clone(), self.away.clone(), self.on_settle.clone());
        let open = move |index: usize, access| match away.lock().contains(&index) {
            true => Err(Errno::NOENT.into()),
            false => folder::open(&base.path().join(index.to_string()), access)
                .map(|ply| Arc::new(Unsynced(ply, hook.clone())) as _),
        };
        shapes::plan(text, Arc::new(open))
    }

    pub fn without(&self, stores: &[usize]) -> &Self {
        *self.away.lock() = stores.iter().copied().collect();
        self
    }

    pub fn try_open(&self, access: Access, background: bool) -> Result<Running> {
        let tower = shapes::tower(self.plan(&self.text), access, background);
        Ok(Running { top: tower.open()?, tower })
    }

    pub fn open(&self) -> Running {
        self.try_open(Access::Write, false).unwrap()
    }

    /// The damage that a check of the whole tree finds.
    pub fn check(&self, how: Inspect) -> Vec<Finding> {
        let running =
            self.try_open(if how == Inspect::Repair { Access::Write } else { Access::Read }, false).unwrap();
        let (mut pending, mut findings) = (vec![running.top.root()], Vec::new());
        while let Some(node) = pending.pop() {
            findings.extend(
                node.inspect(how, None)
                    .unwrap()
                    .into_iter()
                    .filter(|finding| finding.severity == Severity::Damage),
            );
            if node.kind() == Kind::Directory {
                pending
                    .extend(node.list().unwrap().iter().map(|entry| node.lookup(&entry.name).unwrap().node));
            }
        }
        findings
    }

    /// The longest file in a store's tree.
    pub fn largest(&self, index: usize) -> PathBuf {
        fn files(path: &Path) -> Vec<PathBuf> {
            let entries = std::fs::read_dir(path)
                .unwrap()
                .map(|entry| entry.unwrap().path())
                .filter(|path| !path.ends_with(".plyfs"));
            entries
                .flat_map(
                    |path| if path.symlink_metadata().unwrap().is_dir() { files(&path) } else { vec![path] },
                )
                .collect()
        }
        files(&self.store(index))
            .into_iter()
            .max_by_key(|path| path.symlink_metadata().unwrap().len())
            .unwrap()
    }
}

/// Leaves out the `syncfs`, which would wait for every other test's writes.
struct Unsynced(Arc<dyn Ply>, Hook);

impl Ply for Unsynced {
    fn root(&self) -> Arc<dyn Node> {
        self.0.root()
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        self.0.private(access)
    }

    fn settle(&self) -> Result<()> {
        let hook = self.1.lock().take();
        hook.into_iter().for_each(|hook| hook());
        Ok(())
    }

    fn vitals(&self) -> plyfs_core::Vitals {
        self.0.vitals()
    }
}

impl Running {
    /// A stack over the stores of a machine in memory. With `new`, it is made first.
    pub fn on(machine: &Machine, text: &str, access: Access, new: bool) -> Result<Self> {
        let stores = machine.stores();
        let plan = shapes::plan(text, Arc::new(move |index, _| Ok(stores[index].clone())));
        let tower = shapes::tower(plan.clone(), access, false);
        if new {
            tower.create(&plan.name)?;
        }
        Ok(Self { top: tower.open()?, tower })
    }

    /// Ends it as a kill would, without settling it.
    pub fn abandon(mut self) {
        self.top = Arc::new(MemoryStore::default());
    }

    pub fn link(&self, path: &str, new_path: &str) {
        let (parent, name) = self.at(new_path);
        parent.link(name, &*self.node(path)).unwrap();
    }

    pub fn unlink(&self, path: &str) {
        let (parent, name) = self.at(path);
        parent.unlink(name).unwrap();
    }

    pub fn rename(&self, path: &str, new_path: &str, how: Rename) -> Result<()> {
        let ((from, name), (to, new_name)) = (self.at(path), self.at(new_path));
        from.rename(name, &*to, new_name, how)
    }

    /// The directory of a path, which is made if need be, and its last name.
    pub fn at<'a>(&self, path: &'a str) -> (Arc<dyn Node>, &'a std::ffi::OsStr) {
        let mut names = path.split('/');
        let last = names.next_back().unwrap();
        (
            names.fold(self.top.root(), |parent, name| {
                tree::subdirectory(&*parent, name, Access::Write).unwrap()
            }),
            last.as_ref(),
        )
    }

    pub fn node(&self, path: &str) -> Arc<dyn Node> {
        let (parent, name) = self.at(path);
        parent.lookup(name).unwrap().node
    }

    pub fn write(&self, path: &str, offset: u64, data: &[u8]) {
        let (parent, name) = self.at(path);
        tree::open_or_create(&*parent, name).unwrap().write_at(offset, data).unwrap();
    }

    pub fn symlink(&self, path: &str, target: &str) {
        let (parent, name) = self.at(path);
        parent.create(name, &NewNode::symlink(target.as_ref())).unwrap();
    }

    /// Every path, with its mode, links, extended attributes and content.
    pub fn contents(&self) -> BTreeMap<String, String> {
        let (mut pending, mut all) = (vec![(String::new(), self.top.root())], BTreeMap::new());
        while let Some((path, node)) = pending.pop() {
            let (attr, mut names) = (node.attr().unwrap(), node.list_xattrs().unwrap());
            names.sort();
            let xattrs: Vec<_> = names.iter().map(|name| (name, node.xattr(name).unwrap())).collect();
            let content = match attr.kind {
                Kind::File => {
                    let file = node.open(Access::Read).unwrap();
                    let mut bytes = vec![0; file.len().unwrap() as usize];
                    file.read_at(0, &mut bytes).unwrap();
                    assert_eq!(node.attr().unwrap().size, bytes.len() as u64);
                    format!(
                        "{} links, {} bytes, {:x}",
                        attr.links,
                        bytes.len(),
                        xxhash_rust::xxh3::xxh3_64(&bytes)
                    )
                }
                Kind::Symlink => format!("{:?}", node.read_link().unwrap()),
                _ => {
                    let entries = node.list().unwrap().into_iter();
                    pending.extend(entries.map(|entry| {
                        (format!("{path}/{}", entry.name.display()), node.lookup(&entry.name).unwrap().node)
                    }));
                    String::new()
                }
            };
            all.insert(path, format!("{:o} {xattrs:?} {content}", attr.mode));
        }
        all
    }

    /// The members that are not current.
    pub fn behind(&self) -> Vec<(String, Condition)> {
        let members = self.tower.with_members().into_iter().flat_map(|name| self.tower.members(&name));
        members
            .filter(|member| member.condition != Condition::Current)
            .map(|member| (member.name, member.condition))
            .collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.top.settle().unwrap();
        }
    }
}
