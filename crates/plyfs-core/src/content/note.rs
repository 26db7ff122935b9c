//! One period's note. Its name says all that has to be authentic, so a note is whole as soon as it exists.
//!
//! Its content lists the versions of block 0 that have been synced since, and whose seals bind after all. That
//! only ever makes a reader stricter, so it needs no authentication.

use std::ffi::OsStr;
use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::block::{STAMP_LEN, Stamp};
use super::{BlockCodec, random};
use crate::text::BASE32;
use crate::{Access, Errno, KeyId, Kind, NewNode, Node, Result, is_zero, tree};

/// A random number of [`PERIOD_BITS`] bits, which is not zero.
pub(super) type Period = u64;
pub(super) const PERIOD_BITS: u32 = 40;

const PERIOD_LEN: usize = PERIOD_BITS as usize / 8;
/// No stamp crosses the edge of a page.
const RECORD_LEN: usize = 32;
/// Later syncs of the period go unlisted.
const RECORDS_MAX: usize = 1 << 16;

pub(super) struct Note {
    pub(super) key: KeyId,
    pub(super) period: Period,
    /// Whether it was written in this very directory, and not in a copy of it.
    pub(super) is_from_here: bool,
    directory: Arc<dyn Node>,
    name: String,
    synced: Mutex<Synced>,
}

#[derive(Default)]
struct Synced {
    stamps: HashSet<Stamp>,
    /// How many records the file has.
    records: usize,
}

/// What tells a directory from every copy of it.
fn place_of(directory: &dyn Node) -> Result<u64> {
    let attr = directory.attr()?;
    Ok(attr.btime.map_or(attr.serial, |time| (time.seconds as u64) << 30 | u64::from(time.nanos)))
}

fn name(codec: &dyn BlockCodec, period: Period, place: u64) -> String {
    let facts = [&period.to_le_bytes()[..PERIOD_LEN], &place.to_le_bytes()].concat();
    // No extended attribute's name starts with a zero, so no other label is the same.
    let label = codec.xattrs().label(&[b"\0note", &facts[..]].concat());
    BASE32.encode(&[&facts[..], &label].concat())
}

impl Note {
    /// The note of a new period, which is yet to be [created](Self::create).
    pub(super) fn draw(key: KeyId, codec: &dyn BlockCodec, directory: Arc<dyn Node>) -> Result<Self> {
        let mut period = [0; 8];
        random(&mut period[..PERIOD_LEN])?;
        let period = u64::from_le_bytes(period).max(1);
        let name = name(codec, period, place_of(&*directory)?);
        Ok(Self { key, period, is_from_here: true, directory, name, synced: Mutex::default() })
    }

    /// The note with this name, if that is authentic.
    pub(super) fn parse(
        key: KeyId,
        codec: &dyn BlockCodec,
        directory: &Arc<dyn Node>,
        text: &[u8],
    ) -> Result<Option<Self>> {
        let bytes = BASE32.decode(text).unwrap_or_default();
        let Some((short, rest)) = bytes.split_first_chunk::<PERIOD_LEN>() else { return Ok(None) };
        let Some(&place) = rest.first_chunk() else { return Ok(None) };
        let mut period = [0; 8];
        period[..PERIOD_LEN].copy_from_slice(short);
        let (period, place) = (u64::from_le_bytes(period), u64::from_le_bytes(place));
        let name = name(codec, period, place);
        if name.as_bytes() != text {
            return Ok(None);
        }
        let (is_from_here, directory) = (place == place_of(&**directory)?, directory.clone());
        Ok(Some(Self { key, period, is_from_here, directory, name, synced: Mutex::default() }))
    }

    pub(super) fn name(&self) -> &OsStr {
        self.name.as_ref()
    }

    pub(super) fn create(&self) -> Result<()> {
        let (_, file) = self.directory.create_open(Some(self.name()), &NewNode::new(Kind::File, 0o644))?;
        let synced = file.sync(true).and_then(|()| self.directory.sync_entries());
        drop(file);
        synced.inspect_err(|_| _ = self.remove())
    }

    pub(super) fn remove(&self) -> Result<()> {
        tree::optional(self.directory.unlink(self.name())).map(drop)
    }

    /// Fails if the store is only open for reading.
    pub(super) fn check_writable(&self) -> Result<()> {
        match self.directory.lookup(self.name())?.node.open(Access::Write) {
            Err(error) if error.is(Errno::ROFS) => Err(error),
            _ => Ok(()),
        }
    }

    /// Reads the records that are new. Returns whether the note is still there.
    pub(super) fn read(&self) -> Result<bool> {
        let Some(found) = tree::optional(self.directory.lookup(self.name()))? else { return Ok(false) };
        let mut synced = self.synced.lock();
        let records = (found.attr.size / RECORD_LEN as u64).min(RECORDS_MAX as u64) as usize;
        let mut bytes = vec![0; records.saturating_sub(synced.records) * RECORD_LEN];
        let offset = (synced.records * RECORD_LEN) as u64;
        let mut read = || found.node.open(Access::Read)?.read_at(offset, &mut bytes);
        // Records that cannot be read are as good as lost in the crash.
        if records > synced.records && read().is_ok() {
            let stamps = bytes.chunks(RECORD_LEN).filter(|record| !is_zero(record));
            synced.stamps.extend(stamps.filter_map(|record| record.first_chunk::<STAMP_LEN>()));
            synced.records = records;
        }
        Ok(true)
    }

    /// Records that all the pages under this version of a block 0 are durable.
    pub(super) fn confirm(&self, stamp: Stamp, durably: bool) -> Result<()> {
        let mut synced = self.synced.lock();
        if synced.records == RECORDS_MAX {
            return Ok(());
        }
        let mut record = [0; RECORD_LEN];
        record[..STAMP_LEN].copy_from_slice(&stamp);
        let file = self.directory.lookup(self.name())?.node.open(Access::Write)?;
        synced.stamps.insert(stamp);
        file.write_at((synced.records * RECORD_LEN) as u64, &record)?;
        synced.records += 1;
        drop(synced);
        if durably { file.sync(false) } else { Ok(()) }
    }

    pub(super) fn confirms(&self, stamp: &Stamp) -> bool {
        self.synced.lock().stamps.contains(stamp)
    }

    pub(super) fn stamps(&self) -> Vec<Stamp> {
        self.synced.lock().stamps.iter().copied().collect()
    }
}
