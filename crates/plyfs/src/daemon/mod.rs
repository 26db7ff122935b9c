//! The life of a mount, from the kernel's first request until all is stored.
//!
//! One thread runs the FUSE session. The main thread sleeps in `poll` until a signal, a command, the idle
//! deadline or the session's end. The daemon never stops by itself: it asks the kernel to unmount, and
//! serves until the kernel lets go, since a program may still have a file open.

mod check;
mod io_priority;
mod process;
mod requests;
mod ring;

use std::io::{self, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use log::{LevelFilter, info, warn};
use plyfs_fuse::{Mount, Options};
use plyfs_volume::{Assembly, Ply, TreeHealth, Volume};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_remount};

pub use self::process::Process;
use self::requests::Shared;
use crate::failure::{Context, Failure, Result};
use crate::mount_point::ClosedFolder;
use crate::mounts::{self, Mounted};
use crate::report::Waiting;
use crate::{control, logger};

/// How long after a signal uploads may take, before they go into the spool. SIGKILL may follow soon.
const GRACE: Duration = Duration::from_secs(3);

pub struct Daemon {
    shared: Arc<Shared>,
    device: String,
    listener: UnixListener,
    signals: UnixStream,
    /// Hangs up when the session ends.
    ended: io::PipeReader,
    session: thread::JoinHandle<io::Result<()>>,
}

impl Daemon {
    /// Mounts, and starts to serve the kernel.
    pub fn start(volume: Volume, ply: Arc<Assembly>, mountpoint: &Path, options: &Options) -> Result<Self> {
        logger::install(LevelFilter::Info);
        // From here on a signal must not kill, which would leave a dead mount.
        let signals = process::catch_signals().or_exhausted("cannot catch signals")?;
        let (ended, running) = io::pipe().or_exhausted("cannot make a pipe")?;
        let closed = ClosedFolder::at(mountpoint).inspect(ClosedFolder::open_for_fusermount);
        let mount =
            Mount::new(ply.clone(), mountpoint, options).map_err(|error| refusal(mountpoint, &error))?;
        drop(closed);
        let gone = || Failure::new(format!("the mount on {} vanished", mountpoint.display()), "try again");
        let device = mounts::at(mountpoint)?.ok_or_else(gone)?.device;
        let listener = control::listen(&device).or_exhausted("cannot open the control socket")?;
        let shared = Arc::new(Shared::new(volume, ply, &mount, options.read_only));
        let session = thread::Builder::new().name("session".into()).spawn(move || {
            let _running = running;
            mount.run()
        });
        let session = session.or_exhausted("cannot start a thread")?;
        if options.flags().intersects(MountFlags::STRICTATIME | MountFlags::NODIRATIME | MountFlags::LAZYTIME)
        {
            // Only so that the mount table shows them, which takes root. The daemon honours them either way.
            let _ = mount_remount(mountpoint, options.flags(), "");
        }
        Ok(Self { shared, device, listener, signals, ended, session })
    }

    /// Returns when the mount is gone and all is stored.
    pub fn serve(self, idle: Option<Duration>) -> Result {
        let volume = self.shared.volume.path().display().to_string();
        info!("serving {volume}");
        self.wait_for_end(idle);
        // No signal is read from here on, and a shutdown may end with SIGKILL.
        self.shared.ply.spool_after(GRACE);
        let _closing = control::listen(control::CLOSING);
        self.shared.announce_end();
        drop(self.listener);
        self.shared.checks.end();
        let served = self.session.join().unwrap_or_else(|_| Err(io::Error::other("the session panicked")));
        self.shared.outlast_outage();
        let outcome = self.shared.ply.close().map_err(io::Error::from).and(served);
        if let Some(waiting) = Waiting::of(&self.shared.ply) {
            let Failure { message, hint, .. } = waiting.failure(self.shared.volume.path());
            warn!("{message}; {hint}");
        }
        self.shared.leave(&outcome);
        match &outcome {
            Ok(()) => info!("closed {volume}"),
            Err(error) => log::error!("closing {volume} failed: {error}"),
        }
        outcome
            .or_fail(format_args!("not all of {volume} may be stored"), "check the store's disk or network")
    }

