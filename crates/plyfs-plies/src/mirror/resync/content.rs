//! Brings one stored file up to date from another, and verifies what it copies.
//!
//! A page of the target is overwritten without being kept only if the user has written it, and the source's page is
//! sound. Where the source is damaged and the target is not, the target keeps its page, unless that is out of date.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Examined, File, PAGE, Pages, Result, Verifier, is_zero};
use rangemap::RangeSet;

use super::marks::{ALL, Mark};
use crate::copy::{CHUNK, PAGE_LEN, copy_bytes, next_chunk, read_padded, zero};
use crate::faults::is_unreadable;

/// Fills a page that cannot be read. It never authenticates.
const UNREADABLE: u8 = 0xff;
/// A page with nothing beyond this many bytes may hold only a spare id.
const ID_LEN: usize = 16;
/// Of a longer file, the quarantine gets only the pages that are overwritten.
const KEPT_WHOLE_MAX: u64 = 256 << 20;
/// A file's header.
const HEADER_LEN: usize = 32;

/// What an update tells its caller, and asks of it.
pub trait Hooks {
    /// Comes after each chunk, with the bytes that were compared and written. It may break the update off.
    fn advance(&self, compared: u64, written: u64) -> Result<()>;
    /// Comes before the target is changed.
    fn disturb(&self) -> Result<()>;
    /// Fails if the source has changed since it was chosen, so that its ends may have been seen half written.
    fn check_steady(&self) -> Result<()>;
    /// A file in the quarantine, for what is overwritten.
    fn keep(&self) -> Result<Arc<dyn File>>;
}

#[derive(PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The two are not versions of one file, and the target has not been touched.
    Unrelated,
    /// The source cannot be read where the target needs it, and there is no way to store that.
    Unreadable,
}

pub struct Update<'a> {
    pub source: &'a dyn File,
    pub mark: &'a Mark,
    /// Whether to compare all, and not only what the user has written.
    pub is_whole: bool,
    /// Whether to do that too where nothing authenticates and the length has changed, since one may have been cut.
    pub is_wary: bool,
    /// Whether the target may lack synced changes where the mark only has doubts.
    pub has_gap: bool,
    pub verifier: Option<&'a dyn Verifier>,
    pub hooks: &'a dyn Hooks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    Sound,
    Damaged,
    Unreadable,
}

/// One pass over a pair of files.
struct Pass<'a> {
    update: &'a Update<'a>,
    target: &'a dyn File,
    /// Of whichever file opens.
    examined: &'a Examined,
    source_len: u64,
    /// The pages that are damaged in the source and sound in the target.
    contested: Vec<u64>,
    differs: bool,
    /// Its file in the quarantine, and whether that has all of it.
    kept: Option<(Arc<dyn File>, bool)>,
    is_kept_synced: bool,
}

