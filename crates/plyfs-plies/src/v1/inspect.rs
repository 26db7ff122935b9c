//! Compares what the members hold of one node. It reports damage, and mends none.

use std::ops::Range;

use plyfs_core::{Errno, Finding, Inspect, Judge, Kind, Node, PAGE, Pages, Result, background};

use super::code::Coder;
use super::file::ReleasedFile;
use super::link::Link;
use super::node::{ReleasedNode, commonest, is_absent};
use crate::copy::{CHUNK, PAGE_LEN, is_local_xattr};
use crate::faults::{is_fault, is_unsupported};

fn in_store(link: &Link, problem: &str) -> Finding {
    Finding::damage(format!("in store `{}`, {problem}", link.name))
}

impl ReleasedNode {
    pub(super) fn findings(&self, how: Inspect, judge: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        let (shared, mut findings) = (&self.shared, Vec::new());
        // What a kill has left between the members is no damage.
        let is_unsettled = shared.is_draining || self.was_changed_in_crash();
        let lacking: Vec<_> =
            self.parts().filter(|(_, part)| is_absent(part)).map(|(link, _)| link).collect();
        // A drain would take it for a fragment.
        let is_scarce = self.parts().count() - lacking.len() < shared.coder.needed;
        if how == Inspect::Glance && is_scarce && !is_unsettled && !self.is_litter {
            findings.push(Finding::damage("too few stores have it"));
        }
        if how != Inspect::Glance && !is_unsettled && (lacking.is_empty() || !self.is_litter) {
            let lacking = lacking.into_iter().filter(|link| link.probe().is_ok());
            findings.extend(lacking.map(|link| in_store(link, "it is missing")));
            findings.extend(match self.kind() {
                Kind::File => self.compare_content(judge)?,
                Kind::Symlink => self.compare_values("its target is wrong", |part| part.read_link()),
                _ => Vec::new(),
            });
            for name in self.list_xattrs().unwrap_or_default().iter().filter(|name| !is_local_xattr(name)) {
                let problem = "an extended attribute is missing or wrong";
                findings.extend(self.compare_values(problem, |part| part.xattr(name)));
            }
        }
        // A member that mends gives up bytes which the others may still have.
        let how = if how == Inspect::Repair { Inspect::Look } else { how };
        for (link, part) in self.parts() {
            let Ok(part) = part else { continue };
            let own = match part.inspect(how, None) {
                Err(error) if is_fault(&error) && link.probe().is_err() => continue,
                own => own?,
            };
            for mut finding in own {
                finding.problem = in_store(link, &finding.problem).problem;
                if let Some(range) = &mut finding.range {
                    let start = |page: u64| page.saturating_sub(1).saturating_mul(shared.coder.stripe_len());
                    *range = start(range.start / PAGE_LEN)..start(range.end.div_ceil(PAGE_LEN));
                }
                findings.push(finding);
            }
        }
        Ok(findings)
    }

    fn compare_values<T: PartialEq>(
        &self,
        problem: &str,
        read: impl Fn(&dyn Node) -> Result<T>,
    ) -> Vec<Finding> {
        let answer = |(link, part): (_, Result<std::sync::Arc<dyn Node>>)| match read(&*part.ok()?) {
            Err(error) if error.is(Errno::NODATA) => Some((link, None)),
            Err(error) if is_unsupported(&error) || is_fault(&error) => None,
            value => Some((link, value.ok())),
        };
        let values: Vec<(&Link, _)> = self.parts().filter_map(answer).collect();
        let usual = commonest(values.iter().filter_map(|(_, value)| value.as_ref()).collect());
        let others = values.iter().filter(|(_, value)| value.as_ref() != usual);
        others.map(|(link, _)| in_store(link, problem)).collect()
    }

    fn compare_content(&self, judge: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        let (coder, file) = match ReleasedFile::open(self) {
            Err(error) if error.is_damage() => return Ok(vec![Finding::damage(error.to_string())]),
            file => (self.shared.coder, file?),
        };
        let mut findings = Vec::new();
        for (link, part) in self.parts() {
            if part.is_ok()
                && file.pieces.iter().all(|piece| piece.index != link.index)
                && link.probe().is_ok()
            {
                findings.push(in_store(link, "its copy is cut short or spoilt"));
            }
        }
        // For each member, where it is wrong. Last come the bytes for which that cannot be told.
        let mut wrong: Vec<Vec<Range<u64>>> = vec![Vec::new(); coder.width + 1];
        let (rows, mut next) = (file.len.div_ceil(coder.stripe_len()), 0);
        while coder.has_parity()
            && let Some(Range { start, .. }) = file.next_data(next)
        {
            background::go_on()?;
            next = rows.min(start + (CHUNK / PAGE) as u64);
            if agree(coder, &file, start..next)? {
                continue;
            }
            for stripe in start..next {
                let bytes = stripe * coder.stripe_len()..file.len.min((stripe + 1) * coder.stripe_len());
                for index in culprits(coder, &file, stripe, judge) {
                    match wrong[index].last_mut() {
                        Some(last) if last.end == bytes.start => last.end = bytes.end,
                        _ => wrong[index].push(bytes.clone()),
                    }
                }
            }
        }
        for (index, ranges) in wrong.into_iter().enumerate() {
            let finding = match self.shared.links.iter().find(|link| link.index == index) {
                Some(link) => in_store(link, "they are wrong"),
                None => Finding::damage("the stores disagree, and none is known to be right"),
            };
            findings.extend(ranges.into_iter().map(|range| finding.clone().at(range)));
        }
        Ok(findings)
    }
}

/// Whether all the pieces can be read in these stripes, and are of one encoding.
fn agree(coder: Coder, file: &ReleasedFile, stripes: Range<u64>) -> Result<bool> {
    let len = (stripes.end - stripes.start) as usize * PAGE;
    let (mut made, mut present) = (coder.blank(len), vec![false; coder.width]);
    let Some((basis, others)) = file.pieces.split_at_checked(coder.needed) else { return Ok(true) };
    for piece in basis {
        present[piece.index] = true;
        if piece.read(stripes.start, &mut made[piece.index]).is_err() {
            return Ok(false);
        }
    }
    coder.decode(&mut made, &present)?;
    coder.encode(&mut made)?;
    let mut held = Pages::new(len);
    Ok(others.iter().all(|piece| piece.read(stripes.start, &mut held).is_ok() && *held == *made[piece.index]))
}

/// The members that are wrong in a stripe or, if that cannot be told, the index after the last.
fn culprits(coder: Coder, file: &ReleasedFile, stripe: u64, judge: Option<&dyn Judge>) -> Vec<usize> {
    let authentic = |column: usize, page: &[u8]| {
        judge.is_some_and(|judge| judge.page(stripe * coder.data as u64 + column as u64, page))
    };
    let row = file.row(stripe);
    let Some(right) = coder.resolve(&row, judge.map(|_| &authentic as _)) else { return vec![coder.width] };
    let members = file.pieces.iter().map(|piece| piece.index);
    members.filter(|&index| row[index].as_deref() != Some(&*right[index])).collect()
}
