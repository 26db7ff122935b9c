//! Files on this device's own disk, for the spool and the caches.
//!
//! A *summed* file ends in a CRC-32 of a label and its bytes. That tells a torn or rotten file, which is all that is
//! needed: the tree authenticates whatever it reads.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use tempfile::NamedTempFile;

use super::{Area, LONGEST, Name};

pub const SUM_LEN: usize = 4;
const PART: &str = "part-";
/// A twentieth of the disk is left free, within these bounds. The least takes what a tree still has in memory when it
/// learns that the disk is nearly full.
const LEAST_SPARED: u64 = 128 << 20;
const MOST_SPARED: u64 = 1 << 30;

pub fn checksum(label: &str, bytes: &[u8]) -> [u8; SUM_LEN] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(label.as_bytes());
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

/// A name with its area, as part of a file's name.
pub fn spell(name: &Name) -> String {
    format!("{}-{name}", if name.1 == Area::Log { "log" } else { "flat" })
}

pub fn parse_spelt(text: &str) -> Option<Name> {
    let name = match text.split_once('-')? {
        ("log", digits) => Name::parse_in(Area::Log, digits),
        ("flat", digits) => Name::parse(digits),
        _ => None,
    };
    name.filter(|name| spell(name) == text)
}

/// Makes a folder and its parents, durably, and for their owner alone.
pub fn make_folder(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    // Not every parent can be read.
    path.ancestors().skip(1).take(missing).for_each(|parent| _ = sync(parent));
    Ok(())
}

pub fn sync(path: &Path) -> io::Result<()> {
    open(path)?.sync_all()
}

/// Follows no symlink, and waits for no FIFO.
pub fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

pub fn read_range(file: &File, range: Range<usize>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; range.len()];
    file.read_exact_at(&mut bytes, range.start as u64).map(|()| bytes)
}

/// A file in `folder` that has no name of its own yet.
pub fn write_part(folder: &Path, pieces: &[&[u8]]) -> io::Result<NamedTempFile> {
    let part = tempfile::Builder::new().prefix(PART).tempfile_in(folder)?;
    pieces.iter().try_for_each(|piece| part.as_file().write_all(piece)).map(|()| part)
}

pub fn is_part(file_name: &str) -> bool {
    file_name.starts_with(PART)
}

/// Removes the file if it is a part that nobody has written to for an hour.
pub fn remove_if_dead(entry: &fs::DirEntry) {
    let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
    if entry.file_name().to_str().is_some_and(is_part) && age().is_some_and(|age| age.as_secs() > 3600) {
        let _ = fs::remove_file(entry.path());
    }
}

/// The bytes of a summed file, and whether they match their sum.
pub fn read_summed(path: &Path, label: &str) -> io::Result<(Vec<u8>, bool)> {
    let file = open(path)?;
    let len = file.metadata()?.len().min((LONGEST + SUM_LEN) as u64);
    let mut bytes = Vec::with_capacity(len as usize);
    file.take(len).read_to_end(&mut bytes)?;
    let is_whole = bytes.split_last_chunk().is_some_and(|(body, sum)| checksum(label, body) == *sum);
    bytes.truncate(bytes.len().saturating_sub(SUM_LEN));
    Ok((bytes, is_whole))
}

/// Whether the disk of `folder` takes `len` bytes more, and still has so many `halves` of what is spared for others.
pub fn has_room(folder: &Path, len: usize, halves: u64) -> bool {
    // The write itself then says what is wrong.
    let Ok(disk) = rustix::fs::statvfs(folder) else { return true };
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    let total = bytes(disk.f_blocks);
    let spared = (total / 20).clamp(LEAST_SPARED, MOST_SPARED).min(total / 2) / 2 * halves;
    disk.f_blocks == 0 || bytes(disk.f_bavail) >= spared + len as u64
}
