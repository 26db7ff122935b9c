//! Where this device's state and cache are.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use uzers::os::unix::UserExt;

use crate::home::open_folder;
use crate::paths::real;

/// The state folder and the cache folder, or why each cannot be used. Neither need exist yet.
pub(crate) struct Folders {
    pub(crate) state: Result<Folder, String>,
    pub(crate) cache: Result<Folder, String>,
}

pub(crate) struct Folder {
    /// The way to it, also while the volume's own mount hides it.
    pub(crate) path: PathBuf,
    _covered: Option<OwnedFd>,
}

/// This device's state folder, by `XDG_STATE_HOME` or `HOME`. It may not exist yet.
pub(crate) fn state_folder() -> Option<PathBuf> {
    by_variable("XDG_STATE_HOME", ".local/state")
}

fn by_variable(variable: &str, in_home: &str) -> Option<PathBuf> {
    let below = |home: &Path| home.is_absolute().then(|| home.join(in_home));
    let named = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let mut folder = named.or_else(|| below(&std::env::home_dir()?))?;
    // `su` and `sudo -E` leave root with a user's variables, and root's files there would lock that user out.
    let owner = || folder.ancestors().find_map(|known| known.metadata().ok()).map(|found| found.uid());
    if rustix::process::geteuid().is_root() && owner() != Some(0) {
        folder = below(uzers::get_user_by_uid(0)?.home_dir())?;
    }
    Some(folder.join("plyfs"))
}

impl Folders {
    /// `stores` are the volume's folders, and `mountpoint` is a real path that it is about to cover.
    pub(crate) fn locate(stores: &[PathBuf], mountpoint: Option<&Path>) -> Self {
        let folders = [state_folder(), by_variable("XDG_CACHE_HOME", ".cache")];
        let [state, cache] = folders.map(|folder| Folder::locate(folder, stores, mountpoint));
        Self { state, cache }
    }
}

impl Folder {
    fn locate(name: Option<PathBuf>, stores: &[PathBuf], mountpoint: Option<&Path>) -> Result<Self, String> {
        let name = name.ok_or("there is no home folder")?;
        let resolved = real(&name);
        let is_in = |folder: &Path| name.starts_with(folder) || resolved.starts_with(folder);
        if stores.iter().any(|store| is_in(store)) {
            return Err(format!("{} is inside a store", name.display()));
        }
        if !mountpoint.is_some_and(is_in) {
            return Ok(Self { path: name, _covered: None });
        }
        // By its path the daemon would wait for itself. Making it would leave the mount point not empty.
        let covered =
            open_folder(CWD, &name).map_err(|_| format!("{} is inside the mount", name.display()))?;
        Ok(Self { path: format!("/proc/self/fd/{}", covered.as_raw_fd()).into(), _covered: Some(covered) })
    }
}
