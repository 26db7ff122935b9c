//! Where a file's bytes lie among its blocks.

use super::block::ID_LEN;
use crate::PAGE;

/// The length of the clear header at the start of block 0.
pub const HEADER_LEN: usize = 32;
/// The room in front of a frame's body.
pub const NONCE_LEN: usize = 12;
/// The room after a frame's body.
pub const TAG_LEN: usize = 16;

pub(super) const LEN_LEN: usize = 4;
pub(super) const SEAL_LEN: usize = 16;
pub(super) const PAGE_LEN: u64 = PAGE as u64;

const PAYLOAD: u64 = (PAGE - NONCE_LEN - LEN_LEN - TAG_LEN) as u64;
/// How much less block 0 holds.
const FRONT: u64 = (HEADER_LEN + SEAL_LEN) as u64;

/// The greatest size whose stored length fits in an `off_t`.
pub(super) const SIZE_MAX: u64 = (i64::MAX as u64 / PAGE_LEN - 1) * PAYLOAD - FRONT;

/// The offset of the first byte in block `index`.
pub(super) fn start(index: u64) -> u64 {
    (index * PAYLOAD).saturating_sub(FRONT)
}

pub(super) fn capacity(index: u64) -> usize {
    (start(index + 1) - start(index)) as usize
}

/// The block that holds the byte at `offset`.
pub(super) fn block_of(offset: u64) -> u64 {
    offset.saturating_add(FRONT) / PAYLOAD
}

/// How many blocks start before `size`.
pub(super) fn blocks(size: u64) -> u64 {
    if size == 0 { 0 } else { block_of(size - 1) + 1 }
}

/// The stored length that tells `stat` this size: the blocks, then a hole as long as the last payload.
pub(super) fn stored_len(size: u64) -> u64 {
    match blocks(size) {
        0 => 0,
        blocks => blocks * PAGE_LEN + size - start(blocks - 1),
    }
}

/// The same for a file with a spare id, which lies in that excess. A last payload that is too short for it is
/// counted from the greatest payload on.
pub(super) fn stored_len_with_spare(size: u64) -> u64 {
    let len = stored_len(size);
    if len % PAGE_LEN < ID_LEN as u64 { len + PAYLOAD } else { len }
}

/// The size that a stored length tells, if it tells one.
pub(super) fn told_size(stored_len: u64) -> Option<u64> {
    if stored_len == 0 {
        return Some(0);
    }
    let (last, len) = ((stored_len / PAGE_LEN).checked_sub(1)?, stored_len % PAGE_LEN);
    let is_spare = last > 0 && (PAYLOAD + 1..PAYLOAD + ID_LEN as u64).contains(&len);
    let len = if is_spare { len - PAYLOAD } else { len };
    (1..=capacity(last) as u64).contains(&len).then(|| start(last) + len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_length_tells_the_size() {
        for size in (0..20_000).chain(SIZE_MAX - 9000..=SIZE_MAX) {
            assert_eq!(told_size(stored_len(size)), Some(size));
            assert!(blocks(size) < 2 || told_size(stored_len_with_spare(size)) == Some(size));
            assert!(i64::try_from(stored_len(size)).is_ok());
            assert!((start(block_of(size))..start(block_of(size) + 1)).contains(&size));
        }
        assert_eq!([1, 4095, 4096, 4096 + 4017, 8192, 8192 + 4080].map(told_size), [None; 6]);
        assert_eq!((capacity(0), capacity(1)), (4016, 4064));
    }
}
