//! Threads that exist only while there is work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use plyfs_core::Result;

/// Makes requests on up to `threads` threads, and gives their results in order. It stops at the first failure.
pub fn in_parallel<T: Sync, R: Send>(
    threads: usize,
    items: &[T],
    request: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let run = |share: &[T]| share.iter().map(&request).collect::<Result<Vec<_>>>();
    let mut shares = items.chunks(items.len().div_ceil(threads.max(1)).max(1));
    let own = shares.next().unwrap_or_default();
    std::thread::scope(|scope| {
        let start = |share| (share, std::thread::Builder::new().spawn_scoped(scope, move || run(share)));
        let others: Vec<_> = shares.map(start).collect();
        let mut results = run(own)?;
        for (share, thread) in others {
            results.extend(match thread {
                Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
                Err(_) => run(share)?,
            });
        }
        Ok(results)
    })
}

/// Runs jobs in order on up to so many threads. A job is only a head start: whoever needs its result must be able
/// to do the work too, since there may be no thread.
pub struct Crew {
    name: &'static str,
    limit: usize,
    /// How long a thread waits for another job.
    linger: Duration,
    shared: Arc<(Mutex<Queue>, Condvar)>,
}

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

impl Crew {
    pub fn new(name: &'static str, limit: usize) -> Self {
        Self { name, limit, linger: Duration::ZERO, shared: Arc::default() }
    }

    /// For many short jobs that callers wait for.
    pub fn lingering(name: &'static str, limit: usize) -> Self {
        Self { linger: Duration::from_secs(1), ..Self::new(name, limit) }
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        drop(self.offer(Box::new(job)));
    }

    /// Runs the job here if there is no thread.
    pub fn run_anyhow(&self, job: impl FnOnce() + Send + 'static) {
        self.offer(Box::new(job)).into_iter().for_each(|job| job());
    }

    /// Gives the job back if there is no thread.
    fn offer(&self, job: Job) -> Option<Job> {
        let mut queue = self.shared.0.lock();
        if queue.idle <= queue.jobs.len() && queue.threads < self.limit {
            let (shared, linger) = (self.shared.clone(), self.linger);
            let started = plyfs_core::threads::spawn(self.name, move || work(&shared, linger));
            queue.threads += usize::from(started.is_ok());
        }
        if queue.threads == 0 {
            return Some(job);
        }
        queue.jobs.push_back(job);
        self.shared.1.notify_one();
        None
    }

    /// Whether a job has yet to start.
    pub fn has_backlog(&self) -> bool {
        !self.shared.0.lock().jobs.is_empty()
    }
}

fn work((queue, offered): &(Mutex<Queue>, Condvar), linger: Duration) {
    let mut queue = queue.lock();
    loop {
        queue.idle += 1;
        offered.wait_while_for(&mut queue, |queue| queue.jobs.is_empty(), linger);
        queue.idle -= 1;
        let Some(job) = queue.jobs.pop_front() else { return queue.threads -= 1 };
        MutexGuard::unlocked(&mut queue, job);
    }
}
