//! Making sense of a *row*, the same page on every member, when the members do not agree.

use plyfs_core::{PAGE, Pages, is_zero};

use super::Code;

/// Each member's page, if it could be read.
pub(super) type Row = Vec<Option<Vec<u8>>>;

/// Judges a page of data, given its column.
pub(super) type Authentic<'a> = dyn Fn(usize, &[u8]) -> bool + 'a;

/// The widest codes have thousands of subsets. Those tried first leave out the last members.
const SUBSETS_MAX: usize = 700;

/// The data that each sufficient subset of the members gives, in the first shards.
pub(super) fn readings<'a>(code: &'a dyn Code, row: &'a Row) -> impl Iterator<Item = Vec<Pages>> + 'a {
    let there: Vec<_> = (0..row.len()).filter(|&index| row[index].is_some()).collect();
    let subsets = (0u32..1 << there.len()).filter(|subset| subset.count_ones() as usize == code.needed());
    subsets.take(SUBSETS_MAX).filter_map(move |subset| {
        let (mut shards, mut present): (Vec<_>, _) =
            (row.iter().map(|_| Pages::zeroed(PAGE)).collect(), vec![false; row.len()]);
        for (_, &index) in there.iter().enumerate().filter(|(bit, _)| subset >> bit & 1 == 1) {
            shards[index].copy_from_slice(row[index].as_ref()?);
            present[index] = true;
        }
        code.decode(&mut shards, &present).ok().map(|()| shards)
    })
}

/// What every member should hold, if that can be told.
///
/// The reading with the most authentic pages wins, then that with which the most members agree. A tie is only
/// broken among readings in which no page is known to be wrong.
pub(super) fn resolve(code: &dyn Code, row: &Row, authentic: Option<&Authentic<'_>>) -> Option<Vec<Pages>> {
    let (mut best, mut tied) = (None::<(_, bool, Vec<Pages>)>, false);
    for mut shards in readings(code, row) {
        code.encode(&mut shards).ok()?;
        let worth = |(column, page): (usize, &Pages)| {
            authentic
                .map_or(0, |authentic| if authentic(column, page) { 2 } else { usize::from(is_zero(page)) })
        };
        let worths: Vec<_> = shards[..code.data()].iter().enumerate().map(worth).collect();
        let score = (
            worths.iter().sum::<usize>(),
            row.iter().zip(&shards).filter(|(held, shard)| held.as_deref() == Some(&***shard)).count(),
        );
        match &best {
            Some((top, _, earlier)) if score == *top => {
                tied |= earlier.iter().zip(&shards).any(|(a, b)| **a != **b)
            }
            Some((top, ..)) if score < *top => {}
            _ => (best, tied) = (Some((score, !worths.contains(&0), shards)), false),
        }
    }
    best.filter(|(_, sound, _)| *sound || !tied).map(|(.., shards)| shards)
}
