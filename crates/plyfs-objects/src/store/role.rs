//! What the layers on the local disk know of a tree's objects.

use super::Name;

/// What an object is to its tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A pack. It is read by range, and means nothing until a commit names it.
    Content,
    /// A commit, a checkpoint, or a part of one. It is read whole.
    History,
    /// Where reading begins. It shows that a store holds the tree.
    Root,
    /// It only takes up room, to be given up when the store is full.
    Reserve,
}

/// Tells one tree's objects by their names.
pub trait Roles: Send + Sync {
    /// `None` for another tree's object, and for chaff.
    fn role(&self, name: &Name) -> Option<Role>;

    /// The names of the copies of the root.
    fn roots(&self) -> Vec<Name>;
}
