//! Sending what waits.

use std::time::Duration;
use std::{fs, io, thread};

use parking_lot::MutexGuard;
use plyfs_core::tree::optional;
use plyfs_core::{Errno, Error, Result};

use super::queue::{Action, Entry};
use super::{Shared, State};
use crate::store::{WHOLE, disk};

/// So many calls are on their way at once.
const AT_ONCE: usize = 4;
/// How far down the queue a pack is looked for, to go beside the call whose turn it is.
const AHEAD: usize = 32;
/// In an outage an attempt costs nothing.
const SOON: Duration = Duration::from_secs(1);
/// A store that refuses may do so only after a whole upload.
const LATER: Duration = Duration::from_secs(30);

pub(super) fn unrecognised() -> Error {
    Error::new(Errno::IO, "the store answers, but does not hold this volume")
}

impl State {
    pub(super) fn note_failure(&mut self, error: &Error) {
        self.is_recognised = false;
        if self.trouble.replace(error.clone()).is_none() {
            log::warn!("changes wait on this device, since the store does not take them: {error}");
        }
    }

    fn next_batch(&self) -> Vec<Entry> {
        let is_first = |entry: &Entry| self.queue.named(&entry.name).next() == Some(*entry);
        let packs = self.queue.all().take(AHEAD).skip(1).filter(|entry| entry.is_pack() && is_first(entry));
        let most = if self.is_full() { 1 } else { AT_ONCE };
        self.queue.all().take(1).chain(packs).take(most).collect()
    }
}

impl Shared {
    pub(super) fn keep_sending(&self) {
        let mut state = self.state.lock();
        while state.lock.is_some() && state.damaged.is_none() {
            if state.queue.is_empty() {
                self.changed.wait(&mut state);
                continue;
            }
            state.is_urged = false;
            if MutexGuard::unlocked(&mut state, || self.send()).is_err() {
                let pause = if self.store.is_away() { SOON } else { LATER };
                let rests =
                    |state: &mut State| !state.is_urged && state.lock.is_some() && state.trouble.is_some();
                self.changed.wait_while_for(&mut state, rests, pause);
            }
        }
    }

    pub(super) fn send(&self) -> Result<()> {
        let _alone = self.sending.lock();
        loop {
            let mut state = self.state.lock();
            if state.queue.is_empty() {
                (state.trouble, state.is_behind, state.needs_reserve) = (None, false, false);
                return Ok(());
            }
            if state.lock.is_none() {
                return Err(Error::new(Errno::ROFS, "this process sends nothing"));
            }
            let (batch, is_recognised) = (state.next_batch(), state.is_recognised);
            let sent = MutexGuard::unlocked(&mut state, || {
                if !is_recognised {
                    self.recognise()?;
                }
                match self.send_together(&batch) {
                    Err(error) if error.is(Errno::NOSPC) => self.overtake(error),
                    sent => sent,
                }
            });
            match &sent {
                // A store that was full is taken to be so until all is sent, or new packs would get in the way.
                Ok(()) => state.trouble = state.trouble.take().filter(|error| error.is(Errno::NOSPC)),
                Err(error) => state.note_failure(error),
            }
            self.changed.notify_all();
            sent?;
        }
    }

    /// A server may come back without its disk, or with another volume. What is sent there would be lost.
    fn recognise(&self) -> Result<()> {
        for root in self.roles.roots() {
            if optional(self.store.get(&root, 0..1))?.is_some() {
                let mut state = self.state.lock();
                (state.is_recognised, state.is_distrusted) = (true, false);
                state.trouble = state.trouble.take().filter(|error| error.is(Errno::NOSPC));
                return Ok(());
            }
        }
        Err(unrecognised())
    }

    fn send_together(&self, batch: &[Entry]) -> Result<()> {
        let Some((first, others)) = batch.split_first() else { return Ok(()) };
        thread::scope(|scope| {
            // A pack that gets no thread, or fails, goes again in its turn.
            for entry in others {
                let _ = thread::Builder::new().spawn_scoped(scope, move || self.send_one(entry));
            }
            self.send_one(first)
        })
    }

    /// A full store gets room only from the deletes that wait, and those need the commits before them. So all of these
    /// go ahead of the packs, whose bytes give `EIO` on other devices until they follow.
    fn overtake(&self, refusal: Error) -> Result<()> {
        let mut due: Vec<_> = self.state.lock().queue.all().filter(|entry| !entry.is_pack()).collect();
        let Some(last) = due.iter().rposition(Entry::frees_pack) else {
            return Err(refusal);
        };
        due.truncate(last + 1);
        due.iter().try_for_each(|entry| self.send_one(entry))
    }

    fn send_one(&self, entry: &Entry) -> Result<()> {
        let Action::Put(how) = entry.action else {
            return self.store.delete(&entry.name).and_then(|()| self.finish(entry));
        };
        let (mut bytes, mut is_whole) = match entry.read(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => (Vec::new(), false),
            read => read.map_err(|error| self.failed(error))?,
        };
        if !is_whole && !entry.is_pack() {
            return Err(self.break_at(entry));
        }
        if !is_whole && !bytes.is_empty() {
            // The frames of a pack authenticate one by one, so the good ones are worth sending.
            bytes.resize(self.store.sizes().fit(bytes.len()).unwrap_or(0), 0);
        }
        match if bytes.is_empty() { Ok(()) } else { self.store.put(&entry.name, &bytes, how) } {
            // An earlier attempt may have stored it.
            Err(error) if error.is(Errno::EXIST) => is_whole &= self.store.get(&entry.name, WHOLE)? == bytes,
            Err(error) => {
                self.state.lock().needs_reserve |= error.is(Errno::NOSPC) && !entry.is_pack();
                return Err(error);
            }
            Ok(()) => {}
        }
        if is_whole { self.finish(entry) } else { self.keep_doubtful(entry) }
    }

    /// Removes a call that the store has taken, with the earlier ones for that object, which it has overtaken.
    fn finish(&self, entry: &Entry) -> Result<()> {
        let state = self.state.lock();
        if state.lock.is_none() {
            // The folder may have another writer by now, who sends it again.
            return Err(Error::new(Errno::ROFS, "the spool is closed"));
        }
        let done: Vec<_> = state.queue.named(&entry.name).filter(|it| it.number <= entry.number).collect();
        drop(state);
        for entry in done {
            match fs::remove_file(entry.path(&self.folder)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(self.failed(error)),
                // Or a power cut could bring back a put, and not the delete after it.
                _ => disk::sync(&self.folder).map_err(|error| self.failed(error))?,
            }
            self.state.lock().queue.remove(&entry);
        }
        self.changed.notify_all();
        Ok(())
    }
}
