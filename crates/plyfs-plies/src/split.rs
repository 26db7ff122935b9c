//! The ply that splits content into XOR shares. All of them are needed, and any fewer are only noise.

use plyfs_core::{Errno, Error, Pages, Result};
use rand::rand_core::UnwrapErr;
use rand::rngs::{StdRng, SysRng};
use rand::{Rng, SeedableRng};

use crate::group::{Code, Scheme, xor};

/// The scheme of a split into `shares`. A single share hides nothing, but makes its child write pages whole.
pub fn scheme(shares: usize) -> Scheme {
    Scheme::coded(Shares(shares))
}

struct Shares(usize);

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

    fn encode(&self, shards: &mut [Pages]) -> Result<()> {
        if let Some((first, pads)) = shards.split_first_mut() {
            // Seeded anew by the kernel, or two copies of a virtual machine would use the same pads.
            let mut rng = StdRng::from_rng(&mut UnwrapErr(SysRng));
            for pad in pads {
                rng.fill_bytes(pad);
                xor(first, pad);
            }
        }
        Ok(())
    }

    fn decode(&self, shards: &mut [Pages], present: &[bool]) -> Result<()> {
        let Some((first, pads)) = shards.split_first_mut().filter(|_| !present.contains(&false)) else {
            return Err(Error::new(Errno::IO, "a share is missing"));
        };
        pads.iter().for_each(|pad| xor(first, pad));
        Ok(())
    }
}
