//! The daemon's side of the control channel. Each connection has a thread, so a slow one delays no other.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;
use plyfs_fuse::{Caches, Monitor, Mount, Remounts};
use plyfs_volume::{Assembly, Change, Ply, Volume};
use rustix::mount::MountFlags;
use rustix::net::{RecvFlags, recv};

use super::check::Checks;
use super::ring::Ring;
use crate::control::{Channel, OfflineRequest, Reply, Request};
use crate::progress::TICK;
use crate::report::{DamageReport, DeviceReport, Live, PlyReport, PlyStats, Waiting};

/// How often a daemon that has been unmounted tries a store that has not taken everything.
const RETRY: Duration = Duration::from_secs(1);

pub struct Shared {
    pub volume: Volume,
    pub ply: Arc<Assembly>,
    pub monitor: Monitor,
    pub checks: Checks,
    caches: Caches,
    ring: Ring,
    remounts: Remounts,
    /// Whether the stack was opened for reading alone.
    read_only: bool,
    watch: Arc<Mutex<Watch>>,
}

#[derive(Default)]
struct Watch {
    ended: bool,
    /// Whether the last `unmount` was to give up what cannot be stored.
    is_forced: bool,
    watchers: Vec<Channel>,
}

impl Shared {
    pub fn new(volume: Volume, ply: Arc<Assembly>, mount: &Mount, read_only: bool) -> Self {
        let (monitor, ring, remounts) = (mount.monitor(), Ring::new(mount.caches()), mount.remounts());
        let (checks, caches) = (Checks::new(mount), mount.caches());
        Self { volume, ply, monitor, checks, caches, ring, remounts, read_only, watch: Arc::default() }
    }

    /// Strangers are turned away before they cost a thread.
    pub fn attend(self: &Arc<Self>, stream: UnixStream) -> io::Result<()> {
        if let Some(channel) = Channel::trusting(stream, rustix::process::getuid().as_raw()) {
            let shared = self.clone();
            thread::Builder::new().name("control".into()).spawn(move || shared.converse(channel))?;
        }
        Ok(())
    }

