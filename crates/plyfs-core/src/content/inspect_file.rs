//! Finds the damage in a file, while it may be written.
//!
//! The ends are surveyed under the file's lock, and the pages are read past it. If all is well, that is all.
//! Otherwise the lock is taken alone, and the pages that were changed meanwhile are struck from the result: they
//! have just been written. What remains is true at that moment, and is repaired before the lock is let go.

use std::ops::Range;

use super::FileCodec;
use super::block::{self, Page};
use super::gaps::Gaps;
use super::headless::guesses;
use super::layout::{self, PAGE_LEN};
use super::node::ContentNode;
use super::scan::{BATCH, WINDOW, batches, open_other, read_or_spoil, search_back};
use super::state::State;
use super::survey::{First, Survey};
use super::watch::Watch;
use crate::{Access, File, Finding, Inspect, PAGE, Pages, Result, Seek, background, pool};

/// The runs of pages that are not authentic, in order.
pub(super) type Runs = Vec<(Range<u64>, Page)>;

/// What the ends of a file show.
struct Ends {
    /// For a repair, it includes what can be salvaged.
    stored: Survey,
    /// Set if the file is damaged as a whole.
    whole: Option<Finding>,
}

impl ContentNode {
    pub(super) fn inspect_file(
        &self,
        how: Inspect,
        gives_up: bool,
        watch: &Watch<'_>,
    ) -> Result<Vec<Finding>> {
        let file = self.child.open(Access::Read)?;
        let mut ends = self.unchanging(|state| self.ends(&*file, how, state))?;
        let mut runs = match &ends.stored.codec {
            Some(codec) => self.scan(&*file, &**codec, layout::blocks(ends.stored.size), watch)?,
            None => Runs::new(),
        };
        if ends.stored.is_clean() && ends.damage(&runs).is_empty() {
            return Ok(Vec::new());
        }

        let reader = self.handle(Access::Read)?;
        let mut state = reader.open.0.write();
        let changes = std::mem::take(&mut *watch.changes());
        if changes.was_emptied {
            return Ok(Vec::new());
        }
        if !changes.is_empty() {
            ends = self.ends(&*file, how, Some(&state))?;
            runs = without(runs, &changes.pages);
        }
        let (mut findings, Ends { stored, whole }) = (ends.damage(&runs), ends);
        if findings.is_empty() {
            if stored.is_clean() || state.writers > 0 || state.is_unfinished {
                return Ok(findings);
            }
            let mut finding = Finding::notice("it was not closed cleanly, so its last writes may be missing");
            if how == Inspect::Repair {
                finding.repair = Some(self.keep_remainder(&*file, &stored)?);
                drop(state);
                self.handle(Access::Write)?;
            }
            return Ok(vec![finding]);
        }
        if how == Inspect::Repair && stored.codec.is_none() && !gives_up {
            findings[0].problem += "; it may be under a key that was not given";
        } else if how == Inspect::Repair {
            // The changes may have made holes that the scan has not seen.
            let has_holes = !changes.is_empty() || runs.iter().any(|(run, _)| run.end > 1);
            let mut done = state.repair(&stored, &runs, has_holes)?;
            drop(state);
            reader.len()?;
            if whole.is_some() && layout::blocks(stored.size) == 1 {
                done += "; look at what was kept, since it may be the start of another file";
            }
            findings.iter_mut().for_each(|finding| finding.repair = Some(done.clone()));
        }
        Ok(findings)
    }

    /// Call it while the file cannot change. `open` is its state, if it has one.
    fn ends(&self, file: &dyn File, how: Inspect, open: Option<&State>) -> Result<Ends> {
        let stored = self.survey(file)?;
        if let Some(error) = stored.notes_error {
            return Err(error);
        }
        if stored.codec.is_some() || !stored.is_damaged() {
            return Ok(Ends { stored, whole: None });
        }
        let whole = Some(Finding::damage(stored.damage().to_string()).at(0..stored.claimed));
        Ok(Ends {
            stored: if how == Inspect::Look { stored } else { self.salvage(file, stored, open)? },
            whole,
        })
    }

