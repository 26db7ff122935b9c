//! An open file of a mirror.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, File, PAGE, Pages, Result, Seek, Verify, background};
use smallvec::SmallVec;

use super::MirrorNode;
use super::changes::Logged;
use crate::copy::zero;
use crate::faults::{UNCONCERNED, is_fault, reserved};
use crate::mirror::changelog::Change;
use crate::mirror::members::{Answers, Link, is_lacking, no_copy};
use crate::workers;

/// A write of this many bytes takes longer than starting a thread.
const WORTH_A_THREAD: usize = 192 << 10;

pub struct MirrorFile {
    pub(super) node: Arc<MirrorNode>,
    access: Access,
    pub(super) handles: Arc<Handles>,
}

/// The members' open files.
pub(super) struct Handles {
    node: usize,
    /// By the id of the link. `None` for a copy of the wrong length.
    pub(super) files: Mutex<SmallVec<[Handle; 3]>>,
}

type Handle = (u64, Option<Arc<dyn File>>);

impl Handles {
    pub(super) fn is_of(&self, node: &MirrorNode) -> bool {
        self.node == std::ptr::from_ref(node).addr()
    }

    pub(super) fn keep(&self, keep: impl Fn(u64) -> bool) {
        let mut files = self.files.lock();
        // Closed after the lock is released, since a member that has gone may be slow to answer.
        let _gone: Vec<_>;
        let kept: Vec<_>;
        (kept, _gone) = std::mem::take(&mut *files).into_iter().partition(|(id, _)| keep(*id));
        *files = kept.into();
        drop(files);
    }

    fn file(&self, node: &MirrorNode, link: &Link, access: Access) -> Result<Arc<dyn File>> {
        let known = |files: &[Handle]| {
            let wrong = || Error::new(Errno::STALE, "its copy of a file has the wrong length");
            files.iter().find(|(id, _)| *id == link.id).map(|(_, file)| file.clone().ok_or_else(wrong))
        };
        if let Some(file) = known(&self.files.lock()) {
            return file;
        }
        let (file, mut files) = (node.part(link)?.open(access)?, self.files.lock());
        known(&files).unwrap_or_else(|| {
            files.extend(node.shared.members.is_current(link).then(|| (link.id, Some(file.clone()))));
            Ok(file.clone())
        })
    }
}

impl MirrorFile {
    fn new(node: Arc<MirrorNode>, access: Access, files: SmallVec<[Handle; 3]>) -> Self {
        node.state.lock().writers += u32::from(access == Access::Write);
        let handles = Handles { node: Arc::as_ptr(&node).addr(), files: Mutex::new(files) };
        Self { handles: node.shared.nodes.files.add(handles), node, access }
    }

    pub(super) fn of_new(node: Arc<MirrorNode>, files: Answers<Arc<dyn File>>) -> Self {
        Self::new(node, Access::Write, files.into_iter().map(|(link, file)| (link.id, Some(file))).collect())
    }

    pub fn open(node: Arc<MirrorNode>, access: Access) -> Result<Self> {
        let file = Self::new(node, access, SmallVec::new());
        file.compare_lengths()?;
        Ok(file)
    }

    pub fn file(&self, link: &Link) -> Result<Arc<dyn File>> {
        self.handles.file(&self.node, link, self.access)
    }

    pub(super) fn ask<T>(&self, call: impl Fn(&dyn File) -> Result<T>) -> Result<T> {
        self.node.shared.members.first(|link| call(&*self.file(link)?))
    }

    fn alter(
        &self,
        describe: impl FnOnce(&mut Logged) -> Change,
        is_slow: bool,
        call: impl Fn(&dyn File) -> Result<()> + Sync,
    ) -> Result<()> {
        if self.access == Access::Read {
            return Err(Errno::BADF.into());
        }
        let (shared, members) = (&self.node.shared, &self.node.shared.members);
        self.node.alter(describe, || {
            let (links, call) = (members.current(), |link: &Link| call(&*self.file(link)?));
            let results: Answers<_> = if is_slow && shared.setup.background {
                links.iter().cloned().zip(workers::at_once(&links, |link| call(link))).collect()
            } else {
                links.iter().map(|link| (link.clone(), call(link))).collect()
            };
            if results.iter().all(|(_, result)| result.is_err()) {
                // Each may have done another part of it, so only the first that tried can stand for the file.
                let errors = results.iter().filter_map(|(link, result)| Some((link, result.as_ref().err()?)));
                let mut tried = errors.filter(|(_, error)| !error.is(UNCONCERNED) && !error.is(Errno::STALE));
                if tried.next().is_some_and(|(_, error)| is_fault(error)) {
                    tried.for_each(|(link, error)| _ = members.exclude(link, error));
                }
            }
            members.judge_all(results)
        })
    }

