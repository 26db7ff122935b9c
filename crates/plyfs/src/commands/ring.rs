//! The `plyfs key` commands that speak to a mount.

use std::path::PathBuf;

use plyfs_volume::{Fingerprint, Key, Volume};
use serde_json::json;

use super::key::fingerprint;
use super::place::Place;
use crate::control::{KeyRequest, Reply, Request};
use crate::failure::{Context, Failure, Result};
use crate::opening::{reach, unlock};
use crate::output::{escape, print, print_json, put_name, shown};
use crate::secrets::SecretArgs;

const LOST_HINT: &str = "`plyfs status` shows how the mount is doing";

#[derive(clap::Subcommand)]
pub enum Ring {
    /// Give a mount a key and its chain, and print their fingerprints
    Add {
        /// The mount point
        dir: PathBuf,
        #[command(flatten)]
        secret: SecretArgs,
    },
    /// Take a key and its chain from a mount, and print their fingerprints
    Remove {
        /// The mount point
        dir: PathBuf,
        /// Take just this key, with no passphrase
        #[arg(value_parser = fingerprint, conflicts_with = "SecretArgs")]
        fingerprint: Option<Fingerprint>,
        #[command(flatten)]
        secret: SecretArgs,
    },
    /// Take every key from a mount, which leaves it locked
    Flush {
        /// The mount point
        dir: PathBuf,
    },
    /// Print the fingerprints of a mount's keys, in its order
    List {
        /// The mount point
        dir: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Put a folder, and its new entries, under the passphrase's key
    Set {
        /// A folder in a mount
        path: PathBuf,
        #[command(flatten)]
        secret: SecretArgs,
    },
    /// Print the fingerprint of an entry's key, or `plain`, or `locked`
    Get {
        /// Entries in a mount
        #[arg(required = true)]
        path: Vec<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Ring {
    pub fn run(self) -> Result {
        let keys = match self {
            Self::Add { dir, secret } => {
                let mut place = Place::find(&dir, "add a key to", true)?;
                let keys = place.keys(&secret)?;
                place.ask(KeyRequest::Add { count: keys.len().try_into().unwrap_or(u16::MAX) }, &keys)?
            }
            Self::Remove { dir, fingerprint, secret } => {
                let mut place = Place::find(&dir, "remove a key from", true)?;
                let keys = match fingerprint {
                    Some(key) => vec![key],
                    None => place.keys(&secret)?.iter().map(Key::fingerprint).collect(),
                };
                let removed =
                    place.ask(KeyRequest::Remove { keys: keys.iter().map(|key| key.0).collect() }, &[])?;
                if removed.is_empty() {
                    let message = format!("{}: it does not have the key {}", place.what, keys[0]);
                    return Err(Failure::new(message, "`plyfs key list` shows those that it has"));
                }
                removed
            }
            Self::Flush { dir } => {
                Place::find(&dir, "remove the keys of", true)?.ask(KeyRequest::Flush, &[])?
            }
            Self::List { dir, json } => {
                match Place::find(&dir, "list the keys of", true)?.ask(KeyRequest::List, &[])? {
                    keys if json => return print_json(&json!({"keys": keys})),
                    keys => keys,
                }
            }
            Self::Set { path, secret } => {
                let mut place = Place::find(&path, "set the key of", true)?;
                let key = place.keys(&secret)?[0].fingerprint().0;
                place.ask(KeyRequest::Set { path: place.inner.clone(), key }, &[])?
            }
            Self::Get { path, json } => return get(&path, json),
        };
        print(&keys.iter().map(|key| escape(key) + "\n").collect::<String>())
    }
}

fn get(paths: &[PathBuf], json: bool) -> Result {
    let mut entries = Vec::new();
    for path in paths {
        let mut place = Place::find(path, "get the key of", false)?;
        let key = place.ask(KeyRequest::Get { path: place.inner.clone() }, &[])?.concat();
        match paths {
            _ if json => {
                let mut entry = json!({"key": key});
                put_name(&mut entry, "path", path);
                entries.push(entry);
            }
            [_] => print(&(escape(&key) + "\n"))?,
            _ => print(&format!("{:32}  {}\n", escape(&key), shown(path)))?,
        }
    }
    if json { print_json(&json!({"entries": entries})) } else { Ok(()) }
}

impl Place {
    /// Asks for the secret, and follows its chain.
    fn keys(&mut self, secret: &SecretArgs) -> Result<Vec<Key>> {
        let path = &self.mounted.volume;
        let volume = match plyfs_volume::parse_url(path)? {
            // The owner has chosen that URL, and it would be sent this user's credentials.
            Some(_) if self.mounted.owner != rustix::process::geteuid().as_raw() => {
                let message = format!("{}: it is another user's mount of a URL", self.what);
                return Err(Failure::new(message, "run this as that user"));
            }
            Some(_) => reach(path, secret)?,
            None => Volume::open_covered(self.client.folder().or_fail(&self.what, LOST_HINT)?, path.clone())?,
        };
        volume.stack().need_keyring("change its keys")?;
        Ok(unlock(&volume, secret)?.keys())
    }

    fn ask(&mut self, request: KeyRequest, keys: &[Key]) -> Result<Vec<String>> {
        let mut reply = self.client.ask(&Request::Key(request), None);
        if let Ok(Reply::Done) = reply {
            reply = self.client.send_keys(keys);
        }
        match reply.or_fail(&self.what, LOST_HINT)? {
            Reply::Keys { keys } => Ok(keys),
            Reply::Refused { message, hint } => Err(Failure::new(format!("{}: {message}", self.what), hint)),
            _ => {
                Err(Failure::new(format!("{}: the daemon gave another answer", self.what), "mount it again"))
            }
        }
    }
}
