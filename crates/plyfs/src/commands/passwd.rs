//! `plyfs passwd`.

use std::path::PathBuf;

use plyfs_volume::Disputed;

use crate::failure::Result;
use crate::opening::{reach, review};
use crate::output::note;
use crate::secrets::{KdfArgs, NewSecretArgs, SecretArgs};

pub const REVOKES_NOTHING: &str = "this revokes nothing: whoever has had a passphrase may have kept the key, which does \
    not change. To shut them out, run `plyfs rekey`";

#[derive(clap::Args)]
pub struct Passwd {
    /// The folder that holds plyfs.toml, or the URL of a store; it may be mounted
    volume: PathBuf,
    /// What becomes of passphrases that are in only some of the volume file and its conflict copies
    #[arg(long, value_name = "HOW", ignore_case = true)]
    conflicts: Option<Conflicts>,
    #[command(flatten)]
    secret: SecretArgs,
    #[command(flatten)]
    new_secret: NewSecretArgs,
    #[command(flatten)]
    kdf: KdfArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Conflicts {
    /// They go on opening the volume
    Keep,
    /// They no longer do
    Drop,
}

impl Passwd {
    pub fn run(self) -> Result {
        let volume = reach(&self.volume, &self.secret)?;
        let disputed = self.conflicts.map(|conflicts| match conflicts {
            Conflicts::Keep => Disputed::Keep,
            Conflicts::Drop => Disputed::Drop,
        });
        volume.check_conflicts(disputed)?;
        let unlocked = volume.unlock(&self.secret.read("Current passphrase")?)?;
        match unlocked.change_passphrase(&self.new_secret.choose()?, self.kdf.cost(), disputed)? {
            0 if disputed == Some(Disputed::Drop) => note("added the passphrase, and dropped any in dispute"),
            0 => note("added the passphrase; any others still open the volume"),
            _ => note("changed the passphrase; the recovery key stays the same"),
        }
        note(REVOKES_NOTHING);
        review(&volume);
        Ok(())
    }
}
