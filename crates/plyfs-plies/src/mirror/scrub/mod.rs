//! Compares what the members hold of one node, and mends those that are wrong from those that are right.
//!
//! Current members hold the same, so every difference is damage. Changes may go on meanwhile.

mod pages;
mod restore;

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::sync::Arc;

use plyfs_core::litter::is_litter;
use plyfs_core::{Access, Errno, Error, Finding, Inspect, Judge, Kind, Node, Result, SetXattr, tree};

use self::pages::Verdict;
use super::changelog::Top;
use super::fs::{MirrorFile, MirrorNode, Place};
use super::members::{Link, Links};
use crate::copy::is_local_xattr;
use crate::faults::is_unsupported;

struct Scrub<'a> {
    node: &'a MirrorNode,
    links: Links,
    how: Inspect,
    judge: Option<&'a dyn Judge>,
    findings: Vec<Finding>,
}

pub(super) fn inspect(node: &MirrorNode, how: Inspect, judge: Option<&dyn Judge>) -> Result<Vec<Finding>> {
    let members = &node.shared.members;
    let mut scrub = Scrub { node, links: members.current(), how, judge, findings: Vec::new() };
    if how != Inspect::Glance {
        scrub.run()?;
    }
    let is_unmended = scrub
        .findings
        .iter()
        .any(|finding| finding.repair.is_none() && finding.severity > plyfs_core::Severity::Notice);
    if how == Inspect::Repair {
        // A store that has dropped out may have what the ply above is about to give up.
        members.probe_all()?;
        if members.is_degraded() {
            return Err(Error::new(Errno::IO, "a store is not current, and may have the good bytes"));
        }
    }
    // Afterwards, or a member would give up bytes that another still has.
    let how = if is_unmended && how == Inspect::Repair { Inspect::Look } else { how };
    for link in scrub.links.iter() {
        let Ok(part) = node.part(link) else { continue };
        for mut finding in part.inspect(how, judge)? {
            finding.problem = format!("in store `{}`, {}", link.name, finding.problem);
            scrub.findings.push(finding);
        }
    }
    Ok(scrub.findings)
}

/// Gives back a node that is about to change to the members that have lost it. One that stayed without it would have to
/// drop out, and with it the good copies that it has of other files. A failure leaves it to do that.
pub(super) fn restore_names(node: &MirrorNode) {
    let links = node.shared.members.current();
    let is_lacking = |link: &Arc<Link>| node.part(link).is_err_and(|error| error.is(Errno::STALE));
    if links.len() > 1 && (node.subject().is_linked || links.iter().any(is_lacking)) {
        let scrub = Scrub { node, links, how: Inspect::Repair, judge: None, findings: Vec::new() };
        for (link, place) in scrub.lacking_names().unwrap_or_default() {
            report_restored(node, &link, restore::name(node, &link, &place));
        }
    }
}

/// The same for the members whose copy of a file has the wrong length.
pub(super) fn restore_lengths(node: &MirrorNode, file: &MirrorFile) {
    let judge = node.shared.verifier().and_then(|verifier| verifier.examine(file).ok()?.judge);
    let (links, judge) = (node.shared.members.current(), judge.as_deref());
    let mut scrub = Scrub { node, links, how: Inspect::Repair, judge, findings: Vec::new() };
    let restored = scrub.content().is_ok() && scrub.findings.iter().all(|finding| finding.repair.is_some());
    log::warn!(
        "the copies of a file differed in length, and {}",
        if restored { "agree again" } else { "cannot be mended" }
    );
    scrub.links.iter().filter(|_| restored).for_each(|link| link.set_differs(node.path(), false));
}

fn report_restored(node: &MirrorNode, link: &Link, restored: Result<()>) {
    match &restored {
        Ok(()) => log::warn!("store `{}` had lost an entry, which has been restored", link.name),
        Err(error) => {
            log::warn!("store `{}` has lost an entry, which cannot be restored: {error}", link.name)
        }
    }
    link.set_differs(node.path(), restored.is_err());
}

/// The version that is worth most, or else that most members hold. `None` if that does not settle it.
fn choose<T: PartialEq>(versions: &[Option<T>], worth: impl Fn(&T) -> u8) -> Option<&T> {
    let votes = |version: &T| versions.iter().flatten().filter(|other| *other == version).count();
    let scored: Vec<_> =
        versions.iter().flatten().map(|version| ((worth(version), votes(version)), version)).collect();
    let (top, best) = scored.iter().rev().max_by_key(|(score, _)| *score)?;
    (top.0 > 0 || scored.iter().all(|(score, other)| other == best || score < top)).then_some(best)
}

