//! Work that a thread does a little after it has become due, so that a burst of changes is dealt with once.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

#[derive(Default)]
pub(super) struct Chore {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_due: bool,
    is_stopped: bool,
}

impl Chore {
    /// Runs `work` a `pause` after each [`wake`](Self::wake). If it gives a time, it runs again after that at the latest.
    pub(super) fn start(
        self: &Arc<Self>,
        name: &str,
        pause: Duration,
        mut work: impl FnMut() -> Option<Duration> + Send + 'static,
    ) -> io::Result<()> {
        let chore = self.clone();
        let run = move || {
            let (mut state, mut again) = (chore.state.lock(), None);
            loop {
                let rests = |state: &mut State| !state.is_due && !state.is_stopped;
                match again {
                    Some(time) => _ = chore.changed.wait_while_for(&mut state, rests, time),
                    None => chore.changed.wait_while(&mut state, rests),
                }
                chore.changed.wait_while_for(&mut state, |state| !state.is_stopped, pause);
                if state.is_stopped {
                    return;
                }
                state.is_due = false;
                again = MutexGuard::unlocked(&mut state, &mut work);
            }
        };
        plyfs_core::threads::spawn(name, run).map(drop)
    }

    pub(super) fn wake(&self) {
        if !std::mem::replace(&mut self.state.lock().is_due, true) {
            self.changed.notify_all();
        }
    }

    pub(super) fn stop(&self) {
        self.state.lock().is_stopped = true;
        self.changed.notify_all();
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.state.lock().is_stopped
    }
}
