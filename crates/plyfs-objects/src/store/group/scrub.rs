//! Reading every shard, to find and mend those that are wrong.

use std::sync::Arc;

use plyfs_core::{Finding, Inspect, Result, background};

use super::link::Link;
use super::members::Wait;
use super::set::Set;
use super::survey::{Survey, Verdict};
use super::verify::Object;
use crate::store::Role;

impl Survey {
    /// Reads every shard of every object that is to be kept. What no member can give is the tree's to report.
    pub(crate) fn scrub(&self, how: Inspect) -> Result<Vec<Finding>> {
        let members = &self.listed.members;
        let is_kept = |(object, verdict): &(&Object, &Verdict)| {
            matches!(verdict, Verdict::Keep(_)) && object.role() != Some(Role::Reserve)
        };
        let (mut counts, mut lacking) = (vec![(0, 0); members.links.len()], Vec::new());
        for (&object, _) in self.verdicts.iter().filter(is_kept) {
            background::pause()?;
            let Ok(found) = self.shared.examine(members, object) else { continue };
            let (faults, mended) = match how {
                Inspect::Repair => self
                    .shared
                    .mend(members, object, &found, Wait::Patiently)
                    .map(|(faults, it)| (faults, it.good())),
                _ => self.shared.repairs(members, object, &found).map(|(_, faults)| (faults, Set::default())),
            }
            .unwrap_or_default();
            for member in faults.damaged.iter() {
                counts[member] = (counts[member].0 + 1, counts[member].1 + usize::from(mended.has(member)));
            }
            lacking.extend((!(faults.lacking - mended).is_empty()).then_some(object));
        }
        // Another writer may have been storing or deleting them just then.
        let lacks = |object| self.shared.repairs(members, object, &self.shared.examine(members, object)?);
        let lacking = lacking
            .into_iter()
            .filter_map(|object| lacks(object).ok())
            .fold(Set::default(), |set, it| set | it.1.lacking);
        for link in lacking.iter().map(|member| &members.links[member]) {
            link.standing(|it| (it.missed, it.lacks_packs) = (it.missed + 1, true));
        }
        let finding = |(link, &(damaged, mended)): (&Arc<Link>, &(usize, usize))| {
            let objects = if damaged == 1 { "an object".into() } else { format!("{damaged} objects") };
            let mut finding =
                Finding::damage(format!("{objects} in the store `{}` had been changed", link.name));
            finding.repair = (mended == damaged).then(|| "wrote each again from the other stores".into());
            (damaged > 0).then_some(finding)
        };
        Ok(members.links.iter().zip(&counts).filter_map(finding).collect())
    }
}