impl Scrub<'_> {
    fn run(&mut self) -> Result<()> {
        let node = self.node;
        if node.top == Some(Top::Root) {
            self.quarantines()?;
        }
        if self.links.len() == 1 {
            return Ok(());
        }
        // A repair that finds nothing has mended it before.
        self.links.iter().for_each(|link| link.set_differs(node.path(), false));
        let lacking = self.lacking_names()?;
        if lacking.iter().any(|(_, place)| is_litter(&place.name)) {
            return Ok(());
        }
        match node.kind {
            Kind::File => self.content()?,
            Kind::Symlink => self.target(),
            _ => {}
        }
        for (link, place) in lacking {
            self.report(&link, "it is missing", None, || restore::name(node, &link, &place));
        }
        self.xattrs();
        Ok(())
    }

    fn quarantines(&mut self) -> Result<()> {
        for link in self.links.iter() {
            if self.how == Inspect::Repair {
                link.forget_differences();
            }
            if let count @ 1.. = link.quarantine().count()? {
                let (name, level) = (&link.name, self.node.shared.setup.level);
                let problem =
                    format!("store `{name}` has entries in its quarantine, `aside-{level}`: {count}");
                self.findings.push(Finding::notice(problem));
            }
        }
        Ok(())
    }

    /// The known names of the node that a member has not, or has for something else.
    fn lacking_names(&self) -> Result<Vec<(Arc<Link>, Place)>> {
        let mut lacking = Vec::new();
        for place in self.node.places() {
            let _order = place.parent.order.read();
            if !self.node.places().iter().any(|now| now.is(&place.parent, &place.name)) {
                continue;
            }
            for link in self.links.iter() {
                let held = match place.parent.part(link) {
                    Err(error) if error.is(Errno::STALE) => None,
                    parent => tree::optional(parent?.lookup(&place.name))?,
                };
                if held.is_none_or(|held| held.attr.kind != self.node.kind) {
                    lacking.push((link.clone(), place.clone()));
                }
            }
        }
        Ok(lacking)
    }

    fn report(
        &mut self,
        link: &Link,
        problem: &str,
        range: Option<Range<u64>>,
        repair: impl FnOnce() -> Result<()>,
    ) {
        let mut finding = Finding::damage(format!("in store `{}`, {problem}", link.name));
        finding.range = range;
        if self.how == Inspect::Repair {
            match repair() {
                Ok(()) => finding.repair = Some("restored it from the other stores".into()),
                Err(error) => finding.problem += &format!(", and cannot be restored: {error}"),
            }
        }
        if finding.repair.is_none() {
            link.set_differs(self.node.path(), true);
        }
        self.findings.push(finding);
    }

    fn content(&mut self) -> Result<()> {
        let (node, links) = (self.node, self.links.clone());
        let file = MirrorFile::open(node.arc(), Access::Read)?;
        let Verdict { undecided, wrong } =
            pages::compare(node, &file, &links, self.judge, self.how == Inspect::Repair)?;
        let disagreement =
            |range| Finding::damage("the stores disagree, and none is known to be right").at(range);
        self.findings.extend(undecided.into_iter().map(disagreement));
        let has_outvoted = file.has_outvoted();
        for (link, (ranges, mended)) in links.iter().zip(wrong).filter(|(_, (ranges, _))| !ranges.is_empty())
        {
            let mended = match mended {
                // A member with blocks of its own cannot overwrite part of a spoilt one, but can be given the whole file.
                Err(error) if error.is_damage() => restore::copy(node, link, None),
                mended => mended,
            };
            ranges
                .into_iter()
                .for_each(|range| self.report(link, "they are wrong", Some(range), || mended.clone()));
            // A copy of another length may be the only one with those pages, so it must not be replaced yet.
            if has_outvoted {
                mended?;
            }
        }
        for link in links.iter().filter(|link| file.outvoted(link).is_some()) {
            self.report(link, "its copy is cut short or spoilt", None, || restore::copy(node, link, None));
        }
        Ok(())
    }

    fn target(&mut self) {
        let (node, links) = (self.node, self.links.clone());
        let parts: Vec<_> = links.iter().filter_map(|link| Some((link, node.part(link).ok()?))).collect();
        let targets: Vec<_> = parts.iter().map(|(_, part)| part.read_link().ok()).collect();
        let Some(right) =
            choose(&targets, |target| self.judge.is_some_and(|judge| judge.target(target)).into())
        else {
            return self.findings.push(Finding::damage("the stores disagree about its target"));
        };
        for ((link, _), _) in parts.iter().zip(&targets).filter(|(_, target)| target.as_ref() != Some(right))
        {
            self.report(link, "its target is wrong", None, || restore::copy(node, link, Some(right)));
        }
    }

    fn xattrs(&mut self) {
        let (node, links) = (self.node, self.links.clone());
        let _held = (node.shared.gate.enter(), node.order.write());
        let is_current = |link: &&Arc<Link>| node.shared.members.is_current(link);
        let parts: Vec<_> =
            links.iter().filter(is_current).filter_map(|link| Some((link, node.part(link).ok()?))).collect();
        let mut names: Vec<OsString> =
            parts.iter().filter_map(|(_, part)| part.list_xattrs().ok()).flatten().collect();
        names.sort();
        names.dedup();
        for name in names.iter().filter(|name| !is_local_xattr(name)) {
            self.xattr(name, &parts);
        }
    }

    fn xattr(&mut self, name: &OsStr, parts: &[(&Arc<Link>, Arc<dyn Node>)]) {
        let values: Vec<_> = parts.iter().map(|(_, part)| part.xattr(name)).collect();
        let versions: Vec<_> = values.iter().map(|value| value.clone().ok()).collect();
        let Some(right) =
            choose(&versions, |value| self.judge.is_some_and(|judge| judge.xattr(name, value)).into())
        else {
            return self.findings.push(Finding::damage("the stores disagree about an extended attribute"));
        };
        for ((link, part), value) in parts.iter().zip(&values) {
            if !value.as_ref().map_or_else(is_unsupported, |value| value == right) {
                let repair = || part.set_xattr(name, right, SetXattr::Any);
                self.report(link, "an extended attribute is missing or wrong", None, repair);
            }
        }
    }
}
