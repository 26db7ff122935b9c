//! `plyfs mount -o remount`, which is what `mount -o remount` runs.

use std::path::Path;

use plyfs_fuse::Options;
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_remount};

use crate::control::{Client, Reply, Request};
use crate::failure::{Context, Failure, Result};
use crate::mounts::{self, Mounted};

/// Each of these is a whole rule for atimes, so a new one replaces the old.
const ATIME_RULES: MountFlags =
    MountFlags::NOATIME.union(MountFlags::RELATIME).union(MountFlags::STRICTATIME);

/// Changes the flags of the mount on `dir`. `changed` applies the user's options to some flags.
pub fn remount(dir: &Path, changed: impl Fn(MountFlags) -> Result<Options>) -> Result {
    let mounted = mounts::at(dir)?.ok_or_else(|| mounts::not_a_mount(dir))?;
    let what = format!("cannot remount {}", dir.display());
    let mut options = changed(mounted.flags - ATIME_RULES)?;
    if !options.flags().intersects(ATIME_RULES) {
        options = changed(mounted.flags)?;
        // With no rule at all, the kernel would keep the old one.
        options.set_flags(options.flags() | MountFlags::RELATIME);
    }
    if options.allow_other && !mounted.allow_other {
        let message = format!("{what}: `allow_other` cannot be added to a running mount");
        return Err(Failure::usage(message, "unmount it, and mount it again"));
    }
    let mut client = mounted
        .client()
        .ok_or("its daemon does not answer")
        .or_fail(&what, "try as root; `plyfs status` shows whether the mount is dead")?;
    if !options.read_only {
        // First, since the daemon may refuse.
        tell_daemon(&mut client, &mounted, options.flags())?;
    }
    let outcome = mount_remount(&mounted.mountpoint, options.flags(), "");
    let flags = mounts::at(dir)?.map_or(mounted.flags, |now| now.flags);
    if outcome.is_ok() || !options.read_only {
        tell_daemon(&mut client, &mounted, flags)?;
    }
    match outcome {
        Err(Errno::BUSY) => Err(Failure::new(
            format!("{what} read-only: a file in it is open for writing"),
            "close its files, and try again",
        )),
        outcome => outcome.or_fail(&what, "try as root, or unmount it and mount it again"),
    }
}

fn tell_daemon(client: &mut Client, mounted: &Mounted, flags: MountFlags) -> Result {
    let dir = mounted.mountpoint.display();
    let (what, hint) = if flags.contains(MountFlags::RDONLY) {
        (format!("{dir} is read-only, but not all of it may be stored"), "check the store's disk or network")
    } else {
        (format!("cannot remount {dir} for writing"), "unmount it, and mount it again")
    };
    match client.ask(&Request::Remount { flags: flags.bits() }, None).or_fail(&what, hint)? {
        Reply::Refused { message, hint } => Err(Failure::new(format!("{what}: {message}"), hint)),
        _ => Ok(()),
    }
}
