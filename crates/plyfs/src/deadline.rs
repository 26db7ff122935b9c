//! A time limit for a look at a path, behind which a disk, a share or a daemon may hang.

use std::sync::mpsc;
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(2);

/// `None` if `look` takes too long. Its thread is then left behind.
pub fn briefly<T: Send + 'static>(look: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, outcome) = mpsc::channel();
    let thread = std::thread::Builder::new().spawn(move || _ = sender.send(look())).ok()?;
    let seen = outcome.recv_timeout(LIMIT).ok()?;
    // The process may fork next.
    thread.join().ok().map(|()| seen)
}
