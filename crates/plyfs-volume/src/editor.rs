//! Writing the volume file, and what lies beside it.
//!
//! Every change is made under a lock on the private folder, which a mount does not hold, and is one rename
//! of a synced file. So a reader needs no lock, and a crash leaves the old file or the new.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plyfs_plies::folder::VOLUME_FILE;
use rustix::fs::{self, AtFlags, FileType, FlockOperation, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

use crate::document::Document;
use crate::home::{Home, SPARE};
use crate::mark::MARK;
use crate::{Error, Result};

const NEXT: &str = "volume-file.new";

impl Home {
    /// Waits for any other editor, none of which holds the lock while it asks for a secret.
    pub(crate) fn edit(&self) -> Result<Editor<'_>> {
        let editor = Editor { home: self, private: Arc::new(self.try_call(Self::lock_private)?) };
        self.refuse_newer().map(|()| editor)
    }

    fn lock_private(&self) -> Result<OwnedFd> {
        let lock = || {
            let folder = fs::fstat(&self.folder)?;
            let made = fs::mkdirat(&self.folder, self.private_name(), Mode::from(0o755));
            if made != Err(Errno::EXIST) {
                made?;
            }
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let private = fs::openat(&self.folder, self.private_name(), flags, Mode::empty())?;
            if made.is_ok() {
                give_to_owner_of(&folder, &private);
                sync_folder(&self.folder)?;
            }
            rustix::io::retry_on_intr(|| fs::flock(&private, FlockOperation::LockExclusive))?;
            Ok(private)
        };
        let failed = |errno: Errno| Error::system("write in", &self.path_to(self.private_name()), errno);
        lock().map_err(failed)
    }
}

pub(crate) struct Editor<'a> {
    home: &'a Home,
    private: Arc<OwnedFd>,
}

impl Editor<'_> {
    /// A write that is given up keeps the lock until it has ended.
    fn call(&self, work: impl FnOnce(&Editor<'_>) -> Result<()> + Send + 'static) -> Result<()> {
        let private = self.private.clone();
        self.home.try_call(move |home| work(&Editor { home, private }))
    }

    pub(crate) fn save(&self, document: &Document) -> Result<()> {
        // The spare goes first, so that an error means that the old volume file still stands.
        self.save_spare(document)?;
        let text = document.text();
        self.call(move |editor| {
            (editor.replace(&editor.home.folder, editor.home.file_name(), text.as_bytes()))
                .map_err(|error| Error::system("write", &editor.home.file_path(), error))
        })
    }

    pub(crate) fn save_spare(&self, document: &Document) -> Result<()> {
        self.save_private(SPARE, &document.spare_text())
    }

    pub(crate) fn save_private(&self, name: &'static str, text: &str) -> Result<()> {
        let text = text.to_owned();
        self.call(move |editor| {
            (editor.replace(&editor.private, name, text.as_bytes()))
                .map_err(|error| Error::system("write", &editor.private_path(name), error))
        })
    }

    /// Removes a conflict copy, durably, once the volume file holds what is to be kept of it.
    pub(crate) fn remove_copy(&self, name: &OsStr) -> Result<()> {
        match fs::unlinkat(&self.home.folder, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => sync_folder(&self.home.folder),
            failed => failed,
        }
        .map_err(|errno| Error::system("finish the change by removing", &self.home.path.join(name), errno))
    }

    /// Takes away what made the folder a store and, unless it `keeps_file`, a way into the volume.
    pub(crate) fn release(&self, keeps_file: bool) -> Result<()> {
        self.call(move |editor| editor.unlink_files(keeps_file))
    }

    fn unlink_files(&self, keeps_file: bool) -> Result<()> {
        // The spare outlasts the mark, which by itself would say that the store may be overwritten.
        let files = [(&self.home.folder, VOLUME_FILE), (&self.private, MARK), (&self.private, SPARE)];
        for (folder, name) in files.into_iter().filter(|(_, name)| !keeps_file || *name == MARK) {
            match fs::unlinkat(folder, name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => sync_folder(folder),
                failed => failed,
            }
            .map_err(|errno| Error::system("write in", &self.home.path, errno))?;
        }
        Ok(())
    }

    /// Replacing a symlink would leave the old slots alive in its target.
    pub(crate) fn refuse_symlink(&self) -> Result<()> {
        let stat =
            self.home.call(|home| fs::statat(&home.folder, home.file_name(), AtFlags::SYMLINK_NOFOLLOW).ok());
        if stat.flatten().is_some_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Symlink) {
            let message = format!("{} is a symlink", self.home.file_path().display());
            return Err(Error::refused(message, "put the file itself there for this change"));
        }
        Ok(())
    }

    /// Keeps the volume file, whatever it is, under a free name in the private folder.
    pub(crate) fn keep_old(&self) -> Result<Option<PathBuf>> {
        if self.stat_file().err() == Some(Errno::NOENT) {
            return Ok(None);
        }
        let name = (1u64..)
            .map(|number| format!("old-{number}.toml"))
            .find(|name| fs::statat(&self.private, name, AtFlags::SYMLINK_NOFOLLOW).is_err())
            .expect("a folder is finite");
        // A symlink may lead to any file of the user's, which a copy would hand to the store.
        let kept = match self.home.read_from(self.home.file_name().as_ref(), OFlags::NOFOLLOW) {
            Ok(Some(bytes)) => self.replace(&self.private, &name, &bytes),
            // After a crash here, the recovery key that is at hand still opens the volume.
            _ => fs::renameat(&self.home.folder, self.home.file_name(), &self.private, &name)
                .map_err(io::Error::from),
        };
        let path = self.private_path(&name);
        kept.map_err(|error| Error::system("write", &path, error))?;
        Ok(Some(path))
    }

    fn stat_file(&self) -> rustix::io::Result<Stat> {
        fs::statat(&self.home.folder, self.home.file_name(), AtFlags::SYMLINK_NOFOLLOW)
    }

    fn private_path(&self, name: &str) -> PathBuf {
        self.home.path_to(self.home.private_name()).join(name)
    }

    fn replace(&self, folder: &OwnedFd, name: impl AsRef<Path>, bytes: &[u8]) -> io::Result<()> {
        let _ = fs::unlinkat(&self.private, NEXT, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&self.private, NEXT, flags, Mode::from(0o600))?);
        match self.stat_file() {
            Ok(old) if FileType::from_raw_mode(old.st_mode) == FileType::RegularFile => {
                give_to_owner_of(&old, &file);
                // Some stores have no modes.
                let _ = fs::fchmod(&file, Mode::from(old.st_mode & 0o666));
            }
            _ => give_to_owner_of(&fs::fstat(&self.home.folder)?, &file),
        }
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::renameat(&self.private, NEXT, folder, name.as_ref())?;
        Ok(sync_folder(folder)?)
    }
}

/// Root's edits must not lock the owner out. Others may not give files away, and need not.
pub(crate) fn give_to_owner_of(model: &Stat, file: impl AsFd) {
    let _ = fs::fchown(file, Some(Uid::from_raw(model.st_uid)), Some(Gid::from_raw(model.st_gid)));
}

pub(crate) fn sync_folder(folder: &OwnedFd) -> rustix::io::Result<()> {
    match fs::fsync(folder) {
        // Some network file systems have no such call.
        Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
        other => other,
    }
}
