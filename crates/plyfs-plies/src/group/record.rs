//! The record that each member keeps, and what a set of records says of who is current.
//!
//! An old block authenticates as well as a new one, so only these can tell that a member is stale. When a
//! member first misses a change, the others draw a random *absence* for it. A member that has caught up takes
//! over their list. So one record accuses another member if it lists an absence that this member's own lacks.

use std::sync::Arc;

use plyfs_core::{Access, Errno, File, PAGE, Ply, Result, tree};

use crate::frame::{Magic, Reader, Writer, refuse_newer};

const MAGIC: Magic = *b"pgr1";
/// Two pages apart, so that a child with blocks of its own keeps them in different ones.
const SLOTS: [u64; 2] = [0, 2 * PAGE as u64];
/// As many as fit in a slot. One that is forgotten while an absent member still lists it looks like news.
const ABSENCES_MAX: usize = 240;

/// A member, and a random number that stands for one spell in which it missed changes.
pub(super) type Absence = (u64, u64);

/// Why a member missed changes. It is kept in the two lowest bits of the absence's number.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    Away = 0,
    /// It was replaced, so nobody has kept track of what it lacks.
    Dismissed = 1,
}

impl Cause {
    pub(super) fn absence(self, member: u64) -> Absence {
        (member, rand::random::<u64>() << 2 | self as u64)
    }

    fn explains(self, absence: &Absence) -> bool {
        absence.1 & 3 == self as u64
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) sequence: u64,
    pub(crate) volume: [u8; 16],
    pub(crate) member: u64,
    /// Changes may be under way, or not yet durable.
    pub(crate) dirty: bool,
    /// The member is known to be behind, and may be half copied.
    pub(crate) incomplete: bool,
    /// A directory has been renamed while a member was away.
    pub(crate) moved: bool,
    /// The member durably holds every change made before this second.
    pub(crate) since: i64,
    pub(crate) absences: Vec<Absence>,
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
        let [dirty, incomplete, moved] = [1, 2, 4].map(|bit| flags & bit != 0);
        Some(Self { sequence, volume, member, dirty, incomplete, moved, since, absences })
    }

    /// Writes it durably, over the older slot.
    pub(super) fn write(&self, file: &dyn File) -> Result<()> {
        let flags = u64::from(self.dirty) | u64::from(self.incomplete) << 1 | u64::from(self.moved) << 2;
        let mut body = Writer::new(MAGIC);
        body.number(self.sequence).bytes(&self.volume).number(self.member).number(flags);
        body.number(self.since.cast_unsigned()).number(self.absences.len() as u64);
        for &(member, spell) in &self.absences {
            body.number(member).number(spell);
        }
        file.write_at(SLOTS[(self.sequence % 2) as usize], &body.finish())?;
        file.sync(false)
    }

    /// Gives `ply` an empty record file with all its room, so that a full disk cannot stop a later write.
    pub(super) fn make_file(ply: &dyn Ply, level: u8) -> Result<Arc<dyn File>> {
        let private = ply.private(Access::Write)?;
        let file = tree::open_or_create(&*private, file_name(level))?;
        file.set_len(0)?;
        file.write_at(0, &[0; 3 * PAGE])?;
        file.sync(true)?;
        private.sync_entries()?;
        Ok(file)
    }

    /// The absences that it lists and `other` does not.
    fn news_to<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Absence> {
        self.absences.iter().filter(|absence| !other.absences.contains(absence))
    }

    /// Whether it knows of changes that `other` has missed.
    pub(super) fn accuses(&self, other: &Self) -> bool {
        self.news_to(other).any(|news| news.0 == other.member)
    }

    /// Whether it says that `other` has been replaced since that was last current.
    pub(super) fn has_dismissed(&self, other: &Self) -> bool {
        self.news_to(other).any(|news| news.0 == other.member && Cause::Dismissed.explains(news))
    }

    /// Adds an absence. With no room left, it forgets the oldest that a newer of the same member stands for.
    pub(super) fn add_absence(&mut self, absence: Absence) {
        let all = &mut self.absences;
        if !all.contains(&absence) {
            all.push(absence);
        }
        if all.len() > ABSENCES_MAX {
            let repeated = |one: &Absence| all.iter().any(|other| other.0 == one.0 && other != one);
            let oldest = all.iter().position(|one| Cause::Away.explains(one) && repeated(one));
            all.remove(oldest.unwrap_or(0));
        }
    }
}

/// Which of `records` are current, or else the indices of those that were changed apart from each other.
///
/// A member that another accuses, and that does not accuse that one in turn, is merely behind. Its own
/// accusations then count for nothing: no change was acknowledged without the other hearing of them too.
pub(super) fn current(records: &[Option<Record>]) -> Result<Vec<bool>, Vec<usize>> {
    let present = || records.iter().enumerate().filter_map(|(index, record)| Some((index, record.as_ref()?)));
    let behind =
        |record: &Record| present().any(|(_, other)| other.accuses(record) && !record.accuses(other));
    let leading: Vec<_> = present().filter(|(_, record)| !record.incomplete && !behind(record)).collect();
    let apart = leading.iter().filter(|(_, record)| leading.iter().any(|(_, other)| other.accuses(record)));
    let apart: Vec<_> = apart.map(|&(index, _)| index).collect();
    if apart.is_empty() {
        Ok((0..records.len()).map(|index| leading.iter().any(|found| found.0 == index)).collect())
    } else {
        Err(apart)
    }
}
