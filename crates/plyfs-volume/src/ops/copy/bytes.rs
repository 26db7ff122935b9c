//! The content of files: reading up to damage and past it, copying around holes, and comparing.
//!
//! A read fails as a whole if it touches a damaged block. Nothing here knows how long a block is, only that
//! none but a file's last is shorter than [`PROBE`].

use std::ops::Range;

use plyfs_core::{Errno, Error, File, Result, Seek};

pub const CHUNK: u64 = 1 << 20;
const PROBE: u64 = 2048;
/// Probes spread out once a damaged stretch has taken this many, since it may span terabytes.
const PROBES_PER_STRETCH: u64 = 1 << 16;

/// Reads some bytes, fewer than `buffer` holds if damage follows them. It fails if the very first is damaged.
pub fn read_some(file: &dyn File, at: u64, mut buffer: &mut [u8]) -> Result<usize> {
    loop {
        match file.read_at(at, buffer) {
            Err(error) if error.is(Errno::IO) && buffer.len() > 1 => {
                let half = buffer.len() / 2;
                buffer = &mut buffer[..half];
            }
            read => return read,
        }
    }
}

/// The first byte that can be read after the damaged one at `start`, or else `len`.
fn end_of_damage(file: &dyn File, start: u64, len: u64) -> u64 {
    let readable = |at| file.read_at(at, &mut [0]).is_ok();
    let (mut bad, mut good) = (start, len);
    while bad + 1 < good {
        let stride = PROBE.max((bad - start) / PROBES_PER_STRETCH);
        let probe = if good == len { bad.saturating_add(stride).min(len - 1) } else { bad.midpoint(good) };
        if readable(probe) { good = probe } else { bad = probe }
    }
    good
}

/// What [`read`] could not read.
pub struct Lost {
    pub range: Range<u64>,
    pub error: Error,
}

impl Lost {
    /// What is wrong with the bytes.
    pub fn cause(&self) -> String {
        if self.error.is_damage() { "they are damaged".into() } else { self.error.to_string() }
    }
}

/// Gives `take` each piece of a part of a file that is no hole, with its offset. Returns what was lost.
pub fn read(
    file: &dyn File,
    Range { start: mut at, end }: Range<u64>,
    mut take: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<Vec<Lost>> {
    let mut buffer = vec![0; end.saturating_sub(at).min(CHUNK) as usize];
    let (mut lost, mut data_end) = (Vec::new(), 0);
    while at < end {
        if at >= data_end {
            let Some(data) = file.seek(at, Seek::Data)?.filter(|&data| data < end) else { break };
            at = data.max(at);
            data_end = file.seek(at, Seek::Hole)?.unwrap_or(end).clamp(at + 1, end);
        }
        match read_some(file, at, &mut buffer[..(data_end - at).min(CHUNK) as usize]) {
            Ok(0) => break,
            Ok(read) => {
                take(at, &buffer[..read])?;
                at += read as u64;
            }
            Err(error) if error.is(Errno::IO) => {
                let range = at..end_of_damage(file, at, end);
                at = range.end;
                lost.push(Lost { range, error });
            }
            Err(error) => return Err(error),
        }
    }
    Ok(lost)
}

/// Copies into the empty file `to`, and tells `copied` of each step. Lost bytes become a hole.
/// Returns the length of the copy, and what was lost.
pub fn copy(from: &dyn File, to: &dyn File, copied: impl Fn(u64)) -> Result<(u64, Vec<Lost>)> {
    let (len, mut written) = (from.len()?, 0);
    let lost = read(from, 0..len, |at, piece| {
        to.write_at(at, piece)?;
        copied(piece.len() as u64);
        written = at + piece.len() as u64;
        Ok(())
    })?;
    if written < len
        && let Err(error) = to.set_len(len)
    {
        // Damage can make a file longer than the target allows, which must not cost its good bytes.
        let kept = lost.last().filter(|last| last.range.end == len).ok_or(error)?.range.start;
        return to.set_len(kept).map(|()| (kept, lost));
    }
    Ok((len, lost))
}

/// Whether two files hold the same bytes.
pub fn same(files: [&dyn File; 2]) -> Result<bool> {
    let len = files[0].len()?;
    Ok(files[1].len()? == len && same_in(files, 0..len)?)
}

/// Whether two files hold the same bytes in a part.
pub fn same_in(files: [&dyn File; 2], Range { start: mut from, end }: Range<u64>) -> Result<bool> {
    let [mut first, mut second] = [(); 2].map(|()| vec![0; end.saturating_sub(from).min(CHUNK) as usize]);
    let next_data = |at| -> Result<_> {
        Ok(files[0].seek(at, Seek::Data)?.into_iter().chain(files[1].seek(at, Seek::Data)?).min())
    };
    while let Some(at) = next_data(from)?.map(|at| at.max(from)).filter(|&at| at < end) {
        let len = (end - at).min(CHUNK) as usize;
        let read = [files[0].read_at(at, &mut first[..len])?, files[1].read_at(at, &mut second[..len])?];
        if first[..read[0]] != second[..read[1]] {
            return Ok(false);
        }
        from = at + len as u64;
    }
    Ok(true)
}
