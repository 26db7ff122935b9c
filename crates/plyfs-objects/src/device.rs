//! Who a writer is, and whether it still lives.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use plyfs_core::{Result, Time};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// What a writer tells of itself in its first commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Device {
    /// The same for all writers that share a state folder.
    pub id: u64,
    /// The name of its machine.
    pub name: String,
    /// Whether it keeps nothing between mounts, and so needs nothing once it has ended.
    pub is_transient: bool,
    /// Changes each time its machine starts.
    pub boot: u64,
    /// Its network namespace, outside of which its beacon does not show.
    pub(crate) network: u64,
    pub(crate) process: u32,
}

/// A device that has had a tree open for writing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its [`Device::id`].
    pub id: u64,
    /// Its [`Device::name`].
    pub name: String,
    /// When it last made a commit, by its own clock.
    pub last_seen: Time,
    /// Whether it has yet to close the tree.
    pub is_mounted: bool,
    /// Whether packs are kept for it.
    pub is_counted: bool,
    /// Whether it is the one that asks.
    pub is_this: bool,
}

fn digest(parts: &[&[u8]]) -> u64 {
    let hash = Sha256::digest(parts.join(&0));
    u64::from_le_bytes(std::array::from_fn(|index| hash[index]))
}

impl Device {
    /// This process, with the state folder in which it remembers volumes, if it has one.
    pub fn here(state: Option<&Path>) -> Self {
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        // A host's name may change with the network that it is in.
        let machine = std::fs::read("/etc/machine-id").ok().filter(|id| !id.trim_ascii().is_empty());
        let user = rustix::process::geteuid().as_raw().to_le_bytes();
        let folder = state.map_or(&[][..], |state| state.as_os_str().as_bytes());
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id");
        Self {
            id: digest(&[machine.as_deref().unwrap_or(name.as_bytes()), &user, folder]),
            name,
            is_transient: state.is_none(),
            boot: boot.map_or_else(|_| rand::random(), |boot| digest(&[&boot])),
            network: std::fs::metadata("/proc/self/ns/net").map_or(0, |namespace| namespace.ino()),
            process: std::process::id(),
        }
    }

    /// Whether `writer`, which runs as `other`, lives. `None` if that cannot be told from here.
    pub(crate) fn sees_alive(&self, other: &Self, writer: u64) -> Option<bool> {
        ((self.boot, self.network) == (other.boot, other.network)).then(|| has_beacon(writer))
    }

    pub(crate) fn describe(&self) -> String {
        format!("process {} on {}", self.process, self.name.escape_debug())
    }
}

impl Default for Device {
    fn default() -> Self {
        Self::here(None)
    }
}

fn address(writer: u64) -> std::io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("plyfs-writer-{writer:014x}"))
}

/// While this is held, other processes of this machine can tell that the writer lives. No file is made.
pub(crate) fn beacon(writer: u64) -> Result<UnixDatagram> {
    Ok(UnixDatagram::bind_addr(&address(writer)?)?)
}

pub(crate) fn has_beacon(writer: u64) -> bool {
    let connect = || UnixDatagram::unbound()?.connect_addr(&address(writer)?);
    // Running out of descriptors must not make a writer pass for dead.
    !connect().is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
}
