//! Compares the pieces of one file, row by row.
//!
//! It reads past the file's lock. Only rows that seem to differ are read again, and mended, with writers kept out.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{File, Judge, PAGE, Pages, Result, Seek, background};

use super::holders::is_among;
use super::mend::{Fix, Mending};
use super::node::GroupNode;
use super::rows::{Row, resolve};
use super::slot::Link;
use super::striped::Examined;
use super::{Code, PAGE_LEN};
use crate::copy::CHUNK;

/// What the members hold of a file.
pub(super) struct Content<'a> {
    node: &'a GroupNode,
    links: &'a [Arc<Link>],
    code: &'a dyn Code,
    examined: Examined,
    /// In the order of the links. `None` for a piece that cannot be right.
    pub(super) files: Vec<Option<Arc<dyn File>>>,
}

/// Ranges of the file, in its own bytes.
type Ranges = Vec<Range<u64>>;

pub(super) struct Verdict {
    /// Where no version is known to be right.
    pub(super) undecided: Ranges,
    /// For each link, where it is wrong, and the repair of that which is under way.
    pub(super) members: Vec<(Ranges, Mending)>,
}

/// Where a row lies in a piece, which starts with its header.
fn offset(row: u64) -> u64 {
    (row + 1) * PAGE_LEN
}

impl<'a> Content<'a> {
    pub(super) fn open(node: &'a GroupNode, links: &'a [Arc<Link>]) -> Result<Self> {
        let examined = node.examine()?;
        let files = links.iter().map(|link| examined.file(link)).collect();
        Ok(Self { node, links, code: &**node.shared.scheme.code(), examined, files })
    }

    /// What the member at `at` holds of these rows.
    fn held(&self, at: usize, rows: Range<u64>) -> Option<Pages> {
        self.files[at].as_ref().and_then(|_| self.examined.read(&self.links[at], rows).ok())
    }

    /// The first row from `from` on that is not a hole on every member.
    fn next_data(&self, from: u64) -> Option<u64> {
        let seek = |file: &Arc<dyn File>| file.seek(offset(from), Seek::Data).unwrap_or(Some(0));
        let at = self.files.iter().flatten().filter_map(seek).min()?;
        Some((at.saturating_sub(offset(0)) / PAGE_LEN).max(from))
    }

    /// With `repair`, it also writes the right pages over the wrong ones.
    pub(super) fn compare(&self, judge: Option<&dyn Judge>, repair: bool) -> Result<Verdict> {
        let members = self.files.iter().map(|_| Default::default()).collect();
        let mut verdict = Verdict { undecided: Vec::new(), members };
        if !self.code.has_parity() {
            return Ok(verdict);
        }
        let (rows, mut next) = (self.examined.len().div_ceil(self.code.stripe_len()), 0);
        while next < rows
            && let Some(first) = self.next_data(next).filter(|&row| row < rows)
        {
            next = rows.min(first + (CHUNK / PAGE) as u64);
            background::go_on()?;
            if self.seem_alike(first..next)? {
                continue;
            }
            let mut compare = || {
                self.examined.unchanging(repair, || {
                    self.compare_rows(first..next, judge, repair, &mut verdict);
                    Ok(())
                })
            };
            if repair { self.node.shared.change(compare) } else { compare() }?;
        }
        Ok(verdict)
    }

    fn seem_alike(&self, rows: Range<u64>) -> Result<bool> {
        let read = |at| self.held(at, rows.clone());
        let shards: Vec<_> = background::idle_io(|| (0..self.files.len()).map(read).collect());
        let (code, links) = (self.code, self.links);
        Ok(self.files.iter().zip(&shards).all(|(file, shard)| file.is_some() == shard.is_some())
            && background::compute(|| agree(code, &shards, |at| links[at].index))?)
    }

    /// Call it while the file cannot change.
    fn compare_rows(&self, rows: Range<u64>, judge: Option<&dyn Judge>, repair: bool, verdict: &mut Verdict) {
        let (len, stripe_len) = (self.examined.len(), self.code.stripe_len());
        // One that has dropped out since the scrub began has missed changes.
        let active = self.node.shared.active();
        let is_due = |at: &usize| self.files[*at].is_some() && is_among(self.links[*at].id, &active);
        let members: Vec<_> = (0..self.files.len()).filter(is_due).collect();
        let mut fixes: Vec<Vec<Fix>> = self.files.iter().map(|_| Vec::new()).collect();
        for index in rows.start..rows.end.min(len.div_ceil(stripe_len)) {
            let range = index * stripe_len..len.min((index + 1) * stripe_len);
            let Some(wrong) = self.compare_row(index, &members, judge) else {
                extend(&mut verdict.undecided, range);
                continue;
            };
            for (at, fix) in wrong {
                extend(&mut verdict.members[at].0, range.clone());
                fixes[at].push(fix);
            }
        }
        for (at, fixes) in fixes.iter().enumerate().filter(|_| repair) {
            verdict.members[at].1.write(self.node, &self.links[at], fixes);
        }
    }

    /// Which of `members` are wrong in this row, if that can be told.
    fn compare_row(
        &self,
        index: u64,
        members: &[usize],
        judge: Option<&dyn Judge>,
    ) -> Option<Vec<(usize, Fix)>> {
        let mut row: Row = vec![None; self.code.width()];
        for &at in members {
            row[self.links[at].index] = self.held(at, index..index + 1).map(|page| page.to_vec());
        }
        let authentic = |column: usize, page: &[u8]| {
            judge.is_some_and(|judge| judge.page(index * self.code.data() as u64 + column as u64, page))
        };
        let right = resolve(self.code, &row, judge.map(|_| &authentic as _))?;
        let fix = |&at: &usize| {
            let (old, new) = (row[self.links[at].index].take(), &*right[self.links[at].index]);
            (old.as_deref() != Some(new)).then(|| (at, Fix { offset: offset(index), old, new: new.to_vec() }))
        };
        Some(members.iter().filter_map(fix).collect())
    }
}

fn extend(ranges: &mut Ranges, range: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}

/// Whether the shards that could be read are all of one encoding.
fn agree(code: &dyn Code, shards: &[Option<Pages>], column: impl Fn(usize) -> usize) -> Result<bool> {
    let there: Vec<_> =
        shards.iter().enumerate().filter_map(|(at, shard)| Some((column(at), shard.as_ref()?))).collect();
    let Some((_, first)) = there.first().filter(|_| there.len() > code.needed()) else { return Ok(true) };
    let (mut made, mut present): (Vec<_>, _) =
        ((0..code.width()).map(|_| Pages::new(first.len())).collect(), vec![false; code.width()]);
    for &(index, shard) in &there[..code.needed()] {
        made[index].copy_from_slice(shard);
        present[index] = true;
    }
    code.decode(&mut made, &present)?;
    code.encode(&mut made)?;
    Ok(there.iter().all(|(index, shard)| *made[*index] == ***shard))
}
