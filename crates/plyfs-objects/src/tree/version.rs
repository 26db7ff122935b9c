//! What tells two devices' changes apart, and puts them in order.

use serde::{Deserialize, Serialize};

/// The commit that made a version of a node, or a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dot {
    pub writer: u64,
    pub number: u32,
    /// Whether a merge made it, or made a conflict copy of it. It gives way to what a user made.
    pub is_repair: bool,
    /// Whether it is a name that `link` added. A node has only one other.
    pub is_link: bool,
}

impl Dot {
    /// Of what no commit has yet. No writer's id is as large.
    pub const NEW: Self = Self { writer: u64::MAX, number: 0, is_repair: false, is_link: false };
    pub const REPAIR: Self = Self { is_repair: true, ..Self::NEW };

    pub fn is_new(self) -> bool {
        self.writer == Self::NEW.writer
    }

    /// Of two that exclude each other, the higher stays. The writer comes before the number, so that the same one
    /// wins each time while two keep writing.
    pub fn rank(self) -> impl Ord + Copy {
        (!self.is_repair, self.writer, self.number, self.is_link)
    }
}

/// The commit that is being made.
#[derive(Clone, Copy)]
pub struct Moment {
    pub writer: u64,
    pub number: u32,
    /// Higher than that of any commit that its writer has seen.
    pub clock: u64,
}

impl Moment {
    pub fn dot(self, like: Dot) -> Dot {
        Dot { writer: self.writer, number: self.number, ..like }
    }

    pub fn stamp(self) -> Stamp {
        self.clock << 24 | self.writer & 0xff_ffff
    }
}

/// Orders changes of which only the last counts.
pub type Stamp = u64;

/// One content of a node. The stamps order the changes that leave that content as it is.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub dot: Dot,
    /// Of where the bytes lie.
    pub layout: Stamp,
    /// Of the mode, the owner and the xattrs.
    pub access: Stamp,
    /// Of any attribute.
    pub attributes: Stamp,
}

impl Version {
    pub const NEW: Self = Self { dot: Dot::NEW, layout: 0, access: 0, attributes: 0 };
}
