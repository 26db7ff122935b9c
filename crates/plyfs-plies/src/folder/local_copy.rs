//! A file without a name on a local disk, encrypted under a key that only lives as long as it does.
//!
//! What a store is given need not be safe on this machine: the stores of a split together have the plaintext, and a
//! stack with no encryption may lie on a remote that has its own.

use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use plyfs_core::{Attr, Errno, Error, PAGE, Result, SetAttr, Time, is_zero};
use plyfs_crypto::{Cipher, FileKey, Header, Key, NONCE_LEN, TAG_LEN};
use rand::Rng;
use rand::rand_core::UnwrapErr;
use rand::rngs::SysRng;

use super::sys;

/// Names the directory of the copies. `TMPDIR` will not do: it may be in memory, or in this very volume.
const DIRECTORY_VARIABLE: &str = "PLYFS_STAGING_DIR";
const DIRECTORY: &str = "/var/tmp";
const FRAME: usize = 4 * PAGE;
const BODY: usize = FRAME - NONCE_LEN - TAG_LEN;

/// Its frames are whole, or holes. Their bytes after `len` are zero.
pub(super) struct LocalCopy {
    file: std::fs::File,
    key: FileKey,
    len: u64,
}

fn failed(error: impl Into<Error>) -> Error {
    let error = error.into();
    let message = format!(
        "cannot keep a local copy of a file for a store that takes only whole files: {error}; \
         {DIRECTORY_VARIABLE} names another place than {DIRECTORY}"
    );
    Error::new(error.errno(), message)
}

/// The frame that holds the byte at `offset`, and where in that frame.
fn locate(offset: u64) -> (u64, usize) {
    (offset / BODY as u64, NONCE_LEN + (offset % BODY as u64) as usize)
}

impl LocalCopy {
    pub(super) fn new() -> Result<Self> {
        let directory = std::env::var_os(DIRECTORY_VARIABLE).map_or(DIRECTORY.into(), PathBuf::from);
        let header = Header { cipher: Cipher::standard(), key: [0; 8], file: [0; 16] };
        let key = FileKey::new(&header, &Key::filled(|key| UnwrapErr(SysRng).fill_bytes(key)));
        Ok(Self { file: tempfile::tempfile_in(directory).map_err(failed)?, key, len: 0 })
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    /// Only its size, blocks and times mean anything.
    pub(super) fn attr(&self) -> Result<Attr> {
        Ok(Attr { size: self.len, ..sys::stat(&self.file, "")?.attr })
    }

    pub(super) fn set_mtime(&self, mtime: Option<Time>) -> Result<()> {
        Ok(sys::apply(&OwnedFd::from(self.file.try_clone()?), &SetAttr { mtime, ..SetAttr::default() })?)
    }

    fn load(&self, index: u64) -> Result<[u8; FRAME]> {
        let mut frame = [0; FRAME];
        if index < self.len.div_ceil(BODY as u64) {
            self.file.read_exact_at(&mut frame, index * FRAME as u64).map_err(failed)?;
        }
        if is_zero(&frame) || self.key.open(index, &mut frame) { Ok(frame) } else { Err(failed(Errno::IO)) }
    }

    fn store(&self, index: u64, mut frame: [u8; FRAME]) -> Result<()> {
        let mut nonce = [0; NONCE_LEN];
        UnwrapErr(SysRng).fill_bytes(&mut nonce);
        self.key.seal(index, nonce, &mut frame);
        self.file.write_all_at(&frame, index * FRAME as u64).map_err(failed)
    }

    pub(super) fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let (wanted, mut done) = (self.len.saturating_sub(offset).min(buffer.len() as u64) as usize, 0);
        while done < wanted {
            let (index, at) = locate(offset + done as u64);
            let len = (FRAME - TAG_LEN - at).min(wanted - done);
            buffer[done..][..len].copy_from_slice(&self.load(index)?[at..][..len]);
            done += len;
        }
        Ok(done)
    }

    pub(super) fn write_at(&mut self, mut offset: u64, mut data: &[u8]) -> Result<()> {
        while !data.is_empty() {
            let (index, at) = locate(offset);
            let (part, rest) = data.split_at(data.len().min(FRAME - TAG_LEN - at));
            let end = offset.checked_add(part.len() as u64).ok_or(Errno::FBIG)?;
            let room = room_for(end)?;
            let mut frame = if part.len() == BODY { [0; FRAME] } else { self.load(index)? };
            frame[at..][..part.len()].copy_from_slice(part);
            let had = room_for(self.len)?;
            // A full disk may have taken a part of a new frame.
            self.store(index, frame).inspect_err(|_| _ = (room > had).then(|| self.file.set_len(had)))?;
            (self.len, offset, data) = (self.len.max(end), end, rest);
        }
        Ok(())
    }

    pub(super) fn set_len(&mut self, len: u64) -> Result<()> {
        let (index, at) = locate(len);
        if len < self.len && at > NONCE_LEN {
            let mut frame = self.load(index)?;
            frame[at..].fill(0);
            self.store(index, frame)?;
        }
        self.file.set_len(room_for(len)?).map_err(failed)?;
        self.len = len;
        Ok(())
    }
}

fn room_for(len: u64) -> Result<u64> {
    let room = len.div_ceil(BODY as u64).checked_mul(FRAME as u64);
    Ok(room.filter(|&room| i64::try_from(room).is_ok()).ok_or(Errno::FBIG)?)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_holds_what_a_plain_file_would() {
        let (mut copy, mut model, mut dice) = (LocalCopy::new().unwrap(), vec![], StdRng::seed_from_u64(1));
        for step in 0..2000 {
            let mut near_edge =
                || (dice.random_range(0..4) * BODY + dice.random_range(0..5)).saturating_sub(2);
            let (at, len) = (near_edge(), near_edge().max(1));
            if step % 3 == 0 {
                copy.set_len(at as u64).unwrap();
                model.resize(at, 0);
            } else {
                copy.write_at(at as u64, &vec![step as u8; len]).unwrap();
                model.resize(model.len().max(at + len), 0);
                model[at..][..len].fill(step as u8);
            }
            let mut read = vec![1; 7 * BODY];
            let count = copy.read_at(len as u64 - 1, &mut read).unwrap();
            assert!(read[..count] == model[model.len().min(len - 1)..], "step {step}");
        }
        assert!(copy.write_at(u64::MAX - 1, b"abc").unwrap_err().is(Errno::FBIG));
    }
}
