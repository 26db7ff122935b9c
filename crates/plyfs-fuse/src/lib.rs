//! Serves a stack of plies to the kernel. Only this crate knows FUSE, and kernel inode numbers.
//!
//! Writes go through: `write` returns when the stack has the bytes, and so reports a full store itself. Only a shared
//! mapping leaves bytes in the kernel. The kernel caches what is read, checks permissions and keeps locks.
//!
//! Programs should use `plyfs-volume`: this crate is a part of the `plyfs` command.

mod atimes;
mod attributes;
mod caches;
mod chores;
mod convert;
mod directories;
mod file_flags;
mod files;
mod handles;
mod handshake;
mod inodes;
mod listings;
mod monitor;
mod options;
mod pruning;
mod reaper;
mod remount;
mod requests;
mod room;
mod scheduler;
mod server;
mod snapshot;
mod view;
mod waits;
mod writes;
mod xattrs;

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use fuser::Session;
use plyfs_core::Ply;

pub use crate::caches::Caches;
pub use crate::monitor::{Damage, Monitor};
pub use crate::options::Options;
pub use crate::remount::Remounts;
use crate::server::Server;

/// A stack that the kernel has mounted. Dropping it unmounts.
pub struct Mount {
    session: Session<requests::Requests>,
    server: Arc<Server>,
}

impl Mount {
    /// Mounts `ply`, through `fusermount3` if the process may not. Sets the process's umask to 0, since modes
    /// arrive with the caller's already applied.
    pub fn new(ply: Arc<dyn Ply>, mountpoint: &Path, options: &Options) -> io::Result<Self> {
        let server = Arc::new(Server::new(ply, options)?);
        let session = Session::new(
            requests::Requests(server.clone()),
            mountpoint,
            &options.config(server.scheduler.threads),
        )?;
        rustix::process::umask(rustix::fs::Mode::empty());
        server.notifier.get_or_init(|| session.notifier());
        let device = Arc::new(session.as_fd().try_clone_to_owned()?);
        server.monitor.connect(&device);
        server.scheduler.device.get_or_init(|| device);
        Ok(Self { session, server })
    }

    /// A view of the mount for other threads.
    pub fn monitor(&self) -> Monitor {
        self.server.monitor.clone()
    }

    /// A way for other threads to change what the mount shows.
    pub fn caches(&self) -> Caches {
        Caches(Arc::downgrade(&self.server))
    }

    /// A way for other threads to say that the mount's flags have changed.
    pub fn remounts(&self) -> Remounts {
        Remounts(Arc::downgrade(&self.server))
    }

    /// Serves until the kernel ends the mount, and closes what is still open. [`Ply::settle`] comes next.
    pub fn run(self) -> io::Result<()> {
        let Self { session, server } = self;
        std::thread::scope(|scope| {
            let thread = |name: &str| std::thread::Builder::new().name(name.into());
            let watcher = thread("plyfs-waits").spawn_scoped(scope, || server.waits.watch())?;
            let served = (thread("plyfs-chores").spawn_scoped(scope, || server.do_chores()))
                .and_then(|_| thread("plyfs-reaper").spawn_scoped(scope, || server.reaper.run()))
                .and_then(|_| session.run());
            server.waits.end(watcher.thread());
            server.chores.end();
            server.reaper.end();
            served
        })
    }
}
