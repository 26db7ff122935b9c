//! What a command and a daemon say to each other about a check.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

use plyfs_core::{Finding, Severity};
use serde::{Deserialize, Serialize};

use crate::checking::Outcome;
pub use crate::checking::Scope;
use crate::offline::located::Located;

#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// The line that says how far it has got.
    Progress {
        line: String,
    },
    Found(SentFinding),
    /// With the reason, if its repairs could not be made durable.
    Ended {
        outcome: Box<Outcome>,
        unstored: Option<String>,
    },
}

/// A [`Located`], as it is sent.
#[derive(Debug, Deserialize, Serialize)]
pub struct SentFinding {
    path: Vec<u8>,
    is_damage: bool,
    problem: String,
    range: Option<Range<u64>>,
    repair: Option<String>,
}

impl From<Located> for SentFinding {
    fn from(Located { path, finding }: Located) -> Self {
        let Finding { severity, problem, range, repair, .. } = finding;
        let path = path.into_os_string().into_vec();
        Self { path, is_damage: severity == Severity::Damage, problem, range, repair }
    }
}

impl From<SentFinding> for Located {
    fn from(SentFinding { path, is_damage, problem, range, repair }: SentFinding) -> Self {
        let mut finding = if is_damage { Finding::damage(problem) } else { Finding::notice(problem) };
        (finding.range, finding.repair) = (range, repair);
        Self { path: OsString::from_vec(path).into(), finding }
    }
}
