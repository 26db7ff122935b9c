//! Threads that exist only while there is work.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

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