    fn wait_for_end(&self, idle: Option<Duration>) {
        let mut last_try = Instant::now();
        loop {
            let left =
                idle.map(|idle| idle.saturating_sub(self.shared.monitor.idle().min(last_try.elapsed())));
            if left == Some(Duration::ZERO) {
                self.leave_if_unused();
                last_try = Instant::now();
                continue;
            }
            let mut sources = [
                PollFd::new(&self.ended, PollFlags::IN),
                PollFd::new(&self.signals, PollFlags::IN),
                PollFd::new(&self.listener, PollFlags::IN),
            ];
            let polled = poll(&mut sources, left.and_then(|left| Timespec::try_from(left).ok()).as_ref());
            let handled = match sources.map(|source| !source.revents().is_empty()) {
                [true, ..] => return,
                [_, true, _] => (&self.signals).read(&mut [0; 64]).map(|_| self.leave()),
                [.., true] => self.listener.accept().and_then(|(stream, _)| self.shared.attend(stream)),
                _ if polled == Err(Errno::INTR) => Ok(()),
                _ => polled.map(drop).map_err(Into::into),
            };
            if let Err(error) = handled {
                // Out of descriptors, threads or memory: trying again at once would spin.
                warn!("cannot attend to a command: {error}");
                thread::sleep(Duration::from_secs(1));
            }
        }
    }

    /// Where this file system is mounted now: its mount point may have been moved, bound elsewhere or reused.
    fn places(&self) -> Vec<Mounted> {
        mounts::all()
            .unwrap_or_default()
            .into_iter()
            .rev()
            .filter(|mounted| mounted.device == self.device && self.shared.monitor.is_connected())
            .collect()
    }

    /// A plain unmount fails while a file or a working directory is in use, so this cuts nobody off. Without
    /// a spool, what an object store has not taken yet would keep the daemon and its key all the same.
    fn leave_if_unused(&self) {
        let is_due = |tree: TreeHealth| !tree.has_spool && (tree.unsent > 0 || tree.trouble.is_some());
        let (stores, lagging) = (self.shared.ply.stores(), self.shared.ply.lagging());
        let mut needed = stores.iter().filter(|store| !lagging.contains_key(store.name()));
        let mut heads = self.shared.ply.tree_healths().into_values();
        let is_sending = needed.any(|store| store.health().tree.is_some_and(is_due)) || heads.any(is_due);
        drop(stores);
        if self.shared.monitor.open_handles() == 0 && !is_sending {
            for place in self.places().iter().filter(|place| place.unmount(false).is_ok()) {
                info!("unmounted {}, which was idle", place.mountpoint.display());
            }
        }
    }

    fn leave(&self) {
        self.shared.drop_force();
        self.shared.ply.spool_after(GRACE);
        for place in self.places().iter().filter(|place| place.unmount(false).is_err()) {
            let mountpoint = place.mountpoint.display();
            match place.unmount(true) {
                Ok(()) => {
                    warn!("{mountpoint} is busy: detached it, and serving those who use it until they finish")
                }
                Err(error) => warn!("cannot unmount {mountpoint}: {error}"),
            }
        }
        // SIGKILL may follow before the last user has finished.
        if let Err(error) = self.shared.ply.settle() {
            warn!("cannot store everything: {error}");
        }
    }
}

/// fusermount3 gives its reasons only as text.
fn refusal(mountpoint: &Path, error: &io::Error) -> Failure {
    let said = error.to_string();
    let hint = if said.contains("user_allow_other") {
        "without root, --allow-other needs `user_allow_other` in /etc/fuse.conf"
    } else if said.contains("mount failed: Permission denied") {
        "AppArmor may let fusermount3 mount only in your home, /mnt, /media and /tmp: choose a folder there, or \
         allow this one in /etc/apparmor.d/local/fusermount3"
    } else {
        "check that fuse3 is installed, and that you may use /dev/fuse"
    };
    Failure::new(format!("cannot mount on {}: {}", mountpoint.display(), said.trim_end()), hint)
}
