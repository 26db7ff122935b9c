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

/// What [`copy`] could not read.
pub struct Lost {
    pub range: Range<u64>,
    pub error: Error,
}

/// Copies into the empty file `to`, and tells `copied` of each step. Lost bytes become a hole.
/// Returns the length of the copy, and what was lost.
pub fn copy(from: &dyn File, to: &dyn File, copied: impl Fn(u64)) -> Result<(u64, Vec<Lost>)> {
    let len = from.len()?;
    let mut buffer = vec![0; len.min(CHUNK) as usize];
    let (mut lost, mut at, mut data_end, mut written) = (Vec::<Lost>::new(), 0, 0, 0);
    while at < len {
        if at >= data_end {
            let Some(data) = from.seek(at, Seek::Data)?.filter(|&data| data < len) else { break };
            at = data.max(at);
            data_end = from.seek(at, Seek::Hole)?.unwrap_or(len).clamp(at + 1, len);
        }
        match read_some(from, at, &mut buffer[..(data_end - at).min(CHUNK) as usize]) {
            Ok(0) => break,
            Ok(read) => {
                to.write_at(at, &buffer[..read])?;
                copied(read as u64);
                at += read as u64;
                written = at;
            }
            Err(error) if error.is(Errno::IO) => {
                let range = at..end_of_damage(from, at, len);
                at = range.end;
                lost.push(Lost { range, error });
            }
            Err(error) => return Err(error),
        }
    }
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
    if files[1].len()? != len {
        return Ok(false);
    }
    let [mut first, mut second] = [(); 2].map(|()| vec![0; len.min(CHUNK) as usize]);
    let next_data = |at| -> Result<_> {
        Ok(files[0].seek(at, Seek::Data)?.into_iter().chain(files[1].seek(at, Seek::Data)?).min())
    };
    let mut from = 0;
    while let Some(at) = next_data(from)?.map(|at| at.max(from)).filter(|&at| at < len) {
        let read = [files[0].read_at(at, &mut first)?, files[1].read_at(at, &mut second)?];
        if first[..read[0]] != second[..read[1]] {
            return Ok(false);
        }
        from = at.saturating_add(CHUNK);
    }
    Ok(true)
}
