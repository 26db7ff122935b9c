//! An encrypt ply whose keys come and go.
//!
//! Entries under different keys lie side by side. A new one takes its directory's key, or else the first of the
//! ring. Those whose key is absent are hidden, and with no key at all the tree is read-only and shows stored names.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::content::{self, BlockCodec, Covered};
use plyfs_core::names::{self, NameCodec};
use plyfs_core::{Access, Cover, Errno, Node, Ply, Result, Ring, Verifier, Vitals};
use plyfs_crypto::{Fingerprint, Header, Key};

use super::Options;
use super::codecs::{Blocks, Names};

/// An encrypt ply, and the keys that it has. Paths start at its top, and follow no symlink.
pub struct Keyring {
    ply: Arc<Covered>,
    options: Options,
    names: Arc<Ring<dyn NameCodec>>,
    blocks: Arc<Ring<dyn BlockCodec>>,
    lists: Mutex<Lists>,
}

#[derive(Default)]
struct Lists {
    /// The keys that it has, in order.
    held: Vec<Fingerprint>,
    /// All that are in use.
    all: Vec<Fingerprint>,
}

/// What protects an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// This key.
    Key(Fingerprint),
    /// Nothing: it was there before the volume, which is transparent.
    Plain,
    /// A key that the ring does not have.
    Locked,
}

impl Keyring {
    /// An encrypt ply over `child` that has no key yet. With plain names, it must never have more than one.
    #[doc(hidden)]
    pub fn new(child: Arc<dyn Ply>, options: Options) -> Arc<Self> {
        let (names, blocks) = (Ring::new(options.transparent), Ring::new(options.transparent));
        let child = if options.names { names::adapt_ring(child, names.clone()) } else { child };
        let ply = content::adapt_ring(child, blocks.clone(), options.settle_period);
        Arc::new(Self { ply, options, names, blocks, lists: Mutex::default() })
    }

    fn change<T>(&self, call: impl FnOnce(&mut Lists) -> T) -> T {
        let mut lists = self.lists.lock();
        let complete = |complete| (self.names.set_complete(complete), self.blocks.set_complete(complete));
        complete(false);
        let result = call(&mut lists);
        complete(!lists.all.is_empty() && lists.all.iter().all(|key| lists.held.contains(key)));
        self.ply.keys_added();
        result
    }

    /// Names every key of the volume. Only while it has them all does a check take an unreadable name for damage.
    #[doc(hidden)]
    pub fn expect(&self, all: &[Fingerprint]) {
        self.change(|lists| lists.all = all.to_vec());
    }

    /// Adds a key, and says whether it is new to the ring. Only subkeys of it are kept.
    pub fn add(&self, key: &Key) -> bool {
        let fingerprint = key.fingerprint();
        self.change(|Lists { held, .. }| {
            // Content first, so that no name shows before its file can be read.
            self.blocks.add(fingerprint.id(), Box::new(Blocks::new(key, self.options.cipher)));
            self.names.add(fingerprint.id(), Box::new(Names::new(key)));
            (!held.contains(&fingerprint)).then(|| held.push(fingerprint)).is_some()
        })
    }

    /// Wipes a key, and says whether the ring had it. Files that are open under it are synced, and then give `ENOKEY`.
    pub fn remove(&self, key: Fingerprint) -> bool {
        self.change(|Lists { held, .. }| {
            let had = held.extract_if(.., |held| *held == key).count() > 0;
            if had {
                self.ply.key_leaving();
                self.names.remove(key.id());
                self.ply.remove_key(key.id());
            }
            had
        })
    }

    /// Judges what its child stores, with the keys of the moment.
    pub(crate) fn verifier(&self) -> Box<dyn Verifier> {
        self.ply.verifier()
    }

    /// The keys that it has, the first first.
    pub fn list(&self) -> Vec<Fingerprint> {
        self.lists.lock().held.clone()
    }

    fn walk(
        &self,
        path: &Path,
        mut visit: impl FnMut(&dyn Node, &OsStr) -> Result<()>,
    ) -> Result<Arc<dyn Node>> {
        path.components().try_fold(self.ply.root(), |node, part| match part {
            Component::Normal(name) => visit(&*node, name).and_then(|()| Ok(node.lookup(name)?.node)),
            Component::RootDir | Component::CurDir => Ok(node),
            _ => Err(Errno::INVAL.into()),
        })
    }

    /// What protects the entry at `path`. For the top, that is the key of its new entries.
    pub fn protection(&self, path: &Path) -> Result<Protection> {
        self.protection_of(&*self.walk(path, |_, _| Ok(()))?)
    }

    /// The same, for one of its nodes.
    pub fn protection_of(&self, node: &dyn Node) -> Result<Protection> {
        Ok(match self.ply.cover(node)? {
            Cover::Key(id) => {
                self.list().into_iter().find(|key| key.id() == id).map_or(Protection::Locked, Protection::Key)
            }
            Cover::Plain => Protection::Plain,
            Cover::Unknown => Protection::Locked,
        })
    }

    /// Puts the directory at `path` under a key of the ring: its name, its extended attributes, and the entries
    /// made in it from now on. The top has no name, and gives `EINVAL`.
    pub fn set_key(&self, path: &Path, key: Fingerprint) -> Result<()> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        self.ply.set_key(&*self.walk(parent, |_, _| Ok(()))?, name, key.id())
    }

    /// The name that the child has for an entry of one of its directories.
    pub fn stored_name(&self, directory: &dyn Node, name: &OsStr) -> Result<OsString> {
        self.ply.stored_name(directory, name)
    }

    /// Where the child keeps the file at `path`, and the file's header. An empty file has none.
    pub fn stored_file(&self, path: &Path) -> Result<(PathBuf, Option<Header>)> {
        let mut stored = PathBuf::new();
        let file = self.walk(path, |directory, name| {
            self.ply.stored_name(directory, name).map(|name| stored.push(name))
        })?;
        Ok((stored, self.ply.header(&*file)?.and_then(|header| Header::parse(&header))))
    }
}

impl Ply for Keyring {
    fn root(&self) -> Arc<dyn Node> {
        self.ply.root()
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        self.ply.private(access)
    }

    fn settle(&self) -> Result<()> {
        self.ply.settle()
    }

    fn vitals(&self) -> Vitals {
        self.ply.vitals()
    }
}
