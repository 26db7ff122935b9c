//! Follows a change of the mount's flags, of which the kernel tells a daemon nothing.

use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::mount::MountFlags;

use crate::server::Server;

/// How long the last closes may take to arrive.
const CLOSING: Duration = Duration::from_secs(10);

/// A way for other threads to say that a running mount has been remounted.
#[derive(Clone)]
pub struct Remounts(pub(crate) Weak<Server>);

impl Remounts {
    /// Whether the mount is read-only now, or has ended.
    pub fn is_read_only(&self) -> bool {
        self.0.upgrade().is_none_or(|server| server.mount_flags().contains(MountFlags::RDONLY))
    }

    /// Takes on the flags that the kernel now has. If they are read-only, waits for the last writers to be closed.
    pub fn adopt(&self, mut flags: MountFlags) {
        let Some(server) = self.0.upgrade() else { return };
        // The mount table shows `relatime` whether or not it was asked for.
        if !server.mount_flags().contains(MountFlags::RELATIME) {
            flags -= MountFlags::RELATIME;
        }
        server.flags.store(flags.bits(), Ordering::Relaxed);
        let start = Instant::now();
        while flags.contains(MountFlags::RDONLY) && server.files.has_writers() && start.elapsed() < CLOSING {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