    /// What can be had of a file that does not open: its blocks may still be authentic under what is left of its
    /// header, or under the header that it had when it was opened.
    fn salvage(&self, file: &dyn File, stored: Survey, open: Option<&State>) -> Result<Survey> {
        let (codecs, mut first) = (self.codec()?, Pages::new(PAGE));
        read_or_spoil(file, 0, &mut first)?;
        let remembered = open.and_then(|state| codecs.resume(state.stored.codec.as_ref()?.header()));
        for codec in remembered.into_iter().chain(guesses(file, &*codecs, &first, stored.len)?) {
            let size = search_back(file, 0..stored.len / PAGE_LEN, |index, page| {
                match block::open(&*codec, index, page) {
                    Page::Authentic(len) => Some(layout::start(index) + len as u64),
                    _ => None,
                }
            })?;
            if let Some(size) = size {
                return Ok(Survey { codec: Some(codec), size, ..stored });
            }
        }
        Ok(stored)
    }

    /// Reads the first `blocks` pages, skipping holes. What the store cannot read counts as spoilt.
    fn scan(&self, file: &dyn File, codec: &dyn FileCodec, blocks: u64, watch: &Watch<'_>) -> Result<Runs> {
        let mut runs = Runs::new();
        let mut note = |run: Range<u64>, page| match runs.last_mut() {
            _ if run.is_empty() || matches!(page, Page::Authentic(_)) => {}
            Some((last, kind)) if last.end == run.start && *kind == page => last.end = run.end,
            _ => runs.push((run, page)),
        };
        let mut next = 0;
        while next < blocks {
            background::go_on()?;
            if watch.changes().was_emptied {
                break;
            }
            let from = file.seek(next * PAGE_LEN, Seek::Data)?;
            let from = from.map_or(blocks, |at| (at / PAGE_LEN).clamp(next, blocks));
            note(next..from, Page::Zero);
            next = blocks.min(from + WINDOW);
            let mut states = vec![Page::Zero; (next - from) as usize];
            let mut parts = batches(from..next).zip(states.chunks_mut(BATCH as usize));
            let scan = |(from, states)| self.scan_batch(file, codec, from, states, watch);
            // The pool's threads are for the user's requests, and have their priority.
            if background::is_on() { parts.try_for_each(scan) } else { pool::each(parts, scan) }?;
            (from..).zip(states).for_each(|(index, state)| note(index..index + 1, state));
        }
        Ok(runs)
    }

    fn scan_batch(
        &self,
        file: &dyn File,
        codec: &dyn FileCodec,
        from: u64,
        states: &mut [Page],
        watch: &Watch<'_>,
    ) -> Result<()> {
        let mut pages = Pages::new(states.len() * PAGE);
        background::idle_io(|| read_or_spoil(file, from, &mut pages))?;
        background::compute(|| {
            for ((index, page), state) in (from..).zip(pages.chunks_mut(PAGE)).zip(&mut *states) {
                *state = block::open(codec, index, page);
            }
        });
        for ((index, page), state) in (from..).zip(pages.chunks_mut(PAGE)).zip(states) {
            if matches!(state, Page::Authentic(_)) {
                continue;
            }
            // The child may mend with the version that it finds, which must not be one that a write is replacing.
            self.unchanging(|_| {
                let is_changed = watch.changes().pages.first_in(index..index + 1).is_some();
                *state =
                    (!is_changed).then(|| open_other(file, codec, index, page)).flatten().unwrap_or(*state);
            });
        }
        Ok(())
    }
}

impl Ends {
    fn damage(&self, runs: &Runs) -> Vec<Finding> {
        let (stored, mut findings) = (&self.stored, Vec::from_iter(self.whole.clone()));
        if stored.codec.is_none() {
            return findings;
        }
        // With a spoilt header, the rest of block 0 may authenticate all the same.
        if stored.is_headless() && runs.first().is_none_or(|(run, _)| run.start > 0) {
            findings.push(Finding::damage("the header is spoilt").at(0..layout::start(1)));
        }
        for (run, page) in runs {
            let (problem, end) = match page {
                Page::Zero if run.start > 0 && stored.is_headless() => {
                    ("they are holes or have been zeroed, which only the first block could tell", run.end)
                }
                Page::Zero if run.start == 0 && stored.first == First::Unwritten => continue,
                Page::Zero if run.start > 0 => ("they have been zeroed", run.end.min(stored.first_hole())),
                _ => ("they fail authentication", run.end),
            };
            if run.start < end {
                findings.push(Finding::damage(problem).at(layout::start(run.start)..layout::start(end)));
            }
        }
        if stored.claimed > stored.size && self.whole.is_none() {
            findings.push(
                Finding::damage("the end of the file is missing or spoilt").at(stored.size..stored.claimed),
            );
        }
        findings
    }
}

/// What is left of `runs` outside the `changed` pages.
fn without(runs: Runs, changed: &Gaps) -> Runs {
    runs.into_iter().flat_map(|(run, page)| changed.outside(run).map(move |part| (part, page))).collect()
}
