//! Keeps a thread of the lowest priority from doing harm.
//!
//! Beside other work such a thread hardly runs, and without privilege it cannot rise again. Nor can the threads that it
//! starts, which take its priority and its cores. So a thread that is about to lower itself leaves a deputy, to start
//! threads for it and to do its long work. On any other thread, these functions only run what they are given.

use std::cell::OnceCell;
use std::io;
use std::thread::{Builder, JoinHandle};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

/// About 150 sealed names.
const SHORT_LISTING: u64 = 16 << 10;

thread_local! {
    static DEPUTY: OnceCell<ThreadPool> = const { OnceCell::new() };
}

/// Gives the calling thread a deputy with the priority that it has now. Returns whether that has worked.
pub fn leave_deputy() -> bool {
    let deputy = ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "plyfs-deputy".into()).build();
    deputy.is_ok_and(|deputy| DEPUTY.with(|place| place.set(deputy).is_ok()))
}

/// Runs a call that takes long or may start threads.
pub fn at_usual_priority<T: Send>(call: impl FnOnce() -> T + Send) -> T {
    let has_deputy = DEPUTY.try_with(|deputy| deputy.get().is_some()).unwrap_or(false);
    if !has_deputy {
        return call();
    }
    DEPUTY.with(|deputy| deputy.get().expect("it has just been seen").install(call))
}

/// Runs the listing of a directory that is stored in so many bytes.
pub fn listing<T: Send>(size: u64, call: impl FnOnce() -> T + Send) -> T {
    if size > SHORT_LISTING { at_usual_priority(call) } else { call() }
}

/// Starts a thread. Use it wherever a call to a ply may do that.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    at_usual_priority(|| Builder::new().name(name.into()).spawn(work))
}
