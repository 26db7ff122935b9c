//! Whether the machine is about to sleep.
//!
//! Linux cannot freeze a program that is in a call to a FUSE mount. It freezes the daemon, so the call never ends and
//! the machine stays awake. The daemon gets no notice of that, so `plyfs-sleep.service` gives one a second before.

use std::path::Path;

use plyfs_core::{Error, Result};

/// It exists from then until the machine has woken.
const SIGN: &str = "/run/plyfs-sleep";

/// Gives an outage if no call may go on waiting for a server.
pub(super) fn allows_waiting() -> Result<()> {
    if Path::new(SIGN).exists() { Err(Error::outage("the machine is going to sleep")) } else { Ok(()) }
}