impl Update<'_> {
    pub fn examine(&self, file: &dyn File) -> Result<Examined> {
        self.verifier.map_or(Ok(Examined::default()), |verifier| verifier.examine(file))
    }

    /// Reads whole pages of the source, takes a sound one from any copy, and says how each is.
    fn read(&self, examined: &Examined, offset: u64, pages: &mut [u8], len: u64) -> Result<Vec<Page>> {
        let is_read = read_padded(self.source, offset, pages).is_ok();
        let mut states = Vec::new();
        for (at, page) in (offset..).step_by(PAGE).zip(pages.chunks_mut(PAGE)) {
            // Once more, so that a passing fault spoils no page.
            let is_readable = is_read
                || read_padded(self.source, at, page)
                    .map(|()| true)
                    .or_else(|error| if is_unreadable(&error) { Ok(false) } else { Err(error) })?;
            if !is_readable {
                page.fill(UNREADABLE);
            }
            let (index, Some(judge)) = (at / PAGE_LEN, &examined.judge) else {
                states.push(if is_readable { Page::Sound } else { Page::Unreadable });
                continue;
            };
            let is_beyond = at.saturating_add(PAGE_LEN) > len;
            let is_hole = is_zero(&page[ID_LEN..]) && index >= examined.first_hole && !is_beyond;
            let mut other = Pages::new(PAGE);
            let is_sound = judge.page(index, page) || is_hole || (is_beyond && !examined.is_damaged);
            let is_found =
                !is_sound && self.source.recover(at, &mut other, &|other| judge.page(index, other))?;
            if is_found {
                page.copy_from_slice(&other);
            }
            states.push(if is_sound || is_found { Page::Sound } else { Page::Damaged });
        }
        Ok(states)
    }

    /// Whether all of the source reads, and authenticates as far as that can be told.
    pub fn is_sound(&self) -> Result<bool> {
        let (examined, len, mut at, mut pages) =
            (self.examine(self.source)?, self.source.len()?, 0, Pages::new(CHUNK));
        // With no holes allowed, a page that has been punched out is damage too.
        let is_dense = examined.judge.is_some()
            && examined.first_hole.saturating_mul(PAGE_LEN) >= len / PAGE_LEN * PAGE_LEN;
        let next = |at: u64| match is_dense {
            true => Ok((at < len).then(|| at..len.min(at + CHUNK as u64))),
            false => next_chunk(&[self.source], at..len),
        };
        while let Some(chunk) = next(at)?.filter(|_| !examined.is_damaged) {
            let pages = &mut pages[..((chunk.end - chunk.start) as usize).next_multiple_of(PAGE)];
            if self.read(&examined, chunk.start, pages, len)?.iter().any(|page| *page != Page::Sound) {
                return Ok(false);
            }
            self.hooks.advance(0, 0)?;
            at = chunk.end;
        }
        Ok(!examined.is_damaged)
    }

    /// Whether the target has missed nothing, and has data past the source's end that no change can have put there.
    /// It then stays as it is, and its length outvotes the source's.
    fn is_source_cut(&self, target: &dyn File, source_len: u64) -> Result<bool> {
        let Mark { written, missed, cut, .. } = self.mark;
        let is_exact = !self.mark.is_in_question() && missed.is_empty() && cut.is_none();
        let Some(first) = written.first().filter(|_| is_exact) else { return Ok(false) };
        let (mut at, mut held) = (source_len.next_multiple_of(PAGE_LEN), Pages::new(CHUNK));
        while let Some(chunk) = next_chunk(&[target], at..at.max(first.start / PAGE_LEN * PAGE_LEN))? {
            let held = &mut held[..(chunk.end - chunk.start) as usize];
            if read_padded(target, chunk.start, held).map(|()| !is_zero(held))? {
                return Ok(true);
            }
            at = chunk.end;
        }
        Ok(false)
    }

    fn has_end(&self, len: u64) -> Result<bool> {
        let last = len.saturating_sub(1) / PAGE_LEN * PAGE_LEN;
        Ok(self.read(&Examined::default(), last, &mut Pages::new(PAGE), len)? != [Page::Unreadable])
    }

    pub fn apply(&self, target: &dyn File) -> Result<Outcome> {
        let (ours, source_len, target_len) = (self.examine(self.source)?, self.source.len()?, target.len()?);
        let theirs = if target_len > 0 { self.examine(target)? } else { Examined::default() };
        if ours.judge.is_none() && !ours.is_damaged && self.is_source_cut(target, source_len)? {
            return Ok(Outcome::Done);
        }
        let is_same = ours.id.is_some() && ours.id == theirs.id;
        let (mut differs, mark) = (false, self.mark);
        let examined = match (&ours.judge, &theirs.judge) {
            _ if target_len == 0 => ours,
            _ if mark.is_created && !mark.is_expendable && !is_same => return Ok(Outcome::Unrelated),
            (None, None) => Examined::default(),
            (Some(_), Some(_)) if ours.id == theirs.id => ours,
            // Nothing of the source opens, and the user has not replaced it. It may be the target's file, spoilt.
            (None, Some(_)) if ours.is_damaged && !mark.is_created && mark.cut != Some(0) => {
                let [mut own, mut held] = [[0; HEADER_LEN]; 2];
                differs = self.source.read_at(0, &mut own).is_err()
                    || (target.read_at(0, &mut held)?, own).1 != held;
                Examined { is_damaged: true, ..theirs }
            }
            _ => return Ok(Outcome::Unrelated),
        };
        if target_len > source_len && (examined.is_damaged || mark.cut.is_none_or(|cut| cut > source_len)) {
            self.hooks.check_steady()?;
        }
        // A ply below can only say that a file has been cut by failing at its end. Its length is then not the user's.
        if examined.judge.is_none() && source_len != target_len && !self.has_end(source_len)? {
            return Ok(Outcome::Unreadable);
        }
        let has_grown = mark.written.contains(&(ALL.end - 1));
        let is_odd = self.is_wary && examined.judge.is_none() && (source_len != target_len || has_grown);
        let mut ranges = if self.is_whole || is_odd || target_len == 0 {
            RangeSet::from([ALL])
        } else {
            mark.written.clone()
        };
        if source_len != target_len {
            ranges.insert(source_len.min(target_len)..u64::MAX);
        }
        let pass = Pass {
            update: self,
            target,
            examined: &examined,
            source_len,
            contested: Vec::new(),
            differs,
            kept: None,
            is_kept_synced: false,
        };
        pass.run(&ranges, target_len)
    }
}

