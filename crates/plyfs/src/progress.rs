//! The line that long work keeps up to date on a terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::output::{count, size};

pub const TICK: Duration = Duration::from_millis(200);

/// Whether the line is on the terminal. It is held while anything is printed.
static DRAWN: Mutex<bool> = Mutex::new(false);

/// How much has been done.
#[derive(Default)]
pub struct Progress {
    entries: AtomicU64,
    bytes: AtomicU64,
}

impl Progress {
    pub fn add(&self, entries: u64, bytes: u64) {
        self.entries.fetch_add(entries, Ordering::Relaxed);
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn entries(&self) -> u64 {
        self.entries.load(Ordering::Relaxed)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Such as `12 entries, 3.4 MiB`.
    pub fn amount(&self) -> String {
        format!("{}, {}", count(self.entries(), "entry", "entries"), size(self.bytes()))
    }

    /// Runs `work`, and meanwhile shows the amount.
    pub fn during<T>(&self, doing: &str, work: impl FnOnce() -> T) -> T {
        showing(|| format!("{doing}: {}", self.amount()), work)
    }
}

/// Runs `work`, and meanwhile keeps a line up to date on standard error, if that is a terminal.
pub fn showing<T>(line: impl Fn() -> String + Send, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let (running, ended) = mpsc::channel::<()>();
    let draw = move || {
        loop {
            // Before the lock: it may wait for a thread that is logging.
            let line = line();
            let mut drawn = DRAWN.lock();
            *drawn = write!(io::stderr(), "\r{line}\x1b[K").is_ok();
            drop(drawn);
            if ended.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout) {
                return aside(|| ());
            }
        }
    };
    thread::scope(|scope| {
        let _running = running;
        // The work matters more than the line.
        let _ = thread::Builder::new().spawn_scoped(scope, draw);
        work()
    })
}

/// Runs `print` with the line out of its way.
pub fn aside<T>(print: impl FnOnce() -> T) -> T {
    let mut drawn = DRAWN.lock();
    if std::mem::take(&mut *drawn) {
        let _ = io::stderr().write_all(b"\r\x1b[K");
    }
    print()
}

/// Runs `work`, and meanwhile shows how far the resyncs have got.
pub fn copying<T>(copied: impl Fn() -> plyfs_volume::Progress + Send, work: impl FnOnce() -> T) -> T {
    let line = move || {
        let progress = copied();
        copied_line(progress.done, progress.total)
    };
    showing(line, work)
}

/// Empty if nothing is left.
pub fn syncing_line(unsent: u64, unfetched: u64) -> String {
    match (unsent, unfetched) {
        (0, 0) => String::new(),
        (0, _) => format!("fetching: {} left", size(unfetched)),
        _ => format!("sending: {} left", size(unsent)),
    }
}

pub fn copied_line(done: u64, total: u64) -> String {
    format!("copying: {}", part(done, total))
}

/// Such as `1.0 MiB of 4.0 MiB, 25%`. A total of 0 is not known.
pub fn part(done: u64, total: u64) -> String {
    match (u128::from(done.min(total)) * 100).checked_div(total.into()) {
        Some(percent) => format!("{} of {}, {percent}%", size(done), size(total)),
        None => size(done),
    }
}
