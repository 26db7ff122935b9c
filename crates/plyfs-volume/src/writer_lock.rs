//! Keeping a device to one writer for each store of a volume that holds objects.
//!
//! An object store has no lock, since other devices and other volumes share it. A deniable volume may not make a file
//! here either. So a writer binds an abstract socket, which goes when its process does, and looks for those of others.
//! The name is a MAC, so it tells nobody else which volume or store is meant.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use data_encoding::HEXLOWER;
use plyfs_crypto::Key;

use crate::paths::real;
use crate::{Error, ErrorKind, Result};

const PREFIX: &str = "plyfs-writing/";

pub(crate) struct WriterLock {
    _socket: UnixDatagram,
}

impl WriterLock {
    /// Locks the store at a path or URL, which is in `folder` if it is on this machine. Of two that try at the same
    /// moment, both may fail.
    pub(crate) fn take(place: &Path, folder: Option<&Path>, key: &Key) -> Result<Self> {
        let store = folder.map_or_else(|| place.into(), real);
        let device = crate::state::folder().map(|folder| real(&folder)).unwrap_or_default();
        let name = |process: u32| {
            let parts = [store.as_os_str().as_bytes(), device.as_os_str().as_bytes(), &process.to_le_bytes()];
            let mac = key.mac("writer lock", &parts.join(&0));
            format!("{process}/{}", HEXLOWER.encode(&mac[..16]))
        };
        let own = std::process::id();
        let address = SocketAddr::from_abstract_name(format!("{PREFIX}{}", name(own)));
        let socket = address.and_then(|address| UnixDatagram::bind_addr(&address)).map_err(|error| {
            match error.kind() {
                io::ErrorKind::AddrInUse => in_use(place, own),
                _ => Error::system("lock", place, error),
            }
        })?;
        let sockets = std::fs::read("/proc/net/unix").unwrap_or_default();
        let rival = String::from_utf8_lossy(&sockets).lines().find_map(|line| {
            let found = line.split_once(" @")?.1.strip_prefix(PREFIX)?;
            let process = found.split_once('/')?.0.parse().ok()?;
            (process != own && found == name(process) && is_ours(process)).then_some(process)
        });
        rival.map_or(Ok(Self { _socket: socket }), |process| Err(in_use(place, process)))
    }
}

/// Another user could bind a name that a writer had before.
fn is_ours(process: u32) -> bool {
    let user = rustix::process::geteuid().as_raw();
    std::fs::metadata(format!("/proc/{process}")).is_ok_and(|found| found.uid() == user)
}

fn in_use(place: &Path, process: u32) -> Error {
    Error::new(
        ErrorKind::InUse { process: Some(process) },
        format!("{} is in use by process {process}", place.display()),
        "let that process finish, or mount the volume with --read-only",
    )
}
