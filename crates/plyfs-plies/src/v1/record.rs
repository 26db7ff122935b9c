//! The record that each member keeps, and what a set of records says of who is current.
//!
//! When a member first missed a change, the others drew a random *absence* for it. A member that had caught up took
//! over their list. So one record accuses another member if it lists an absence that this member's own lacks.

use plyfs_core::{Errno, File, PAGE, Result};

use crate::frame::{Magic, Reader, refuse_newer};

const MAGIC: Magic = *b"pgr1";
const SLOTS: [u64; 2] = [0, 2 * PAGE as u64];

pub(crate) struct Record {
    pub(crate) sequence: u64,
    pub(crate) volume: [u8; 16],
    pub(crate) member: u64,
    /// Changes may have been under way, or not yet durable.
    pub(crate) dirty: bool,
    /// The member is known to be behind, and may be half copied.
    pub(crate) incomplete: bool,
    /// The member durably holds every change made before this second.
    pub(crate) since: i64,
    /// Each is a member, and a random number that stands for one spell in which it missed changes.
    pub(crate) absences: Vec<(u64, u64)>,
}

pub(super) fn file_name(level: u8) -> String {
    format!("state-{level}")
}

impl Record {
    /// The newer of the two slots that is whole.
    pub(super) fn read(file: &dyn File) -> Result<Option<Self>> {
        let mut slot = [0; PAGE];
        let read = SLOTS.map(|at| {
            let len = file.read_at(at, &mut slot)?;
            refuse_newer(MAGIC, &slot[..len], "a store's state file").map(|()| Self::parse(&slot[..len]))
        });
        match read {
            [Err(error), _] | [_, Err(error)] if error.is(Errno::PROTO) => Err(error),
            [Err(error), Err(_) | Ok(None)] | [Ok(None), Err(error)] => Err(error),
            read => Ok(read.into_iter().flatten().flatten().max_by_key(|record| record.sequence)),
        }
    }

    pub(crate) fn parse(slot: &[u8]) -> Option<Self> {
        let (mut body, _) = Reader::open(MAGIC, slot)?;
        let (sequence, volume) = (body.number()?, body.bytes()?.try_into().ok()?);
        let (member, flags, since) = (body.number()?, body.number()?, body.number()?.cast_signed());
        let absences =
            (0..body.number()?).map(|_| Some((body.number()?, body.number()?))).collect::<Option<_>>()?;
        let [dirty, incomplete] = [1, 2].map(|bit| flags & bit != 0);
        Some(Self { sequence, volume, member, dirty, incomplete, since, absences })
    }

    /// Whether it knows of changes that `other` has missed.
    pub(super) fn accuses(&self, other: &Self) -> bool {
        self.absences.iter().any(|absence| absence.0 == other.member && !other.absences.contains(absence))
    }

    /// Whether it is marked behind, or is accused by one of `all` that it does not accuse in turn. Its own
    /// accusations then count for nothing: no change was acknowledged without the other hearing of them too.
    pub(super) fn is_stale(&self, all: &[&Self]) -> bool {
        self.incomplete || all.iter().any(|other| other.accuses(self) && !self.accuses(other))
    }
}
