//! A disk cache of ranges of packs: those that were read, those that were just written, and those that are pinned.
//!
//! An entry is a file named `NAME-START-END`. It holds the bytes, and then a CRC-32 for each block of them. Only what is
//! pinned is synced, since an entry that is torn or missing is only a miss.

mod index;
mod pins;
mod writing;

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use parking_lot::Mutex;
use plyfs_core::{Errno, Error, Result, Space};

use self::index::{BLOCK, Entry, Index};
pub use self::writing::Writing;
use super::disk::{self, SUM_LEN};
use super::{Area, LONGEST, Name, Put, Reach, Store, clip};

/// Serves any range that its entries cover. It is only for objects that never change, such as packs.
pub struct Cached<S> {
    store: S,
    directory: PathBuf,
    /// A guest has none: it adds only what it pins, and evicts nothing.
    limit: Option<u64>,
    index: Mutex<Index>,
}

fn block_sum(entry: &Entry, block: usize, bytes: &[u8]) -> [u8; SUM_LEN] {
    disk::checksum(&format!("{} {block}", entry.label()), bytes)
}

impl<S: Store> Cached<S> {
    /// Makes the directory if need be, and takes over the entries in it. Other files there are left alone.
    pub fn new(store: S, directory: impl AsRef<Path>, limit_bytes: u64) -> Result<Self> {
        let cached = Self { limit: Some(limit_bytes), ..Self::guest(store, directory)? };
        disk::make_folder(&cached.directory).map_err(|error| cached.failed(error))?;
        cached.trim(&mut cached.index.lock());
        Ok(cached)
    }

    /// Reads a cache whose size is another's business.
    pub fn guest(store: S, directory: impl AsRef<Path>) -> Result<Self> {
        let cached =
            Self { store, directory: std::path::absolute(directory)?, limit: None, index: Mutex::default() };
        cached.rescan();
        Ok(cached)
    }

    /// Sees what others have added and removed.
    pub fn rescan(&self) {
        let mut index = self.index.lock();
        let found = |file: fs::DirEntry| {
            disk::remove_if_dead(&file);
            let (entry, metadata) = (Entry::parse(file.file_name().to_str()?)?, file.metadata().ok()?);
            if metadata.len() != entry.0.file_len() as u64 {
                let _ = fs::remove_file(file.path());
                return None;
            }
            Some((entry, metadata.modified().ok()?))
        };
        let files = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let mut entries: Vec<_> = files.filter_map(found).collect();
        entries.sort_unstable();
        let known: Vec<_> = index.all().collect();
        let is_gone = |known: &&(Entry, bool)| entries.binary_search_by_key(*known, |found| found.0).is_err();
        known.iter().filter(is_gone).for_each(|(entry, _)| index.remove(entry));
        entries.sort_by_key(|(_, time)| *time);
        for ((entry, is_pinned), _) in entries {
            if index.is_pinned(&entry).is_none() {
                index.insert(entry, is_pinned);
            }
        }
    }

    fn failed(&self, error: io::Error) -> Error {
        let why = Error::from(error);
        Error::new(why.errno(), format!("cannot keep a cache in {:?}: {why}", self.directory))
    }

    fn path(&self, entry: &Entry, is_pinned: bool) -> PathBuf {
        self.directory.join(entry.file_name(is_pinned))
    }

    /// Drops an entry that is of no use, whoever has pinned it.
    fn discard(&self, index: &mut Index, entry: &Entry) {
        index.remove(entry);
        [false, true].into_iter().for_each(|is_pinned| _ = fs::remove_file(self.path(entry, is_pinned)));
    }

    /// Spares the file if another process has pinned it.
    fn evict(&self, index: &mut Index, entry: &Entry) {
        index.remove(entry);
        let _ = fs::remove_file(self.path(entry, false));
    }

    fn trim(&self, index: &mut Index) {
        while self.limit.is_some_and(|limit| index.used > limit)
            && let Some(oldest) = index.oldest()
        {
            self.evict(index, &oldest);
        }
    }

    fn forget(&self, name: &Name) {
        let mut index = self.index.lock();
        Vec::from_iter(index.of(name)).iter().for_each(|entry| self.discard(&mut index, entry));
    }

