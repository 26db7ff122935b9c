//! Where a node is, as the log says it.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

/// One of a mirror's two trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Top {
    Root,
    Private,
}

/// A byte for the tree, and then each name after a zero. In their order, what is under a path follows it directly.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Path(pub(super) Vec<u8>);

impl Path {
    pub fn of(top: Top) -> Self {
        Self(vec![if top == Top::Root { b'/' } else { b'.' }])
    }

    pub fn tops() -> [Self; 2] {
        [Top::Root, Top::Private].map(Self::of)
    }

    pub fn top(&self) -> Top {
        if self.0.first() == Some(&b'/') { Top::Root } else { Top::Private }
    }

    pub fn push(&mut self, name: &OsStr) {
        self.0.reserve(name.len() + 1);
        self.0.push(0);
        self.0.extend(name.as_bytes());
    }

    pub fn child(&self, name: &OsStr) -> Self {
        let mut child = Self(Vec::with_capacity(self.0.len() + name.len() + 1));
        child.0.extend(&self.0);
        child.push(name);
        child
    }

    pub fn checksum(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.0)
    }

    fn last_zero(&self) -> Option<usize> {
        self.0.iter().rposition(|&byte| byte == 0)
    }

    /// Its directory and its name, unless it is a top.
    pub fn split(&self) -> Option<(Self, &OsStr)> {
        let at = self.last_zero()?;
        Some((Self(self.0[..at].to_vec()), OsStr::from_bytes(&self.0[at + 1..])))
    }

    pub fn parent(&self) -> Option<Self> {
        self.split().map(|(parent, _)| parent)
    }

    /// This path, and then each above it.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// The names that lead to it from `ancestor`.
    pub fn names_from(&self, ancestor: &Self) -> impl Iterator<Item = &OsStr> + use<'_> {
        self.0
            .get(ancestor.0.len()..)
            .unwrap_or_default()
            .split(|&byte| byte == 0)
            .skip(1)
            .map(OsStr::from_bytes)
    }

    /// Whether it is `other` or under it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.strip_prefix(&other.0[..]).is_some_and(|rest| rest.first().is_none_or(|&byte| byte == 0))
    }

    pub fn is_child_of(&self, other: &Self) -> bool {
        self.last_zero().is_some_and(|at| self.0[..at] == other.0)
    }

    /// The paths that are within it.
    pub fn subtree(&self) -> Range<Self> {
        self.clone()..Self([&self.0[..], &[1]].concat())
    }

    /// Where it is after `from`, which it is within, has moved to `to`.
    pub fn moved(&self, from: &Self, to: &Self) -> Self {
        Self([&to.0[..], self.0.get(from.0.len()..).unwrap_or_default()].concat())
    }
}
