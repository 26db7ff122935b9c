//! Stores sealed batches in their order, whichever thread finishes them, while later ones are still being sealed.

use parking_lot::Mutex;

use super::layout::PAGE_LEN;
use crate::{File, Result};

pub(super) struct InOrder<'a> {
    file: &'a dyn File,
    /// The batches that wait, each with its first block.
    ready: Mutex<Vec<(u64, &'a [u8])>>,
    /// The block to store next, or the error that has ended it. Held by the thread that stores.
    next: Mutex<Result<u64>>,
}

impl<'a> InOrder<'a> {
    pub(super) fn new(file: &'a dyn File, first: u64) -> Self {
        Self { file, ready: Mutex::default(), next: Mutex::new(Ok(first)) }
    }

    /// Stores what it can without waiting for another thread.
    pub(super) fn add(&self, first: u64, pages: &'a [u8]) -> Result<()> {
        self.ready.lock().push((first, pages));
        self.next.try_lock().map_or(Ok(()), |mut next| self.store(&mut next))
    }

    /// Stores what `add` has left.
    pub(super) fn finish(self) -> Result<()> {
        self.store(&mut self.next.lock())
    }

    fn store(&self, next: &mut Result<u64>) -> Result<()> {
        loop {
            let block = next.clone()?;
            let batch = self.ready.lock().iter().find(|(first, _)| *first == block).map(|(_, pages)| *pages);
            let Some(pages) = batch else { return Ok(()) };
            *next =
                self.file.write_at(block * PAGE_LEN, pages).map(|()| block + pages.len() as u64 / PAGE_LEN);
        }
    }
}