    /// A range, if all of it is here.
    fn read(&self, name: &Name, range: Range<usize>) -> Option<Vec<u8>> {
        let mut index = self.index.lock();
        let pieces = index.cover(name, range).into_iter().map(|(entry, range)| Some((entry?, range)));
        let pieces: Vec<_> = pieces.collect::<Option<_>>().filter(|pieces: &Vec<_>| !pieces.is_empty())?;
        for (entry, _) in &pieces {
            let is_pinned = index.is_pinned(entry) == Some(true);
            index.insert(*entry, is_pinned);
        }
        drop(index);
        let mut bytes = Vec::new();
        for (entry, range) in pieces {
            match self.read_piece(&entry, range) {
                Ok(piece) if bytes.is_empty() => bytes = piece,
                Ok(piece) => bytes.extend(piece),
                Err(error) => {
                    // Running out of descriptors or memory says nothing against the entry.
                    if !matches!(
                        Errno::from_io_error(&error),
                        Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM)
                    ) {
                        self.discard(&mut self.index.lock(), &entry);
                    }
                    return None;
                }
            }
        }
        Some(bytes)
    }

    fn read_piece(&self, entry: &Entry, range: Range<usize>) -> io::Result<Vec<u8>> {
        let open = |is_pinned| disk::open(&self.path(entry, is_pinned));
        // Another thread or process may just be pinning it, or letting it go.
        let file = open(false).or_else(|_| open(true)).or_else(|_| open(false))?;
        let (start, end) = (range.start - entry.start, range.end - entry.start);
        let blocks = start / BLOCK..end.div_ceil(BLOCK);
        let mut bytes = disk::read_range(&file, blocks.start * BLOCK..entry.len().min(blocks.end * BLOCK))?;
        let mut sums = vec![0; blocks.len() * SUM_LEN];
        file.read_exact_at(&mut sums, (entry.len() + blocks.start * SUM_LEN) as u64)?;
        let mut summed = blocks.clone().zip(bytes.chunks(BLOCK).zip(sums.chunks(SUM_LEN)));
        if !summed.all(|(block, (bytes, sum))| block_sum(entry, block, bytes) == sum) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        bytes.truncate(end - blocks.start * BLOCK);
        bytes.drain(..start % BLOCK);
        Ok(bytes)
    }

    /// Keeps what the store has given for the range `asked`.
    fn write(&self, name: &Name, asked: Range<usize>, bytes: &[u8], is_pinned: bool) -> io::Result<()> {
        let (start, is_last) = (asked.start, bytes.len() < asked.len());
        let entry = Entry { name: *name, start, end: start + bytes.len(), is_last };
        if !is_pinned && (bytes.is_empty() || self.limit.is_none_or(|limit| entry.room() > limit)) {
            return Ok(());
        }
        while !disk::has_room(&self.directory, entry.file_len(), 2) {
            let mut index = self.index.lock();
            let oldest = index.oldest().ok_or(Errno::NOSPC)?;
            self.evict(&mut index, &oldest);
        }
        let blocks = bytes.chunks(BLOCK).enumerate();
        let sums: Vec<_> = blocks.flat_map(|(block, bytes)| block_sum(&entry, block, bytes)).collect();
        let write = || disk::write_part(&self.directory, &[bytes, &sums]);
        // The user may clear the cache at any time.
        let part = write().or_else(|_| disk::make_folder(&self.directory).and_then(|()| write()))?;
        if is_pinned {
            part.as_file().sync_all()?;
        }
        // Named under the lock, so that no file outlives its place in the index.
        let mut index = self.index.lock();
        let is_inside =
            |old: &Entry| entry.start <= old.start && old.end <= entry.end && old.is_last <= is_last;
        for old in Vec::from_iter(index.of(name).filter(is_inside)) {
            if index.is_pinned(&old) == Some(false) {
                self.evict(&mut index, &old);
            }
        }
        let is_pinned = is_pinned || index.is_pinned(&entry) == Some(true);
        part.persist(self.path(&entry, is_pinned))?;
        index.insert(entry, is_pinned);
        self.trim(&mut index);
        Ok(())
    }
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
        if let Some(bytes) = self.read(name, range.clone()) {
            return Ok(bytes);
        }
        self.store.get(name, range.clone()).inspect(|bytes| _ = self.write(name, range, bytes, false))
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

    fn sizes(&self) -> crate::Sizes {
        self.store.sizes()
    }
}
