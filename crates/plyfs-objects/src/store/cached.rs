//! A disk cache of what has been read from a store.
//!
//! An entry is one range of one object, in a file named `NAME-START-END`, followed by a CRC-32 of that name
//! and the bytes. Nothing is synced, since an entry that is torn or missing is only a miss.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use plyfs_core::{Error, PAGE, Result, Space};
use rustix::fs::{Mode, OFlags};

use super::{Area, LONGEST, Name, Put, Reach, Store, clip};

type Key = (Name, usize, usize);

/// Keeps the ranges that were read most recently. It is only for objects that never change, such as packs.
pub struct Cached<S> {
    store: S,
    directory: PathBuf,
    limit: u64,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    /// When each entry was last used, and the room that it takes.
    entries: BTreeMap<Key, (u64, u64)>,
    by_use: BTreeMap<u64, Key>,
    clock: u64,
    used: u64,
}

impl Index {
    fn insert(&mut self, key: Key, len: u64) {
        self.remove(&key);
        let room = len.next_multiple_of(PAGE as u64);
        self.clock += 1;
        self.used += room;
        self.entries.insert(key, (self.clock, room));
        self.by_use.insert(self.clock, key);
    }

    fn remove(&mut self, key: &Key) -> Option<u64> {
        let (time, room) = self.entries.remove(key)?;
        self.by_use.remove(&time);
        self.used -= room;
        Some(room)
    }

    /// Makes an entry the newest, if it is there.
    fn touch(&mut self, key: &Key) -> bool {
        self.remove(key).map(|room| self.insert(*key, room)).is_some()
    }
}

impl<S: Store> Cached<S> {
    /// Makes the directory if need be, and takes over the entries in it. Other files there are left alone.
    pub fn new(store: S, directory: impl AsRef<Path>, limit_bytes: u64) -> Result<Self> {
        let directory = std::path::absolute(directory)?;
        let index = scan(&directory)
            .map_err(Error::from)
            .map_err(|why| Error::new(why.errno(), format!("cannot keep a cache in {directory:?}: {why}")))?;
        let cached = Self { store, directory, limit: limit_bytes, index: Mutex::new(index) };
        cached.trim(&mut cached.index.lock());
        Ok(cached)
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.directory.join(file_name(key))
    }

    fn discard(&self, index: &mut Index, key: &Key) {
        index.remove(key);
        let _ = fs::remove_file(self.path(key));
    }

    fn trim(&self, index: &mut Index) {
        while index.used > self.limit
            && let Some((_, &oldest)) = index.by_use.first_key_value()
        {
            self.discard(index, &oldest);
        }
    }

    fn forget(&self, name: &Name) {
        let mut index = self.index.lock();
        while let Some((&key, _)) =
            index.entries.range((*name, 0, 0)..=(*name, usize::MAX, usize::MAX)).next()
        {
            self.discard(&mut index, &key);
        }
    }

    fn read(&self, key: &Key) -> Option<Vec<u8>> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(self.path(key), flags, Mode::empty()).ok()?);
        let len = file.metadata().ok()?.len().min(LONGEST as u64 + 4);
        let mut bytes = Vec::with_capacity(len as usize);
        file.take(len).read_to_end(&mut bytes).ok()?;
        let (body, sum) = bytes.split_last_chunk()?;
        (checksum(key, body) == *sum).then_some(())?;
        bytes.truncate(body.len());
        Some(bytes)
    }

    fn write(&self, key: &Key, bytes: &[u8]) {
        let len = bytes.len() as u64 + 4;
        if len > self.limit {
            return;
        }
        // Made under the lock, so that no file outlives its place in the index.
        let file = {
            let mut index = self.index.lock();
            self.discard(&mut index, key);
            index.insert(*key, len);
            let file = File::options().write(true).create_new(true).mode(0o600).open(self.path(key));
            self.trim(&mut index);
            file
        };
        if file
            .and_then(|mut file| file.write_all(bytes).and_then(|()| file.write_all(&checksum(key, bytes))))
            .is_err()
        {
            self.discard(&mut self.index.lock(), key);
        }
    }
}

fn scan(directory: &Path) -> io::Result<Index> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let entry = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, parse(entry.file_name().to_str()?)?, metadata.len()))
    };
    let mut entries: Vec<_> = fs::read_dir(directory)?.flatten().filter_map(entry).collect();
    entries.sort_unstable();
    let mut index = Index::default();
    for (_, key, len) in entries {
        index.insert(key, len.min(u32::MAX.into()));
    }
    Ok(index)
}

fn file_name((name, start, end): &Key) -> String {
    format!("{name}-{start}-{end}")
}

fn parse(text: &str) -> Option<Key> {
    let mut parts = text.splitn(3, '-');
    Some((Name::parse(parts.next()?)?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

fn checksum(key: &Key, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(file_name(key).as_bytes());
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

impl<S: Store> Store for Cached<S> {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let result = self.store.put(name, bytes, how);
        self.forget(name);
        result
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        if name.1 == Area::Log {
            return self.store.get(name, range);
        }
        let range = clip(range, LONGEST);
        let key = (*name, range.start, range.end);
        let is_known = self.index.lock().touch(&key);
        if is_known && let Some(bytes) = self.read(&key) {
            return Ok(bytes);
        }
        self.store.get(name, range).inspect(|bytes| self.write(&key, bytes))
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.forget(name);
        self.store.delete(name)
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.store.list()
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.store.list_log()
    }

    fn is_away(&self) -> bool {
        self.store.is_away()
    }

    fn space(&self) -> Option<Space> {
        self.store.space()
    }

    fn reach(&self) -> Reach {
        self.store.reach()
    }
}
