//! All that a tree holds.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use plyfs_core::{Access, Errno, Kind, Node, Ply, Result};

pub(super) const XATTR: &str = "user.note";

/// A node's owner. A conflict copy has that of its original.
pub(super) type Id = u32;
pub(super) const ROOT: Id = 0;

/// A directory, and the first letter of a name in it. So a conflict copy has the place of its original.
pub(super) type Place = (Id, u8);

/// A file or symlink, and a hash of what it holds.
pub(super) type Version = (Id, u64);

#[derive(Clone, PartialEq)]
pub(super) struct Entry {
    pub path: Vec<OsString>,
    pub place: Place,
    pub id: Id,
    /// Hard links have the same.
    pub inode: usize,
    pub kind: Kind,
    pub bytes: Arc<[u8]>,
    pub hash: u64,
    pub mode: u32,
    pub xattr: Option<Vec<u8>>,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct View(pub Vec<Entry>);

pub(super) fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    hasher.finish()
}

pub(super) fn show(path: &[OsString]) -> String {
    let brief = |name: &OsString| {
        let name = name.to_string_lossy();
        let rest = name[1..].trim_start_matches(&name[..1]);
        format!("{}{}{rest}", &name[..1], if name.len() - rest.len() > 1 { "*" } else { "" })
    };
    path.iter().map(brief).collect::<Vec<_>>().join("/")
}

impl Entry {
    pub fn version(&self) -> Option<Version> {
        (self.kind != Kind::Directory).then_some((self.id, self.hash))
    }

    pub fn is_conflict(&self) -> bool {
        self.path.last().is_some_and(|name| name.to_string_lossy().contains("conflict"))
    }
}

impl View {
    pub fn of(ply: &dyn Ply) -> Result<Self> {
        let mut view = Self::default();
        view.add(&*ply.root(), ROOT, &[], &mut Vec::new())?;
        Ok(view)
    }

    fn add(
        &mut self,
        directory: &dyn Node,
        id: Id,
        path: &[OsString],
        held: &mut Vec<Arc<dyn Node>>,
    ) -> Result<()> {
        for name in directory.list()?.into_iter().map(|entry| entry.name).collect::<BTreeSet<_>>() {
            let found = directory.lookup(&name)?;
            let (node, attr) = (found.node, found.attr);
            let bytes = match attr.kind {
                Kind::File => {
                    let file = node.open(Access::Read)?;
                    let mut bytes = vec![0; file.len()? as usize];
                    file.read_at(0, &mut bytes)?;
                    bytes
                }
                Kind::Symlink => node.read_link()?.into_encoded_bytes(),
                _ => Vec::new(),
            };
            let xattr = match node.xattr(XATTR.as_ref()) {
                Err(error) if error.is(Errno::NODATA) => None,
                value => Some(value?),
            };
            held.push(node.clone());
            let entry = Entry {
                place: (id, name.as_encoded_bytes()[0]),
                path: [path, &[name]].concat(),
                id: attr.owner.uid,
                inode: held.iter().take_while(|other| !Arc::ptr_eq(other, &node)).count(),
                kind: attr.kind,
                hash: hash(&bytes),
                bytes: bytes.into(),
                mode: attr.mode,
                xattr,
            };
            self.0.push(entry.clone());
            if attr.kind == Kind::Directory {
                self.add(&*node, entry.id, &entry.path, held)?;
            }
        }
        Ok(())
    }

    pub fn entries(&self, id: Id) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(move |entry| entry.id == id)
    }

    pub fn has(&self, id: Id) -> bool {
        self.entries(id).next().is_some()
    }

    /// How many different nodes have this owner.
    pub fn copies(&self, id: Id) -> usize {
        self.entries(id).map(|entry| entry.inode).collect::<BTreeSet<_>>().len()
    }

    pub fn versions(&self) -> BTreeSet<Version> {
        self.0.iter().filter_map(Entry::version).collect()
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |entry: &Entry| {
            let content =
                entry.version().map(|(_, hash)| format!(" {}B #{:03x}", entry.bytes.len(), hash & 0xfff));
            let details =
                f.alternate().then(|| format!(" {:o} {:?} i{}", entry.mode, entry.xattr, entry.inode));
            format!(
                "{}={}{}{}",
                show(&entry.path),
                entry.id,
                content.unwrap_or_default(),
                details.unwrap_or_default()
            )
        };
        let entries: Vec<_> = self.0.iter().map(describe).collect();
        write!(f, "[{}]", entries.join(", "))
    }
}
