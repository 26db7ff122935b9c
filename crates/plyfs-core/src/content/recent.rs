//! The payloads that a writer is likely to change next, so that it need not read and open them again: that of
//! block 0, which holds the seal, and that of the block where its last write ended.

use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// After this long the store is asked again, since a sync client may have rewritten the block in place. It spans a
/// burst of writes, and no more.
const TRUSTED: Duration = Duration::from_millis(10);

/// Each is as this file's state last stored it. Whatever else changes a page must [`forget`](Self::forget) it.
#[derive(Default)]
pub(super) struct Recent([Mutex<Kept>; 2]);

#[derive(Default)]
struct Kept {
    /// Its index, and since when the store has not been asked for it.
    block: Option<(u64, Instant)>,
    payload: Vec<u8>,
}

impl Kept {
    fn holds(&self, index: u64) -> bool {
        self.block.is_some_and(|(own, since)| own == index && since.elapsed() < TRUSTED)
    }
}

impl Recent {
    fn place(&self, index: u64) -> &Mutex<Kept> {
        &self.0[usize::from(index > 0)]
    }

    pub(super) fn keep(&self, index: u64, payload: &[u8]) {
        let mut kept = self.place(index).lock();
        if !kept.holds(index) {
            kept.block = Some((index, Instant::now()));
        }
        payload.clone_into(&mut kept.payload);
    }

    /// Runs `call` on the payload of block `index`, and says whether that is at hand.
    pub(super) fn with(&self, index: u64, call: impl FnOnce(&[u8])) -> bool {
        let kept = self.place(index).lock();
        kept.holds(index).then(|| call(&kept.payload)).is_some()
    }

    pub(super) fn forget(&mut self, blocks: Range<u64>) {
        for kept in self.0.iter_mut().map(Mutex::get_mut) {
            if kept.block.is_some_and(|(index, _)| blocks.contains(&index)) {
                *kept = Kept::default();
            }
        }
    }
}
