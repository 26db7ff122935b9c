//! `plyfs share` and `plyfs receive`.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use plyfs_core::Access;
use plyfs_volume::{Grant, Sharing};
use serde_json::json;

use crate::control::{Reply, Request};
use crate::failure::{Context, Failure, Result};
use crate::identities::{read_file, recipients};
use crate::mounts::Mounted;
use crate::offline::stream;
use crate::opening::{OpenArgs, Opening, reach, unlock, warn_of_stores};
use crate::output::{print, print_json, put_name, shown, written};
use crate::report::PlyReport;
use crate::secrets::SecretArgs;

#[derive(clap::Args)]
#[command(
    override_usage = "plyfs share <VOLUME> <PATH> --to <RECIPIENT>... -o <GRANT> [OPTIONS]",
    after_help = "It prints the path of the stored file. Send that file and the grant to those who will run `plyfs receive`."
)]
pub struct Share {
    /// The folder that holds plyfs.toml, or the URL of a store; it may be mounted
    volume: PathBuf,
    /// A file, from the top of the volume
    path: PathBuf,
    /// The age or SSH public keys that may read it
    #[arg(long, value_name = "RECIPIENT", num_args = 1.., required_unless_present = "recipients_file")]
    to: Vec<String>,
    /// A file with a public key on each line; may be repeated
    #[arg(long, value_name = "FILE")]
    recipients_file: Vec<PathBuf>,
    /// Write the grant to this new file
    #[arg(long, short, value_name = "GRANT")]
    output: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    secret: OpenArgs,
}

#[derive(clap::Args)]
#[command(mut_arg("identity", |arg| arg.required(true)), mut_arg("volume_fingerprint", |arg| arg.hide(true)))]
pub struct Receive {
    /// The grant that `plyfs share` wrote
    grant: PathBuf,
    /// A copy of the stored file that it named
    stored_file: PathBuf,
    #[command(flatten)]
    secret: SecretArgs,
}

impl Share {
    pub fn run(self) -> Result {
        let recipients = recipients(&self.to, &self.recipients_file)?;
        let (what, hint) = (format!("cannot write {}", self.output.display()), "choose another --output");
        if self.output.symlink_metadata().is_ok() {
            return Err(Failure::new(format!("{what}: it exists"), hint));
        }
        let (stored, grant) =
            match Opening::try_begin(&self.volume, &self.secret, Access::Read, Sharing::WithReaders)? {
                Ok(Opening { volume, claim, .. }) => {
                    volume.check_share(&self.path)?;
                    let unlocked = unlock(&volume, &self.secret)?;
                    let assembly = claim.assemble(&unlocked)?;
                    warn_of_stores(&assembly);
                    unlocked.share(&self.path, &assembly.lagging().into_keys().collect::<Vec<_>>())?
                }
                Err(mounted) => {
                    let volume = reach(&self.volume, &self.secret)?;
                    volume.check_share(&self.path)?;
                    if mounted.mountpoint == volume.path() {
                        return Err(mounted.in_the_way("show a stored file"));
                    }
                    let unlocked = unlock(&volume, &self.secret)?;
                    unlocked.share(&self.path, &lagging(&settle(&mounted)?))?
                }
            };
        let text = grant.wrap(&recipients)?;
        let mut file = File::create_new(&self.output).or_fail(&what, hint)?;
        let saved = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
        saved.inspect_err(|_| drop(fs::remove_file(&self.output))).or_fail(&what, hint)?;
        if self.json {
            let mut report = json!({});
            put_name(&mut report, "stored_file", &stored);
            print_json(&report)
        } else if io::stdout().is_terminal() {
            print(&(shown(&stored) + "\n"))
        } else {
            written(io::stdout().write_all(&[stored.as_os_str().as_bytes(), b"\n"].concat()))
        }
    }
}

/// Has the daemon store and seal all it has, and gives the state of its stack.
fn settle(mounted: &Mounted) -> Result<PlyReport> {
    if let Some(mut client) = mounted.client()
        && let Ok(Reply::Done) = client.ask(&Request::Settle, None)
        && let Ok(Reply::Status(live)) = client.ask(&Request::Status, None)
    {
        return Ok(live.stack);
    }
    Err(mounted.in_the_way("share a file"))
}

fn lagging(ply: &PlyReport) -> Vec<String> {
    ply.lag.iter().map(|_| ply.name.clone()).chain(ply.over.iter().flat_map(lagging)).collect()
}

impl Receive {
    pub fn run(self) -> Result {
        let text = read_file(&self.grant, Grant::MAX_LEN)?;
        let identity = self.secret.identity()?.expect("the parser requires it");
        let file =
            Grant::open(&text, &self.grant.display().to_string(), &identity)?.read(&self.stored_file)?;
        let what =
            format!("{} is damaged or cut short, so the output is incomplete", self.stored_file.display());
        stream(&*file, &what, "ask for the stored file again")
    }
}
