//! What a step of a workload works with: a mount, the data, and a clock that has a limit.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::data::Data;
use crate::host::cpu_seconds;
use crate::volume::{Mount, Volume};

pub const SECONDS: &str = "seconds";
pub const USER: &str = "daemon_user_seconds";
pub const SYSTEM: &str = "daemon_system_seconds";
pub const PEAK: &str = "peak_mib";

/// What one step found.
#[derive(Default)]
pub struct Notes {
    pub figures: RefCell<BTreeMap<&'static str, f64>>,
    /// Whether the clock reached the limit.
    pub over: Cell<bool>,
}

pub struct Scene<'a> {
    pub volume: &'a Volume<'a>,
    pub mount: &'a Mount,
    pub data: &'a Data,
    pub limit: Duration,
    pub notes: &'a Notes,
}

impl Scene<'_> {
    pub fn path(&self, name: &str) -> PathBuf {
        self.mount.path.join(name)
    }

    pub fn daemon(&self) -> Result<u32> {
        self.mount.daemon_id().context("it has no daemon")
    }

    pub fn note(&self, figure: &'static str, value: f64) {
        self.notes.figures.borrow_mut().insert(figure, value);
    }

    /// Files opened by `work` are closed before the clock stops, which empties a peer's write-back cache into its daemon.
    pub fn timed<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (result, over) = watched(self.mount.daemon_id(), self.limit, || self.timed_without_limit(work));
        self.notes.over.set(over);
        ensure!(!over, "it took over {:?}", self.limit);
        result
    }

    pub fn timed_without_limit<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let cpu = || self.mount.daemon_id().map(cpu_seconds).transpose();
        let before = cpu()?;
        let start = Instant::now();
        let value = work()?;
        self.note(SECONDS, start.elapsed().as_secs_f64());
        if let Some((before, after)) = before.zip(cpu()?) {
            self.note(USER, after[0] - before[0]);
            self.note(SYSTEM, after[1] - before[1]);
        }
        Ok(value)
    }
}

/// Kills `daemon` if `work` outlasts `limit`, which fails every call on its mount, and says whether it did.
///
/// The daemon is a child that nobody reaps meanwhile, so its id cannot have gone to another process.
pub fn watched<T>(daemon: Option<u32>, limit: Duration, work: impl FnOnce() -> T) -> (T, bool) {
    let Some(daemon) = daemon.and_then(|id| Pid::from_raw(id.try_into().ok()?)) else {
        return (work(), false);
    };
    let (working, done) = mpsc::channel::<()>();
    let watch = thread::spawn(move || {
        done.recv_timeout(limit) == Err(RecvTimeoutError::Timeout)
            && kill_process(daemon, Signal::KILL).is_ok()
    });
    let value = work();
    drop(working);
    (value, watch.join().expect("waiting does not panic"))
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn only_work_that_outlasts_the_limit_loses_its_daemon() {
        let mut daemon = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(watched(Some(daemon.id()), Duration::from_secs(3600), || 7), (7, false));
        assert!(daemon.try_wait().unwrap().is_none());

        let mut answers = daemon.stdout.take().unwrap();
        let blocked = || answers.read(&mut [0]).unwrap();
        assert_eq!(watched(Some(daemon.id()), Duration::from_millis(1), blocked), (0, true));
        assert!(!daemon.wait().unwrap().success());
    }
}
