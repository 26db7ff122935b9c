//! Reed-Solomon parity.

use plyfs_core::{Errno, Error, Result};
use reed_solomon_simd::{ReedSolomonDecoder, ReedSolomonEncoder};

use super::{Code, xor};

pub struct ReedSolomon {
    pub data: usize,
    pub parity: usize,
}

fn failed(error: reed_solomon_simd::Error) -> Error {
    Error::new(Errno::IO, format!("erasure coding failed: {error}"))
}

/// Makes the zeros of shard `lost` the XOR of all the others. That is the code with one parity shard.
fn complete(shards: &mut [Vec<u8>], lost: usize) {
    let mut sum = std::mem::take(&mut shards[lost]);
    shards.iter().for_each(|shard| xor(&mut sum, shard));
    shards[lost] = sum;
}

impl Code for ReedSolomon {
    fn width(&self) -> usize {
        self.data + self.parity
    }

    fn needed(&self) -> usize {
        self.data
    }

    fn data(&self) -> usize {
        self.data
    }

    fn encode(&self, shards: &mut [Vec<u8>]) -> Result<()> {
        if self.parity == 1 {
            complete(shards, self.data);
            return Ok(());
        }
        let (data, parity) = shards.split_at_mut(self.data);
        let mut encoder = ReedSolomonEncoder::new(self.data, self.parity, data[0].len()).map_err(failed)?;
        data.iter().try_for_each(|shard| encoder.add_original_shard(shard)).map_err(failed)?;
        let encoded = encoder.encode().map_err(failed)?;
        parity
            .iter_mut()
            .zip(encoded.recovery_iter())
            .for_each(|(shard, bytes)| shard.copy_from_slice(bytes));
        Ok(())
    }

    fn decode(&self, shards: &mut [Vec<u8>], present: &[bool]) -> Result<()> {
        let Some(lost) = present[..self.data].iter().position(|present| !present) else { return Ok(()) };
        if self.parity == 1 {
            complete(shards, lost);
            return Ok(());
        }
        let mut decoder = ReedSolomonDecoder::new(self.data, self.parity, shards[0].len()).map_err(failed)?;
        for (index, shard) in shards.iter().enumerate().filter(|(index, _)| present[*index]) {
            match index.checked_sub(self.data) {
                None => decoder.add_original_shard(index, shard),
                Some(index) => decoder.add_recovery_shard(index, shard),
            }
            .map_err(failed)?;
        }
        let decoded = decoder.decode().map_err(failed)?;
        decoded.restored_original_iter().for_each(|(index, bytes)| shards[index].copy_from_slice(bytes));
        Ok(())
    }
}
