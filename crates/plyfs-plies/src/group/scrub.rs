//! Compares what the members hold of one node, and mends those that are wrong from those that are right.
//!
//! The group may be in use meanwhile. A member may then drop out, and the node be deleted, and neither
//! is damage.

use std::ffi::OsString;
use std::ops::Range;
use std::sync::Arc;

use plyfs_core::litter::is_litter;
use plyfs_core::{Errno, Error, Finding, Inspect, Judge, Kind, Node, Result, SetXattr, background};

use super::PAGE_LEN;
use super::compare::{Content, Verdict};
use super::holders::is_among;
use super::mend::replace;
use super::node::{GroupNode, Place};
use super::piece_judge::PieceJudge;
use super::slot::Link;
use crate::copy::is_local_xattr;
use crate::faults::is_unsupported;

struct Scrub<'a> {
    node: &'a GroupNode,
    links: &'a [Arc<Link>],
    how: Inspect,
    judge: Option<&'a dyn Judge>,
    findings: Vec<Finding>,
}

impl GroupNode {
    pub(super) fn scrub(&self, how: Inspect, judge: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        if background::is_on() && self.anchor.is_some() {
            // Offline, opening the group has just done this.
            self.shared.active().iter().for_each(|link| self.shared.suspect(link));
        }
        let (links, code) = (self.shared.active(), self.shared.scheme.code());
        let mut scrub = Scrub { node: self, links: &links, how, judge, findings: Vec::new() };
        // What a crash has left is no damage, and only recovery can tell it from some.
        if links.len() > 1 && how != Inspect::Glance && !self.shared.is_unsettled() {
            scrub.run()?;
        }
        let unmended = scrub.findings.iter().any(|finding| finding.repair.is_none());
        if how == Inspect::Repair {
            // A store that has dropped out may have what the ply above is about to give up.
            if unmended {
                self.shared.probe_all()?;
            }
            if self.shared.is_degraded() {
                return Err(Error::new(Errno::IO, "a store is not current, and may have the good bytes"));
            }
        }
        // Afterwards, or a member would give up bytes that another still has.
        let how = if unmended && how == Inspect::Repair { Inspect::Look } else { how };
        for link in links.iter() {
            let Ok(part) = self.named_part(link) else { continue };
            // A judge promises that the content is read, which under a split only the caller does.
            let of_piece = (judge.is_some() || code.has_parity()).then_some(PieceJudge {
                node: self,
                code: &**code,
                index: link.index,
                judge,
            });
            let findings = match part.inspect(how, of_piece.as_ref().map_or(judge, |judge| Some(judge))) {
                Err(_) if background::is_on() && !self.is_answerable(link) => continue,
                findings => findings?,
            };
            for mut finding in findings {
                finding.problem = format!("in store `{}`, {}", link.name, finding.problem);
                if let Some(range) = &mut finding.range {
                    let start = |page: u64| page.saturating_sub(1).saturating_mul(code.stripe_len());
                    *range = start(range.start / PAGE_LEN)..start(range.end.div_ceil(PAGE_LEN));
                }
                scrub.findings.push(finding);
            }
        }
        Ok(scrub.findings)
    }

    /// Runs `call` while the node keeps the name that it is given. `None` if it has none.
    fn while_named<T>(&self, call: impl FnOnce(&Place) -> T) -> Option<T> {
        loop {
            let place = self.place()?;
            let _order = place.parent.order.read();
            if self.state.lock().places.iter().any(|now| now.is(&place.parent, &place.name)) {
                return Some(call(&place));
            }
        }
    }

    /// Its part in one member, unless that has lost its name since it was found, perhaps long ago.
    pub(super) fn named_part(&self, link: &Link) -> Result<Arc<dyn Node>> {
        let part = self.part(link)?;
        let is_lost = |place: &Place| {
            let found = place.parent.part(link).and_then(|parent| parent.lookup(&place.name));
            found.is_err_and(|error| error.is(Errno::NOENT) || error.is(Errno::STALE))
        };
        let is_lost = background::is_on() && self.while_named(is_lost) == Some(true);
        if is_lost { Err(Errno::STALE.into()) } else { Ok(part) }
    }

    /// Whether a member should have this node: the member is well and current, and the node has not been deleted.
    fn is_answerable(&self, link: &Link) -> bool {
        self.shared.suspect(link);
        is_among(link.id, &self.shared.active())
            && (self.anchor.is_some() || self.while_named(|_| ()).is_some())
    }
}

