//! A deadline for calls to a disk or a share that may hang. A mirror has its own, for calls through its plies.
//!
//! A system call cannot be cancelled, so it runs on a thread that is left behind. While one is overdue, further calls
//! for the same path fail at once: a store that hangs is waited for once, by however many callers.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::paths::on_disk;

/// Enough for a disk to spin up.
pub(crate) const PATIENCE: Duration = Duration::from_secs(12);
/// For a report, and for what lies under a path that hangs.
pub(crate) const GLANCE: Duration = Duration::from_secs(2);

/// The calls under way, oldest first.
static RUNNING: Mutex<Vec<Weak<Running>>> = Mutex::new(Vec::new());

struct Running {
    path: PathBuf,
    deadline: Instant,
    /// A fork inherits the list, but not the threads.
    process: u32,
    /// Noted once it is overdue, since another file system may be mounted in the place of the one that hangs.
    device: std::sync::OnceLock<Option<String>>,
}

impl Running {
    fn is_on_same_device(&self) -> bool {
        let now = on_disk(&self.path).map(|(device, _)| device);
        *self.device.get_or_init(|| now.clone()) == now
    }
}

/// Work on a path that has been started.
pub(crate) struct Call<T> {
    thread: Option<JoinHandle<()>>,
    outcome: Receiver<T>,
    running: Arc<Running>,
}

pub(crate) fn start<T: Send + 'static>(path: &Path, work: impl FnOnce() -> T + Send + 'static) -> Call<T> {
    let (now, process, mut all) = (Instant::now(), std::process::id(), RUNNING.lock());
    all.retain(|call| call.strong_count() > 0);
    let mut deadline = now + PATIENCE;
    for call in all.iter().filter_map(Weak::upgrade) {
        if call.process != process || !path.starts_with(&call.path) {
            continue;
        }
        match (call.path == path, call.deadline <= now) {
            (_, true) if !call.is_on_same_device() => {}
            (true, _) => deadline = deadline.min(call.deadline),
            (false, true) => deadline = deadline.min(now + GLANCE),
            (false, false) => {}
        }
    }
    let running = Arc::new(Running { path: path.into(), deadline, process, device: Default::default() });
    all.push(Arc::downgrade(&running));
    drop(all);
    let ((sender, outcome), held) = (mpsc::channel(), running.clone());
    let run = move || {
        let done = work();
        drop(held);
        let _ = sender.send(done);
    };
    let thread = (deadline > now).then(|| plyfs_core::threads::spawn("store-call", run).ok());
    Call { thread: thread.flatten(), outcome, running }
}

impl<T> Call<T> {
    /// `None` if it is not done by `limit`, or is overdue.
    pub(crate) fn wait_until(self, limit: Instant) -> Option<T> {
        let left = self.running.deadline.min(limit).saturating_duration_since(Instant::now());
        let Ok(done) = self.outcome.recv_timeout(left) else {
            self.running.is_on_same_device();
            return None;
        };
        // The process may fork next.
        self.thread.map(JoinHandle::join);
        Some(done)
    }
}

/// `None` if `path` does not answer.
pub(crate) fn run<T: Send + 'static>(path: &Path, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    start(path, work).wait_until(Instant::now() + PATIENCE)
}

/// Whether a call is still under way, which may keep the process from ending.
pub(crate) fn is_busy() -> bool {
    RUNNING.lock().iter().filter_map(Weak::upgrade).any(|call| call.process == std::process::id())
}

/// Waits for `work` no longer than `patience`, and leaves it running. Says whether it is done.
pub(crate) fn aside(patience: Duration, work: impl FnOnce() + Send + 'static) -> bool {
    let (sender, done) = mpsc::channel();
    let run = move || {
        work();
        let _ = sender.send(());
    };
    plyfs_core::threads::spawn("store-aside", run).is_ok() && done.recv_timeout(patience).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_is_given_up_delays_no_other_path() {
        let (release, released) = mpsc::channel::<()>();
        let stuck = start(Path::new("/watchdog/a"), move || released.recv());
        assert!(stuck.wait_until(Instant::now()).is_none());
        assert_eq!(run(Path::new("/watchdog/b"), || 1), Some(1));
        drop(release);
        assert_eq!(run(Path::new("/watchdog/a"), || 2), Some(2));
    }
}
