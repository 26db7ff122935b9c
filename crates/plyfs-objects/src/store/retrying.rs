//! Tries a remote store's calls again.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use plyfs_core::tree::optional;
use plyfs_core::{Errno, Error, Result, Space};

use super::{Name, Put, Reach, Store, WHOLE};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// Repeats a call that gives `EAGAIN`, with growing pauses. Once its patience is spent, the call gives `EIO`.
pub struct Retrying<S> {
    store: S,
    patience: Duration,
}

impl<S: Store> Retrying<S> {
    /// Wraps a store. The patience runs from a call's first failure, so a slow upload does not use it up.
    pub fn new(store: S, patience: Duration) -> Self {
        Self { store, patience }
    }
}

/// Repeats `attempt` while it gives `EAGAIN`.
pub(super) fn persist<T>(patience: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let (mut first_failure, mut pause) = (None, FIRST_PAUSE);
    loop {
        let error = match attempt() {
            Err(error) if error.is(Errno::AGAIN) => error,
            settled => return settled,
        };
        let Some(left) = patience.checked_sub(first_failure.get_or_insert_with(Instant::now).elapsed())
        else {
            return Err(Error::new(Errno::IO, format!("{error} (tried for {patience:?})")));
        };
        log::debug!("trying again: {error}");
        // The jitter keeps parallel uploads from coming back all at once.
        thread::sleep(pause.mul_f64(rand::random_range(0.5..1.)).min(left));
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

impl<S: Store> Store for Retrying<S> {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let mut may_have_landed = false;
        persist(self.patience, || match self.store.put(name, bytes, how) {
            // These two promise that nothing was stored, which only the store can tell by now.
            Err(refusal) if may_have_landed && (refusal.is(Errno::EXIST) || refusal.is(Errno::NOSPC)) => {
                match optional(self.store.get(name, WHOLE))? {
                    Some(stored) if stored == bytes => Ok(()),
                    None if refusal.is(Errno::EXIST) => Err(Error::new(
                        Errno::AGAIN,
                        format!("the store both has and lacks the object {name}"),
                    )),
                    _ => Err(refusal),
                }
            }
            result => result.inspect_err(|_| may_have_landed = true),
        })
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        persist(self.patience, || self.store.get(name, range.clone()))
    }

    fn delete(&self, name: &Name) -> Result<()> {
        persist(self.patience, || self.store.delete(name))
    }

    fn list(&self) -> Result<Vec<Name>> {
        persist(self.patience, || self.store.list())
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        persist(self.patience, || self.store.list_log())
    }

    fn is_away(&self) -> bool {
        self.store.is_away()
    }

    fn space(&self) -> Option<Space> {
        self.store.space()
    }

    fn reach(&self) -> Reach {
        self.store.reach()
    }
}