fn page_at(offset: u64) -> Range<u64> {
    offset..offset.saturating_add(PAGE_LEN)
}

impl Pass<'_> {
    fn run(mut self, ranges: &RangeSet<u64>, target_len: u64) -> Result<Outcome> {
        let (Update { source, mark, hooks, .. }, source_len) = (self.update, self.source_len);
        // What lies beyond a damaged end is compared like any other page.
        let is_cut = self.examined.is_damaged && self.examined.judge.is_some();
        let end = if is_cut { source_len.max(target_len) } else { source_len };
        if target_len > end {
            if !mark.is_created && mark.cut.is_none_or(|cut| cut > source_len) {
                self.keep_tail(end / PAGE_LEN * PAGE_LEN..target_len)?;
            }
            self.differs = true;
            self.cut(end)?;
        }
        let mut at = 0;
        for range in ranges.iter() {
            at = at.max(range.start);
            let range_end = range.end.min(end).next_multiple_of(PAGE_LEN);
            while let Some(chunk) = next_chunk(&[*source, self.target], at..range_end)? {
                let Some(written) = self.chunk(chunk.clone(), target_len)? else {
                    return Ok(Outcome::Unreadable);
                };
                hooks.advance(chunk.end - chunk.start, written)?;
                at = chunk.end;
            }
        }
        // After a gap in the log, a page is only known to be up to date if nothing else in the file has changed.
        self.differs |= target_len < source_len && !is_cut;
        let is_suspect = mark.doubt.is_some() && self.update.has_gap && self.differs;
        let (lost, left): (Vec<_>, Vec<_>) = std::mem::take(&mut self.contested)
            .into_iter()
            .partition(|&at| is_suspect || mark.missed.overlaps(&page_at(at)));
        for at in lost {
            let (mut wanted, mut held) = (Pages::new(PAGE), Pages::new(PAGE));
            if self.update.read(self.examined, at, &mut wanted, source_len)? == [Page::Unreadable] {
                return Ok(Outcome::Unreadable);
            }
            read_padded(self.target, at, &mut held)?;
            self.keep(at, &held)?;
            self.write(at, &wanted, end)?;
        }
        // With pages of its own beyond the source's end, it keeps its own length too.
        let keeps_len = is_cut && left.iter().any(|at| at + PAGE_LEN > source_len);
        if !keeps_len && self.target.len()? != source_len {
            self.cut(source_len)?;
        }
        Ok(Outcome::Done)
    }

    /// Returns how much it wrote, or `None` if the source is unreadable where the target has nothing.
    fn chunk(&mut self, chunk: Range<u64>, target_len: u64) -> Result<Option<u64>> {
        let (mark, len) = (self.update.mark, (chunk.end - chunk.start) as usize);
        let (mut wanted, mut held) = (Pages::new(len), Pages::new(len));
        read_padded(self.target, chunk.start, &mut held)?;
        if chunk.start < target_len
            && read_padded(self.update.source, chunk.start, &mut wanted).is_ok()
            && *wanted == *held
        {
            return Ok(Some(0));
        }
        let (states, mut due) =
            (self.update.read(self.examined, chunk.start, &mut wanted, self.source_len)?, Vec::new());
        for (index, state) in states.into_iter().enumerate() {
            let (at, bytes) = (chunk.start + (index * PAGE) as u64, index * PAGE..(index + 1) * PAGE);
            let (wanted, held) = (&wanted[bytes.clone()], &held[bytes]);
            let is_sound_there = || {
                let is_hole = is_zero(held)
                    && at / PAGE_LEN >= self.examined.first_hole
                    && at + 2 * PAGE_LEN <= target_len;
                is_hole || self.examined.judge.as_ref().is_none_or(|judge| judge.page(at / PAGE_LEN, held))
            };
            match state {
                Page::Unreadable if at >= target_len => return Ok(None),
                Page::Damaged | Page::Unreadable if at < target_len && is_sound_there() => {
                    self.contested.push(at)
                }
                // Beyond a damaged end there is nothing to copy.
                Page::Damaged if at + PAGE_LEN > self.source_len && target_len > self.source_len => {}
                _ if wanted == held => {}
                _ => {
                    let within = |gap: Range<u64>| (gap.start - at) as usize..(gap.end - at) as usize;
                    let is_another = mark.is_guessed && self.examined.id.is_none();
                    if is_another
                        || mark
                            .written
                            .gaps(&page_at(at))
                            .map(within)
                            .any(|gap| wanted[gap.clone()] != held[gap])
                    {
                        self.keep(at, held)?;
                    }
                    // What is damaged there says nothing of whether the file has been changed.
                    self.differs |= at >= target_len || is_sound_there_or_zero(self.examined, at, held);
                    due.push((index, is_zero(wanted)));
                }
            }
        }
        let mut written = 0;
        for run in due.chunk_by(|a, b| a.0 + 1 == b.0 && a.1 == b.1) {
            let bytes = &wanted[run[0].0 * PAGE..][..run.len() * PAGE];
            self.write(chunk.start + (run[0].0 * PAGE) as u64, bytes, self.source_len)?;
            written += if run[0].1 { 0 } else { bytes.len() as u64 };
        }
        Ok(Some(written))
    }

    fn keep(&mut self, at: u64, held: &[u8]) -> Result<()> {
        let is_only_id = self.examined.judge.is_some() && is_zero(&held[ID_LEN.min(held.len())..]);
        if is_zero(held) || is_only_id {
            return Ok(());
        }
        self.begin_keeping()?;
        self.kept.iter().filter(|(_, is_whole)| !is_whole).try_for_each(|(kept, _)| kept.write_at(at, held))
    }

    fn begin_keeping(&mut self) -> Result<()> {
        if self.kept.is_none() {
            let (kept, hooks, len) = (self.update.hooks.keep()?, self.update.hooks, self.target.len()?);
            let is_whole = len <= KEPT_WHOLE_MAX;
            if is_whole {
                copy_bytes(self.target, &*kept, &|| hooks.advance(0, 0))
            } else {
                kept.set_len(len)
            }?;
            self.kept = Some((kept, is_whole));
        }
        Ok(())
    }

    fn keep_tail(&mut self, tail: Range<u64>) -> Result<()> {
        // Where nothing authenticates, even a length may be all that there is to know.
        if self.examined.judge.is_none() {
            self.begin_keeping()?;
        }
        let (mut at, mut held) = (tail.start, Pages::new(CHUNK));
        while let Some(chunk) = next_chunk(&[self.target], at..tail.end)? {
            let held = &mut held[..(chunk.end - chunk.start) as usize];
            read_padded(self.target, chunk.start, held)?;
            self.keep(chunk.start, held)?;
            at = chunk.end;
        }
        Ok(())
    }

    /// What has been kept is durable before anything is overwritten.
    fn prepare(&mut self) -> Result<()> {
        self.update.hooks.disturb()?;
        let Some((kept, is_whole)) = self.kept.as_ref().filter(|_| !self.is_kept_synced) else {
            return Ok(());
        };
        kept.sync(true).map(|()| self.is_kept_synced = *is_whole)
    }

    /// Writes the part of `bytes` that lies before `end`.
    fn write(&mut self, at: u64, bytes: &[u8], end: u64) -> Result<()> {
        let bytes = &bytes[..end.saturating_sub(at).min(bytes.len() as u64) as usize];
        self.prepare()?;
        if is_zero(bytes) {
            zero(self.target, at..at + bytes.len() as u64)
        } else {
            self.target.write_at(at, bytes)
        }
    }

    fn cut(&mut self, len: u64) -> Result<()> {
        self.prepare().and_then(|()| self.target.set_len(len))
    }
}

fn is_sound_there_or_zero(examined: &Examined, at: u64, held: &[u8]) -> bool {
    is_zero(held) || examined.judge.as_ref().is_none_or(|judge| judge.page(at / PAGE_LEN, held))
}
