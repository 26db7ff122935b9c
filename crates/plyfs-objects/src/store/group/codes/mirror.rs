//! Whole copies.

use plyfs_core::{Errno, Result};

use super::Code;

pub struct Copies(pub usize);

impl Code for Copies {
    fn width(&self) -> usize {
        self.0
    }

    fn needed(&self) -> usize {
        1
    }

    fn data(&self) -> usize {
        1
    }

    fn encode(&self, shards: &mut [Vec<u8>]) -> Result<()> {
        let (first, others) = shards.split_first_mut().ok_or(Errno::INVAL)?;
        others.iter_mut().for_each(|other| other.copy_from_slice(first));
        Ok(())
    }

    fn decode(&self, shards: &mut [Vec<u8>], present: &[bool]) -> Result<()> {
        shards.swap(0, present.iter().position(|&present| present).ok_or(Errno::IO)?);
        Ok(())
    }
}
