//! The lease: an object that says who writes.

use std::os::unix::fs::MetadataExt;

use plyfs_core::{Errno, Error, Result, Time};
use serde::Deserialize;

use crate::device::has_beacon;
use crate::history::{decode, with_damage};
use crate::vault::{Label, Vault};

#[derive(Default, Deserialize)]
pub struct Lease {
    session: u64,
    /// In seconds since 1970. It is 0 once the writer has gone, if it has left something to tidy.
    expiry: i64,
    host: String,
    machine: String,
    process: u32,
    /// Its beacon shows only within this network namespace, whose number holds for this boot.
    boot: String,
    network: u64,
}

impl Lease {
    /// What a writer in this process would have said of its place.
    fn here() -> Self {
        Self {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            machine: std::fs::read_to_string("/etc/machine-id").unwrap_or_default(),
            boot: std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
            network: std::fs::metadata("/proc/self/ns/net").map_or(0, |namespace| namespace.ino()),
            ..Self::default()
        }
    }

    /// A damaged one counts as expired.
    pub fn read(vault: &Vault) -> Result<Option<Self>> {
        let read = vault.get(Label::Lease).and_then(|body| body.map(|body| decode(&body)).transpose());
        Ok(with_damage(read)?.unwrap_or_else(|_| Some(Self::default())))
    }

    /// `EBUSY` unless its writer is known to be gone.
    pub fn check_free(&self) -> Result<()> {
        let (own, left) = (Self::here(), self.expiry.saturating_sub(Time::now().seconds));
        let is_walled_off = self.boot == own.boot && self.network != own.network;
        let is_local = (&self.host, &self.machine) == (&own.host, &own.machine) && !is_walled_off;
        let wait = match is_local {
            true if has_beacon(self.session) => String::new(),
            false if left > 0 => format!("; if that has died, its lease ends in {left} s"),
            _ => return Ok(()),
        };
        let holder = format!("process {} on {}", self.process, self.host.escape_debug());
        Err(Error::new(Errno::BUSY, format!("{holder} is writing to it with an older plyfs{wait}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::beacon;
    use crate::vault::random_id;

    #[test]
    fn a_silent_beacon_counts_only_where_it_could_be_heard() {
        let here = || Lease { session: random_id(), expiry: Time::now().seconds + 300, ..Lease::here() };
        let (network, living) = (here().network + 1, here());
        let _beacon = beacon(living.session).unwrap();
        assert!(living.check_free().is_err_and(|error| error.is(Errno::BUSY)));
        assert!(here().check_free().is_ok());
        assert!(Lease { boot: "an earlier one".into(), network, ..here() }.check_free().is_ok());
        for elsewhere in [Lease { network, ..here() }, Lease { host: "other/".into(), ..here() }] {
            assert!(elsewhere.check_free().is_err_and(|error| error.to_string().contains("lease ends in")));
            assert!(Lease { expiry: 1, ..elsewhere }.check_free().is_ok());
        }
    }
}
