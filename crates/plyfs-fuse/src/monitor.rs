//! What can be asked of a running mount.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plyfs_core::Error;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const RECENT_MAX: usize = 16;

/// A view of a mount for other threads.
#[derive(Clone)]
pub struct Monitor(Arc<Counters>);

struct Counters {
    started: Instant,
    /// In milliseconds since `started`.
    last_use: AtomicU64,
    handles: AtomicUsize,
    damage: Mutex<(u64, VecDeque<String>)>,
    device: OnceLock<Weak<OwnedFd>>,
}

/// The damage that a mount has met.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// How many requests have failed because of it.
    pub count: u64,
    /// The latest distinct cases, oldest first. They name files by inode number, never by name.
    pub recent: Vec<String>,
}

impl Monitor {
    pub(crate) fn new() -> Self {
        let (last_use, handles, damage, device) = Default::default();
        Self(Arc::new(Counters { started: Instant::now(), last_use, handles, damage, device }))
    }

    pub(crate) fn connect(&self, device: &Arc<OwnedFd>) {
        self.0.device.get_or_init(|| Arc::downgrade(device));
    }

    /// Whether the kernel still has the mount. Once it has not, another mount may get the same device number, even
    /// while a request of this one is still being served.
    pub fn is_connected(&self) -> bool {
        self.0.device.get().and_then(Weak::upgrade).is_some_and(|device| {
            // An error is reported without being asked for.
            let mut source = [PollFd::new(&device, PollFlags::empty())];
            !matches!(poll(&mut source, Some(&Timespec::default())), Ok(1))
        })
    }

    /// How long the mount has gone unused. `statfs` does not count, since desktops call it all the time.
    pub fn idle(&self) -> Duration {
        self.0
            .started
            .elapsed()
            .saturating_sub(Duration::from_millis(self.0.last_use.load(Ordering::Relaxed)))
    }

    /// How many files are open.
    pub fn open_handles(&self) -> usize {
        self.0.handles.load(Ordering::Relaxed)
    }

    /// The damage met so far.
    pub fn damage(&self) -> Damage {
        let damage = self.0.damage.lock();
        Damage { count: damage.0, recent: damage.1.iter().cloned().collect() }
    }

    pub(crate) fn touch(&self) {
        self.0.last_use.store(self.0.started.elapsed().as_millis() as u64, Ordering::Relaxed);
    }

    pub(crate) fn handles(&self) -> &AtomicUsize {
        &self.0.handles
    }

    /// Logs what the errno alone would not tell, and counts damage.
    pub(crate) fn report(&self, inode: u64, error: &Error) {
        let Some(message) = error.message() else { return };
        let line = format!("inode {inode}: {message}");
        if !error.is_damage() {
            return log::warn!("{line}");
        }
        let (count, recent) = &mut *self.0.damage.lock();
        *count += 1;
        // The kernel retries a failed read, page by page.
        if !recent.contains(&line) {
            log::error!("damage in {line}; `plyfs check` names the file");
            if recent.len() == RECENT_MAX {
                recent.pop_front();
            }
            recent.push_back(line);
        }
    }
}
