//! The redo journal: one file on each member, which all get the same entries in the same order.
//!
//! An entry counts only if every current member has it, and nothing is applied before they all do. A checkpoint
//! applies and syncs what is waiting, and then starts the journal afresh.

use std::sync::Arc;

use foldhash::HashSet;
use plyfs_core::{Access, Errno, File, Kind, NewNode, PAGE, Result, tree};

use super::entry::Entry;
use super::leftovers::Leftovers;
use super::overlay::Overlay;
use super::{PAGE_LEN, Striped};
use crate::faults::{if_supported, is_full};
use crate::frame::{Magic, Writer};
use crate::group::Shared;
use crate::group::holders::is_among;
use crate::group::slot::Link;

pub(super) const MAGIC: Magic = *b"pgj1";
/// This much always has its room, so that a full disk cannot stop a rename or an overwrite.
const RESERVE: u64 = 256 << 10;
/// The journal is checkpointed when it is this long. That also bounds the memory of what waits.
pub(super) const LIMIT: u64 = 8 << 20;
/// No entry is longer than this, not even one with a very deep path.
pub(super) const ENTRY_MAX: u64 = 4 << 20;
/// Each waiting file holds a descriptor on every member.
const DESCRIPTORS_MAX: usize = 32;

pub(in crate::group) fn journal_name(level: u8) -> String {
    format!("journal-{level}")
}

#[derive(Default)]
pub(in crate::group) struct Journal {
    files: Vec<(u64, Arc<dyn File>)>,
    /// The tag of the last entry, and where the next goes. `None` until the journal has been started.
    end: Option<(u64, u64)>,
    unsynced: bool,
    /// The files that have entries.
    ids: HashSet<u64>,
    waiting: Vec<Arc<Striped>>,
    /// What a crash has left to apply, in a group that may not write.
    pub(super) unapplied: Leftovers,
}

impl Journal {
    fn file(&mut self, link: &Link, level: u8) -> Result<Arc<dyn File>> {
        if let Some((_, file)) = self.files.iter().find(|(id, _)| *id == link.id) {
            return Ok(file.clone());
        }
        let private = link.ply.private(Access::Write)?;
        // Looked for first: a full store may refuse to create before it sees that the name is taken.
        let file = match tree::optional(private.lookup(journal_name(level).as_ref()))? {
            Some(found) => found.node.open(Access::Write)?,
            // It holds the pages of files of any mode, which may be plain.
            None => {
                private.create_open(Some(journal_name(level).as_ref()), &NewNode::new(Kind::File, 0o600))?.1
            }
        };
        // One that a crash caught in the making may be unreadable.
        if file.len()? < RESERVE || file.read_at(0, &mut [0; PAGE]).is_err() {
            file.set_len(0)?;
            file.write_at(0, &plyfs_core::Pages::zeroed(RESERVE as usize))?;
            file.sync(true)?;
            private.sync_entries()?;
        }
        self.files.push((link.id, file.clone()));
        Ok(file)
    }

    pub(super) fn has_entries_of(&self, id: u64) -> bool {
        self.ids.contains(&id)
    }

    /// Forgets the changes that wait for a file, which has them now or has been emptied.
    pub(super) fn discard(&mut self, file: &Striped) {
        *file.overlay.lock() = Overlay::default();
        self.release(file);
    }

    pub(super) fn release(&mut self, file: &Striped) {
        self.waiting.retain(|other| !std::ptr::eq(&**other, file));
    }
}

