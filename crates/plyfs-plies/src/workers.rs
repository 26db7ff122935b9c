//! Runs a call on another thread, so that the caller can stop waiting for it.
//!
//! Each thread has workers of its own. A worker ends when it has been idle for a while.

use std::cell::RefCell;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SendError, SyncSender, sync_channel};
use std::time::Duration;

use plyfs_core::{Errno, Error, Result, background, threads};

pub(crate) const NAME: &str = "plyfs-worker";
const IDLE: Duration = Duration::from_secs(5);

type Job = Box<dyn FnOnce() + Send>;
/// With no buffer, so that a job is never left with a worker that is ending.
type Worker = SyncSender<Job>;

thread_local! {
    static FREE: RefCell<Vec<Worker>> = const { RefCell::new(Vec::new()) };
}

/// A call that is under way. Dropping this leaves it to end by itself.
pub(crate) struct Pending<T> {
    answer: Receiver<Result<T>>,
    worker: Option<Worker>,
}

pub(crate) fn start<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<Pending<T>> {
    let (reply, answer) = sync_channel(1);
    let mut job: Job = Box::new(move || _ = reply.send(call()));
    while let Ok(Some(worker)) = FREE.try_with(|free| free.borrow_mut().pop()) {
        match worker.send(job) {
            Ok(()) => return Ok(Pending { answer, worker: Some(worker) }),
            Err(SendError(unsent)) => job = unsent,
        }
    }
    let (worker, jobs) = sync_channel::<Job>(0);
    let work = move || {
        job();
        std::iter::from_fn(|| jobs.recv_timeout(IDLE).ok()).for_each(|job| job());
    };
    background::prompt_io(|| threads::spawn(NAME, work))?;
    Ok(Pending { answer, worker: Some(worker) })
}

/// Calls every one of `members`, all but the first on threads of their own. Unlike a worker's call, it may borrow.
pub(crate) fn at_once<M: Sync>(members: &[M], call: impl Fn(&M) -> Result<()> + Sync) -> Vec<Result<()>> {
    std::thread::scope(|scope| {
        let call = &call;
        let spawn = |member| {
            threads::at_usual_priority(|| {
                std::thread::Builder::new().spawn_scoped(scope, move || call(member)).ok()
            })
        };
        let threads: Vec<_> = std::iter::once(None).chain(members.iter().skip(1).map(spawn)).collect();
        let finish = |(member, thread): (&M, Option<std::thread::ScopedJoinHandle<'_, _>>)| match thread {
            Some(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            None => call(member),
        };
        members.iter().zip(threads).map(finish).collect()
    })
}

impl<T> Pending<T> {
    /// Its result, if that comes in time. It is given only once.
    pub(crate) fn within(&mut self, time: Duration) -> Option<Result<T>> {
        match self.answer.recv_timeout(time) {
            Ok(result) => {
                let _ = FREE.try_with(|free| free.borrow_mut().extend(self.worker.take()));
                Some(result)
            }
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(Error::new(Errno::IO, "a thread has panicked"))),
        }
    }

    pub(crate) fn wait(mut self) -> Result<T> {
        loop {
            if let Some(result) = self.within(IDLE) {
                return result;
            }
        }
    }
}
