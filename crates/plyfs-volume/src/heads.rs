//! The file of `--remember`: the newest commit that this machine has seen of each store, a line each.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use parking_lot::Mutex;
use plyfs_crypto::Fingerprint;
use plyfs_objects::Head;

use crate::fields::unhex;
use crate::paths::{real, replace_durably};
use crate::{Error, Result};

const TITLE: &str = "plyfs commits ";
const FORMAT: u64 = 1;
const MAX_SIZE: u64 = 1 << 20;

type Lines = BTreeMap<Fingerprint, Head>;

pub(crate) struct Heads {
    path: PathBuf,
    known: Mutex<Lines>,
}

/// A file that is missing or empty remembers nothing. Any other must be one of these, since it is overwritten.
fn load(path: &Path) -> Result<Lines> {
    let foreign = || {
        let message = format!("{} is not a file that plyfs remembers commits in", path.display());
        Error::refused(message, "name a file that does not exist yet")
    };
    let mut bytes = Vec::new();
    match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Ok(found) if !found.is_file() => return Err(foreign()),
        _ => drop(
            (File::open(path).and_then(|file| file.take(MAX_SIZE).read_to_end(&mut bytes)))
                .map_err(|error| Error::system("read", path, error))?,
        ),
    }
    let text = String::from_utf8_lossy(&bytes);
    let mut lines =
        text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
    let line = |line: &str| {
        let [key, number, hash] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        Some((Fingerprint(unhex(key)?), Head { number: number.parse().ok()?, hash: unhex(hash)? }))
    };
    let format = |title: &str| title.to_ascii_lowercase().strip_prefix(TITLE)?.parse().ok();
    match lines.next().map_or(Some(FORMAT), format) {
        Some(FORMAT) => lines.map(line).collect::<Option<_>>().ok_or_else(foreign),
        Some(format) if format > FORMAT => Err(Error::too_new(path, format)),
        _ => Err(foreign()),
    }
}

impl Heads {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).map_err(|error| Error::system("resolve", path, error))?;
        let path = real(&path);
        Ok(Self { known: Mutex::new(load(&path)?), path })
    }

    pub(crate) fn get(&self, key: Fingerprint) -> Option<Head> {
        self.known.lock().get(&key).copied()
    }

    /// Replaces the file durably, if any of `heads` is newer. Other mounts may keep their lines in it too.
    pub(crate) fn update(&self, heads: &[(Fingerprint, Head)]) -> Result<()> {
        let is_newer = |lines: &Lines, (key, head): &(Fingerprint, Head)| {
            lines.get(key).is_none_or(|known| known.number < head.number)
        };
        let mut known = self.known.lock();
        if !heads.iter().any(|head| is_newer(&known, head)) {
            return Ok(());
        }
        let failed = |error| Error::system("write", &self.path, error);
        let parent = self.path.parent().unwrap_or(&self.path);
        let folder = File::open(parent).map_err(failed)?;
        folder.lock().map_err(failed)?;
        let mut lines = load(&self.path)?;
        for head in heads {
            lines.extend(is_newer(&lines, head).then_some(*head));
        }
        let line =
            |(key, head): (_, &Head)| format!("{key} {} {}\n", head.number, HEXLOWER.encode(&head.hash));
        let text = format!("{TITLE}{FORMAT}\n{}", String::from_iter(lines.iter().map(line)));
        replace_durably(&self.path, text.as_bytes()).map_err(failed)?;
        *known = lines;
        Ok(())
    }
}
