//! Set-id bits, devices and file capabilities: what a copy made by root lends root's powers through.
//!
//! A folder store authenticates no mode, owner or kind, and neither does gocryptfs. So whoever can write to the store
//! can plant a device, make any file set-id, or let everyone run one that has capabilities.

use plyfs_core::Kind;

#[derive(Clone, Copy, clap::Args)]
pub struct Privileges {
    /// As root, trust the set-id bits, devices and file capabilities in a folder store, which anyone who can write to
    /// it can plant
    #[arg(long)]
    keep_privileges: bool,
}

impl Privileges {
    /// Whether to leave them out of the copy of a source that does not authenticate them.
    pub fn are_left_out(self) -> bool {
        !self.keep_privileges && rustix::process::geteuid().is_root()
    }
}

pub fn is_device(kind: Kind) -> bool {
    matches!(kind, Kind::CharDevice | Kind::BlockDevice)
}
