//! What cannot be sent: it is moved to a folder beside the spool, and reported until the user deletes it.

use std::path::PathBuf;
use std::time::SystemTime;
use std::{fs, io};

use plyfs_core::{Access, Errno, Error, Result};

use super::queue::{Action, Entry, Queue};
use super::{Shared, Spool, State};
use crate::store::disk;

const DAMAGED: &str = "damaged";
const FOREIGN: &str = "foreign";
const ROLLED_BACK: &str = "rolled-back";

impl Spool {
    /// Keeps all that waits out of a store that lacks the state which it builds on.
    pub fn set_aside(&self) -> Result<()> {
        let (_alone, mut state) = (self.0.sending.lock(), self.0.state.lock());
        let all: Vec<_> = state.queue.all().collect();
        self.0.move_entries(&mut state, &all, ROLLED_BACK).map_err(|error| self.0.failed(error))
    }

    /// Deletes all that waits, which has reached the store in another way. A kill leaves all of it, or none.
    pub fn discard(&self) -> Result<()> {
        let (_alone, mut state) = (self.0.sending.lock(), self.0.state.lock());
        let doomed = self.0.folder.with_extension("discarded");
        state.queue = Queue::default();
        let _ = fs::remove_dir_all(&doomed);
        (fs::rename(&self.0.folder, &doomed))
            .and_then(|()| disk::sync(&doomed.join("..")))
            .and_then(|()| fs::remove_dir_all(&doomed))
            .map_err(|error| self.0.failed(error))
    }

    /// What the user should know of files that could not be sent.
    pub fn notices(&self) -> Vec<String> {
        let mut folders: Vec<_> =
            fs::read_dir(Self::kept_in(&self.0.folder)).into_iter().flatten().flatten().collect();
        folders.sort_by_key(fs::DirEntry::file_name);
        let notice = |folder: &fs::DirEntry| {
            let what = match folder.file_name().to_str().and_then(|name| name.split_once('-')) {
                Some((_, FOREIGN)) => "the spool held files that are not this volume's",
                Some((_, ROLLED_BACK)) => {
                    "the spool held changes to a newer state than the one that was accepted"
                }
                _ => "the spool was damaged, so some changes have not reached the store",
            };
            format!("{what}; they are kept in {}", folder.path().display())
        };
        let mut notices: Vec<_> = folders.iter().map(notice).collect();
        if self.0.access == Access::Read && self.0.state.lock().damaged.is_some() {
            let folder = self.0.folder.display();
            notices.push(format!("the spool in {folder} is damaged, so some changes are not shown"));
        }
        notices
    }
}

impl Shared {
    /// Reads the folder, and all in it but the packs, which are many and large.
    pub(super) fn take_over(&self) -> io::Result<()> {
        let (queue, mut strangers) = Queue::scan(&self.folder, &*self.roles)?;
        let mut damaged = None;
        for entry in queue.all().filter(|entry| !entry.is_pack()) {
            match entry.read(&self.folder) {
                Ok((_, true)) => {}
                // A writer has just sent it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                read => {
                    damaged = read.map(|_| Some(entry))?;
                    break;
                }
            }
        }
        let mut state = self.state.lock();
        state.queue = queue;
        let unusable = damaged.map(|entry| state.queue.onwards(&entry)).unwrap_or_default();
        if self.access == Access::Read {
            state.damaged = damaged;
            unusable.iter().for_each(|entry| state.queue.remove(entry));
            return Ok(());
        }
        let is_part =
            |path: &mut PathBuf| path.file_name().and_then(|it| it.to_str()).is_some_and(disk::is_part);
        strangers.extract_if(.., is_part).try_for_each(fs::remove_file)?;
        self.move_files(&strangers, FOREIGN)?;
        self.move_entries(&mut state, &unusable, DAMAGED)
    }

    /// Gives up at a commit that has rotted since the spool was opened. The next writer sets it aside.
    pub(super) fn break_at(&self, entry: &Entry) -> Error {
        let mut state = self.state.lock();
        state.damaged = Some(*entry);
        if !entry.path(&self.folder).exists() {
            // The next writer would see no gap.
            let later = state.queue.onwards(entry);
            let _ = self.move_entries(&mut state, &later, DAMAGED);
        }
        Error::new(Errno::IO, format!("the spool in {:?} is damaged", self.folder))
    }

    /// Keeps an object that the store may not have whole. The deletes stay back too: they may be of its only good copy.
    pub(super) fn keep_doubtful(&self, entry: &Entry) -> Result<()> {
        let mut state = self.state.lock();
        let mut kept: Vec<_> = state.queue.all().filter(|entry| entry.action == Action::Delete).collect();
        kept.insert(0, *entry);
        self.move_entries(&mut state, &kept, DAMAGED).map_err(|error| self.failed(error))
    }

    fn move_entries(&self, state: &mut State, entries: &[Entry], reason: &str) -> io::Result<()> {
        // The last first, so that a kill leaves none without the cause before it.
        let paths: Vec<_> = entries.iter().rev().map(|entry| entry.path(&self.folder)).collect();
        self.move_files(&paths, reason)?;
        entries.iter().for_each(|entry| state.queue.remove(entry));
        Ok(())
    }

    fn move_files(&self, paths: &[PathBuf], reason: &str) -> io::Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let folder = Spool::kept_in(&self.folder).join(format!("{now}-{reason}"));
        disk::make_folder(&folder)?;
        for (path, name) in paths.iter().filter_map(|path| Some((path, path.file_name()?))) {
            match fs::rename(path, folder.join(name)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        log::warn!("{reason} files of the spool were moved to {}", folder.display());
        disk::sync(&folder).and_then(|()| disk::sync(&self.folder))
    }
}
