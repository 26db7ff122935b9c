//! Tells a local disk that is slow from one that has stopped, by the kernel's count of the requests that it has finished.

use std::time::{Duration, Instant};

/// The columns of a block device's `stat` that count finished reads, writes, discards and flushes.
const FINISHED: [usize; 4] = [0, 4, 11, 15];

pub(super) struct Pulse {
    path: String,
    at_first: u64,
}

/// The count that a waiting call last saw, and since when.
pub(super) type Beat = Option<(u64, Instant)>;

fn finished(path: &str) -> Option<u64> {
    let stat = std::fs::read_to_string(path).ok()?;
    let columns = stat.split_whitespace().enumerate().filter(|(index, _)| FINISHED.contains(index));
    columns.map(|(_, count)| count.parse::<u64>().ok()).sum()
}

impl Pulse {
    /// `None` for a file system with no block device of its own, such as btrfs.
    pub(super) fn of(device: u64) -> Option<Self> {
        let path = format!("/sys/dev/block/{}:{}/stat", rustix::fs::major(device), rustix::fs::minor(device));
        Some(Self { at_first: finished(&path)?, path })
    }

    /// How long the disk has been seen to finish nothing. A count that has never moved may be switched off.
    pub(super) fn stillness(&self, beat: &mut Beat) -> Duration {
        let count = finished(&self.path).filter(|&count| count != self.at_first);
        *beat = beat.filter(|(seen, _)| Some(*seen) == count).or(count.map(|count| (count, Instant::now())));
        beat.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }
}
