//! `plyfs unmount`. Success means that the daemon has said that all is stored, and has exited unless
//! a store that hangs keeps it.

use std::io::ErrorKind::{ResourceBusy, WouldBlock};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::control::{Client, PATIENCE, Reply, Request};
use crate::failure::{Context, Failure, Result};
use crate::folders::users_of;
use crate::mounts::{self, Mounted, State};
use crate::output::{note, quoted, size};

/// How long after an unmount the kernel may take to let go, before something else must be holding it.
const RELEASE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Unmount {
    /// Where the volume is mounted
    dir: PathBuf,
    /// If it is busy, detach it now, and let the daemon serve its last users
    #[arg(long, short)]
    lazy: bool,
    /// Unmount even if an object store cannot be sent all that was written, which is then lost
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
            .ask(&Request::Watch, Some(PATIENCE))
            .or_fail(format_args!("cannot unmount {dir}"), "try again")?;
        // For when the daemon lives on. The first connection is taken up by watching.
        let settle = || match Client::connect(&mounted.device, mounted.owner) {
            Ok(Some(mut client)) => client.ask(&Request::Settle, None).map(drop).or_fail(&unstored, look),
            _ => Ok(()),
        };

        if !self.try_plain(mounted)? {
            self.detach(mounted)?;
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
                settle()?;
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
        outcome.map(drop).or_fail(&unstored, look)
    }

    /// Waits for the object stores while the mount still stands, so that a failure loses nothing.
    fn send(&self, client: &mut Client) -> Result {
        let line =
            |bytes, _| if bytes == 0 { String::new() } else { format!("sending: {} left", size(bytes)) };
        client.follow(&Request::Send, line).map(drop).or_fail(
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
