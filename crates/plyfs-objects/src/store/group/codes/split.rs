//! XOR shares.

use plyfs_core::{Errno, Result};
use plyfs_crypto::{Key, ObjectKeys};
use rand::Rng;

use super::{Code, xor};
use crate::vault::fresh;

pub struct Shares(pub usize);

impl Code for Shares {
    fn width(&self) -> usize {
        self.0
    }

    fn needed(&self) -> usize {
        self.0
    }

    fn data(&self) -> usize {
        1
    }

    fn encode(&self, shards: &mut [Vec<u8>]) -> Result<()> {
        let (first, pads) = shards.split_first_mut().ok_or(Errno::INVAL)?;
        // The pads are the key stream of a key that is kept nowhere, so the volume's own key tells nothing of them.
        let keys = ObjectKeys::new(&Key::filled(|key| fresh().fill_bytes(key)));
        for (index, pad) in (0u64..).zip(pads) {
            keys.mask(&index.to_le_bytes(), 0, pad);
            xor(first, pad);
        }
        Ok(())
    }

    fn decode(&self, shards: &mut [Vec<u8>], _: &[bool]) -> Result<()> {
        let (first, pads) = shards.split_first_mut().ok_or(Errno::INVAL)?;
        pads.iter().for_each(|pad| xor(first, pad));
        Ok(())
    }
}
