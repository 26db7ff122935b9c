//! A file that remembers commits: for each store, the newest that was seen of each writer, a line each.
//!
//! It is the file of `--remember`, or one in the state folder. Several processes may share it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use plyfs_crypto::Fingerprint;
use plyfs_objects::Head;

use crate::fields::unhex;
use crate::paths::{real, replace_durably};
use crate::{Error, ErrorKind, Result};

const TITLE: &str = "plyfs commits ";
/// Format 1 has no writer in its lines.
const FORMAT: u64 = 2;
const MAX_SIZE: u64 = 16 << 20;

type Lines = BTreeMap<(Fingerprint, u64), Head>;

#[derive(Clone)]
pub(crate) struct Heads {
    path: PathBuf,
    /// Whether it is in the state folder. Lines are appended there, so a power cut may leave half of one.
    is_own: bool,
}

fn line(key: Fingerprint, head: &Head) -> String {
    format!("{key} {:016x} {} {}\n", head.writer, head.number, HEXLOWER.encode(&head.hash))
}

fn parse_line(line: &str) -> Option<(Fingerprint, Head)> {
    let (key, writer, number, hash) = match line.split_whitespace().collect::<Vec<_>>()[..] {
        [key, number, hash] => (key, 0, number, hash),
        [key, writer, number, hash] => (key, u64::from_be_bytes(unhex(writer)?), number, hash),
        _ => return None,
    };
    Some((Fingerprint(unhex(key)?), Head { writer, number: number.parse().ok()?, hash: unhex(hash)? }))
}

fn keep_newer(lines: &mut Lines, key: Fingerprint, head: Head) {
    let known = lines.entry((key, head.writer)).or_insert(head);
    *known = if known.number < head.number { head } else { *known };
}

impl Heads {
    /// The file that the user has named. It is read now, so that a wrong one is refused early.
    pub(crate) fn named(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).map_err(|error| Error::system("resolve", path, error))?;
        let heads = Self { path: real(&path), is_own: false };
        heads.load().map(|_| heads)
    }

    pub(crate) fn own(path: PathBuf) -> Self {
        Self { path, is_own: true }
    }

    /// A file that is missing or empty remembers nothing. Any other must be one of these, since it is overwritten.
    fn load(&self) -> Result<Lines> {
        let path = &self.path;
        let foreign = || {
            let message = format!("{} is not a file that plyfs remembers commits in", path.display());
            let hint = if self.is_own { "delete it" } else { "name a file that does not exist yet" };
            Error::refused(message, hint)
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
        let mut rows =
            text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|row| !row.is_empty());
        let format = |title: &str| title.to_ascii_lowercase().strip_prefix(TITLE)?.parse().ok();
        match rows.next().map_or(Some(FORMAT), format) {
            Some(1..=FORMAT) => {}
            Some(format @ 1..) => {
                let message =
                    format!("{} is of format {format}, and this plyfs reads {FORMAT}", path.display());
                return Err(Error::new(ErrorKind::TooNew, message, "upgrade to a newer plyfs"));
            }
            _ => return Err(foreign()),
        }
        let mut lines = Lines::new();
        for row in rows {
            match parse_line(row) {
                Some((key, head)) => keep_newer(&mut lines, key, head),
                None if self.is_own => {}
                None => return Err(foreign()),
            }
        }
        Ok(lines)
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::system("write", &self.path, error)
    }

    fn lock(&self) -> io::Result<File> {
        let folder = File::open(self.path.parent().unwrap_or(&self.path))?;
        folder.lock().map(|()| folder)
    }

    pub(crate) fn get(&self, key: Fingerprint) -> Result<Vec<Head>> {
        Ok(self.load()?.into_iter().filter(|((of, _), _)| *of == key).map(|(_, head)| head).collect())
    }

    /// Adds heads at once, so that they outlast a kill. Only an [`update`](Self::update) makes them durable.
    pub(crate) fn append(&self, key: Fingerprint, heads: &[Head]) -> Result<()> {
        let text = String::from_iter(heads.iter().map(|head| line(key, head)));
        let append =
            |_lock| File::options().append(true).open(&self.path)?.write_all(format!("\n{text}").as_bytes());
        match self.lock().and_then(append) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.update(key, heads, |_| false),
            appended => appended.map_err(|error| self.failed(error)),
        }
    }

    /// Replaces the file durably. Of the store's other heads, those go that `heads` have `passed`. The rest may be
    /// another process's, which has seen more.
    pub(crate) fn update(
        &self,
        key: Fingerprint,
        heads: &[Head],
        passed: impl Fn(&Head) -> bool,
    ) -> Result<()> {
        let _lock = self.lock().map_err(|error| self.failed(error))?;
        let mut lines = self.load()?;
        lines.retain(|(of, _), head| *of != key || !passed(head));
        heads.iter().for_each(|head| keep_newer(&mut lines, key, *head));
        let rows = String::from_iter(lines.iter().map(|((key, _), head)| line(*key, head)));
        replace_durably(&self.path, format!("{TITLE}{FORMAT}\n{rows}").as_bytes())
            .map_err(|error| self.failed(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Fingerprint = Fingerprint([1; 16]);

    fn head(writer: u64, number: u64) -> Head {
        Head { writer, number, hash: [number as u8; 32] }
    }

    #[test]
    fn a_released_file_is_the_history_of_writer_zero() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("seen");
        std::fs::write(&path, format!("plyfs commits 1\n{KEY} 7 {}\n", "07".repeat(32))).unwrap();
        let heads = Heads::named(&path).unwrap();
        assert_eq!(heads.get(KEY).unwrap(), [head(0, 7)]);
        heads.update(Fingerprint([2; 16]), &[head(5, 1)], |_| true).unwrap();
        assert_eq!(heads.get(KEY).unwrap(), [head(0, 7)]);
    }

    #[test]
    fn a_slower_process_and_a_torn_line_take_nothing_back() {
        let folder = tempfile::tempdir().unwrap();
        let heads = Heads::own(folder.path().join("seen"));
        heads.append(KEY, &[head(1, 1), head(2, 1)]).unwrap();
        File::options().append(true).open(&heads.path).unwrap().write_all(b"0101\0\0").unwrap();
        heads.append(KEY, &[head(1, 9), head(3, 1)]).unwrap();
        heads.update(KEY, &[head(1, 2)], |known| known.writer == 2).unwrap();
        assert_eq!(heads.get(KEY).unwrap(), [head(1, 9), head(3, 1)]);
    }
}
