//! Checks of the mounted volume, each on a thread of its own in the [background](plyfs_core::background).
//!
//! Nothing waits for a check. Whatever it would be in the way of stops it, and gives a repair a moment to finish its
//! step. Beyond that a repair may be interrupted anywhere, as by a kill.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use parking_lot::{Condvar, Mutex};
use plyfs_core::Ply;
use plyfs_core::background::Background;
use plyfs_fuse::{Caches, Mount, Remounts};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::io_priority;
use super::requests::Shared;
use crate::checking::{Checking, Scope, Standing, refuse_repair};
use crate::control::check::Event;
use crate::control::{Channel, KeyRequest, Reply};
use crate::failure::Failure;
use crate::offline::located::Located;
use crate::progress::TICK;

/// How long a repair that has been stopped is waited for.
const GRACE: Duration = Duration::from_secs(1);
/// With so many findings unsent, the check waits for its command.
const BACKLOG: usize = 256;

const UNMOUNTED: &str = "the volume was unmounted";
const KEY_REMOVED: &str = "a key was removed from the mount";

pub struct Checks {
    caches: Caches,
    remounts: Remounts,
    state: Mutex<State>,
    finished: Condvar,
}

#[derive(Default)]
struct State {
    has_ended: bool,
    /// All but the last have been stopped, and may be stuck in a store.
    running: Vec<Arc<Run>>,
}

struct Run {
    scope: Scope,
    background: Arc<Background>,
    standing: Standing,
    stopped_because: OnceLock<&'static str>,
    /// The connection to the command, which sends nothing more until it hangs up.
    command: UnixStream,
}

impl Run {
    fn stop(&self, reason: &'static str) {
        self.stopped_because.get_or_init(|| reason);
        self.background.stop();
    }

    /// Stops it if its command has hung up, and says why it has been stopped.
    fn why_stopped(&self) -> Option<&'static str> {
        if recv(&self.command, &mut [0], RecvFlags::DONTWAIT | RecvFlags::PEEK) != Err(Errno::AGAIN) {
            self.stop("its command has ended");
        }
        self.stopped_because.get().copied()
    }
}

fn refused(message: impl Into<String>, hint: &str) -> Reply {
    Reply::Refused { message: message.into(), hint: hint.into() }
}

fn interrupted(reason: &str) -> Reply {
    refused(format!("the check was stopped before its end: {reason}"), "run it again")
}

impl Checks {
    pub fn new(mount: &Mount) -> Self {
        let (state, finished) = Default::default();
        Self { caches: mount.caches(), remounts: mount.remounts(), state, finished }
    }

    /// To be called before a request about keys is carried out. A check holds keys, and sends plain names.
    pub fn before(&self, request: &KeyRequest) {
        if matches!(request, KeyRequest::Remove { .. } | KeyRequest::Flush) {
            self.state.lock().running.iter().for_each(|run| run.stop(KEY_REMOVED));
        }
    }

    /// To be called when the mount has ended.
    pub fn end(&self) {
        let mut state = self.state.lock();
        state.has_ended = true;
        state.running.iter().for_each(|run| run.stop(UNMOUNTED));
        drop(state);
        self.end_repairs();
    }

    /// To be called when the mount has become read-only.
    pub fn end_repairs(&self) {
        let mut state = self.state.lock();
        state
            .running
            .iter()
            .filter(|run| run.scope.repair)
            .for_each(|run| run.stop("the mount became read-only"));
        self.finished.wait_while_for(
            &mut state,
            |state| state.running.iter().any(|run| run.scope.repair),
            GRACE,
        );
    }

    fn admit(&self, run: &Arc<Run>) -> Result<(), Reply> {
        let mut state = self.state.lock();
        if state.has_ended {
            return Err(interrupted(UNMOUNTED));
        }
        if run.scope.repair && self.remounts.is_read_only() {
            let Failure { message, hint, .. } = refuse_repair();
            return Err(refused(message, &hint));
        }
        if state.running.iter().any(|other| other.why_stopped().is_none()) {
            return Err(refused("another check of this mount is running", "wait for it, or interrupt it"));
        }
        state.running.push(run.clone());
        Ok(())
    }
}

/// A check that has been admitted. It is forgotten however its thread ends.
struct Admitted(Arc<Shared>, Arc<Run>);

impl Drop for Admitted {
    fn drop(&mut self) {
        let checks = &self.0.checks;
        checks.state.lock().running.retain(|run| !Arc::ptr_eq(run, &self.1));
        checks.finished.notify_all();
    }
}

impl Admitted {
    fn work(self, replies: &SyncSender<Reply>) {
        let Self(shared, run) = &self;
        run.background.adopt_thread();
        let has_repaired = AtomicBool::new(false);
        let report = |found: Located| {
            has_repaired.fetch_or(found.finding.repair.is_some(), Ordering::Relaxed);
            // It fails only once the check has been stopped.
            let _ = replies.send(Reply::Check(Event::Found(found.into())));
        };
        let (caches, standing) = (Some(&shared.checks.caches), &run.standing);
        let checking =
            Checking { volume: &shared.volume, ply: &shared.ply, caches, standing, report: &report };
        let last = match checking.run(run.scope) {
            Ok(outcome) => {
                let settled = has_repaired.into_inner().then(|| shared.ply.settle());
                let unstored = settled.and_then(Result::err).map(|error| error.to_string());
                Reply::Check(Event::Ended { outcome: Box::new(outcome), unstored })
            }
            Err(_) => interrupted(run.stopped_because.get().unwrap_or(&KEY_REMOVED)),
        };
        // First, so that the command's successor is admitted.
        drop(self);
        let _ = replies.send(last);
    }
}

impl Shared {
    /// Sends what the check finds, and returns the last reply.
    pub fn check(self: &Arc<Self>, scope: Scope, channel: &mut Channel) -> io::Result<Reply> {
        if self.ply.keyring().is_ok_and(|keyring| keyring.list().is_empty()) {
            return Ok(refused(
                "the mount has no key, so nothing in it can be checked",
                "run `plyfs key add` first",
            ));
        }
        if let Err(error) = self.ply.expect_new_keys() {
            return Ok(refused(error.to_string(), error.hint()));
        }
        let run = Arc::new(Run {
            scope,
            background: Background::new(scope.repair, io_priority::set_idle)?,
            standing: Standing::default(),
            stopped_because: OnceLock::new(),
            command: channel.stream.try_clone()?,
        });
        // The command's output may go to a pager.
        channel.stream.set_write_timeout(None)?;
        if let Err(refusal) = self.checks.admit(&run) {
            return Ok(refusal);
        }
        let (admitted, (sender, replies)) =
            (Admitted(self.clone(), run.clone()), mpsc::sync_channel(BACKLOG));
        thread::Builder::new().name("plyfs-check".into()).spawn(move || admitted.work(&sender))?;
        let last = self.relay(&run, &replies, channel);
        run.stop("its command has ended");
        last
    }

    fn relay(&self, run: &Run, replies: &Receiver<Reply>, channel: &mut Channel) -> io::Result<Reply> {
        loop {
            let reply = match replies.recv_timeout(TICK) {
                Ok(found @ Reply::Check(Event::Found(_))) => found,
                Ok(last) => return Ok(last),
                Err(RecvTimeoutError::Disconnected) => return Ok(interrupted("its thread has failed")),
                Err(RecvTimeoutError::Timeout) => match run.why_stopped() {
                    Some(reason) => return Ok(interrupted(reason)),
                    None => Reply::Check(Event::Progress { line: run.standing.line(&self.ply) }),
                },
            };
            channel.send(&reply, None)?;
        }
    }
}
