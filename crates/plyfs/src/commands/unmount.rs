//! `plyfs unmount`. Success means that the daemon has said that all is stored, and has exited unless
//! a store that hangs keeps it. Exit status 4 means the same, but that some changes are only in the spool.

use std::io::ErrorKind::{ResourceBusy, WouldBlock};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::control::{Client, PATIENCE, Reply, Request};
use crate::failure::{Context, DEGRADED, Failure, Result};
use crate::folders::users_of;
use crate::mounts::{self, Mounted, State};
use crate::output::{note, quoted};
use crate::progress::syncing_line;

/// How long after an unmount the kernel may take to let go, before something else must be holding it.
const RELEASE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Unmount {
    /// Where the volume is mounted
    dir: PathBuf,
    /// If it is busy, detach it now, and let the daemon serve its last users
    #[arg(long, short)]
    lazy: bool,
    /// Unmount even if neither an object store nor a spool takes all that was written, which is then lost
    #[arg(long)]
    force: bool,
}

impl Unmount {
    pub fn run(self) -> Result {
        let Some(mounted) = mounts::at(&self.dir)? else { return Err(self.not_mounted()?) };
        // This process's own working directory would keep the mount busy.
        let _ = rustix::process::chdir("/");
        match mounted.state() {
            State::Dead => mounted.clear(),
            State::Live(client) => self.close(&mounted, client),
            State::Unreachable if self.lazy => self.detach(&mounted),
            State::Unreachable => Err(Failure::new(
                format!("cannot unmount {}: its daemon does not answer", self.dir.display()),
                "try as the mount's owner or root, or detach it with --lazy",
            )),
        }
    }

    fn close(&self, mounted: &Mounted, mut client: Client) -> Result {
        let dir = self.dir.display();
        let (unstored, look) = (
            format!("not all of {dir} may be stored"),
            "check the store's disk or network, and the system log",
        );
        if !self.force {
            self.send(&mut client)?;
        }
        // Opened while the daemon is known to live, so that its id cannot have been reused.
        let process = Pid::from_raw(client.process().cast_signed())
            .and_then(|id| pidfd_open(id, PidfdFlags::empty()).ok());
        client
            .ask(&Request::Watch { force: self.force }, Some(PATIENCE))
            .or_fail(format_args!("cannot unmount {dir}"), "try again")?;
        let verdict = |reply: std::io::Result<Reply>| match reply.or_fail(&unstored, look)? {
            Reply::Waiting(waiting) => Err(waiting.failure(&mounted.volume)),
            _ => Ok(()),
        };
        // For when the daemon lives on. The first connection is taken up by watching.
        let settle = || match Client::connect(&mounted.device, mounted.owner) {
            Ok(Some(mut client)) => verdict(client.ask(&Request::Settle, None)),
            _ => Ok(()),
        };

        // Or a later `umount` would give up what this one was allowed to.
        let take_back_force = |_: &Failure| {
            if let Ok(Some(mut client)) = Client::connect(&mounted.device, mounted.owner) {
                let _ = client.ask(&Request::Watch { force: false }, Some(PATIENCE));
            }
        };

        if !self.try_plain(mounted).inspect_err(take_back_force)? {
            self.detach(mounted).inspect_err(take_back_force)?;
            note(format!(
                "{dir} was busy and is detached; process {} serves its users until they finish",
                client.process()
            ));
            return settle();
        }
        let same = |other: &Mounted| other.device == mounted.device && other.volume == mounted.volume;
        if let Some(other) = mounts::all()?.into_iter().find(same) {
            note(format!("the volume is still mounted on {}", other.mountpoint.display()));
            return settle();
        }
        match client.reply(Some(RELEASE)) {
            Err(error) if error.kind() == WouldBlock => {
                settle().or_else(|failure| if failure.status == DEGRADED { Ok(()) } else { Err(failure) })?;
                return Err(Failure::new(
                    format!(
                        "{dir} is unmounted here, but process {} still serves it elsewhere",
                        client.process()
                    ),
                    "stop the container or sandbox that has a copy of the mount",
                ));
            }
            ended => ended.or_fail(&unstored, look)?,
        };
        let outcome = client.reply(None);
        if let Ok(Reply::Refused { message, hint }) = outcome {
            return Err(Failure::new(message, hint));
        }
        let patience = matches!(outcome, Ok(Reply::Lingering)).then_some(Duration::from_secs(1));
        let has_exited = if let Some(process) = &process {
            let patience = patience.and_then(|patience| Timespec::try_from(patience).ok());
            let exit = || poll(&mut [PollFd::new(process, PollFlags::IN)], patience.as_ref());
            rustix::io::retry_on_intr(exit) != Ok(0)
        } else {
            // Without a pidfd, the socket closing is the last sign of life.
            !client.reply(patience).is_err_and(|error| error.kind() == WouldBlock)
        };
        if !has_exited {
            note(format!(
                "all is stored; process {} ends once a store that hangs lets it go",
                client.process()
            ));
        }
        verdict(outcome)
    }

    /// Waits for the object stores while the mount still stands, so that a failure loses nothing.
    fn send(&self, client: &mut Client) -> Result {
        client.follow(&Request::Send, syncing_line).map(drop).or_fail(
            format_args!("{} stays mounted", self.dir.display()),
            "try again when the store is back; or copy the newest files elsewhere, and give them up with --force",
        )
    }

    /// False if it is busy and may be detached.
    fn try_plain(&self, mounted: &Mounted) -> Result<bool> {
        // A passing look by another program, such as `df`, is enough to make a mount busy.
        for pause in [0, 20, 50, 100] {
            std::thread::sleep(Duration::from_millis(pause));
            match mounted.unmount(false) {
                Err(error) if error.kind() == ResourceBusy => {}
                done => return self.explain(done).map(|()| true),
            }
        }
        if self.lazy {
            return Ok(false);
        }
        let users = users_of(&mounted.mountpoint);
        let who = if users.is_empty() {
            String::new()
        } else {
            format!(", in use by {}", users[..users.len().min(5)].join(", "))
        };
        Err(Failure::new(
            format!("cannot unmount {}: it is busy{who}", self.dir.display()),
            "close its files and leave its folders, or detach it with --lazy",
        ))
    }

    fn detach(&self, mounted: &Mounted) -> Result {
        self.explain(mounted.unmount(true))
    }

    fn explain(&self, outcome: std::io::Result<()>) -> Result {
        // A system that has never booted, such as a new chroot, lacks it.
        let hint = if Path::new("/etc/mtab").exists() {
            "try as the mount's owner or root"
        } else {
            "fusermount3 needs /etc/mtab: as root, run `ln -s ../proc/self/mounts /etc/mtab`"
        };
        outcome.or_fail(format_args!("cannot unmount {}", self.dir.display()), hint)
    }

    fn not_mounted(&self) -> Result<Failure> {
        let hint = match mounts::meant(&self.dir)? {
            Some(mounted) if mounted.covered => "unmount what lies on top of it first".into(),
            Some(mounted) => format!("run `plyfs unmount {}`", quoted(&mounted.mountpoint)),
            None => return Ok(mounts::not_a_mount(&self.dir)),
        };
        Ok(Failure { hint, ..mounts::not_a_mount(&self.dir) })
    }
}
