//! What [`Node::inspect`](crate::Node::inspect) reports.

use std::ffi::{OsStr, OsString};
use std::ops::Range;

use crate::{File, Result};

/// How far an inspection may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inspect {
    /// Write nothing, read no file's content, and compare no copies.
    Glance,
    /// Write nothing.
    Look,
    /// Mend what can be mended. Keep every authentic byte, and move aside what cannot be used.
    Repair,
}

/// What a ply that authenticates lends to one below it that has several versions of a node, to choose among them.
pub trait Judge {
    /// Whether this is authentic as the file's page `index`.
    fn page(&self, index: u64, page: &[u8]) -> bool;

    /// Whether this is authentic as the symlink's target.
    fn target(&self, target: &OsStr) -> bool;

    /// Whether this is authentic as the value of that extended attribute.
    fn xattr(&self, name: &OsStr, value: &[u8]) -> bool;
}

/// What a ply that authenticates lends for good to a mirror below it, which has to judge stored files by itself.
///
/// Only [`with_notes`](Self::with_notes) calls the plies below. The rest may be called with their locks held.
pub trait Verifier: Send + Sync {
    /// Looks at both ends of a stored file.
    fn examine(&self, file: &dyn File) -> Result<Examined>;

    /// Whether this is known to be authentic as some symlink's target.
    fn target(&self, target: &OsStr) -> bool;

    /// Whether this is authentic as the value of some extended attribute.
    fn xattr(&self, value: &[u8]) -> bool;

    /// A verifier that also knows which files a crash has left unfinished, and takes that for no damage.
    fn with_notes(&self) -> Result<Box<dyn Verifier>>;
}

/// What the ends of a stored file show.
#[derive(Default)]
pub struct Examined {
    /// Judges its pages. `None` if it is empty, or if no key at hand opens any of it.
    pub judge: Option<Box<dyn Judge>>,
    /// Tells it from other files, and from what it held before it was last emptied, if anything does.
    pub id: Option<[u8; 16]>,
    /// The first page that may be a hole.
    pub first_hole: u64,
    /// Whether its end is missing or spoilt, or nothing of it opens.
    pub is_damaged: bool,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing is lost: the trace of a crash or of a sync client, or a stranger's file.
    Notice,
    /// Stored bytes are not what plyfs wrote.
    Damage,
}

/// One thing that is not as plyfs leaves it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong, with no name in it.
    pub problem: String,
    /// The bytes of the file that it affects, as the reporting ply's caller counts them.
    pub range: Option<Range<u64>>,
    /// The entry of the directory that it concerns. It may be the store's own text: escape it for display.
    pub entry: Option<OsString>,
    /// What was done about it, if it has been repaired.
    pub repair: Option<String>,
}

impl Finding {
    /// A finding that loses nothing.
    pub fn notice(problem: impl Into<String>) -> Self {
        Self { severity: Severity::Notice, problem: problem.into(), range: None, entry: None, repair: None }
    }

    /// A finding of damage.
    pub fn damage(problem: impl Into<String>) -> Self {
        Self { severity: Severity::Damage, ..Self::notice(problem) }
    }

    /// The same, about these bytes.
    pub fn at(self, range: Range<u64>) -> Self {
        Self { range: Some(range), ..self }
    }

    /// The same, about this entry.
    pub fn about(self, entry: impl Into<OsString>) -> Self {
        Self { entry: Some(entry.into()), ..self }
    }
}
