//! The flags that say where secrets come from, and the one secret that is shown.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use parking_lot::Mutex;
use plyfs_volume::{Cost, Identity, RecoveryKey, Secret, pins_folder};
use zeroize::Zeroizing;

use crate::failure::{Context, Failure, Result};
use crate::identities::{self, Console};
use crate::lines::Source;
use crate::output::note;

/// Sets these flags apart from a command's own in its help.
const HEADING: &str = "Secrets (by default, asked for or read from standard input)";

#[derive(Args)]
pub struct SecretArgs {
    /// Take the passphrase or recovery key from the first line of this file
    #[arg(long, value_name = "FILE", conflicts_with = "passphrase_command", help_heading = HEADING)]
    passphrase_file: Option<PathBuf>,
    /// Take it from the first line that this shell command prints
    #[arg(long, value_name = "CMD", help_heading = HEADING)]
    passphrase_command: Option<String>,
    /// Use this age identity or SSH private key; the passphrase, if it asks for one, is its own
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    identity: Option<PathBuf>,
    /// With --identity: accept only the volume with this fingerprint, and pin it
    #[arg(long, value_name = "HEX", requires = "identity", help_heading = HEADING)]
    volume_fingerprint: Option<String>,
    /// What has been read ahead, since standard input gives it only once.
    #[arg(skip)]
    held: Mutex<Option<Secret>>,
}

#[derive(Args)]
pub struct NewSecretArgs {
    /// Take the new passphrase from the first line of this file
    #[arg(long, value_name = "FILE", conflicts_with = "new_passphrase_command", help_heading = HEADING)]
    new_passphrase_file: Option<PathBuf>,
    /// Take it from the first line that this shell command prints
    #[arg(long, value_name = "CMD", help_heading = HEADING)]
    new_passphrase_command: Option<String>,
}

// A second secret that the volume already has. A doc comment would become the help of its commands.
#[derive(Args)]
pub struct OtherSecretArgs {
    #[command(flatten)]
    new: NewSecretArgs,
    /// Open the other key with this age identity or SSH private key
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    new_identity: Option<PathBuf>,
}

#[derive(Args)]
pub struct FromSecretArgs {
    /// Take the other volume's passphrase from the first line of this file
    #[arg(long, value_name = "FILE", requires = "from", conflicts_with = "from_passphrase_command", help_heading = HEADING)]
    from_passphrase_file: Option<PathBuf>,
    /// Take it from the first line that this shell command prints
    #[arg(long, value_name = "CMD", requires = "from", help_heading = HEADING)]
    from_passphrase_command: Option<String>,
}

#[derive(Args)]
pub struct KdfArgs {
    /// What one guess at the passphrase costs
    #[arg(long, value_enum, default_value = "standard", ignore_case = true, help_heading = HEADING)]
    kdf: Kdf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kdf {
    /// About a second, in 256 MiB
    Standard,
    /// Next to nothing: for tests only
    Cheap,
}

impl KdfArgs {
    pub fn cost(&self) -> Cost {
        match self.kdf {
            Kdf::Standard => Cost::STANDARD,
            Kdf::Cheap => Cost::CHEAP,
        }
    }
}

impl SecretArgs {
    fn source(&self) -> Source<'_> {
        Source {
            file: self.passphrase_file.as_deref(),
            command: self.passphrase_command.as_deref(),
            flag: "--",
        }
    }

    /// A secret that the volume already has.
    pub fn read(&self, prompt: &str) -> Result<Secret> {
        if let Some(secret) = self.held.lock().take() {
            return Ok(secret);
        }
        self.identity()?.map_or_else(|| self.source().read(prompt), |identity| Ok(identity.into()))
    }

    /// The same, and the next [`read`](Self::read) gives it again.
    pub fn peek(&self, prompt: &str) -> Result<Secret> {
        let secret = self.read(prompt)?;
        Ok(self.held.lock().insert(secret).clone())
    }

    /// Has the next [`read`](Self::read) give this one.
    pub fn hold(&self, secret: Secret) {
        *self.held.lock() = Some(secret);
    }

    pub fn identity(&self) -> Result<Option<Identity>> {
        let Some(path) = &self.identity else { return Ok(None) };
        let identity = identity(path, &self.source())?;
        Ok(Some(match &self.volume_fingerprint {
            Some(fingerprint) => identity.expecting(fingerprint)?,
            None => identity,
        }))
    }

    /// A volume's first passphrase.
    pub fn choose(&self) -> Result<Secret> {
        if self.identity.is_some() {
            let hint = "a public key is added with `plyfs slot add --recipient`";
            return Err(Failure::usage("this sets a passphrase, so --identity does not apply", hint));
        }
        self.source().choose()
    }
}

impl NewSecretArgs {
    fn source(&self) -> Source<'_> {
        let (file, command) = (self.new_passphrase_file.as_deref(), self.new_passphrase_command.as_deref());
        Source { file, command, flag: "--new-" }
    }

    pub fn choose(&self) -> Result<Secret> {
        self.source().choose()
    }

    /// One that has been chosen before.
    pub fn read(&self, prompt: &str) -> Result<Secret> {
        self.source().read(prompt)
    }

    /// Whether it can be had without asking.
    pub fn is_given(&self) -> bool {
        self.new_passphrase_file.is_some() || self.new_passphrase_command.is_some()
    }
}

impl OtherSecretArgs {
    pub fn read(&self, prompt: &str) -> Result<Secret> {
        let source = self.new.source();
        match &self.new_identity {
            Some(path) => Ok(identity(path, &source)?.into()),
            None => source.read(prompt),
        }
    }
}

impl FromSecretArgs {
    fn source(&self) -> Source<'_> {
        let (file, command) = (self.from_passphrase_file.as_deref(), self.from_passphrase_command.as_deref());
        Source { file, command, flag: "--from-" }
    }

    /// The passphrase or the recovery key of another plyfs volume.
    pub fn secret(&self, prompt: &str) -> Result<Secret> {
        self.source().read(prompt)
    }

    /// Another program's passphrase: the bytes of the line, with nothing cleaned.
    pub fn read(&self, prompt: &str) -> Result<Zeroizing<Vec<u8>>> {
        let source = self.source();
        let (origin, mut line) = source.line(prompt)?;
        line.pop_if(|last| *last == b'\n');
        if line.is_empty() {
            return Err(Failure::new(format!("{origin}: the {prompt} is empty"), source.hint()));
        }
        Ok(line)
    }
}

fn identity(path: &Path, source: &Source<'_>) -> Result<Identity> {
    let console = Console { file: source.file.map(Into::into), command: source.command.map(Into::into) };
    Ok(identities::identity(path, console)?.pinning(pins_folder()))
}

/// The key goes first, so that no volume exists whose recovery key was never shown.
pub fn show_recovery_key(key: &RecoveryKey, create: impl FnOnce() -> plyfs_volume::Result<()>) -> Result {
    let (above, below) =
        if io::stdout().is_terminal() { ("\nYour recovery key:\n\n  ", "\n") } else { ("", "") };
    writeln!(io::stdout(), "{above}{}{below}", *key.expose())
        .or_fail("cannot print the recovery key", "no volume was made; check where standard output goes")?;
    create()?;
    note("keep the recovery key somewhere safe: it opens the volume by itself");
    note("without it or the passphrase, nobody can get the files back");
    Ok(())
}
