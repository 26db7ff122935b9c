//! The stored history of a tree: each writer's chain of commits, and the checkpoints that fold chains together.
//!
//! Every object has one writer and is written once. A commit names the commits of other chains that its writer had
//! seen, and is applied only after those. A checkpoint is the state that one commit leaves, with all that it had seen.

mod audit;
mod chains;
mod commit;
mod counting;
mod envelope;
mod fetch;
mod listing;
mod load;
mod root;

use plyfs_core::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::audit::audit;
pub(crate) use self::chains::{Chain, Chains, Numbers};
pub(crate) use self::commit::{Carried, Dismiss, End, Header};
pub(crate) use self::envelope::{Envelope, INLINE};
pub(crate) use self::fetch::{Checkpoint, Fetcher, News, Step};
pub(crate) use self::listing::Listing;
pub(crate) use self::load::{Found, Wanted, find};
pub use self::root::Layout;
pub(crate) use self::root::{Root, create, exists, mend_roots};

/// One commit, and through its hash all before it in its chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// The id of its chain. Format 1 has only the chain 0.
    pub writer: u64,
    /// Its number in the chain.
    pub number: u64,
    /// The SHA-256 of its content, or zeros if that is no longer known.
    pub hash: [u8; 32],
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("every length is known")
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    postcard::from_bytes(body).map_err(|_| Error::damage("an object is malformed"))
}

/// Damage becomes a value. Other errors stay.
pub(crate) fn with_damage<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if !error.is_damage() => Err(error),
        other => Ok(other),
    }
}
