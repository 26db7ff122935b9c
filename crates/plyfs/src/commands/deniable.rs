//! `plyfs deniable`.

use std::path::{Path, PathBuf};

use crate::control::{Reply, Request};
use crate::failure::Result;
use crate::mounts::{self, Mounted};
use crate::opening::{reach, review, unlock};
use crate::output::{note, print, quoted, tell};
use crate::secrets::SecretArgs;

const MEANING: &str =
    "it leaves nothing on the local disk, so it does not work offline, and does not notice a rollback";
const KEPT: &str =
    "each device remembers its state, and keeps an encrypted cache and spool of a remote store";

#[derive(clap::Args)]
pub struct Deniable {
    /// The folder that holds plyfs.toml, the URL of a store, or where the volume is mounted
    volume: PathBuf,
    /// The new setting; if left out, the present one is printed
    #[arg(ignore_case = true)]
    setting: Option<Setting>,
    #[command(flatten)]
    secret: SecretArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Setting {
    /// Leave nothing on the local disk, and remove what this device has kept
    On,
    /// Keep a cache, a spool for offline work, and a memory of the volume's state
    Off,
}

impl Deniable {
    pub fn run(self) -> Result {
        let setting = self.setting.map(|setting| setting == Setting::On);
        if let Some(mounted) = mounts::clear_dead(&self.volume)? {
            return by_daemons(&[mounted], setting);
        }
        let volume = reach(&self.volume, &self.secret)?;
        let unlocked = unlock(&volume, &self.secret)?;
        let Some(is_deniable) = setting else { return show(volume.is_deniable()) };
        let mut mounts = mounts::all()?;
        mounts.retain(|mounted| mounted.serves(&volume.id()));
        if !mounts.is_empty() {
            return by_daemons(&mounts, setting);
        }
        let traces = unlocked.set_deniable(is_deniable)?;
        tell_outcome(is_deniable, &traces.logs);
        if traces.has_unsent {
            tell("warning", "this device keeps changes that the store has not taken yet");
            tell("hint", &format!("`plyfs sync {}` sends them, and then removes them", quoted(&self.volume)));
        }
        review(&volume);
        Ok(())
    }
}

/// The kind of a volume, `why` it is deniable, what that means, and the command that changes it.
pub fn describe(is_deniable: bool, why: &str, volume: &Path) -> String {
    let (kind, other) = if is_deniable {
        (format!("deniable{why}: {MEANING}"), "off")
    } else {
        (format!("not deniable: {KEPT}"), "on")
    };
    format!("{kind}; `plyfs deniable {} {other}` changes that", quoted(volume))
}

/// Each daemon is told, since it is the one that removes what it keeps.
fn by_daemons(mounts: &[Mounted], setting: Option<bool>) -> Result {
    let verb = "reach the volume's setting";
    for (index, mounted) in mounts.iter().enumerate() {
        let Reply::Deniable { is_deniable, logs } = mounted.ask(&Request::Deniable { setting }, verb)? else {
            return Err(mounted.in_the_way(verb));
        };
        if setting.is_none() {
            return show(is_deniable);
        }
        if index == 0 {
            tell_outcome(is_deniable, &logs);
        }
        let until = if is_deniable { "what it keeps is removed when it ends" } else { "mount again" };
        note(format!("the mount on {} goes on as it began; {until}", mounted.mountpoint.display()));
    }
    Ok(())
}

fn show(is_deniable: bool) -> Result {
    print(if is_deniable { "on\n" } else { "off\n" })
}

fn tell_outcome(is_deniable: bool, logs: &[impl std::fmt::Display]) {
    if !is_deniable {
        return note(format!("the volume is not deniable: {KEPT}"));
    }
    note(format!("the volume is deniable: {MEANING}"));
    note("each other device removes what it has kept when it next uses the volume");
    for url in logs {
        let shown =
            "which show that the store is in use; a volume that has its commits there keeps them there";
        tell("warning", &format!("{url} has objects under log/, {shown}"));
    }
}
