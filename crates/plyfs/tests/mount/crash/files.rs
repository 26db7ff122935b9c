//! Writers of plain files.

use std::fs::{self, File};
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use plyfs_testkit::{History, noise};
use rand::RngExt;
use rand::rngs::StdRng;
use rustix::fs::{FallocateFlags, fallocate};

use super::{Round, Writer};

const LEN_MAX: usize = 150_000;
/// What a large file has in front of that, so that it has a spare id.
const LARGE: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Appends, and cuts the file back when it is long.
    Append,
    /// The same with a file of over 1 MiB.
    Large,
    /// Writes and punches anywhere, and changes the length.
    Overwrite,
    /// Empties the file at every open, and seldom syncs.
    Rewrite,
}

impl Style {
    fn least(self) -> usize {
        if self == Self::Large { LARGE } else { 0 }
    }
}

/// Changes one file in place.
pub struct Editor {
    path: PathBuf,
    style: Style,
    history: History,
}

impl Editor {
    pub fn new(mount: &Path, name: &str, style: Style) -> Self {
        let (path, content) = (mount.join(name), noise(0, style.least() + 20_000));
        fs::write(&path, &content).unwrap();
        Self { path, style, history: History::new(content) }
    }

    fn session(&mut self, round: &Round, rng: &mut StdRng) -> io::Result<()> {
        let file = File::options().write(true).open(&self.path)?;
        if self.style == Style::Rewrite {
            self.set_len(&file, 0)?;
        }
        for _ in 0..rng.random_range(1..6) {
            self.edit(&file, rng)?;
            if rng.random_bool(if self.style == Style::Rewrite { 0.05 } else { 0.3 }) {
                if rng.random() { file.sync_all() } else { file.sync_data() }?;
                self.history.synced();
                round.acknowledged("fsync");
            }
        }
        close(file)
    }

    fn edit(&mut self, file: &File, rng: &mut StdRng) -> io::Result<()> {
        let size = self.history.present().len();
        let len = if rng.random() { rng.random_range(1..300) } else { rng.random_range(1..20_000) };
        let at = if self.style == Style::Overwrite { rng.random_range(0..size + 9000) } else { size };
        let roll = if self.style == Style::Overwrite { rng.random_range(0..10) } else { 9 };
        if size > self.style.least() + LEN_MAX || roll == 0 {
            self.set_len(file, self.style.least() + rng.random_range(1..LEN_MAX))
        } else if roll == 1 {
            self.history.change(|bytes| bytes[at.min(size)..(at + len).min(size)].fill(0));
            Ok(fallocate(
                file,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                at as u64,
                len as u64,
            )?)
        } else {
            let data = noise(rng.random(), len);
            self.history.change(|bytes| {
                bytes.resize(size.max(at + len), 0);
                bytes[at..][..len].copy_from_slice(&data);
            });
            file.write_all_at(&data, at as u64)
        }
    }

    fn set_len(&mut self, file: &File, len: usize) -> io::Result<()> {
        self.history.change(|bytes| bytes.resize(len, 0));
        file.set_len(len as u64)
    }
}

impl Writer for Editor {
    fn write(&mut self, round: &Round, rng: &mut StdRng) -> io::Error {
        until_failure(|| self.session(round, rng))
    }

    fn verify(&mut self, round: &Round) {
        let found = if self.history.has_been_empty() {
            round.read_unsynced(&self.path)
        } else {
            fs::read(&self.path)
        };
        match found {
            Ok(found) => {
                let admitted =
                    self.history.admits_len(found.len() as u64).and_then(|()| self.history.admits(0, &found));
                admitted.unwrap_or_else(|wrong| panic!("{:?}: {wrong}", self.path));
                self.history.change(|bytes| *bytes = found);
            }
            Err(error) if self.history.has_been_empty() && error.kind() != io::ErrorKind::NotFound => {
                File::create(&self.path).and_then(|_| File::open(&round.mount)?.sync_all()).unwrap();
                self.history = History::new(Vec::new());
            }
            Err(error) => panic!("{:?}: {error}", self.path),
        }
    }
}

/// Saves versions of a file as editors do: it writes a draft, syncs it, and renames it over the last.
pub struct Replacer {
    draft: PathBuf,
    path: PathBuf,
    /// The last version whose rename was synced, and the last that was begun.
    durable: u64,
    begun: u64,
}

fn version(number: u64) -> Vec<u8> {
    [&number.to_le_bytes()[..], &noise(number, number as usize * 977 % 30_000)].concat()
}

impl Replacer {
    pub fn new(mount: &Path) -> Self {
        // So long that it needs a side file.
        let path = mount.join("replaced".repeat(20));
        fs::write(&path, version(0)).unwrap();
        Self { draft: mount.join("draft"), path, durable: 0, begun: 0 }
    }

    fn save(&mut self, round: &Round, rng: &mut StdRng) -> io::Result<()> {
        self.begun += 1;
        let file = File::create(&self.draft)?;
        file.write_all_at(&version(self.begun), 0)?;
        file.sync_all()?;
        close(file)?;
        fs::rename(&self.draft, &self.path)?;
        if rng.random() {
            File::open(&round.mount)?.sync_all()?;
            self.durable = self.begun;
            round.acknowledged("rename");
        }
        Ok(())
    }
}

impl Writer for Replacer {
    fn write(&mut self, round: &Round, rng: &mut StdRng) -> io::Error {
        until_failure(|| self.save(round, rng))
    }

    fn verify(&mut self, round: &Round) {
        let found = fs::read(&self.path).expect("the replaced file");
        let number = u64::from_le_bytes(*found.first_chunk().expect("the replaced file is cut short"));
        assert!(
            (self.durable..=self.begun).contains(&number),
            "version {number} is left, not {}",
            self.durable
        );
        assert!(found == version(number), "version {number} is not whole");
        let _ = round.read_unsynced(&self.draft);
    }
}

pub fn until_failure(mut step: impl FnMut() -> io::Result<()>) -> io::Error {
    loop {
        if let Err(error) = step() {
            return error;
        }
    }
}

/// `drop` would hide a failure.
fn close(file: File) -> io::Result<()> {
    #[expect(unsafe_code)]
    // SAFETY: the descriptor is open, and nothing else owns it.
    let status = unsafe { libc::close(file.into_raw_fd()) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
