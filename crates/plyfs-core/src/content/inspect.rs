//! Finds the damage in a node's content.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::FileCodec;
use super::block::{self, Page};
use super::headless::guesses;
use super::layout::{self, PAGE_LEN};
use super::node::ContentNode;
use super::scan::{BATCH, WINDOW, batches, open_any, read_or_spoil, search_back};
use super::survey::{First, Survey};
use super::xattr::Stored;
use crate::{Access, File, Finding, Inspect, Kind, Node, PAGE, Pages, Result, Seek, pool};

/// The runs of pages that are not authentic, in order.
pub(super) type Runs = Vec<(Range<u64>, Page)>;

impl ContentNode {
    pub(super) fn inspect_content(&self, how: Inspect) -> Result<Vec<Finding>> {
        let mut findings = self.child.inspect(how, Some(&self.authenticity(how)?))?;
        for range in findings.iter_mut().filter_map(|finding| finding.range.as_mut()) {
            *range = layout::start(range.start / PAGE_LEN)..layout::start(range.end.div_ceil(PAGE_LEN));
        }
        // What no key at hand opens may be under another, so it is only given up by one who has them all.
        let gives_up = how == Inspect::Repair && self.content.ring.is_complete();
        match self.kind() {
            Kind::File if how != Inspect::Glance => findings.extend(self.inspect_file(how, gives_up)?),
            Kind::Symlink => match self.read_link() {
                Err(error) if error.is_damage() => findings.push(Finding::damage(error.to_string())),
                read => drop(read?),
            },
            Kind::Directory if gives_up => {
                self.restore_keys()?;
                findings.extend(self.set_symlinks_aside()?);
            }
            _ => {}
        }
        if Arc::ptr_eq(&self.child, &self.content.child.root()) {
            findings.extend(self.content.inspect_notes(how)?);
        }
        for stored in self.stored_xattrs()? {
            let Stored::Spoilt(name) = stored else { continue };
            let mut finding = Finding::damage("an extended attribute fails authentication");
            if gives_up {
                let (kept, file) = self.quarantine()?;
                file.write_at(0, &[name.as_bytes(), b"\n", &self.child.xattr(&name)?].concat())?;
                file.sync(true)?;
                self.child.remove_xattr(&name)?;
                finding.repair = Some(format!("moved it to {kept}"));
            }
            findings.push(finding);
        }
        Ok(findings)
    }

    fn inspect_file(&self, how: Inspect, gives_up: bool) -> Result<Vec<Finding>> {
        let _resealing = self.content.recovery.resealing.read();
        let file = self.child.open(Access::Read)?;
        let mut stored = self.survey(&*file)?;
        if let Some(error) = stored.notes_error {
            return Err(error);
        }
        let whole = stored.codec.is_none() && stored.is_damaged();
        let mut findings = Vec::new();
        if whole {
            findings.push(Finding::damage(stored.damage().to_string()).at(0..stored.claimed));
            if how == Inspect::Look {
                return Ok(findings);
            }
            stored = self.salvage(&*file, stored)?;
            if stored.codec.is_none() && !gives_up {
                findings[0].problem += "; it may be under a key that was not given";
                return Ok(findings);
            }
        }

        let runs = match &stored.codec {
            Some(codec) => scan(&*file, &**codec, layout::blocks(stored.size))?,
            None => Runs::new(),
        };
        // With a spoilt header, the rest of block 0 may authenticate all the same.
        if stored.is_headless() && runs.first().is_none_or(|(run, _)| run.start > 0) {
            findings.push(Finding::damage("the header is spoilt").at(0..layout::start(1)));
        }
        for (run, page) in &runs {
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
        if stored.claimed > stored.size && !whole {
            findings.push(
                Finding::damage("the end of the file is missing or spoilt").at(stored.size..stored.claimed),
            );
        }

        if !findings.is_empty() {
            if how == Inspect::Repair {
                let mut done = self.repair(&stored, &runs)?;
                if whole && layout::blocks(stored.size) == 1 {
                    done += "; look at what was kept, since it may be the start of another file";
                }
                findings.iter_mut().for_each(|finding| finding.repair = Some(done.clone()));
            }
        } else if !stored.is_clean() {
            let mut finding = Finding::notice("it was not closed cleanly, so its last writes may be missing");
            if how == Inspect::Repair {
                finding.repair = Some(self.close_cleanly(&*file, &stored)?);
            }
            findings.push(finding);
        }
        Ok(findings)
    }

    /// What can be had of a file that does not open: its blocks may still be authentic under what is left of its header.
    fn salvage(&self, file: &dyn File, stored: Survey) -> Result<Survey> {
        let mut first = Pages::new(PAGE);
        read_or_spoil(file, 0, &mut first)?;
        for codec in guesses(file, &*self.codec()?, &first, stored.len)? {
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
}

/// Reads the first `blocks` pages, skipping holes. What the store cannot read counts as spoilt.
fn scan(file: &dyn File, codec: &dyn FileCodec, blocks: u64) -> Result<Runs> {
    let mut runs = Runs::new();
    let mut note = |run: Range<u64>, page| match runs.last_mut() {
        _ if run.is_empty() || matches!(page, Page::Authentic(_)) => {}
        Some((last, kind)) if last.end == run.start && *kind == page => last.end = run.end,
        _ => runs.push((run, page)),
    };
    let mut next = 0;
    while next < blocks {
        let from =
            file.seek(next * PAGE_LEN, Seek::Data)?.map_or(blocks, |at| (at / PAGE_LEN).clamp(next, blocks));
        note(next..from, Page::Zero);
        next = blocks.min(from + WINDOW);
        let mut states = vec![Page::Zero; (next - from) as usize];
        pool::each(batches(from..next).zip(states.chunks_mut(BATCH as usize)), |(from, states)| {
            let mut pages = Pages::new(states.len() * PAGE);
            read_or_spoil(file, from, &mut pages)?;
            for ((index, page), state) in (from..).zip(pages.chunks_mut(PAGE)).zip(states) {
                *state = open_any(file, codec, index, page);
            }
            Ok(())
        })?;
        (from..).zip(states).for_each(|(index, state)| note(index..index + 1, state));
    }
    Ok(runs)
}
