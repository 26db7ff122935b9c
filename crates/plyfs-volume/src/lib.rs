#![doc = include_str!("../../../docs/library.md")]
#![forbid(unsafe_code)]

mod address;
mod assembly;
mod chain;
mod change;
mod claim;
mod copies;
mod create;
mod deniable;
mod devices;
mod document;
mod editions;
mod editor;
mod eject;
mod enrol;
mod entrance;
mod error;
mod exposure;
mod fields;
mod files;
mod folder_store;
mod former;
mod grant;
mod grouping;
mod heads;
mod home;
mod identity;
mod kernel;
mod keys;
mod layout;
mod mark;
mod objects_folder;
mod offline;
#[doc(hidden)]
pub mod ops;
mod paths;
mod places;
mod plan;
mod ply_name;
mod pointers;
mod prefer;
mod rebuild;
mod recipient;
mod record;
mod recover;
mod relocate;
mod remote;
mod remotes;
mod restack;
mod revise;
mod ring;
mod secret;
mod site;
mod slot;
mod slots;
mod stack;
mod stack_file;
mod state;
mod store;
mod sync_clients;
mod transparent;
mod trees;
mod vacancy;
mod volume;
mod watchdog;
mod watched_store;
mod writer_lock;

use std::path::Path;

pub use address::parse_url;
#[doc(hidden)]
pub use address::refuse_mistaken;
pub use assembly::Assembly;
pub use chain::Link;
pub use change::Change;
pub use claim::{Claim, Sharing};
pub use copies::Disputed;
pub use create::NewVolume;
pub use deniable::{Deniability, Traces};
pub use devices::Device;
pub use entrance::{Entrance, add_chaff};
pub use error::{Error, ErrorKind, Result};
pub use exposure::Exposure;
pub use files::{File, Files, Metadata};
pub use grant::Grant;
pub use identity::{Dialog, Identity};
pub use kernel::{Lock, NewKernelVolume};
pub use offline::OfflinePath;
#[doc(hidden)]
pub use paths::is_within;
#[doc(hidden)]
pub use ply_name::ply_called;
pub use plyfs_core::{Access, DirEntry, Kind, Ply};
pub use plyfs_crypto::{CIPHERS, Cipher, Cost, Fingerprint, Key};
pub use plyfs_objects::store::{Backlog, Url};
#[doc(hidden)]
pub use plyfs_plies::encrypt::{Keyring, Protection};
pub use plyfs_plies::health::{Condition, MemberHealth, Progress};
pub use plyfs_plies::trace::Figures;
pub use recipient::Recipient;
pub use recover::{Recovered, Recovery};
pub use secret::{RecoveryKey, Secret};
pub use slots::{SlotInfo, SlotType};
pub use stack::{Layer, LayerKind, Stack};
pub use stack_file::Spread;
pub use state::pins::pins_folder;
pub use store::{Health, Store, StoreState, TreeHealth};
pub use trees::ObjectOptions;
#[doc(hidden)]
pub use vacancy::object_store_in;
pub use volume::{Unlocked, Volume};

/// Opens the volume in the folder or at the URL `path`, with a passphrase, a recovery key or an identity.
///
/// On one device, one writer or any number of readers may have a volume open; object stores let readers in beside the
/// writer. Anyone else gets [`ErrorKind::InUse`]. Stores that are older than what this device has seen give
/// [`ErrorKind::Stale`].
pub fn open(path: impl AsRef<Path>, secret: &Secret, access: Access) -> Result<Files> {
    open_files(path.as_ref(), secret, access, false)
}

/// Like [`open`], but it accepts stores that this device knows to be stale, as `--degraded` does.
pub fn open_degraded(path: impl AsRef<Path>, secret: &Secret, access: Access) -> Result<Files> {
    open_files(path.as_ref(), secret, access, true)
}

fn open_files(path: &Path, secret: &Secret, access: Access, accepts_stale: bool) -> Result<Files> {
    let volume = match parse_url(path)? {
        Some(url) => Entrance::new(&url)?.enter(secret)?,
        None => Volume::open(path)?,
    };
    let mut claim = volume.claim(access, Sharing::WithReaders)?;
    claim.accept_stale(accepts_stale);
    claim.assemble(&volume.unlock(secret)?).map(Files::new)
}
