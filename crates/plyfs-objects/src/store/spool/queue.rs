//! The spool's folder: a summed file for each call that waits, named `NUMBER-ACTION-AREA-NAME`.
//!
//! A file gets its name only when it is durable, and the numbers give the order. So after a kill or a power cut the
//! folder holds every call that has returned, and no half of one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::NamedTempFile;

use crate::store::disk::{self, SUM_LEN};
use crate::store::{LONGEST, Name, Put, Role, Roles};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Put(Put),
    Delete,
}

/// Each with whether it [is bare](Entry::is_bare).
const ACTIONS: [(Action, bool, &str); 4] = [
    (Action::Put(Put::Replace), false, "put"),
    (Action::Put(Put::New), false, "new"),
    (Action::Put(Put::New), true, "bare"),
    (Action::Delete, false, "delete"),
];

/// One call that waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub number: u64,
    pub action: Action,
    /// Whether it is a commit that changes no file.
    pub is_bare: bool,
    pub name: Name,
    pub role: Role,
    /// That of the object.
    pub len: usize,
}

impl Entry {
    /// Whether it may be sent ahead of its turn.
    pub fn is_pack(&self) -> bool {
        self.role == Role::Content && self.action != Action::Delete
    }

    pub fn frees_pack(&self) -> bool {
        self.role == Role::Content && self.action == Action::Delete
    }

    /// What its sum covers, beside its bytes.
    fn label(&self) -> String {
        let word =
            ACTIONS.iter().find(|it| (it.0, it.1) == (self.action, self.is_bare)).map_or("", |it| it.2);
        format!("{word}-{}", disk::spell(&self.name))
    }

    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{:016}-{}", self.number, self.label()))
    }

    /// Its object, and whether that is as it was written.
    pub fn read(&self, folder: &Path) -> io::Result<(Vec<u8>, bool)> {
        match disk::read_summed(&self.path(folder), &self.label()) {
            // A bad sector.
            Err(error) if error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) => {
                Ok((Vec::new(), false))
            }
            read => read,
        }
    }

    /// Its file, which is durable but has no name yet.
    pub fn write(&self, folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
        let part = disk::write_part(folder, &[bytes, &disk::checksum(&self.label(), bytes)])?;
        part.as_file().sync_all().map(|()| part)
    }

    fn parse(folder: &Path, file: &fs::DirEntry, roles: &dyn Roles) -> Option<Self> {
        let file_name = file.file_name().into_string().ok()?;
        let [number, word, name] = file_name.splitn(3, '-').collect::<Vec<_>>()[..] else { return None };
        let (name, metadata) = (disk::parse_spelt(name)?, file.metadata().ok()?);
        let &(action, is_bare, _) = ACTIONS.iter().find(|known| known.2 == word)?;
        let entry = Self {
            number: number.parse().ok().filter(|&number| number < 1 << 53)?,
            action,
            is_bare,
            role: roles.role(&name)?,
            name,
            len: metadata.len().saturating_sub(SUM_LEN as u64).min(LONGEST as u64) as usize,
        };
        (metadata.is_file() && entry.path(folder) == file.path()).then_some(entry)
    }
}

/// The calls that wait, in their order.
#[derive(Default)]
pub struct Queue {
    entries: BTreeMap<u64, Entry>,
    by_name: BTreeSet<(Name, u64)>,
    /// Above every number so far.
    pub next: u64,
    pub bytes: u64,
}

impl Queue {
    /// Reads a folder. The paths are those of the files that are no calls of this tree's.
    pub fn scan(folder: &Path, roles: &dyn Roles) -> io::Result<(Self, Vec<PathBuf>)> {
        let (mut queue, mut strangers) = (Self::default(), Vec::new());
        for file in fs::read_dir(folder)? {
            let file = file?;
            match Entry::parse(folder, &file, roles) {
                Some(entry) if !queue.contains(entry.number) => queue.insert(entry),
                _ => strangers.push(file.path()),
            }
        }
        Ok((queue, strangers))
    }

    pub fn insert(&mut self, entry: Entry) {
        self.entries.insert(entry.number, entry);
        self.by_name.insert((entry.name, entry.number));
        self.next = self.next.max(entry.number + 1);
        self.bytes += entry.len as u64;
    }

    pub fn remove(&mut self, entry: &Entry) {
        self.by_name.remove(&(entry.name, entry.number));
        self.bytes -= self.entries.remove(&entry.number).map_or(0, |entry| entry.len as u64);
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn contains(&self, number: u64) -> bool {
        self.entries.contains_key(&number)
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = Entry> {
        self.entries.values().copied()
    }

    /// The calls for one object.
    pub fn named(&self, name: &Name) -> impl DoubleEndedIterator<Item = Entry> {
        self.by_name.range((*name, 0)..=(*name, u64::MAX)).map(|(_, number)| self.entries[number])
    }

    /// `entry` and all after it.
    pub fn onwards(&self, entry: &Entry) -> Vec<Entry> {
        self.entries.range(entry.number..).map(|(_, entry)| *entry).collect()
    }
}
