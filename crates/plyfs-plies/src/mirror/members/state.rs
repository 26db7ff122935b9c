//! The state that each member keeps: one page, written to two slots in turn.

use std::ffi::OsStr;

use plyfs_core::{Errno, Error, File, PAGE, Result};
use plyfs_crypto::Key;
use serde::{Deserialize, Serialize};

use super::released;
use crate::frame::{Magic, Reader, Writer, refuse_newer};
use crate::mirror::changelog::{History, Point};

/// The release before wrote `pgr1` to the same slots, and so refuses this as newer.
const MAGIC: Magic = *b"pgr2";
/// Two pages apart, so that a child with blocks of its own keeps them in different ones.
pub(super) const SLOTS: [u64; 2] = [0, 2 * PAGE as u64];
/// What a slot has left for the history.
const HISTORY_MAX: usize = PAGE - 256;

pub(super) fn file_name(level: u8) -> String {
    format!("state-{level}")
}

/// Whether `name` is the state file, or a conflict copy of it.
pub fn is_state_file(name: &OsStr, level: u8) -> bool {
    let rest = name.as_encoded_bytes().strip_prefix(file_name(level).as_bytes());
    rest.is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_digit))
}

/// A resync that has begun to write to a member. Until it has ended, the member may be half copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resyncing {
    /// The member that it copies from, unless no log leads from this one to that.
    pub source: Option<u64>,
    /// The source's generation when it began.
    pub generation: u64,
    /// The last move that it has repeated.
    pub moves_done: Option<u64>,
    /// The last that it may have.
    pub moves_begun: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub(super) sequence: u64,
    pub(super) volume: [u8; 16],
    pub(super) level: u8,
    pub member: u64,
    /// The member's cache when this was written.
    pub(super) cache: Option<u64>,
    pub resyncing: Option<Resyncing>,
    pub history: History,
    /// Set if this was read from a released record.
    #[serde(skip)]
    pub released: Option<released::Standing>,
    /// The heads that the state file and its conflict copies had, if there are any. The member has all their changes.
    #[serde(skip)]
    pub forks: Vec<Point>,
}

impl State {
    /// The newer of the two slots that is whole. With no key it cannot be authenticated.
    pub(super) fn read(file: &dyn File, key: Option<&Key>) -> Result<Option<Self>> {
        let mut slot = [0; PAGE];
        let read = SLOTS.map(|at| {
            let len = file.read_at(at, &mut slot)?;
            refuse_newer(MAGIC, &slot[..len], "a store's state file")?;
            Ok::<_, Error>(Self::parse(&slot[..len], key).or_else(|| released::parse(&slot[..len])))
        });
        match read {
            [Err(error), _] | [_, Err(error)] if error.is(Errno::PROTO) => Err(error),
            // The slot that failed may be the newer. Only a block that is spoilt for good is as if torn.
            [Err(error), _] | [_, Err(error)] if !error.is_damage() => Err(error),
            read => Ok(read
                .into_iter()
                .flatten()
                .flatten()
                .max_by_key(|state| (state.released.is_none(), state.sequence))),
        }
    }

    fn parse(slot: &[u8], key: Option<&Key>) -> Option<Self> {
        let (mut body, _) = Reader::open(MAGIC, slot)?;
        let (bytes, mac) = (body.bytes()?, body.bytes()?.try_into().ok()?);
        key.is_none_or(|key| key.verifies("mirror state", bytes, mac))
            .then(|| postcard::from_bytes(bytes).ok())?
    }

    /// Writes it durably, over the older slot.
    pub(super) fn write(&self, file: &dyn File, key: &Key) -> Result<()> {
        let bytes = postcard::to_allocvec(self).expect("a vector takes any length");
        let frame = Writer::new(MAGIC).bytes(&bytes).bytes(&key.mac("mirror state", &bytes)).finish();
        file.write_at(SLOTS[(self.sequence % 2) as usize], &frame)?;
        file.sync(false)
    }

    /// Whether `history`, which the member `holder` has, has every change that this member has.
    pub fn is_within(&self, history: &History, holder: u64) -> bool {
        if self.released.is_some() {
            return self.resyncing.is_some()
                || !released::accuses(&self.history, self.member, history, holder);
        }
        let heads = if self.forks.is_empty() { &[self.history.head()][..] } else { &self.forks };
        heads.iter().all(|&head| history.has(head, Some(self.member)))
    }

    /// Takes in a conflict copy of the state file. Something has joined two trees, and no log says how.
    pub(super) fn join(&mut self, other: &Self) {
        if self.forks.is_empty() {
            self.forks.push(self.history.head());
        }
        self.forks.push(other.history.head());
        self.resyncing = self.resyncing.or(other.resyncing).map(|_| Resyncing::default());
        self.history.absorb(&other.history);
        self.history.cut_loose();
    }
}

/// Forgets what matters least, until the history fits in a slot.
pub(super) fn fit(history: &mut History) {
    let len = |history: &History| postcard::to_allocvec(history).map_or(0, |bytes| bytes.len());
    while len(history) > HISTORY_MAX {
        if history.segments.len() > 32 {
            history.drop_oldest();
        } else if history.eras.len() <= 32 && !history.absences.is_empty() {
            history.absences.remove(0);
        } else if !history.forget_era() {
            return;
        }
    }
}
