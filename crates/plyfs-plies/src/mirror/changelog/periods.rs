//! Ends a period: closes its segments, and lets go of the logs that no member needs.

use plyfs_core::{Access, Result};

use super::compact::{next_pair, without_repeats};
use super::files::{LEN_MAX, LogFiles};
use super::record::Chain;
use super::writer::Writer;
use super::{Change, Changelog, History, Log, Record, Segment, reliable};
use crate::mirror::gate::Gate;

impl Changelog {
    /// Makes all changes durable on every current member, and records that. Others may go on meanwhile.
    pub fn settle(&self, gate: &Gate) -> Result<()> {
        // A locked mirror has taken no change.
        if self.members.key().is_err() {
            return Ok(());
        }
        let _alone = self.hold();
        loop {
            let ending = {
                let _frozen = gate.freeze();
                self.confirm()?;
                self.end_epoch();
                let mut writer = self.writer.lock();
                writer.open = None;
                writer.history.open().last().map(|last| (last.point.generation, self.members.version()))
            };
            self.members.each_at_once(|link| link.ply.settle())?;
            match ending {
                None => return Ok(()),
                Some((generation, version)) if version == self.members.version() => {
                    self.close(generation)?;
                    // A member that is a mirror itself has just been changed again.
                    return self.members.each_at_once(|link| link.ply.settle());
                }
                Some(_) => {}
            }
        }
    }

    /// Closes the segments up to `generation`, which every current member has synced.
    fn close(&self, generation: u64) -> Result<()> {
        let is_ending =
            |segment: &Segment| segment.closing.is_none() && segment.point.generation <= generation;
        let mut found = Vec::new();
        // A crash has left them, and only their logs know how long they are.
        for segment in
            self.history().segments.iter().filter(|segment| is_ending(segment) && segment.len.is_none())
        {
            found.push((segment.point, self.read_from_any(segment)?.len));
        }
        let mut writer = self.writer.lock();
        for segment in writer.history.segments.iter_mut().filter(|segment| is_ending(segment)) {
            let len = found.iter().find(|(point, _)| *point == segment.point).map(|(_, len)| *len);
            (segment.len, segment.closing) = (segment.len.or(len), Some(rand::random()));
        }
        writer.save()?;
        // Only now, since a member that failed to save has the segments open still.
        self.members.current().iter().for_each(|link| writer.history.settled(link.tag, generation));
        drop(writer);
        self.trim()
    }

    /// Drops and joins logs as far as the absent members allow. Call with the logs [held](Self::hold).
    pub fn trim(&self) -> Result<()> {
        self.writer.lock().history.prune(&self.members.tags());
        // Without it there are only more logs.
        let _ = self.compact();
        let mut writer = self.writer.lock();
        let len = |history: &History| {
            history.segments.iter().filter_map(|segment| segment.len).fold(0, u64::saturating_add)
        };
        while len(&writer.history) > LEN_MAX && writer.history.segments[0].closing.is_some() {
            writer.history.drop_oldest();
        }
        writer.save()?;
        self.members.current().iter().for_each(|link| link.sweep_logs(&writer.history));
        Ok(())
    }

    fn compact(&self) -> Result<()> {
        while let Some((history, index)) =
            Some(self.history()).and_then(|history| next_pair(&history).map(|index| (history, index)))
        {
            let [first, last] = [index, index + 1].map(|index| &history.segments[index]);
            let records = without_repeats([self.changes_of(first)?, self.changes_of(last)?].concat());
            let (file, key, mut bytes) = (rand::random(), self.members.key()?, Vec::new());
            let mut chain = Chain::start(file);
            records.iter().for_each(|record| chain.encode(key, record, &mut bytes));
            for link in self.members.current().iter() {
                LogFiles::of(&*link.ply, self.members.level(), Access::Write)?.write(file, &bytes)?;
            }
            let has_linked_change = first.has_linked_change || last.has_linked_change;
            let joined = Segment {
                file,
                len: Some(chain.len),
                is_lossy: false,
                has_gap: false,
                last_move: None,
                has_linked_change,
                ..last.clone()
            };
            let Writer { history, .. } = &mut *self.writer.lock();
            let Some(index) = history.segments.iter().position(|segment| segment == first) else { break };
            history.segments.splice(index..index + 2, [joined]);
        }
        Ok(())
    }

    /// The longest copy of a segment's log that a current member has.
    pub fn read_from_any(&self, segment: &Segment) -> Result<Log> {
        let (mut best, mut failure) = (None::<Log>, None);
        for link in self.members.current().iter() {
            match link.read_log(segment) {
                Ok(log) if Some(log.len) == segment.len => return Ok(log),
                Ok(log) => best = best.into_iter().chain([log]).max_by_key(|log| log.len),
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(best.unwrap_or_default()), Err)
    }

    /// What a member that has none of a segment has missed.
    pub fn changes_of(&self, segment: &Segment) -> Result<Vec<Record>> {
        Ok(self.read_from_any(segment)?.changes(segment, segment.is_lossy))
    }

    /// Changes the history, in a new segment that the absent members lack. Call with the logs [held](Self::hold).
    pub fn advance(&self, change: impl FnOnce(&mut History)) -> Result<()> {
        let mut writer = self.writer.lock();
        change(&mut writer.history);
        self.end_epoch();
        self.keeper.wake();
        writer.begin()
    }

    /// Changes what is known of the members. The next save makes that durable.
    pub fn amend(&self, change: impl FnOnce(&mut History)) {
        change(&mut self.writer.lock().history);
    }
}

impl Log {
    /// Whether it has every record that `segment` is known to have had.
    pub fn is_whole(&self, segment: &Segment) -> bool {
        !segment.has_gap && segment.len.is_none_or(|len| self.len >= len)
    }

    /// What this log of `segment` reliably says. If a part is missing, anything may have changed.
    pub fn changes(self, segment: &Segment, is_lossy: bool) -> Vec<Record> {
        let is_whole = self.is_whole(segment);
        let outcome =
            |(id, is_made)| Record::bare(if is_made { Change::Moved(id) } else { Change::Refused(id) });
        let mut records =
            reliable(self.records.into_iter().chain(segment.last_move.map(outcome)).collect(), is_lossy);
        records.extend((!is_whole).then(Record::gap));
        records
    }
}
