//! The interface of an object store, and the stores.

mod cached;
mod carrier;
mod disk;
mod faithful;
mod fence;
mod file_store;
pub mod flickr;
mod folder;
mod gallery;
pub mod group;
mod http;
mod immich;
mod kept;
mod memory;
mod outage;
mod patience;
mod picture;
mod retrying;
mod role;
mod s3;
mod settings;
mod spool;
mod suspend;
mod uplink;
mod url;
mod webdav;
mod xml;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use data_encoding::HEXLOWER;
use plyfs_core::{Errno, Result, Space};

pub use self::cached::{Cached, Writing};
pub use self::carrier::Carrier;
pub use self::faithful::check_faithful;
pub use self::fence::{Fence, Retired, lease};
pub use self::file_store::FileStore;
pub use self::folder::packed_in;
pub use self::kept::{Kept, Serving};
pub use self::memory::Memory;
use self::retrying::Retrying;
pub use self::role::{Role, Roles};
pub use self::settings::{Settings, Variables};
pub use self::spool::{Await, Backlog, Spool};
pub use self::url::Url;
use crate::Sizes;

/// The range that [`Store::get`] takes for all of an object.
pub const WHOLE: Range<usize> = 0..usize::MAX;

/// No object is longer, even as a picture. Stores read no further, whatever has been planted in them.
pub const LONGEST: usize = 9 << 20;

/// A listing that goes on beyond so many names is taken to be endless.
const MOST_NAMES: usize = 10_000_000;

/// Keeps objects, each of one of its [sizes](Self::sizes). Any call may come from any thread.
///
/// The errnos are `ENOENT` for an absent object, `EEXIST` for a taken name, `ENOSPC` for a full store,
/// `EACCES` for refused credentials, `EAGAIN` for what may pass if it is tried again, and `EIO` for the rest.
/// After `EEXIST` or `ENOSPC` the call has stored nothing. After any other error it may have.
pub trait Store: Send + Sync {
    /// Stores an object, whole or not at all, and durably. Every later call sees it.
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()>;

    /// As much of a range of an object as lies before its end. The range starts within the smallest of the
    /// sizes, or within the object as it was stored.
    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>>;

    /// Removes an object, if it is there.
    fn delete(&self, name: &Name) -> Result<()>;

    /// The names in [`Area::Flat`], in no order. Recent changes may not show yet. Strangers' files are left out.
    fn list(&self) -> Result<Vec<Name>>;

    /// The same for [`Area::Log`]. A store that has no such area gives `EOPNOTSUPP`, here and for a put into it.
    fn list_log(&self) -> Result<Vec<Name>> {
        Err(Errno::OPNOTSUPP.into())
    }

    /// Whether an outage is known now. It makes no request.
    ///
    /// A call that an outage fails gives an error that [says so](plyfs_core::Error::is_outage), which is the sure
    /// test. Later calls fail at once. It clears at the first call after the server's return, and without one within
    /// a minute. A store opens even while its server is away.
    fn is_away(&self) -> bool {
        false
    }

    /// The room in the store, if it tells without a request.
    fn space(&self) -> Option<Space>;

    /// What reading costs.
    fn reach(&self) -> Reach;

    /// The sizes that it takes. A layer has those of the store beneath.
    fn sizes(&self) -> Sizes {
        Sizes::PLAIN
    }

    /// An empty [`Room`], if the store can set room aside without a request.
    fn room(&self) -> Option<Box<dyn Room>> {
        None
    }
}

/// Room for one object whose content is not known yet. Dropping it gives the room back.
pub trait Room: Send {
    /// Grows to hold an object of `size` bytes. After `ENOSPC` it holds what it held before.
    fn hold(&mut self, size: usize) -> Result<Hold>;

    /// Like [`Store::put`]. That uses the room up, unless it gives `ENOSPC` or `EEXIST`.
    fn put(&mut self, name: &Name, bytes: &[u8], how: Put) -> Result<()>;
}

/// How firmly room is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Nobody else can take it.
    Allocated,
    /// It was free, and the store's other rooms leave it alone. Other programs may still take it.
    Counted,
}

impl<S: Store + ?Sized> Store for Arc<S> {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        (**self).put(name, bytes, how)
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        (**self).get(name, range)
    }

    fn delete(&self, name: &Name) -> Result<()> {
        (**self).delete(name)
    }

    fn list(&self) -> Result<Vec<Name>> {
        (**self).list()
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        (**self).list_log()
    }

    fn is_away(&self) -> bool {
        (**self).is_away()
    }

    fn space(&self) -> Option<Space> {
        (**self).space()
    }

    fn reach(&self) -> Reach {
        (**self).reach()
    }

    fn sizes(&self) -> Sizes {
        (**self).sizes()
    }

    fn room(&self) -> Option<Box<dyn Room>> {
        (**self).room()
    }
}

/// What a put does when the name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    /// Replace the object.
    Replace,
    /// Fail with `EEXIST`, if the store can. Not every one does.
    New,
}

/// What reading from a store costs, and so how much is read at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Little, since the kernel caches it.
    Local,
    /// A request for any range.
    Ranges,
    /// A request for the whole object, whatever the range.
    Objects,
}

/// The part of a store that an object lies in. Each is listed by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Area {
    /// At the top.
    Flat,
    /// Under the prefix or subfolder [`LOG`], which the first put makes.
    Log,
}

/// The prefix or subfolder of [`Area::Log`].
pub const LOG: &str = "log";

/// The name of an object. It is written as 64 hexadecimal digits, without its area.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub [u8; 32], pub Area);

impl Name {
    /// Reads a flat one, in either case.
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_in(Area::Flat, text)
    }

    /// Reads one that was found in `area`.
    pub fn parse_in(area: Area, text: &str) -> Option<Self> {
        Some(Self(data_encoding::HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok()?.try_into().ok()?, area))
    }

    /// Where it lies, from the top of the store.
    pub fn path(&self) -> String {
        match self.1 {
            Area::Flat => self.to_string(),
            Area::Log => format!("{LOG}/{self}"),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&HEXLOWER.encode(&self.0))
    }
}

/// As much of `range` as lies within `len` bytes.
pub fn clip(range: Range<usize>, len: usize) -> Range<usize> {
    range.start.min(len)..range.end.max(range.start).min(len)
}

/// A range of `bytes`, in their own allocation.
fn keep(mut bytes: Vec<u8>, range: Range<usize>) -> Vec<u8> {
    let range = clip(range, bytes.len());
    bytes.truncate(range.end);
    bytes.drain(..range.start);
    bytes
}

/// A new name for an object that is not whole yet.
fn part_name(suffix: &str) -> String {
    format!("{:032x}{suffix}", rand::random::<u128>())
}

fn is_part(name: &str, suffix: &str) -> bool {
    name.strip_suffix(suffix)
        .is_some_and(|stem| stem.len() == 32 && stem.bytes().all(|c| c.is_ascii_hexdigit()))
}
