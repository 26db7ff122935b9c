//! Page-aligned scratch buffers.
//!
//! The kernel copies a write one page of the file at a time, and a kill can stop it where the *source*
//! crosses into another page. Only from an aligned buffer is each page of the file written whole.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use parking_lot::Mutex;

/// The unit that a store writes whole or not at all.
pub const PAGE: usize = 4096;

/// So many buffers are kept in each list, of at most this size, because fresh pages cost more than the cipher.
const KEPT: usize = 4;
const KEPT_LEN: usize = 2 << 20;
/// Larger ones do not stay in a core's cache anyway. They are shared, or each of many threads would fill its own.
const OWN_LEN: usize = 512 << 10;

static SHARED: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

thread_local! {
    static OWN: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Runs `call` on the list of spare buffers that one of `len` bytes belongs in. A thread that is ending has none.
fn with_spares<T>(len: usize, call: impl FnOnce(&mut Vec<Vec<u8>>) -> T) -> Option<T> {
    if len > OWN_LEN {
        Some(call(&mut SHARED.lock()))
    } else {
        OWN.try_with(|own| call(&mut own.borrow_mut())).ok()
    }
}

/// A page-aligned buffer, which is recycled.
pub struct Pages {
    backing: Vec<u8>,
    start: usize,
    len: usize,
}

impl Pages {
    /// A buffer of `len` bytes that holds leftovers: overwrite all that you use.
    pub fn new(len: usize) -> Self {
        let need = len + PAGE;
        let spare = with_spares(need, |spare| {
            let fit = spare.iter().position(|buffer| buffer.len() >= need)?;
            Some(spare.remove(fit))
        });
        let backing = spare.flatten().unwrap_or_else(|| vec![0; need]);
        let start = backing.as_ptr().addr().wrapping_neg() % PAGE;
        Self { backing, start, len }
    }

    /// A buffer of `len` zero bytes.
    pub fn zeroed(len: usize) -> Self {
        let mut pages = Self::new(len);
        pages.fill(0);
        pages
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let backing = std::mem::take(&mut self.backing);
        if backing.len() > KEPT_LEN {
            return;
        }
        with_spares(backing.len(), |spare| {
            let place = spare.partition_point(|buffer| buffer.len() < backing.len());
            spare.insert(place, backing);
            if spare.len() > KEPT {
                spare.remove(0);
            }
        });
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.backing[self.start..][..self.len]
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.backing[self.start..][..self.len]
    }
}

/// Whether every byte is zero.
pub fn is_zero(bytes: &[u8]) -> bool {
    static ZEROS: [u8; PAGE] = [0; PAGE];
    bytes.chunks(PAGE).all(|chunk| chunk == &ZEROS[..chunk.len()])
}
