//! Lets a check share a stack with its user, and give way to that user.
//!
//! A thread of low priority that holds a lock stalls whoever waits for it, and without privilege a thread cannot
//! get its share of the processor back. So the check's own thread keeps the usual priorities, and takes all the
//! locks. Between locks it reads at idle I/O priority, has a second thread of the lowest priority compute for it,
//! and waits for that thread at every step.
//!
//! On any other thread, these functions only run what they are given.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::{Errno, Error, Result};

const NICEST: i32 = 19;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Background>>> = const { RefCell::new(None) };
    static HAS_IDLE_IO: Cell<bool> = const { Cell::new(false) };
}

/// One piece of work in the background.
pub struct Background {
    is_stopped: AtomicBool,
    may_mend: bool,
    set_idle_io: fn(bool),
    idler: ThreadPool,
}

impl Background {
    /// `set_idle_io` puts the calling thread in the idle I/O class, or back in its usual one.
    pub fn new(may_mend: bool, set_idle_io: fn(bool)) -> Result<Arc<Self>> {
        let lower = move |_| {
            set_idle_io(true);
            // On Linux each thread has a nice value of its own.
            if let Err(error) = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICEST) {
                log::warn!("cannot lower the priority of a check: {error}");
            }
        };
        let idler = ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "plyfs-idle".into());
        let idler = (idler.start_handler(lower).build())
            .map_err(|error| Error::new(Errno::AGAIN, format!("cannot start a thread: {error}")))?;
        Ok(Arc::new(Self { is_stopped: false.into(), may_mend, set_idle_io, idler }))
    }

    /// Makes the calling thread this work's own, until the thread ends.
    pub fn adopt_thread(self: &Arc<Self>) {
        CURRENT.set(Some(self.clone()));
    }

    /// Makes [`go_on`] and [`pause`] fail from now on.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::SeqCst);
    }
}

fn current() -> Option<Arc<Background>> {
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// Whether this thread works in the background, so that the stack is in use meanwhile.
pub fn is_on() -> bool {
    current().is_some()
}

/// Whether a read may mend what it finds wrong. One for a check that only looks may not.
pub fn may_mend() -> bool {
    current().is_none_or(|work| work.may_mend)
}

/// Gives `ECANCELED` once the work has been stopped.
pub fn go_on() -> Result<()> {
    let is_stopped = current().is_some_and(|work| work.is_stopped.load(Ordering::SeqCst));
    if is_stopped { Err(Errno::CANCELED.into()) } else { Ok(()) }
}

/// The same, after waiting until a processor has time to spare. Call it between steps, with no lock held.
pub fn pause() -> Result<()> {
    compute(|| ());
    go_on()
}

/// Runs `call` at the lowest priority. Neither it nor the caller may hold a lock that a request could wait for.
pub fn compute<T: Send>(call: impl FnOnce() -> T + Send) -> T {
    match current() {
        Some(work) => work.idler.install(call),
        None => call(),
    }
}

/// Runs a read at idle I/O priority. The caller may hold no lock that a request could wait for.
pub fn idle_io<T>(read: impl FnOnce() -> T) -> T {
    with_io(true, read)
}

/// Undoes [`idle_io`] during a part of a read that holds a lock, has a deadline, or may start a thread, which
/// would inherit the priority.
pub fn prompt_io<T>(call: impl FnOnce() -> T) -> T {
    with_io(false, call)
}

/// Whether this thread is inside [`idle_io`], so that a busy disk may keep it waiting for many seconds.
pub fn has_idle_io() -> bool {
    HAS_IDLE_IO.get()
}

/// Gives a job for another thread the I/O priority that this one has now.
pub fn with_my_io<T>(job: impl FnOnce() -> T + Send) -> impl FnOnce() -> T + Send {
    let set_idle_io = has_idle_io().then(current).flatten().map(|work| work.set_idle_io);
    move || {
        set_idle_io.inspect(|set| set(true));
        let result = job();
        set_idle_io.inspect(|set| set(false));
        result
    }
}

fn with_io<T>(is_idle: bool, call: impl FnOnce() -> T) -> T {
    let Some(work) = (HAS_IDLE_IO.get() != is_idle).then(current).flatten() else { return call() };
    let set = |is_idle| {
        HAS_IDLE_IO.set(is_idle);
        (work.set_idle_io)(is_idle);
    };
    set(is_idle);
    let result = call();
    set(!is_idle);
    result
}