impl Scrub<'_> {
    fn run(&mut self) -> Result<()> {
        let node = self.node;
        let mut lacking: Vec<_> = self.links.iter().map(|link| node.named_part(link).is_err()).collect();
        if node.place().is_some_and(|place| is_litter(&place.name)) && lacking.contains(&true) {
            return Ok(());
        }
        match node.kind {
            Kind::File => self.content(&mut lacking)?,
            Kind::Symlink => self.target(&lacking),
            _ => {}
        }
        for (link, _) in self.links.iter().zip(lacking).filter(|(_, lacking)| *lacking) {
            if background::is_on() && !node.is_answerable(link) {
                continue;
            }
            let problem = if node.named_part(link).is_ok() {
                "its copy is cut short or spoilt"
            } else {
                "it is missing"
            };
            self.report(link, problem, None, || replace(node, link, None));
        }
        self.xattrs();
        Ok(())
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
        self.findings.push(finding);
    }

    /// The version that is authentic, or else that most members hold. `None` if that does not settle it.
    fn choose<'v, T: PartialEq>(
        &self,
        versions: &'v [Option<T>],
        authentic: impl Fn(&dyn Judge, &T) -> bool,
    ) -> Option<&'v T> {
        let score = |version: &T| {
            (
                self.judge.is_some_and(|judge| authentic(judge, version)),
                versions.iter().flatten().filter(|other| *other == version).count(),
            )
        };
        let best = versions.iter().flatten().rev().max_by_key(|version| score(version))?;
        (score(best).0 || versions.iter().flatten().all(|other| other == best || score(other) < score(best)))
            .then_some(best)
    }

    fn target(&mut self, lacking: &[bool]) {
        let node = self.node;
        let targets: Vec<_> = self
            .links
            .iter()
            .map(|link| node.named_part(link).and_then(|part| part.read_link()).ok())
            .collect();
        let Some(right) = self.choose(&targets, |judge, target| judge.target(target)) else {
            self.findings.push(Finding::damage("the stores disagree about its target"));
            return;
        };
        for (at, link) in self.links.iter().enumerate().filter(|(at, _)| !lacking[*at]) {
            if targets[at].as_ref() != Some(right) {
                self.report(link, "its target is wrong", None, || replace(node, link, Some(right)));
            }
        }
    }

    fn xattrs(&mut self) {
        let parts: Vec<_> =
            self.links.iter().filter_map(|link| Some((link, self.node.named_part(link).ok()?))).collect();
        let node = self.node;
        let mut names: Vec<OsString> =
            parts.iter().filter_map(|(_, part)| part.list_xattrs().ok()).flatten().collect();
        names.sort();
        names.dedup();
        for name in names.iter().filter(|name| !is_local_xattr(name)) {
            let (parts, values): (Vec<_>, Vec<_>) = {
                let (_order, active) = (node.order.read(), node.shared.active());
                let current = parts.iter().filter(|(link, _)| is_among(link.id, &active));
                current.map(|member| (member, member.1.xattr(name))).unzip()
            };
            if values.iter().all(|value| value.as_ref().is_err_and(|error| error.is(Errno::NODATA))) {
                continue;
            }
            let versions: Vec<_> = values.iter().map(|value| value.clone().ok()).collect();
            let Some(right) = self.choose(&versions, |judge, value| judge.xattr(name, value)) else {
                self.findings.push(Finding::damage("the stores disagree about an extended attribute"));
                continue;
            };
            for ((link, part), value) in parts.iter().zip(&values) {
                if !value.as_ref().map_or_else(is_unsupported, |value| value == right) {
                    self.report(link, "an extended attribute is missing or wrong", None, || {
                        node.shared.change(|| {
                            let _order = node.order.write();
                            let held = |part: &Arc<dyn Node>| part.xattr(name).ok();
                            // Otherwise the user has set or removed it since, on every member.
                            let is_due = held(part) == value.clone().ok()
                                && parts.iter().any(|(_, other)| held(other).as_ref() == Some(right));
                            if is_due { part.set_xattr(name, right, SetXattr::Any) } else { Ok(()) }
                        })
                    });
                }
            }
        }
    }

    /// Compares the pieces, and marks as `lacking` those that are of no use at all.
    fn content(&mut self, lacking: &mut [bool]) -> Result<()> {
        let (node, links) = (self.node, self.links);
        let content = Content::open(node, links)?;
        lacking.iter_mut().zip(&content.files).for_each(|(lacking, file)| *lacking |= file.is_none());
        let Verdict { undecided, members } = content.compare(self.judge, self.how == Inspect::Repair)?;
        for range in undecided {
            self.findings
                .push(Finding::damage("the stores disagree, and none is known to be right").at(range));
        }
        for (link, (wrong, mending)) in links.iter().zip(members).filter(|(_, (wrong, _))| !wrong.is_empty())
        {
            let mended = match mending.finish() {
                // A member with blocks of its own cannot overwrite part of a spoilt one, but can be given the whole file.
                Err(error) if error.is_damage() => replace(node, link, None),
                finished => finished,
            };
            for range in wrong {
                self.report(link, "they are wrong", Some(range), || mended.clone());
            }
        }
        Ok(())
    }
}
