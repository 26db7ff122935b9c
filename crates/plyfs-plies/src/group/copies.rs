//! An open file of a mirror.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, File, PAGE, Pages, Result, Seek, Verify};

use super::holders::{Holder, is_among};
use super::node::GroupNode;
use super::overwrite::write_zeros;
use super::quorum::{Answers, UNCONCERNED, WORTH_A_THREAD, is_fault, is_unsupported, reserve};
use super::slot::Link;
use super::touched::Extent;

/// A member's open file, or `None` for one that cannot be right.
pub(super) type IfSound = Option<Arc<dyn File>>;

pub(super) struct Copies {
    pub(super) node: Arc<GroupNode>,
    access: Access,
    /// Healing is a change, so a reader that holds changes back must do without.
    heals: bool,
    pub(super) files: Arc<Files>,
}

/// By the id of the link.
type Files = Mutex<Vec<(u64, IfSound)>>;

impl Holder for Files {
    fn keep_only(&self, links: &[Arc<Link>]) {
        // Closed after the lock is released, since a member that has gone may be slow to answer.
        let _gone: Vec<_> =
            self.lock().extract_if(.., |(id, file)| file.is_some() && !is_among(*id, links)).collect();
    }
}

impl Copies {
    pub(super) fn of_new(node: Arc<GroupNode>, files: Answers<Arc<dyn File>>) -> Self {
        let files = files.into_iter().map(|(link, file)| (link.id, Some(file))).collect();
        Self { files: node.shared.hold(Files::new(files)), node, access: Access::Write, heals: true }
    }

    pub(super) fn open(node: Arc<GroupNode>, access: Access) -> Result<Self> {
        let copies = Self { files: node.shared.hold(Files::default()), node, access, heals: true };
        let links = copies.node.shared.active();
        if links.len() > 1 {
            copies.compare_lengths(&links);
        }
        copies.ask(|_| Ok(()))?;
        Ok(copies)
    }

    pub(super) fn without_healing(self) -> Arc<dyn File> {
        Arc::new(Self { heals: false, ..self })
    }

    pub(super) fn file(&self, link: &Link) -> Result<Arc<dyn File>> {
        let mut files = self.files.lock();
        if let Some((_, file)) = files.iter().find(|(id, _)| *id == link.id) {
            return file
                .clone()
                .ok_or_else(|| Error::new(Errno::STALE, "its copy of a file has the wrong length"));
        }
        let file = self.node.part(link)?.open(self.access)?;
        files.push((link.id, Some(file.clone())));
        Ok(file)
    }

    fn ask<T>(&self, call: impl Fn(&dyn File) -> Result<T>) -> Result<T> {
        self.node.shared.first(|link| call(&*self.file(link)?))
    }

    fn alter(
        &self,
        range: Range<u64>,
        slow: bool,
        call: impl Fn(&Link, &dyn File) -> Result<()> + Sync,
    ) -> Result<()> {
        if self.access == Access::Read {
            return Err(Errno::BADF.into());
        }
        let shared = &self.node.shared;
        shared.change(|| {
            let links = shared.active();
            let _order = (links.len() > 1).then(|| self.node.order.write());
            let results = shared.at_once(&links, slow, |link| call(link, &*self.file(link)?));
            self.node.touch(Extent::Bytes(range));
            if results.iter().all(Result::is_err) {
                // Each may have done another part of it, so only the first that tried can stand for the file.
                let errors = links.iter().zip(results.iter().filter_map(|result| result.as_ref().err()));
                let mut tried =
                    errors.skip_while(|(_, error)| error.is(UNCONCERNED) || error.is(Errno::STALE));
                if tried.next().is_some_and(|(_, error)| is_fault(error)) {
                    tried.for_each(|(link, error)| _ = shared.exclude(link, error));
                    shared.arm()?;
                }
            }
            // Unlike a call that stops at the first refusal, these have all run.
            let any_done = results.iter().any(Result::is_ok);
            let as_fault = |error: Error| {
                if any_done && !is_fault(&error) && !error.is(UNCONCERNED) {
                    Error::new(Errno::IO, error.to_string())
                } else {
                    error
                }
            };
            shared
                .judge(
                    None,
                    links.iter().cloned().zip(results.into_iter().map(|result| result.map_err(as_fault))),
                )
                .map(drop)
        })
    }

    /// Writes what `good` holds in `range` over the copies in `bad`. It is only a courtesy: a failure is logged.
    fn heal(&self, good: &Link, bad: &[&Link], range: Range<u64>) {
        let shared = &self.node.shared;
        if shared.access == Access::Read || !self.heals {
            return;
        }
        for link in bad {
            let healed = shared.change(|| {
                let _order = self.node.order.write();
                // If it has been left out since it was read, it may have missed a write.
                if !is_among(good.id, &shared.active()) {
                    return Err(Errno::STALE.into());
                }
                let (from, part) = (self.file(good)?, self.node.part(link)?);
                let (before, to) = (part.attr()?, part.open(Access::Write)?);
                let copy = |range: Range<u64>| {
                    let mut bytes = Pages::new((range.end - range.start) as usize);
                    let len = from.read_at(range.start, &mut bytes)?;
                    to.write_at(range.start, &bytes[..len])
                };
                // A child with blocks of its own can only overwrite a spoilt one whole.
                let wider = range.start.saturating_sub(PAGE as u64)..range.end + PAGE as u64;
                copy(range.clone())
                    .or_else(|error| if error.is_damage() { copy(wider) } else { Err(error) })?;
                drop(to);
                part.set_attr(&before.unnoticed()).map(drop)
            });
            match healed {
                Ok(()) => log::warn!(
                    "mended bytes {range:?} of a file in store `{}` from `{}`",
                    link.name,
                    good.name
                ),
                Err(error) => log::warn!("cannot mend a file in store `{}`: {error}", link.name),
            }
        }
    }
}

