//! A systemd scope for the daemon.
//!
//! A process stays in the control group that it was born in, and systemd empties the group of a getty or a session when
//! that login ends. The daemon must serve the user's other logins too. A scope of the user's own manager would end with
//! that manager, so this is one of the system's, which only root can ask for.

use std::io::{Error, Result};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::process::{self, Account, within};
use crate::sessions::start_time;

/// Moves our child `process`, which runs as `user`, into a new scope. Without systemd there is nothing to leave.
pub fn adopt(process: u32, user: u32, timeout: Duration) -> Result<()> {
    // As sd_booted(3) tells it.
    if !Path::new("/run/systemd/system").is_dir() {
        return Ok(());
    }
    let (start, process) = (Instant::now(), process.to_string());
    let unit = format!("plyfs-{user}-{process}-{}.scope", start_time(&process).unwrap_or_default());
    let slice = format!("user-{user}.slice");
    let properties: [&[&str]; 7] = [
        &["Description", "s", "plyfs volume opened at login"],
        &["PIDs", "au", "1", &process],
        // The user's limits on memory and processes go on applying.
        &["Slice", "s", &slice],
        &["CollectMode", "s", "inactive-or-failed"],
        // At shutdown it stops after the sessions and before the stores go away, and has ten minutes to upload.
        &["Before", "as", "1", "systemd-user-sessions.service"],
        &["After", "as", "3", "local-fs.target", "remote-fs.target", "network.target"],
        &["TimeoutStopUSec", "t", "600000000"],
    ];
    let mut command = Command::new("/usr/bin/busctl");
    command.args(["call", "--system", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"]);
    command.args(["org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))"]);
    command.args([&unit, "fail", &properties.len().to_string()]).args(properties.concat()).arg("0");
    command.env_clear().stdin(Stdio::null()).stdout(Stdio::null());
    process::run(command, Account::ROOT, timeout, |_| ())?;

    // The call only queues a job.
    let groups = format!("/proc/{process}/cgroup");
    let is_moved = || Ok(std::fs::read_to_string(&groups)?.contains(&unit).then_some(()));
    within(timeout.saturating_sub(start.elapsed()), is_moved)
        .map_err(|error| Error::other(format!("systemd did not start {unit}: {error}")))
}