    /// Writes what `good` holds in `range` over the copies in `bad`. It is only a courtesy: a failure is logged.
    fn heal(&self, good: &Link, bad: &[&Link], range: Range<u64>) {
        let shared = &self.node.shared;
        for link in bad {
            // It does not wait, since the reader may itself be what holds changes back.
            let held =
                shared.gate.try_enter().zip(self.node.order.try_write()).filter(|_| background::may_mend());
            let heal = |_held| {
                shared.check_writable()?;
                // If it has been left out since it was read, it may have missed a write.
                if !shared.members.is_current(good) || !shared.members.is_current(link) {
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
                // No segment may be open to have it synced later.
                to.sync(false)?;
                drop(to);
                part.set_attr(&before.unnoticed()).map(drop)
            };
            match held.map_or(Err(Errno::BUSY.into()), |held| background::prompt_io(|| heal(held))) {
                Ok(()) => log::warn!(
                    "mended bytes {range:?} of a file in store `{}` from `{}`",
                    link.name,
                    good.name
                ),
                Err(_) => link.set_differs(self.node.path(), true),
            }
        }
    }
}

impl Drop for MirrorFile {
    fn drop(&mut self) {
        self.node.state.lock().writers -= u32::from(self.access == Access::Write);
    }
}

impl File for MirrorFile {
    fn len(&self) -> Result<u64> {
        self.ask(|file| file.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let members = &self.node.shared.members;
        let (links, mut bad, mut first_error) = (members.current(), Vec::new(), None);
        for link in links.iter() {
            let error = match unless_lacking(self.file(link)).and_then(|file| file.read_at(offset, buffer)) {
                Ok(len) => {
                    self.heal(link, &bad, offset..offset + len as u64);
                    return Ok(len);
                }
                Err(error) if error.is(UNCONCERNED) => continue,
                Err(error) if links.len() == 1 || !is_fault(&error) => return Err(error),
                Err(error) => error,
            };
            bad.extend((members.suspect(link) && error.is(Errno::IO)).then_some(&**link));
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
        Err(first_error.unwrap_or_else(no_copy))
    }

    fn recover(&self, offset: u64, page: &mut [u8], verify: &Verify<'_>) -> Result<bool> {
        let (links, mut bad) = (self.node.shared.members.current(), Vec::new());
        let has = |file: &dyn File, page: &mut [u8]| {
            file.read_at(offset, page).is_ok_and(|len| len == page.len()) && verify(page)
        };
        for link in links.iter() {
            let Ok(file) = self.file(link) else { continue };
            // With one copy, the caller has just read it.
            if (links.len() > 1 && has(&*file, page)) || file.recover(offset, page, verify).unwrap_or(false) {
                self.heal(link, &bad, offset..offset + page.len() as u64);
                return Ok(true);
            }
            bad.push(&**link);
        }
        Ok(links.iter().filter_map(|link| self.outvoted(link)).any(|file| has(&*file, page)))
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        let range = offset..offset.saturating_add(data.len() as u64);
        self.alter(
            |logged| logged.write(range),
            data.len() >= WORTH_A_THREAD,
            |file| file.write_at(offset, data),
        )
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.alter(|logged| logged.set_len(len), false, |file| file.set_len(len))
    }

    fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        let (end, is_alone) = (offset.saturating_add(len), self.node.shared.members.current().len() == 1);
        let punch =
            |file: &dyn File| if is_alone { file.punch_hole(offset, len) } else { zero(file, offset..end) };
        self.alter(|_| Change::Write(offset, end), false, punch)
    }

    fn allocate(&self, offset: u64, len: u64) -> Result<()> {
        if self.access == Access::Read {
            return Err(Errno::BADF.into());
        }
        // It changes no byte, so a member that has no room is not left out.
        let links = self.node.shared.members.current();
        reserved(links.iter().map(|link| self.file(link)?.allocate(offset, len)))
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        let links = self.node.shared.members.current();
        // A hole that only one copy has is damage, which a read has to meet.
        let seek = |link: &Arc<Link>| self.file(link).and_then(|file| file.seek(offset, what)).ok();
        let found: Vec<_> = links.iter().filter_map(seek).collect();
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
        let (shared, opened) = (&self.node.shared, self.handles.files.lock().clone());
        shared.confirmed(|| {
            shared.members.each(None, |link| on_opened(&opened, link, |file| file.flush())).map(drop)
        })
    }

    fn needs_flush(&self) -> bool {
        self.handles.files.lock().iter().filter_map(|(_, file)| file.as_ref()).any(|file| file.needs_flush())
    }

    fn sync(&self, attributes: bool) -> Result<()> {
        let (shared, node, handles, access) =
            (&self.node.shared, self.node.clone(), self.handles.clone(), self.access);
        if shared.setup.access == Access::Read {
            return self.ask(|file| file.sync(attributes));
        }
        shared.log.sync_if_degraded()?;
        shared.confirmed(|| {
            shared.members.each_at_once(move |link| {
                if_held(handles.file(&node, link, access), |file| file.sync(attributes))
            })
        })
    }
}

/// Passes over a member that is well, but has no usable copy.
fn unless_lacking<T>(found: Result<T>) -> Result<T> {
    found.map_err(|error| if is_lacking(&error) { UNCONCERNED.into() } else { error })
}

/// Such a member has nothing to sync. Had there been a write, it would have dropped out.
pub(super) fn if_held<T>(found: Result<T>, sync: impl FnOnce(T) -> Result<()>) -> Result<()> {
    match unless_lacking(found) {
        Err(error) if error.is(UNCONCERNED) => Ok(()),
        found => sync(found?),
    }
}

/// A member in which the file has not been opened has had no write through it.
fn on_opened(opened: &[Handle], link: &Link, call: impl Fn(&dyn File) -> Result<()>) -> Result<()> {
    opened.iter().filter(|(id, _)| *id == link.id).filter_map(|(_, file)| file.as_deref()).try_for_each(call)
}
