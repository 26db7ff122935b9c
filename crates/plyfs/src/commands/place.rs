//! Finding the mount that a path is in.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{major, minor};

use crate::control::Client;
use crate::failure::{Context, Failure, Result};
use crate::folders::resolve;
use crate::mounts::{self, Mounted};

/// An entry of a mount, and that mount's daemon.
pub struct Place {
    pub what: String,
    pub mounted: Mounted,
    pub client: Client,
    /// The path from the top of the volume.
    pub inner: Vec<u8>,
}

impl Place {
    pub fn find(path: &Path, verb: &str, follow: bool) -> Result<Self> {
        let what = format!("cannot {verb} {}", path.display());
        let hint = "name a place in a mount; `plyfs status` lists the mounts";
        let real = match path.parent().zip(path.file_name()).filter(|_| !follow) {
            Some((parent, name)) => resolve(&Path::new(".").join(parent)).map(|parent| parent.join(name)),
            None => resolve(path),
        };
        let real = real.or_fail(&what, hint)?;
        // Root may not even look at the top of a user's mount.
        let mounted =
            match mounts::all()?.into_iter().rfind(|found| found.mountpoint == real && !found.covered) {
                Some(mounted) => Some(mounted),
                None => {
                    let device = real.symlink_metadata().or_fail(&what, hint)?.dev();
                    let device = format!("{}:{}", major(device), minor(device));
                    let holds =
                        |found: &Mounted| found.device == device && real.starts_with(&found.mountpoint);
                    mounts::all()?
                        .into_iter()
                        .filter(holds)
                        .max_by_key(|found| found.mountpoint.as_os_str().len())
                }
            };
        let mounted =
            mounted.ok_or_else(|| Failure::new(format!("{what}: it is in no plyfs mount"), hint))?;
        let Some(client) = mounted.client() else {
            let message = format!("{what}: its daemon is gone, or is another user's");
            return Err(Failure::new(message, "try as the mount's owner or root, or mount it again"));
        };
        let inner = mounted.root.join(real.strip_prefix(&mounted.mountpoint).unwrap_or(&real));
        Ok(Self { what, mounted, client, inner: inner.as_os_str().as_bytes().into() })
    }
}
