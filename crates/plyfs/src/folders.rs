//! Folders that the user names: finding them without waking a mount, making those that are missing, and
//! naming their users.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::failure::{Context, Result};

const PRIVATE: u32 = 0o700;

/// The absolute path without symlinks. Unlike `canonicalize`, it asks nothing of a dead or hung mount there.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let tidy: PathBuf = std::path::absolute(path)?.components().collect();
    let place = rustix::fs::open(tidy, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    fs::read_link(format!("/proc/self/fd/{}", place.as_raw_fd()))
}

/// The folder of the store at a path or a URL, if it is on this machine.
pub fn local(address: &Path) -> Result<Option<PathBuf>> {
    Ok(plyfs_volume::parse_url(address)?.map_or(Some(address.into()), |url| url.local_path().map(Into::into)))
}

/// The same as [`resolve`], as far as the path exists.
pub fn resolve_partly(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    path.ancestors().find_map(|known| Some(resolve(known).ok()?.join(path.strip_prefix(known).ok()?)))
}

/// Folders that were just made, and that go again, if still empty, unless they are kept.
#[must_use]
#[derive(Default)]
pub struct Made(Vec<PathBuf>);

impl Made {
    /// Makes `path` and its parents, as far as they are missing, for their owner alone.
    pub fn ensure(path: &Path) -> Result<Self> {
        Self::default().and(path)
    }

    /// The same, with this mode for `path` itself.
    pub fn with_mode(path: &Path, mode: u32) -> Result<Self> {
        Self::default().add(path, mode)
    }

    /// The same as [`ensure`](Self::ensure), for one more.
    pub fn and(self, path: &Path) -> Result<Self> {
        self.add(path, PRIVATE)
    }

    fn add(mut self, path: &Path, mode: u32) -> Result<Self> {
        self.make(path, mode).or_fail(
            format_args!("cannot make the folder {}", path.display()),
            "choose a place where you may write",
        )?;
        Ok(self)
    }

    fn make(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        for folder in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
            if resolve(folder).is_err() {
                DirBuilder::new().mode(if folder == path { mode } else { PRIVATE }).create(folder)?;
                self.0.push(folder.to_owned());
                // Not every parent can be read or synced.
                let _ = File::open(folder.join("..")).and_then(|parent| parent.sync_all());
            }
        }
        Ok(())
    }

    pub fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        for folder in self.0.iter().rev() {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// The processes that we can see with a file or their working directory in `top`, as `name (id)`.
pub fn users_of(top: &Path) -> Vec<String> {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let describe = |process: PathBuf| {
        let id: u32 = process.file_name()?.to_str()?.parse().ok()?;
        let mut links = entries(&process.join("fd")).chain(["cwd", "exe"].map(|link| process.join(link)));
        // A daemon that is mounted over its own folder holds files with such paths too, but under the mount.
        let name = fs::read_to_string(process.join("comm")).ok().filter(|name| name != "plyfs\n")?;
        (links.any(|link| link.read_link().is_ok_and(|target| target.starts_with(top))))
            .then(|| format!("{} ({id})", name.trim_end()))
    };
    entries(Path::new("/proc")).filter_map(describe).collect()
}
