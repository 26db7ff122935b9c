//! A user's sessions: one empty file each, in a folder that only root can reach.
//!
//! A file is named for the process that holds the session, with its start time, since ids are used again. So a
//! session that was killed stops counting by itself.

use std::fs::{self, DirBuilder, File};
use std::io::Result;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use crate::process::within;

pub struct Sessions(PathBuf);

impl Sessions {
    pub fn of(user: u32) -> Result<Self> {
        let folder = PathBuf::from(format!("/run/pam_plyfs/{user}"));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        Ok(Self(folder))
    }

    /// `handle` tells the sessions of one process apart.
    pub fn record(&self, handle: usize) -> Result<PathBuf> {
        let process = std::process::id().to_string();
        let start = start_time(&process).ok_or_else(|| std::io::Error::other("cannot read /proc"))?;
        let path = self.0.join(format!("{process}-{start}-{handle:x}"));
        File::create(&path).map(|_| path)
    }

    /// Keeps a login and a logout from overtaking each other, until the file is dropped.
    pub fn lock(&self, timeout: Duration) -> Result<File> {
        let folder = File::open(&self.0)?;
        within(timeout, || Ok(folder.try_lock().ok()))?;
        Ok(folder)
    }

    /// Removes the records of the dead on its way.
    pub fn any_alive(&self) -> Result<bool> {
        for entry in self.0.read_dir()? {
            let name = entry?.file_name();
            if let [process, start, _] = name.to_string_lossy().split('-').collect::<Vec<_>>()[..]
                && start_time(process).as_deref() == Some(start)
            {
                return Ok(true);
            }
            let _ = fs::remove_file(self.0.join(name));
        }
        Ok(false)
    }
}

/// Field 22 of proc_pid_stat(5), unless the process has ended. The name before the fields may hold anything.
pub fn start_time(process: &str) -> Option<String> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    fields.nth(18).map(Into::into)
}
