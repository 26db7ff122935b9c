//! Compares the copies or pieces of one file, row by row.
//!
//! It reads past the file's lock. Only rows that seem to differ are read again, and mended, with writers kept out.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Access, File, Judge, PAGE, Pages, Result, Seek, background};

use super::copies::{Copies, IfSound};
use super::holders::is_among;
use super::mend::{Fix, Mending};
use super::node::GroupNode;
use super::overwrite::CHUNK;
use super::rows::{Repeat, Row, resolve};
use super::slot::Link;
use super::striped::Examined;
use super::{Code, PAGE_LEN};

/// What the members hold of a file.
pub(super) struct Content<'a> {
    node: &'a GroupNode,
    links: &'a [Arc<Link>],
    code: &'a dyn Code,
    /// `None` in a mirror.
    examined: Option<Examined>,
    len: u64,
    /// In the order of the links.
    pub(super) files: Vec<IfSound>,
    /// In the same order, the copies of another length.
    outvoted: Vec<IfSound>,
}

/// Ranges of the file, in its own bytes.
type Ranges = Vec<Range<u64>>;

pub(super) struct Verdict {
    /// Where no version is known to be right.
    pub(super) undecided: Ranges,
    /// For each link, where it is wrong, and the repair of that which is under way.
    pub(super) members: Vec<(Ranges, Mending)>,
}

impl<'a> Content<'a> {
    pub(super) fn open(node: &'a GroupNode, links: &'a [Arc<Link>], repeat: &'a Repeat) -> Result<Self> {
        if let Some(code) = node.shared.scheme.code() {
            let examined = node.examine()?;
            let (len, files) = (examined.len(), links.iter().map(|link| examined.file(link)).collect());
            return Ok(Self {
                node,
                links,
                code: &**code,
                examined: Some(examined),
                len,
                files,
                outvoted: Vec::new(),
            });
        }
        let copies = Copies::open(node.arc(), Access::Read)?;
        let (len, files) = (copies.len()?, links.iter().map(|link| copies.file(link).ok()).collect());
        let outvoted = links.iter().map(|link| copies.outvoted(link)).collect();
        Ok(Self { node, links, code: repeat, examined: None, len, files, outvoted })
    }

    pub(super) fn has_outvoted(&self) -> bool {
        self.outvoted.iter().any(Option::is_some)
    }

    fn column(&self, at: usize) -> usize {
        if self.examined.is_some() { self.links[at].index } else { at }
    }

    /// Where a row lies in a member's file. A piece starts with its header.
    fn offset(&self, row: u64) -> u64 {
        (row + u64::from(self.examined.is_some())) * PAGE_LEN
    }

    fn read(&self, file: &IfSound, rows: Range<u64>) -> Option<Pages> {
        let mut shard = Pages::zeroed((rows.end - rows.start) as usize * PAGE);
        file.as_ref()?.read_at(self.offset(rows.start), &mut shard).ok().map(|_| shard)
    }

    /// What the member at `at` holds of these rows.
    fn held(&self, at: usize, rows: Range<u64>) -> Option<Pages> {
        match &self.examined {
            Some(examined) => self.files[at].as_ref().and_then(|_| examined.read(&self.links[at], rows).ok()),
            None => self.read(&self.files[at], rows),
        }
    }

    /// The first row from `from` on that is not a hole on every member.
    fn next_data(&self, from: u64) -> Option<u64> {
        let seek = |file: &Arc<dyn File>| file.seek(self.offset(from), Seek::Data).unwrap_or(Some(0));
        let at = self.files.iter().chain(&self.outvoted).flatten().filter_map(seek).min()?;
        Some((at.saturating_sub(self.offset(0)) / PAGE_LEN).max(from))
    }

    /// With `repair`, it also writes the right pages over the wrong ones.
    pub(super) fn compare(&self, judge: Option<&dyn Judge>, repair: bool) -> Result<Verdict> {
        let members = self.files.iter().map(|_| Default::default()).collect();
        let mut verdict = Verdict { undecided: Vec::new(), members };
        if !self.code.has_parity() {
            return Ok(verdict);
        }
        let in_doubt = judge.is_some() && self.has_outvoted();
        let (rows, mut next) = (self.len.div_ceil(self.code.stripe_len()), 0);
        while next < rows
            && let Some(first) = self.next_data(next).filter(|&row| row < rows)
        {
            next = rows.min(first + (CHUNK / PAGE) as u64);
            background::go_on()?;
            let read = |at| self.held(at, first..next);
            let shards: Vec<_> = background::idle_io(|| (0..self.files.len()).map(read).collect());
            let (code, columns): (_, Vec<_>) =
                (self.code, (0..shards.len()).map(|at| self.column(at)).collect());
            if !in_doubt
                && self.are_all_read(&shards)
                && background::compute(|| agree(code, &shards, |at| columns[at]))?
            {
                continue;
            }
            let mut settle = || {
                let mut compare = || {
                    self.compare_rows(first..next, judge, repair, &mut verdict);
                    Ok(())
                };
                match &self.examined {
                    Some(examined) => examined.unchanging(repair, compare),
                    None => compare(),
                }
            };
            if repair { self.node.shared.change(settle) } else { settle() }?;
        }
        Ok(verdict)
    }

    fn are_all_read(&self, shards: &[Option<Pages>]) -> bool {
        self.files.iter().zip(shards).all(|(file, shard)| file.is_some() == shard.is_some())
    }

    /// Call it while the file cannot change.
    fn compare_rows(&self, rows: Range<u64>, judge: Option<&dyn Judge>, repair: bool, verdict: &mut Verdict) {
        let len = self.examined.as_ref().map_or(self.len, Examined::len);
        // One that has dropped out since the scrub began has missed changes.
        let active = self.node.shared.active();
        let is_due = |at: &usize| self.files[*at].is_some() && is_among(self.links[*at].id, &active);
        let members: Vec<_> = (0..self.files.len()).filter(is_due).collect();
        let mut fixes: Vec<Vec<Fix>> = self.files.iter().map(|_| Vec::new()).collect();
        for index in rows.start..rows.end.min(len.div_ceil(self.code.stripe_len())) {
            let range = index * self.code.stripe_len()..len.min((index + 1) * self.code.stripe_len());
            let Some(wrong) = self.compare_row(index, &members, judge) else {
                extend(&mut verdict.undecided, range);
                continue;
            };
            for (at, mut fix) in wrong {
                // A piece has whole pages, but a copy ends with the file.
                fix.new.truncate(if self.examined.is_some() {
                    PAGE
                } else {
                    (range.end - range.start) as usize
                });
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
            row[self.column(at)] = self.held(at, index..index + 1).map(|page| page.to_vec());
        }
        let authentic = |column: usize, page: &[u8]| {
            judge.is_some_and(|judge| judge.page(index * self.code.data() as u64 + column as u64, page))
        };
        // Only as a last resort: a copy of another length may be an older one, whose pages authenticate too.
        if self.has_outvoted() && !row.iter().flatten().any(|page| authentic(0, page)) {
            for (at, file) in self.outvoted.iter().enumerate().filter(|(_, file)| file.is_some()) {
                let page = self.read(file, index..index + 1);
                row[at] = page.map(|page| page.to_vec()).filter(|page| authentic(0, page));
            }
        }
        let right = resolve(self.code, &row, judge.map(|_| &authentic as _))?;
        let fix = |&at: &usize| {
            let (old, new) = (row[self.column(at)].take(), &*right[self.column(at)]);
            (old.as_deref() != Some(new))
                .then(|| (at, Fix { offset: self.offset(index), old, new: new.to_vec() }))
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
