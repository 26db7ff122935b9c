//! The channel between commands and a mount's daemon: one JSON request, then one JSON reply, a line each.
//!
//! The socket is abstract, so it needs no folder and goes with its process. Its name is
//! `plyfs/DEVICE/PID/TOKEN`; the random token keeps others from taking the name first. Anyone can list,
//! bind or reach such a name, so each side goes by the peer's user id alone: the mount's owner, or root.

mod channel;
pub mod check;
mod client;

use std::path::{Path, PathBuf};
use std::time::Duration;

use plyfs_volume::Change;
use serde::{Deserialize, Serialize};

pub use self::channel::{Channel, listen};
pub use self::client::{Client, is_closing};
use crate::report::{DeviceReport, Live, PlyStats, Waiting};

/// Stands for the device in the name of a daemon that has been unmounted, and is storing the last of its files.
pub const CLOSING: &str = "closing";

/// How long an answer may take that needs no work.
pub const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "request", rename_all = "kebab-case")]
pub enum Request {
    /// Answered by `Done` while the kernel is being served.
    Hello,
    Status,
    Stats,
    /// Answered by `Done` with a descriptor of the volume's folder.
    Folder,
    /// Makes all that has reached the daemon durable. Answered by `Waiting` if some of it is only in the spool.
    Settle,
    /// The same after a try to send the spool, if the volume has an object store. Answered by `Progress` until then,
    /// whose `bytes` are still to be sent, and whose `total` to be fetched.
    Send,
    /// Sends, and fetches what is new. Answered like `Send`, or by `Refused`.
    Sync,
    /// Answered by `Progress` as for `Send`, and then by `Done`, `Unchanged`, `Offline` or `Refused`.
    Offline(OfflineRequest),
    /// Gives the bits of the mount's new flags. If they are read-only, the reply comes when all is durable.
    Remount {
        flags: u32,
    },
    /// Answered by `Done`; then by `Ended` when the kernel lets go; then by the outcome of settling.
    Watch {
        /// Whether the daemon is to give up what it cannot store.
        #[serde(default)]
        force: bool,
    },
    /// Answered by `Progress`, with what is copied, and then by `Changed` or `Refused`.
    Store(StoreChange),
    /// Answered by `Keys` or `Refused`.
    Key(KeyRequest),
    /// Answered by `Check` until the check has ended, or by `Refused`. Hanging up stops the check.
    Check(check::Scope),
    /// Changes the setting, if one is given. Answered by `Deniable` or `Refused`.
    Deniable {
        setting: Option<bool>,
    },
    /// Forgets the device with that id or name, if one is given. Answered by `Devices` or `Refused`.
    Devices {
        forget: Option<String>,
    },
}

/// Keys are named by their fingerprints, and paths start at the top of the volume.
#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "key-request", rename_all = "kebab-case")]
pub enum KeyRequest {
    List,
    /// Answered first by `Done`. The keys then follow as bare bytes, so that no buffer ever holds one.
    Add {
        count: u16,
    },
    Remove {
        keys: Vec<[u8; 16]>,
    },
    Flush,
    Set {
        path: Vec<u8>,
        key: [u8; 16],
    },
    Get {
        path: Vec<u8>,
    },
}

/// Paths start at the top of the volume.
#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "offline-request", rename_all = "kebab-case")]
pub enum OfflineRequest {
    Add { path: Vec<u8> },
    Remove { path: Vec<u8> },
    List,
}

/// A [`Change`], as it is sent.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
pub enum StoreChange {
    Add { new: PathBuf, beside: Option<String> },
    Replace { old: String, new: PathBuf },
    Remove { old: String },
    Eject { store: String },
    Move { store: String, to: PathBuf },
}

impl StoreChange {
    pub fn new_store(&self) -> Option<&Path> {
        match self {
            Self::Add { new, .. } | Self::Replace { new, .. } => Some(new),
            Self::Remove { .. } | Self::Eject { .. } | Self::Move { .. } => None,
        }
    }
}

impl From<StoreChange> for Change {
    fn from(change: StoreChange) -> Self {
        match change {
            StoreChange::Add { new, beside } => Self::Add { new, beside },
            StoreChange::Replace { old, new } => Self::Replace { old, new },
            StoreChange::Remove { old } => Self::Remove { old },
            StoreChange::Eject { store } => Self::Eject { store },
            StoreChange::Move { store, to } => Self::Move { store, to },
        }
    }
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "reply", rename_all = "kebab-case")]
pub enum Reply {
    Done,
    Status(Box<Live>),
    Stats(Box<PlyStats>),
    Ended,
    /// All is stored, but a store that hangs may keep the daemon from exiting.
    Lingering,
    /// All is durable, but not all is in the store.
    Waiting(Waiting),
    /// There was nothing to do.
    Unchanged,
    /// Each path, with the bytes that the cache lacks of it, unless the path is gone.
    Offline {
        paths: Vec<(Vec<u8>, Option<u64>)>,
    },
    Progress {
        bytes: u64,
        /// 0 if it is not known.
        #[serde(default)]
        total: u64,
    },
    Changed {
        dropped: Vec<String>,
    },
    Keys {
        keys: Vec<String>,
    },
    Check(check::Event),
    Deniable {
        is_deniable: bool,
        /// The stores that have commits under `log/`.
        logs: Vec<String>,
    },
    /// All, or the one that was forgotten.
    Devices {
        devices: Vec<DeviceReport>,
    },
    Refused {
        message: String,
        hint: String,
    },
    Failed {
        message: String,
    },
}