impl Shared {
    /// Adds an entry, which `entry` makes for each member.
    pub(super) fn append<'a>(
        &self,
        journal: &mut Journal,
        entry: impl Fn(&Link) -> Result<Entry<'a>>,
    ) -> Result<()> {
        // A rename that was cut short has to stay the last entry, for recovery to finish it.
        self.refuse_if_halted()?;
        if journal.end.is_none_or(|(_, end)| end > LIMIT) {
            self.restart(journal, false)?;
        }
        loop {
            let ((previous, at), tag, mut len) = (journal.end.ok_or(Errno::IO)?, rand::random(), 0);
            let mut write = |link: &Link| {
                let (entry, file) = (entry(link)?, journal.file(link, self.level)?);
                let bytes = entry.to_bytes(previous, tag);
                len = bytes.len() as u64;
                if let Entry::Change { id, .. } = entry {
                    journal.ids.insert(id);
                }
                if len > ENTRY_MAX { Err(Errno::NAMETOOLONG.into()) } else { file.write_at(at, &bytes) }
            };
            let results: Vec<_> = self.active().iter().map(|link| (link.clone(), write(link))).collect();
            if at > PAGE_LEN && results.iter().any(|(_, result)| result.as_ref().is_err_and(is_full)) {
                self.restart(journal, false)?;
                continue;
            }
            self.judge(None, results.into_iter())?;
            (journal.end, journal.unsynced) = (Some((tag, at + len)), true);
            return Ok(());
        }
    }

    /// Every sync does this too. Otherwise a power cut could keep an entry and lose the later one that undoes it.
    pub(in crate::group) fn sync_journal(&self, journal: &mut Journal) -> Result<()> {
        if journal.unsynced {
            let files = &journal.files;
            self.each_at_once(|link| {
                files.iter().find(|(id, _)| *id == link.id).ok_or(Errno::STALE)?.1.sync(false)
            })?;
            journal.unsynced = false;
        }
        Ok(())
    }

    /// Notes that a file has changes in its overlay.
    pub(super) fn enqueue(&self, journal: &mut Journal, file: &Arc<Striped>) {
        if !journal.waiting.iter().any(|other| Arc::ptr_eq(other, file)) {
            journal.waiting.push(file.clone());
        }
    }

    pub(super) fn make_room_for_a_file(&self, journal: &mut Journal, file: &Arc<Striped>) -> Result<()> {
        let crowded = journal.waiting.len() * file.code.width() >= DESCRIPTORS_MAX;
        if crowded && !journal.waiting.iter().any(|other| Arc::ptr_eq(other, file)) {
            self.flush_all(journal)
        } else {
            Ok(())
        }
    }

    /// Applies a file's overlay, once the journal is durable, and syncs its pieces.
    pub(super) fn flush(&self, journal: &mut Journal, file: &Striped) -> Result<()> {
        self.sync_journal(journal)?;
        {
            let _order = file.node.order.write();
            let before = self.first(|link| file.node.part(link)?.attr())?;
            file.apply()?;
            if_supported(file.node.set_everywhere(&before.unnoticed()))?;
        }
        // In full, since a later catching up goes by the ctime.
        self.each_at_once(|link| file.piece(link, Access::Write)?.sync(true))?;
        journal.discard(file);
        Ok(())
    }

    fn flush_all(&self, journal: &mut Journal) -> Result<()> {
        journal.waiting.clone().iter().try_for_each(|file| self.flush(journal, file))
    }

    /// Empties the journal, if there is anything in it. With `trim`, gives back the room beyond its reserve.
    pub(in crate::group) fn checkpoint(&self, journal: &mut Journal, trim: bool) -> Result<()> {
        if journal.end.is_some_and(|(_, end)| end > PAGE_LEN) { self.restart(journal, trim) } else { Ok(()) }
    }

    pub(super) fn restart(&self, journal: &mut Journal, trim: bool) -> Result<()> {
        self.refuse_if_halted()?;
        self.flush_all(journal)?;
        // Until the new start is durable everywhere, no entry may follow either it or the old one.
        journal.end = None;
        let (tag, active) = (rand::random(), self.active());
        journal.files.retain(|(id, _)| is_among(*id, &active));
        self.each(None, |link| start(&*journal.file(link, self.level)?, tag, trim))?;
        journal.unsynced = true;
        self.sync_journal(journal)?;
        journal.ids.clear();
        journal.end = Some((tag, PAGE_LEN));
        Ok(())
    }

    /// Gives the members of a new group their journals, while they still have room.
    pub(in crate::group) fn reserve_journals(&self) -> Result<()> {
        let mut journal = self.journal.lock();
        self.active().iter().try_for_each(|link| journal.file(link, self.level).map(drop))
    }

    /// Empties the journal of a member that is about to become current, and has all start again together.
    pub(in crate::group) fn enlist(&self, link: &Link) -> Result<()> {
        let mut journal = self.journal.lock();
        journal.end = None;
        let file = journal.file(link, self.level)?;
        start(&*file, rand::random(), true)?;
        file.sync(false)
    }

    /// Lets go of the journals of members that have gone.
    pub(in crate::group) fn forget_journals(&self) {
        let active = self.active();
        self.journal.lock().files.retain(|(id, _)| is_among(*id, &active));
    }
}

fn start(file: &dyn File, tag: u64, trim: bool) -> Result<()> {
    file.write_at(0, &Writer::new(MAGIC).number(tag).finish())?;
    if trim && file.len()? > RESERVE { file.set_len(RESERVE) } else { Ok(()) }
}
