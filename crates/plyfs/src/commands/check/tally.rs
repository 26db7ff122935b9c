//! Counts and prints a check's findings. As text they are printed at once, so an interrupted repair has told what it did.

use parking_lot::Mutex;
use plyfs_core::Severity;
use serde::Serialize;
use serde_json::Value;

use crate::checking::Outcome;
use crate::failure::Result;
use crate::offline::located::Located;
use crate::output::{count, print, print_json, size};
use crate::progress::aside;
use crate::report::PlyReport;

pub struct Tally {
    json: bool,
    findings: Mutex<(Counts, Vec<Located>)>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Counts {
    /// What is still there.
    damage: u64,
    repaired: u64,
    notices: u64,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Report<'a> {
    entries: u64,
    bytes: u64,
    #[serde(flatten)]
    counts: Counts,
    degraded: bool,
    stack: &'a Option<PlyReport>,
    volume_file: &'a [String],
    findings: Vec<Value>,
}

impl Tally {
    pub fn new(json: bool) -> Self {
        Self { json, findings: Mutex::default() }
    }

    pub fn add(&self, located: Located) {
        let (counts, kept) = &mut *self.findings.lock();
        let (label, counter) = match (located.finding.severity, &located.finding.repair) {
            (Severity::Damage, None) => ("damage", &mut counts.damage),
            (Severity::Damage, Some(_)) => ("repaired", &mut counts.repaired),
            _ => ("notice", &mut counts.notices),
        };
        *counter += 1;
        if self.json {
            kept.push(located);
        } else {
            // If the output is broken, printing the summary will say so.
            let _ = aside(|| print(&format!("{label}: {}\n", located.text())));
        }
    }

    /// In how many places damage remains.
    pub fn damage(&self) -> u64 {
        self.findings.lock().0.damage
    }

    pub fn sum_up(&self, outcome: &Outcome) -> Result {
        let (counts, kept) = &mut *self.findings.lock();
        let (Outcome { entries, bytes, degraded, stack, volume_file, .. }, counts) = (outcome, *counts);
        if self.json {
            kept.sort_by(|a, b| a.path.cmp(&b.path));
            let (entries, bytes, degraded) = (*entries, *bytes, *degraded);
            let findings = kept.iter().map(Located::json).collect();
            return print_json(&Report { entries, bytes, counts, degraded, stack, volume_file, findings });
        }
        let (entries, notices) =
            (count(*entries, "entry", "entries"), count(counts.notices, "notice", "notices"));
        let Counts { damage, repaired, .. } = counts;
        print(&format!(
            "checked {entries}, {}: {damage} damaged, {repaired} repaired, {notices}\n",
            size(*bytes)
        ))
    }
}
