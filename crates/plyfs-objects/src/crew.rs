//! Threads that exist only while there is work.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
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
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
}

impl Crew {
    pub fn new(name: &'static str, limit: usize) -> Self {
        Self { name, limit, queue: Arc::default() }
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let mut queue = self.queue.lock();
        if queue.threads < self.limit {
            let shared = self.queue.clone();
            let started = plyfs_core::threads::spawn(self.name, move || work(&shared));
            queue.threads += usize::from(started.is_ok());
        }
        if queue.threads > 0 {
            queue.jobs.push_back(Box::new(job));
        }
    }

    /// Whether a job has yet to start.
    pub fn has_backlog(&self) -> bool {
        !self.queue.lock().jobs.is_empty()
    }
}

fn work(queue: &Mutex<Queue>) {
    loop {
        let mut queue = queue.lock();
        let Some(job) = queue.jobs.pop_front() else { return queue.threads -= 1 };
        drop(queue);
        job();
    }
}
