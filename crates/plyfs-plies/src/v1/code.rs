//! The two codes. A *shard* is a run of one member's pages, and a *row* the same page on every member.

use plyfs_core::{Errno, Error, PAGE, Pages, Result, is_zero};
use reed_solomon_simd::{ReedSolomonDecoder, ReedSolomonEncoder};

use crate::copy::PAGE_LEN;
use crate::health::MEMBERS_MAX;

/// The widest codes have thousands of subsets. Those tried first leave out the last members.
const SUBSETS_MAX: usize = 700;

/// How the content of files was spread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// Pages were dealt out to the first members, and the others hold parity.
    Erasure {
        /// How many members hold parity.
        parity: usize,
    },
    /// Each member holds an XOR share.
    Split,
}

/// A code, over so many members.
#[derive(Clone, Copy)]
pub(super) struct Coder {
    code: Code,
    pub(super) width: usize,
    /// How many members are enough.
    pub(super) needed: usize,
    /// How many pages of a file make one page on each member.
    pub(super) data: usize,
}

/// Each member's page, if it could be read.
pub(super) type Row = Vec<Option<Vec<u8>>>;

/// Judges a page of data, given its column.
pub(super) type Authentic<'a> = dyn Fn(usize, &[u8]) -> bool + 'a;

fn failed(error: reed_solomon_simd::Error) -> Error {
    Error::new(Errno::IO, format!("erasure coding failed: {error}"))
}

/// XORs all the other shards into the one at `target`.
fn fold_into(shards: &mut [Pages], target: usize) {
    let (before, rest) = shards.split_at_mut(target);
    let Some((target, after)) = rest.split_first_mut() else { return };
    for shard in before.iter().chain(after.iter()) {
        target.iter_mut().zip(shard.iter()).for_each(|(byte, other)| *byte ^= other);
    }
}

impl Coder {
    pub(super) fn new(code: Code, width: usize) -> Result<Self> {
        let (needed, data) = match code {
            Code::Erasure { parity } => (width.saturating_sub(parity), width.saturating_sub(parity)),
            Code::Split => (width, 1),
        };
        if needed == 0 || width > MEMBERS_MAX {
            return Err(Error::new(Errno::INVAL, format!("this code cannot have {width} members")));
        }
        Ok(Self { code, width, needed, data })
    }

    /// Whether some members can be spared, so that the first hold the data itself.
    pub(super) fn has_parity(self) -> bool {
        self.needed < self.width
    }

    /// How many bytes of a file make one page on each member.
    pub(super) fn stripe_len(self) -> u64 {
        self.data as u64 * PAGE_LEN
    }

    pub(super) fn blank(self, len: usize) -> Vec<Pages> {
        (0..self.width).map(|_| Pages::new(len)).collect()
    }

    /// Given [enough](Self::needed) shards that are `present`, puts the data in the first.
    pub(super) fn decode(self, shards: &mut [Pages], present: &[bool]) -> Result<()> {
        match (self.code, present[..self.data].iter().position(|present| !present)) {
            (Code::Split, _) => fold_into(shards, 0),
            (_, None) => {}
            (Code::Erasure { parity: 1 }, Some(lost)) => {
                shards[lost].fill(0);
                fold_into(shards, lost);
            }
            (Code::Erasure { parity }, _) => {
                let mut decoder =
                    ReedSolomonDecoder::new(self.data, parity, shards[0].len()).map_err(failed)?;
                for (index, shard) in shards.iter().enumerate().filter(|(index, _)| present[*index]) {
                    match index.checked_sub(self.data) {
                        None => decoder.add_original_shard(index, &**shard),
                        Some(index) => decoder.add_recovery_shard(index, &**shard),
                    }
                    .map_err(failed)?;
                }
                let decoded = decoder.decode().map_err(failed)?;
                decoded
                    .restored_original_iter()
                    .for_each(|(index, bytes)| shards[index].copy_from_slice(bytes));
            }
        }
        Ok(())
    }

    /// Given the data of a code that [has parity](Self::has_parity), fills in the other shards.
    pub(super) fn encode(self, shards: &mut [Pages]) -> Result<()> {
        if self.width == self.data + 1 {
            shards[self.data].fill(0);
            fold_into(shards, self.data);
            return Ok(());
        }
        let (data, parity) = shards.split_at_mut(self.data);
        let mut encoder = ReedSolomonEncoder::new(data.len(), parity.len(), data[0].len()).map_err(failed)?;
        data.iter().try_for_each(|shard| encoder.add_original_shard(&**shard)).map_err(failed)?;
        let encoded = encoder.encode().map_err(failed)?;
        parity
            .iter_mut()
            .zip(encoded.recovery_iter())
            .for_each(|(shard, bytes)| shard.copy_from_slice(bytes));
        Ok(())
    }

    /// The data that each sufficient subset of the members gives, in the first shards.
    pub(super) fn readings(self, row: &Row) -> impl Iterator<Item = Vec<Pages>> {
        let there: Vec<_> = (0..row.len()).filter(|&index| row[index].is_some()).collect();
        let subsets =
            (0u32..1 << there.len()).filter(move |subset| subset.count_ones() as usize == self.needed);
        subsets.take(SUBSETS_MAX).filter_map(move |subset| {
            let (mut shards, mut present) = (self.blank(PAGE), vec![false; self.width]);
            for (_, &index) in there.iter().enumerate().filter(|(bit, _)| subset >> bit & 1 == 1) {
                shards[index].copy_from_slice(row[index].as_ref()?);
                present[index] = true;
            }
            self.decode(&mut shards, &present).ok().map(|()| shards)
        })
    }

    /// What every member of a code with parity should hold, if that can be told.
    ///
    /// The reading with the most authentic pages wins, then that with which the most members agree. A tie is only
    /// broken among readings in which no page is known to be wrong.
    pub(super) fn resolve(self, row: &Row, authentic: Option<&Authentic<'_>>) -> Option<Vec<Pages>> {
        let (mut best, mut is_tied) = (None::<(_, bool, Vec<Pages>)>, false);
        for mut shards in self.readings(row) {
            self.encode(&mut shards).ok()?;
            let worth = |(column, page): (usize, &Pages)| match authentic {
                Some(authentic) if authentic(column, page) => 2,
                Some(_) => usize::from(is_zero(page)),
                None => 0,
            };
            let worths: Vec<_> = shards[..self.data].iter().enumerate().map(worth).collect();
            let agreeing = row.iter().zip(&shards).filter(|(held, shard)| held.as_deref() == Some(&***shard));
            let score = (worths.iter().sum::<usize>(), agreeing.count());
            match &best {
                Some((top, _, earlier)) if score == *top => {
                    is_tied |= earlier.iter().zip(&shards).any(|(a, b)| **a != **b)
                }
                Some((top, ..)) if score < *top => {}
                _ => (best, is_tied) = (Some((score, !worths.contains(&0), shards)), false),
            }
        }
        best.filter(|(_, is_sound, _)| *is_sound || !is_tied).map(|(.., shards)| shards)
    }
}
