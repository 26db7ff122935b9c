//! One member's place in the roster: the connection to it, and its record.

use super::Member;
use super::record::{self, Record};
use crate::health::Condition;
use plyfs_core::{Access, Errno, Error, File, Node, Ply, Result, tree};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// One connection to a member. A member that returns has a new one, so nothing of the old is used again.
pub(super) struct Link {
    pub(super) id: u64,
    /// The member's shard.
    pub(super) index: usize,
    pub(super) name: String,
    pub(super) ply: Arc<dyn Ply>,
}

pub(super) struct Slot {
    pub(super) member: Member,
    /// Its index, as the records have it.
    pub(super) tag: u64,
    pub(super) condition: Condition,
    pub(super) reason: String,
    pub(super) link: Option<Arc<Link>>,
    /// The record's node and file.
    pub(super) ledger: Option<(Arc<dyn Node>, Arc<dyn File>)>,
    pub(super) record: Record,
    /// Whether the current members' records are known to accuse it.
    pub(super) accused: bool,
    /// Bytes written to it since it began to catch up.
    pub(super) copied: Arc<AtomicU64>,
}

impl Slot {
    pub(super) fn new(member: Member, index: usize) -> Self {
        let (reason, record, copied) = Default::default();
        Self {
            member,
            tag: index as u64,
            condition: Condition::Missing,
            reason,
            link: None,
            ledger: None,
            record,
            accused: false,
            copied,
        }
    }

    pub(super) fn attach(&mut self, ply: Arc<dyn Ply>, index: usize) -> Arc<Link> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let link =
            Link { id: NEXT.fetch_add(1, Ordering::Relaxed), index, name: self.member.name.clone(), ply };
        self.link.insert(Arc::new(link)).clone()
    }

    /// Connects, and reads the member's record. No record means missing, never empty: an unmounted disk looks
    /// like an empty folder.
    pub(super) fn connect(
        &mut self,
        index: usize,
        (volume, level, access): (&[u8; 16], u8, Access),
    ) -> Result<()> {
        let link = self.attach((self.member.connect)()?, index);
        let find = || link.ply.private(Access::Read)?.lookup(record::file_name(level).as_ref());
        let missing = |why| Error::new(Errno::NOENT, why);
        let node = tree::optional(find())?.ok_or_else(|| missing("it holds none of the volume"))?.node;
        let file = node.open(access)?;
        self.record = Record::read(&*file)?.ok_or_else(|| missing("its state file is damaged"))?;
        if (&self.record.volume, self.record.member) != (volume, self.tag) {
            return Err(Error::new(Errno::XDEV, "another store is in its place"));
        }
        self.ledger = Some((node, file));
        Ok(())
    }

    /// Gives a connected member a new record file.
    pub(super) fn enrol(&mut self, ply: &dyn Ply, level: u8, record: &Record) -> Result<()> {
        let file = Record::make_file(ply, level)?;
        self.ledger =
            Some((ply.private(Access::Read)?.lookup(record::file_name(level).as_ref())?.node, file));
        self.save(record)
    }

    pub(super) fn save(&mut self, record: &Record) -> Result<()> {
        let record =
            Record { sequence: self.record.sequence.wrapping_add(1), member: self.tag, ..record.clone() };
        if let Some((node, file)) = &self.ledger {
            check_linked(&**node)?;
            record.write(&**file)?;
        }
        self.record = record;
        Ok(())
    }

    /// Tells a member that it is behind, if it can be told, so that it is not believed when the others are away.
    pub(super) fn mark_behind(&mut self) -> Result<()> {
        if self.record.incomplete {
            Ok(())
        } else {
            self.save(&Record { incomplete: true, ..self.record.clone() })
        }
    }

    pub(super) fn leave(&mut self, condition: Condition, reason: impl ToString) {
        (self.condition, self.reason, self.link, self.ledger) = (condition, reason.to_string(), None, None);
    }
}

pub(super) fn check_linked(ledger: &dyn Node) -> Result<()> {
    if ledger.attr()?.links == 0 {
        Err(Error::new(Errno::NODEV, "its files have been deleted"))
    } else {
        Ok(())
    }
}