    fn converse(self: &Arc<Self>, mut channel: Channel) -> io::Result<()> {
        loop {
            let mut descriptor = None;
            let reply = match channel.receive(None) {
                Ok(Request::Hello) if !self.monitor.is_connected() => Reply::Ended,
                Ok(Request::Hello) => Reply::Done,
                Ok(Request::Status) => Reply::Status(Box::new(self.report())),
                Ok(Request::Stats) => Reply::Stats(Box::new(PlyStats::of(&self.ply, self.ply.stack().top()))),
                Ok(Request::Folder) => {
                    descriptor = self.volume.folder();
                    Reply::Done
                }
                Ok(Request::Settle) => stored(&self.ply, &self.ply.settle()),
                Ok(Request::Remount { flags }) => self.remount(MountFlags::from_bits_retain(flags)),
                Ok(Request::Send) => self.send(&mut channel)?,
                Ok(Request::Sync) => self.sync(&mut channel)?,
                Ok(Request::Offline(request)) => self.offline(request, &mut channel)?,
                Ok(Request::Store(change)) => self.change(&change.into(), &mut channel)?,
                Ok(Request::Key(request)) => {
                    self.checks.before(&request);
                    self.ring.answer(&self.ply, request, &mut channel)?
                }
                Ok(Request::Check(scope)) => self.check(scope, &mut channel)?,
                Ok(Request::Deniable { setting }) => self.deniable(setting).unwrap_or_else(refusal),
                Ok(Request::Devices { forget }) => DeviceReport::of(&self.ply, forget.as_deref())
                    .map_or_else(refusal, |devices| Reply::Devices { devices }),
                Ok(Request::Watch { force }) => return self.add_watcher(channel, force),
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    Reply::Failed { message: "the daemon does not know this request; mount again".into() }
                }
                Err(error) => return Err(error),
            };
            channel.send(&reply, descriptor)?;
        }
    }

    fn remount(&self, flags: MountFlags) -> Reply {
        let is_read_only = flags.contains(MountFlags::RDONLY);
        if self.read_only && !is_read_only {
            return Reply::Refused {
                message: "the volume was opened read-only".into(),
                hint: "unmount it, and mount it again for writing".into(),
            };
        }
        self.remounts.adopt(flags);
        if !is_read_only {
            return Reply::Done;
        }
        self.checks.end_repairs();
        verdict(&self.ply.settle())
    }

    fn deniable(&self, setting: Option<bool>) -> plyfs_volume::Result<Reply> {
        let traces = setting.map(|setting| self.ply.set_deniable(setting)).transpose()?.unwrap_or_default();
        let logs = traces.logs.iter().map(ToString::to_string).collect();
        Ok(Reply::Deniable { is_deniable: self.ply.is_deniable(), logs })
    }

    fn change(&self, change: &Change, channel: &mut Channel) -> io::Result<Reply> {
        let progress = || {
            let copied = self.ply.copied();
            Reply::Progress { bytes: copied.done, total: copied.total }
        };
        let work = || {
            if let Change::Eject { store } = change {
                self.ply.check_release(store)?;
            }
            self.ply.change(change)
        };
        Ok(match reporting(channel, progress, work)? {
            Ok(dropped) => {
                Reply::Changed { dropped: dropped.iter().map(|path| path.display().to_string()).collect() }
            }
            Err(error) => refusal(error),
        })
    }

    /// A folder that fails will do no better later, but an object store may come back.
    fn send(&self, channel: &mut Channel) -> io::Result<Reply> {
        if !self.ply.stack().has_objects() {
            return Ok(Reply::Done);
        }
        Ok(stored(&self.ply, &self.syncing(channel, || self.ply.send())?))
    }

    fn syncing<T: Send>(&self, channel: &mut Channel, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        reporting(channel, || Reply::Progress { bytes: self.ply.unsent(), total: self.ply.unfetched() }, work)
    }

    fn sync(&self, channel: &mut Channel) -> io::Result<Reply> {
        Ok(match (self.syncing(channel, || self.ply.sync())?, Waiting::of(&self.ply)) {
            // Unless settling fails, since changes are then in memory too.
            (_, Some(waiting)) if self.ply.settle().is_ok() => Reply::Waiting(waiting),
            (Err(error), _) => refusal(error),
            (Ok(()), _) => {
                // So that the caller's next command sees what has been fetched.
                self.caches.outlast();
                Reply::Done
            }
        })
    }

    fn offline(&self, request: OfflineRequest, channel: &mut Channel) -> io::Result<Reply> {
        let as_path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        let changed = |has_changed| if has_changed { Reply::Done } else { Reply::Unchanged };
        let work = || match request {
            OfflineRequest::Add { path } => self.ply.keep_offline(&as_path(&path)).map(changed),
            OfflineRequest::Remove { path } => self.ply.release_offline(&as_path(&path)).map(changed),
            OfflineRequest::List => self.ply.offline_paths().map(|all| Reply::Offline {
                paths: all
                    .into_iter()
                    .map(|kept| (kept.path.as_os_str().as_bytes().into(), kept.missing))
                    .collect(),
            }),
        };
        Ok(self.syncing(channel, work)?.unwrap_or_else(refusal))
    }

    fn report(&self) -> Live {
        // Side by side, since each may wait for a store that hangs.
        let (volume_file, stack) = thread::scope(|scope| {
            let notices = thread::Builder::new().spawn_scoped(scope, || self.ply.prompt_notices());
            let stack = PlyReport::of(&self.ply);
            (notices.ok().and_then(|notices| notices.join().ok()).unwrap_or_default(), stack)
        });
        let damage = self.monitor.damage();
        Live {
            pid: std::process::id(),
            id: self.volume.id(),
            idle_seconds: self.monitor.idle().as_secs(),
            open_handles: self.monitor.open_handles(),
            degraded: !stack.shortfalls().is_empty(),
            stack,
            damage: DamageReport { count: damage.count, recent: damage.recent },
            volume_file,
        }
    }

    fn add_watcher(&self, mut channel: Channel, force: bool) -> io::Result<()> {
        let mut watch = self.watch.lock();
        watch.is_forced = force;
        // Those whose unmount was refused have hung up.
        watch
            .watchers
            .retain(|old| recv(&old.stream, &mut [0], RecvFlags::DONTWAIT) == Err(rustix::io::Errno::AGAIN));
        channel.send(&Reply::Done, None)?;
        if watch.ended {
            channel.send(&Reply::Ended, None)?;
        }
        watch.watchers.push(channel);
        Ok(())
    }

    pub fn announce_end(&self) {
        let mut watch = self.watch.lock();
        watch.ended = true;
        watch.tell(&Reply::Ended);
    }

    /// Returns once all that was accepted is out of memory, or no store will ever take it.
    pub fn outlast_outage(&self) {
        if !self.ply.stack().has_objects() || self.watch.lock().is_forced {
            return;
        }
        let failure = || self.ply.settle().err().filter(|error| self.ply.may_recover_from(error));
        let Some(error) = failure() else { return };
        let process = std::process::id();
        let message =
            format!("the volume is unmounted, but process {process} holds changes in memory: {error}");
        let hint = format!("it ends once the store has taken them; `kill -9 {process}` gives them up");
        log::warn!("{message}; {hint}");
        self.watch.lock().tell(&Reply::Refused { message, hint });
        while failure().is_some() {
            thread::sleep(RETRY);
        }
    }

    /// A signal never gives anything up, even after an `unmount --force` that was refused.
    pub fn drop_force(&self) {
        self.watch.lock().is_forced = false;
    }

    /// Lets go of the stores, and then says how closing them has ended.
    pub fn leave(self: Arc<Self>, outcome: &io::Result<()>) {
        let (ply, watch) = (self.ply.clone(), self.watch.clone());
        drop(self);
        let reply = match (stored(&ply, outcome), ply.leave()) {
            (Reply::Done, true) => Reply::Lingering,
            (reply, _) => reply,
        };
        watch.lock().tell(&reply);
    }
}

impl Watch {
    fn tell(&mut self, reply: &Reply) {
        self.watchers.retain_mut(|watcher| watcher.send(reply, None).is_ok());
    }
}

fn refusal(error: plyfs_volume::Error) -> Reply {
    Reply::Refused { message: error.to_string(), hint: error.hint().into() }
}

/// The verdict on settling or closing.
fn stored(ply: &Assembly, outcome: &Result<(), impl ToString>) -> Reply {
    Waiting::of(ply).filter(|_| outcome.is_ok()).map_or_else(|| verdict(outcome), Reply::Waiting)
}

fn verdict(outcome: &Result<(), impl ToString>) -> Reply {
    outcome.as_ref().map_or_else(|error| Reply::Failed { message: error.to_string() }, |()| Reply::Done)
}

/// Sends `progress` from time to time while `work` runs, which is carried through even if the command hangs up.
fn reporting<T: Send>(
    channel: &mut Channel,
    progress: impl Fn() -> Reply,
    work: impl FnOnce() -> T + Send,
) -> io::Result<T> {
    let (sender, outcome) = mpsc::channel();
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || sender.send(work()))?;
        loop {
            match outcome.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => channel.send(&progress(), None)?,
                ended => return ended.map_err(io::Error::other),
            }
        }
    })
}