impl File for Copies {
    fn len(&self) -> Result<u64> {
        self.ask(|file| file.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let (links, mut bad, mut first_error) = (self.node.shared.active(), Vec::new(), None);
        for link in links.iter() {
            let error = match self.file(link).and_then(|file| file.read_at(offset, buffer)) {
                Ok(len) => {
                    self.heal(link, &bad, offset..offset + len as u64);
                    return Ok(len);
                }
                Err(error) if error.is(UNCONCERNED) => continue,
                Err(error) if links.len() == 1 || !is_fault(&error) => return Err(error),
                Err(error) => error,
            };
            match self.node.shared.probe(link) {
                Ok(()) => bad.extend(error.is(Errno::IO).then_some(&**link)),
                Err(error) => _ = self.node.shared.exclude(link, &error),
            }
            first_error.get_or_insert(error);
        }
        // No copy has all of it, but each half may be whole somewhere.
        if buffer.len() > PAGE / 4 && bad.len() > 1 {
            let (front, back) = buffer.split_at_mut(buffer.len() / 2);
            let len = self.read_at(offset, front)?;
            return Ok(if len < front.len() {
                len
            } else {
                len + self.read_at(offset + len as u64, back)?
            });
        }
        Err(first_error.unwrap_or(Errno::STALE.into()))
    }

    fn recover(&self, offset: u64, page: &mut [u8], verify: &Verify<'_>) -> Result<bool> {
        let (links, mut bad) = (self.node.shared.active(), Vec::new());
        for link in links.iter() {
            let Ok(file) = self.file(link) else { continue };
            // With one copy, the caller has just read it.
            let read = links.len() > 1
                && file.read_at(offset, page).is_ok_and(|len| len == page.len())
                && verify(page);
            if read || file.recover(offset, page, verify).unwrap_or(false) {
                self.heal(link, &bad, offset..offset + page.len() as u64);
                return Ok(true);
            }
            bad.push(&**link);
        }
        let mut outvoted = links.iter().filter_map(|link| self.outvoted(link));
        Ok(outvoted.any(|file| file.read_at(offset, page).is_ok_and(|len| len == page.len()) && verify(page)))
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        let range = offset..offset.saturating_add(data.len() as u64);
        self.alter(range, data.len() >= WORTH_A_THREAD, |_, file| file.write_at(offset, data))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.alter(len..u64::MAX, false, |_, file| file.set_len(len))
    }

    fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        let (range, alone) = (offset..offset.saturating_add(len), self.node.shared.active().len() == 1);
        self.alter(range.clone(), false, |_, file| match file.punch_hole(offset, len) {
            Err(error) if is_unsupported(&error) && !alone => write_zeros(file, range.clone()),
            punched => punched,
        })
    }

    fn allocate(&self, offset: u64, len: u64) -> Result<()> {
        if self.access == Access::Read {
            return Err(Errno::BADF.into());
        }
        // It changes no byte, so a member that has no room is no worse than the others.
        self.node
            .shared
            .change(|| reserve(&self.node.shared.active(), |link| self.file(link)?.allocate(offset, len)))
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        let links = self.node.shared.active();
        // A hole that only one copy has is damage, which a read has to meet.
        let found: Vec<_> = links
            .iter()
            .filter_map(|link| self.file(link).and_then(|file| file.seek(offset, what)).ok())
            .collect();
        match what {
            _ if found.is_empty() => self.ask(|file| file.seek(offset, what)),
            Seek::Data => Ok(found.into_iter().flatten().min()),
            Seek::Hole => Ok(found.into_iter().flatten().max()),
        }
    }

    fn flush(&self) -> Result<()> {
        if self.access == Access::Read || !self.needs_flush() {
            return Ok(());
        }
        let shared = &self.node.shared;
        shared.change(|| shared.each(None, |link| self.file(link)?.flush()).map(drop))
    }

    fn needs_flush(&self) -> bool {
        self.files.lock().iter().filter_map(|(_, file)| file.as_ref()).any(|file| file.needs_flush())
    }

    fn sync(&self, attributes: bool) -> Result<()> {
        let shared = &self.node.shared;
        if shared.access == Access::Read {
            return self.ask(|file| file.sync(attributes));
        }
        shared.change(|| {
            let attributes = attributes || shared.is_degraded();
            shared.each_at_once(|link| self.file(link)?.sync(attributes))
        })
    }
}
