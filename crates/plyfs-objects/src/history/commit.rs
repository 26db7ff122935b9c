//! What a commit says beside its records.

use serde::{Deserialize, Serialize};

use crate::device::Device;

/// A commit of a chain that is named elsewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub number: u32,
    pub clock: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    /// The hash of the commit before it in its chain.
    pub previous: [u8; 32],
    /// Higher than that of any commit that its writer has seen.
    pub clock: u64,
    /// In seconds since 1970. It decides only how long room is kept for a silent device.
    pub time: i64,
    /// The other chains that have moved since this one's last commit, by writer.
    pub seen: Vec<(u64, Mark)>,
    /// In the first commit, and in the first after its writer has seen itself dismissed.
    pub start: Option<Start>,
    /// Other writers, with the number up to which they are known.
    pub dismisses: Vec<(u64, u32, Dismiss)>,
    /// The packs that files without a name still need.
    pub holds: Vec<u64>,
    pub end: End,
    pub carried: Option<Carried>,
}

pub type Start = Device;

/// Why no packs are kept for a chain any more, unless it goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Dismiss {
    /// Its device has begun another chain. This one may still live, in a clone of the machine.
    Replaced,
    /// By the user.
    Forgotten,
    /// Like the next, but its device may still return with a spool.
    Silent,
    /// It is over, so whatever it has stored and not committed can go.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Open,
    /// This is the chain's last commit.
    Clean,
    /// The same, but objects may be left that nothing needs.
    Untidy,
}

/// A copy of a small pack. With it, the commit need not wait until the pack is stored; the next one does.
#[derive(Serialize, Deserialize)]
pub struct Carried {
    pub number: u64,
    pub id: u64,
    pub payload: Vec<u8>,
}

impl Header {
    /// The commits of other chains that must be applied before it.
    pub fn needs(&self) -> impl Iterator<Item = (u64, u32)> {
        let seen = self.seen.iter().map(|&(writer, mark)| (writer, mark.number));
        seen.chain(self.dismisses.iter().map(|&(writer, number, _)| (writer, number)))
    }
}
