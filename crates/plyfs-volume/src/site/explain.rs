//! Turns an error of the plies into one for the user.

use plyfs_core::Errno;

use super::Site;
use crate::{Error, ErrorKind};

pub(crate) const CHOOSE_HINT: &str = "they cannot be merged: `plyfs export` one side with the other's stores out of reach, and keep the other with `plyfs store prefer VOLUME STORE`";
const STALE_HINT: &str = "attach the newer store; stores that have diverged are merged by a writable mount or \
    `plyfs check --repair`. To use what is here anyway, add --degraded. To accept it for good, as after restoring a \
    backup, run `plyfs store prefer VOLUME STORE`";

impl Site {
    /// Adds the paths that the plies do not know, and the next step.
    pub(crate) fn explain(&self, verb: &str, error: &plyfs_core::Error) -> Error {
        let mut cause = error.to_string();
        for store in self.stack().top().stores() {
            let (name, path) = (&store.name, self.places().address(store).display().to_string());
            if ![":", " holds", " is", " has"].iter().any(|next| cause.contains(&format!("{path}{next}"))) {
                cause = cause.replace(&format!("`{name}`"), &format!("`{name}` at {path}"));
            }
        }
        let home = &self.places().name;
        let (kind, hint) = match error.errno() {
            // NFS gives a bare one.
            Errno::STALE if error.message().is_some() => (ErrorKind::Stale, STALE_HINT),
            Errno::UCLEAN if self.stack().needs_upgrade() => (ErrorKind::Diverged, CHOOSE_HINT),
            Errno::UCLEAN => (
                ErrorKind::Diverged,
                "choose one with `plyfs store prefer VOLUME STORE`, which keeps the other's files as conflict copies",
            ),
            Errno::NODEV if self.stack().has_urls() => (
                ErrorKind::TooFewStores,
                "check the network, credentials or disks of the stores that are missing",
            ),
            Errno::PROTO => (ErrorKind::TooNew, "upgrade to a newer plyfs"),
            Errno::NODEV => (ErrorKind::TooFewStores, "attach the disks of the stores that are missing"),
            _ => return Error::system(verb, home, cause),
        };
        Error::new(kind, format!("cannot {verb} {}: {cause}", home.display()), hint)
    }
}
