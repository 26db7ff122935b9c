//! The faults that await one store.
//!
//! A *step* is one change that no fault can tear: a call that changes or syncs something, or one page of a
//! write. A kill between two steps leaves the same store whichever call it hits, so kills count only steps.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use plyfs_core::{Errno, Error, Result};

/// How many more steps a process will make, in all its stores together. Below zero it is dead.
pub(super) struct Life(AtomicI64);

impl Default for Life {
    fn default() -> Self {
        Self(AtomicI64::new(i64::MAX))
    }
}

impl Life {
    pub fn shorten(&self, steps: i64) {
        self.0.fetch_min(steps, Ordering::SeqCst);
    }

    pub fn prolong(&self) {
        if !self.is_over() {
            self.0.store(i64::MAX, Ordering::SeqCst);
        }
    }

    pub fn is_over(&self) -> bool {
        self.0.load(Ordering::SeqCst) < 0
    }
}

#[derive(Default)]
pub(super) struct Faults {
    pub life: Arc<Life>,
    /// How many calls and steps pass before one fails.
    pub fails_after: Option<u64>,
    /// How many steps pass before the store is away.
    pub leaves_after: Option<u64>,
    pub away: bool,
    /// Whether the content of every file lies on bad sectors.
    pub unreadable: bool,
    /// The one page of every file that does.
    pub bad_page: Option<u64>,
    /// In pages.
    pub capacity: Option<u64>,
    /// How often a call has failed alone, or for lack of room.
    pub refusals: u64,
}

impl Faults {
    pub fn call(&mut self) -> Result<()> {
        if self.life.is_over() {
            Err(Error::new(Errno::IO, "the process has been killed"))
        } else if self.away {
            Err(Error::new(Errno::IO, "the store is away"))
        } else if is_due(&mut self.fails_after) {
            self.refuse(Errno::IO)
        } else {
            Ok(())
        }
    }

    pub fn step(&mut self) -> Result<()> {
        self.life.0.fetch_sub(1, Ordering::SeqCst);
        self.away |= is_due(&mut self.leaves_after);
        self.call()
    }

    pub fn refuse(&mut self, errno: Errno) -> Result<()> {
        self.refusals += 1;
        Err(errno.into())
    }
}

fn is_due(countdown: &mut Option<u64>) -> bool {
    let due = *countdown == Some(0);
    *countdown = countdown.and_then(|left| left.checked_sub(1));
    due
}
