//! `plyfs slot`.

use std::path::PathBuf;

use plyfs_volume::{SlotInfo, pins_folder};
use serde_json::{Value, json};

use crate::failure::Result;
use crate::identities::recipients;
use crate::opening::{reach, review, unlock};
use crate::output::{escape, note, print, print_json, size};
use crate::secrets::{KdfArgs, NewSecretArgs, SecretArgs};

/// A post-quantum public key has some 2,000 characters.
const RECIPIENT_WIDTH: usize = 100;

#[derive(clap::Subcommand)]
pub enum Slot {
    /// Show what opens a volume; only a URL needs the secret
    List(Common),
    /// Add a passphrase or a public key, and print its slot's id
    Add(Add),
    /// Remove a slot, unless it is the last of its key
    Remove {
        #[command(flatten)]
        common: Common,
        /// The slot's id, from `plyfs slot list`
        slot: String,
    },
    /// Print the volume's fingerprint, for use with --identity
    Fingerprint(Common),
}

#[derive(clap::Args)]
pub struct Common {
    /// The folder that holds plyfs.toml, or the URL of a store; it may be mounted
    volume: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    secret: SecretArgs,
}

#[derive(clap::Args)]
pub struct Add {
    #[command(flatten)]
    common: Common,
    /// An age or SSH public key, in the place of a new passphrase; may be repeated
    #[arg(long, value_name = "KEY", conflicts_with = "NewSecretArgs")]
    recipient: Vec<String>,
    /// A file with a public key on each line; may be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "NewSecretArgs")]
    recipients_file: Vec<PathBuf>,
    #[command(flatten)]
    new_secret: NewSecretArgs,
    #[command(flatten)]
    kdf: KdfArgs,
}

impl Slot {
    pub fn run(self) -> Result {
        match self {
            Self::List(common) => {
                let volume = reach(&common.volume, &common.secret)?;
                volume.notices().iter().for_each(note);
                let slots = volume.slots();
                common.report(
                    json!({ "slots": slots.iter().map(object).collect::<Vec<_>>() }),
                    slots.iter().map(line),
                )
            }
            Self::Add(add) => add.run(),
            Self::Remove { common, slot } => {
                let volume = reach(&common.volume, &common.secret)?;
                volume.check_slot_change(Some(&slot))?;
                unlock(&volume, &common.secret)?.remove_slot(&slot)?;
                note("removed the slot");
                note(super::passwd::REVOKES_NOTHING);
                review(&volume);
                common.report(json!({ "removed": slot.to_ascii_lowercase() }), [])
            }
            Self::Fingerprint(common) => {
                let fingerprint = unlock(&reach(&common.volume, &common.secret)?, &common.secret)?
                    .volume_fingerprint()?
                    .to_string();
                common.report(json!({ "fingerprint": fingerprint }), [fingerprint])
            }
        }
    }
}

impl Common {
    fn report(&self, json: Value, lines: impl IntoIterator<Item = String>) -> Result {
        if self.json {
            return print_json(&json);
        }
        print(&lines.into_iter().map(|line| escape(&line) + "\n").collect::<String>())
    }
}

impl Add {
    fn run(self) -> Result {
        let recipients = recipients(&self.recipient, &self.recipients_file)?;
        let volume = reach(&self.common.volume, &self.common.secret)?;
        volume.check_slot_change(None)?;
        let unlocked = unlock(&volume, &self.common.secret)?;
        let fingerprint = unlocked.volume_fingerprint()?.to_string();
        let ids = if recipients.is_empty() {
            vec![unlocked.add_passphrase(&self.new_secret.choose()?, self.kdf.cost())?]
        } else {
            // The pin goes first, so that a kill leaves no slot without it.
            if let Err(error) = unlocked.pin(pins_folder().as_deref()) {
                note(error.to_string());
            }
            let ids = unlocked.add_recipients(&recipients)?;
            note(format!(
                "on another machine, open the volume first with --volume-fingerprint {fingerprint}"
            ));
            ids
        };
        review(&volume);
        self.common.report(json!({ "added": ids, "fingerprint": fingerprint }), ids)
    }
}

pub fn line(slot: &SlotInfo) -> String {
    let detail = match (slot.cost.map(|cost| cost.parameters()), &slot.recipient) {
        (Some([memory, passes, _]), _) => format!("argon2id, {} × {passes}", size(u64::from(memory) << 10)),
        (_, Some(text)) if text.chars().count() > RECIPIENT_WIDTH => {
            text.chars().take(RECIPIENT_WIDTH - 1).chain(['…']).collect()
        }
        (_, text) => text.clone().unwrap_or_default(),
    };
    let key = slot.key.map_or("-".into(), |key| key.to_string());
    format!("{:8} {:10} {key:32} {detail}", slot.id, slot.kind.name()).trim_end().into()
}

fn object(slot: &SlotInfo) -> Value {
    let mut value =
        json!({ "id": slot.id, "kind": slot.kind.name(), "key": slot.key.map(|key| key.to_string()) });
    if let Some([memory, passes, lanes]) = slot.cost.map(|cost| cost.parameters()) {
        value["kdf"] = json!({ "name": "argon2id", "memory_kib": memory, "passes": passes, "lanes": lanes });
    }
    if let Some(recipient) = &slot.recipient {
        value["recipient"] = recipient.as_str().into();
    }
    value
}
