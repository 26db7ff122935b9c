//! What a move of files must not forget in a kill. It lies in the new stack's private directory.
//!
//! Taking entries out of an old directory changes its times, and so does punching an old file. The file `directories`
//! has them as they were. A file that is moved in pieces has a record of its own, which also says how much has arrived.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use data_encoding::HEXLOWER;
use plyfs_core::{Access, Attr, Node, Ply, Result, Time, tree};
use sha2::{Digest, Sha256};

const FOLDER: &str = "rewrite";
const DIRECTORIES: &str = "directories";
const STAMP_LEN: usize = 28;

type PathId = [u8; 16];

fn id_of(path: &Path) -> PathId {
    let hash = Sha256::digest(path.components().collect::<std::path::PathBuf>().as_os_str().as_bytes());
    std::array::from_fn(|index| hash[index])
}

/// The attributes that a move disturbs.
#[derive(Clone, Copy)]
pub(super) struct Stamp([u8; STAMP_LEN]);

impl Stamp {
    pub(super) fn of(attr: &Attr) -> Self {
        let time = |time: Time| [&time.seconds.to_le_bytes()[..], &time.nanos.to_le_bytes()].concat();
        let bytes = [&attr.mode.to_le_bytes()[..], &time(attr.atime), &time(attr.mtime)].concat();
        Self(std::array::from_fn(|index| bytes[index]))
    }

    pub(super) fn restore(self, attr: Attr) -> Attr {
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|index| self.0[at + index]));
        let seconds = |at: usize| i64::from_le_bytes(std::array::from_fn(|index| self.0[at + index]));
        let time = |at| Time { seconds: seconds(at), nanos: word(at + 8) };
        Attr { mode: word(0), atime: time(4), mtime: time(16), ..attr }
    }
}

/// The stamps of directories.
#[derive(Default)]
pub(super) struct Directories(HashMap<PathId, Stamp>);

impl Directories {
    pub(super) fn insert(&mut self, path: &Path, attr: &Attr) {
        self.0.insert(id_of(path), Stamp::of(attr));
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.0.contains_key(&id_of(path))
    }

    /// `attr` as it was before the move.
    pub(super) fn original(&self, path: &Path, attr: Attr) -> Attr {
        self.0.get(&id_of(path)).map_or(attr, |stamp| stamp.restore(attr))
    }
}

pub(super) struct Ledger<'a> {
    ply: &'a dyn Ply,
    /// The records that earlier runs have left.
    earlier: HashSet<OsString>,
}

impl<'a> Ledger<'a> {
    pub(super) fn open(ply: &'a dyn Ply) -> Result<Self> {
        let mut ledger = Self { ply, earlier: HashSet::new() };
        ledger.earlier = ledger.folder()?.list()?.into_iter().map(|entry| entry.name).collect();
        Ok(ledger)
    }

    fn folder(&self) -> Result<Arc<dyn Node>> {
        tree::subdirectory(&*self.ply.private(Access::Write)?, FOLDER, Access::Write)
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        if !self.earlier.contains::<std::ffi::OsStr>(name.as_ref()) {
            return Ok(Vec::new());
        }
        let folder = self.folder()?;
        let len = folder.lookup(name.as_ref())?.node.open(Access::Read)?.len()?;
        tree::read_small(&*folder, name, len.min(1 << 32) as usize)
    }

    pub(super) fn save_directories(&self, directories: &Directories) -> Result<()> {
        let bytes: Vec<_> =
            directories.0.iter().flat_map(|(id, stamp)| [&id[..], &stamp.0].concat()).collect();
        tree::write_durably(&*self.folder()?, DIRECTORIES, &bytes)
    }

    pub(super) fn directories(&self) -> Result<Directories> {
        let record = |bytes: &[u8]| {
            let (id, stamp) = bytes.split_first_chunk()?;
            Some((*id, Stamp(stamp.try_into().ok()?)))
        };
        Ok(Directories(
            self.read(DIRECTORIES)?.chunks(size_of::<PathId>() + STAMP_LEN).filter_map(record).collect(),
        ))
    }

    /// How much of the file at `path` an earlier run has moved, if any.
    pub(super) fn arrived(&self, path: &Path) -> Result<Option<(u64, Stamp)>> {
        let bytes = self.read(&HEXLOWER.encode(&id_of(path)))?;
        let record = bytes.split_first_chunk().and_then(|(len, stamp)| Some((*len, stamp.try_into().ok()?)));
        Ok(record.map(|(len, stamp)| (u64::from_le_bytes(len), Stamp(stamp))).filter(|(len, _)| *len > 0))
    }

    pub(super) fn save_arrived(&self, path: &Path, len: u64, stamp: Stamp) -> Result<()> {
        let record = [&len.to_le_bytes()[..], &stamp.0].concat();
        tree::write_durably(&*self.folder()?, HEXLOWER.encode(&id_of(path)), &record)
    }

    pub(super) fn remove(self) -> Result<()> {
        let folder = self.folder()?;
        folder.list()?.iter().try_for_each(|entry| folder.unlink(&entry.name))?;
        self.ply.private(Access::Write)?.rmdir(FOLDER.as_ref())
    }
}
