//! Runs a call on the members, and decides what it means when they answer differently.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use plyfs_core::{Access, Errno, Error, Result};

use super::Shared;
use super::slot::Link;
use crate::faults::{UNCONCERNED, is_fault, reserved};

/// A write of this many bytes takes longer than starting a thread.
pub(super) const WORTH_A_THREAD: usize = 192 << 10;

/// Reserves room on every member that can. It fails if one is full, or none can.
pub(super) fn reserve(links: &[Arc<Link>], call: impl Fn(&Link) -> Result<()>) -> Result<()> {
    reserved(links.iter().map(|link| call(link)))
}

pub(super) type Answers<T> = Vec<(Arc<Link>, T)>;
pub(super) type Undo<'a> = Option<&'a dyn Fn(&Link) -> Result<()>>;

impl Shared {
    /// Runs a change. Every call that writes to the members does so inside exactly one of these.
    pub(super) fn change<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.access == Access::Read {
            return Err(Errno::ROFS.into());
        }
        let _gate = self.gate.read();
        self.refuse_if_halted()?;
        self.arm()?;
        let result = call();
        self.changes.fetch_add(1, Ordering::AcqRel);
        result
    }

    /// Takes no more changes, because the members disagree in a way that only recovery puts right.
    pub(super) fn halt(&self, cause: &Error) {
        self.unsettled.store(true, Ordering::Release);
        let message = format!(
            "too many stores failed in the middle of a change ({cause}); mount the volume again to finish it"
        );
        self.halted.get_or_init(|| Error::new(Errno::IO, message));
    }

    pub(super) fn refuse_if_halted(&self) -> Result<()> {
        self.halted.get().cloned().map_or(Ok(()), Err)
    }

    /// Asks the members in turn until one answers.
    pub(super) fn first<T>(&self, call: impl Fn(&Link) -> Result<T>) -> Result<T> {
        let mut first_error = None;
        for link in self.active().iter() {
            match call(link) {
                Err(error) if error.is(UNCONCERNED) => {}
                Err(error) if is_fault(&error) => {
                    self.suspect(link);
                    first_error.get_or_insert(error);
                }
                answer => return answer,
            }
        }
        Err(first_error.unwrap_or(Errno::STALE.into()))
    }

    /// Leaves out a member that has failed a read, if that is not just one bad file.
    pub(super) fn suspect(&self, link: &Link) {
        if let Err(error) = self.probe(link) {
            self.exclude(link, &error);
        }
    }

    /// Fails unless every current member is well. One that has been wiped would pass for one with nothing in it.
    pub(super) fn probe_all(&self) -> Result<()> {
        self.active().iter().try_for_each(|link| {
            self.probe(link).map_err(|error| {
                self.exclude(link, &error);
                Error::new(Errno::IO, format!("store `{}` cannot be copied from: {error}", link.name))
            })
        })
    }

    /// Makes a change on each member in turn.
    ///
    /// If the first to answer refuses, so would the others. If a later one refuses, or too few succeed, `undo`
    /// takes the change back. Otherwise those that did not succeed are left out.
    pub(super) fn each<T>(
        &self,
        undo: Undo<'_>,
        mut call: impl FnMut(&Link) -> Result<T>,
    ) -> Result<Answers<T>> {
        let links = self.active();
        self.judge(undo, links.iter().map(|link| (link.clone(), call(link))))
    }

    /// Makes a slow change, which cannot be undone, on all members at once.
    pub(super) fn each_at_once(&self, call: impl Fn(&Link) -> Result<()> + Sync) -> Result<()> {
        let links = self.active();
        let results = self.at_once(&links, true, call);
        self.judge(None, links.iter().cloned().zip(results)).map(drop)
    }

    /// Calls every one of `links`, on threads of their own if that is `worthwhile`.
    pub(super) fn at_once(
        &self,
        links: &[Arc<Link>],
        worthwhile: bool,
        call: impl Fn(&Link) -> Result<()> + Sync,
    ) -> Vec<Result<()>> {
        if worthwhile && self.background {
            crate::workers::at_once(links, |link| call(link))
        } else {
            links.iter().map(|link| call(link)).collect()
        }
    }

    pub(super) fn judge<T>(
        &self,
        undo: Undo<'_>,
        results: impl Iterator<Item = (Arc<Link>, Result<T>)>,
    ) -> Result<Answers<T>> {
        let (mut done, mut failed, mut refusal) = (Answers::new(), Answers::new(), None);
        for (link, result) in results {
            match result {
                Ok(value) => done.push((link, value)),
                Err(error) if error.is(UNCONCERNED) => {}
                Err(error) if !is_fault(&error) && (done.is_empty() || undo.is_some()) => {
                    refusal = Some(error);
                    break;
                }
                Err(error) => failed.push((link, error)),
            }
        }
        if refusal.is_none() && done.len() >= self.scheme.needed() {
            for (link, error) in failed {
                if !self.exclude(&link, &error) {
                    return Err(error);
                }
            }
            // Nobody may hear of a change before the records say who missed it.
            return self.arm().map(|()| done);
        }
        for (link, _) in &done {
            if let Some(Err(error)) = undo.map(|undo| undo(link))
                && !self.exclude(link, &error)
            {
                self.halt(&error);
            }
        }
        Err(refusal.or(failed.into_iter().next().map(|(_, error)| error)).unwrap_or(Errno::STALE.into()))
    }
}
