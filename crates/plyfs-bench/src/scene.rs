//! What a step of a workload works with: a mount, the data, and a clock that has a limit.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plyfs_testkit::Line;
use rustix::process::{Pid, Signal, kill_process};

use crate::busy::probed;
use crate::cpu::Cpu;
use crate::data::Data;
use crate::volume::{Mount, Volume};

pub const SECONDS: &str = "seconds";
pub const CPU: &str = "daemon_cpu_seconds";
pub const USER: &str = "daemon_user_seconds";
pub const SYSTEM: &str = "daemon_system_seconds";
pub const PEAK: &str = "peak_mib";
pub const LONGEST_CALL: &str = "longest_call_ms";
pub const LONGEST_PROBE: &str = "longest_probe_ms";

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
    /// What lies before the server, if the suite has that far away.
    pub line: Option<&'a Line>,
    pub limit: Duration,
    /// Whether busy loops run beside it, in which case waits are measured.
    pub busy: bool,
    /// Whether the unmount is timed too, so that the daemon must not be given time to rest before it.
    pub with_unmount: bool,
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
        let daemon = self.mount.daemon_id();
        let before = daemon.map(Cpu::of).transpose()?;
        let clocked = || {
            let start = Instant::now();
            work().inspect(|_| self.note(SECONDS, start.elapsed().as_secs_f64()))
        };
        let value = if self.busy {
            let (value, longest) = probed(&self.mount.path, clocked)?;
            self.note_wait(LONGEST_PROBE, longest);
            value
        } else {
            clocked()?
        };
        let after = daemon.map(if self.with_unmount { Cpu::of } else { Cpu::at_rest }).transpose()?;
        if let Some((before, after)) = before.zip(after) {
            self.note(CPU, after.total - before.total);
            self.note(USER, after.user - before.user);
            self.note(SYSTEM, after.system - before.system);
        }
        Ok(value)
    }

    /// Makes one system call, and on a busy machine notes how long it took.
    pub fn call<T>(&self, call: impl FnOnce() -> T) -> T {
        let start = self.busy.then(Instant::now);
        let value = call();
        if let Some(start) = start {
            self.note_wait(LONGEST_CALL, start.elapsed());
        }
        value
    }

    fn note_wait(&self, figure: &'static str, wait: Duration) {
        let mut figures = self.notes.figures.borrow_mut();
        let longest = figures.entry(figure).or_default();
        *longest = longest.max(wait.as_secs_f64() * 1000.0);
    }

    /// Turns the CPU time of work that ran for a fixed time into that of one unit of it.
    pub fn divide_cpu(&self, units: f64) {
        for figure in [CPU, USER, SYSTEM] {
            self.notes.figures.borrow_mut().entry(figure).and_modify(|seconds| *seconds /= units);
        }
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
