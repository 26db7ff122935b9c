//! Runs a call on the members, and decides what it means when they answer differently.

use std::sync::Arc;

use plyfs_core::{Errno, Error, Result};
use smallvec::SmallVec;

use super::{Link, Members};
use crate::faults::{UNCONCERNED, is_fault};
use crate::workers;

pub type Answers<T> = SmallVec<[(Arc<Link>, T); 3]>;
type Undo<'a> = Option<&'a dyn Fn(&Link) -> Result<()>>;

pub fn no_copy() -> Error {
    Error::damage("no current store has a usable copy of it")
}

/// A store's own `ESTALE` has no message. The mirror's says that a member lacks a usable copy.
pub fn is_lacking(error: &Error) -> bool {
    error.is(Errno::STALE) && error.message().is_some()
}

fn for_caller(error: Error) -> Error {
    if is_lacking(&error) { no_copy() } else { error }
}

impl Members {
    /// Asks the members in turn until one answers.
    pub fn first<T>(&self, call: impl Fn(&Link) -> Result<T>) -> Result<T> {
        let mut first_error = None;
        for link in self.current().iter() {
            match call(link) {
                Err(error) if error.is(UNCONCERNED) => {}
                Err(error) if is_fault(&error) => {
                    self.suspect(link);
                    first_error.get_or_insert(error);
                }
                answer => return answer,
            }
        }
        Err(first_error.map_or_else(no_copy, for_caller))
    }

    /// Leaves out a member that has failed a read, if that is not just one bad file. Says whether it is well.
    pub fn suspect(&self, link: &Link) -> bool {
        link.probe().inspect_err(|error| _ = self.exclude(link, error)).is_ok()
    }

    /// Fails unless every current member is well. One that has been wiped would pass for one with nothing in it.
    pub fn probe_all(&self) -> Result<()> {
        self.current().iter().try_for_each(|link| {
            link.probe().map_err(|error| {
                self.exclude(link, &error);
                Error::new(Errno::IO, format!("store `{}` cannot be copied from: {error}", link.name))
            })
        })
    }

    /// Makes a change on each member in turn.
    ///
    /// If the first to answer refuses, so would the others. If a later one refuses, `undo` takes the change back.
    /// Those that fail are left out, unless all do.
    pub fn each<T>(&self, undo: Undo<'_>, mut call: impl FnMut(&Link) -> Result<T>) -> Result<Answers<T>> {
        self.judge(undo, self.current().iter().map(|link| (link.clone(), call(link))))
    }

    /// Makes a slow change, which cannot be undone, on all members at once.
    pub fn each_at_once(&self, call: impl Fn(&Link) -> Result<()> + Send + Sync + 'static) -> Result<()> {
        let (links, call) = (self.current(), Arc::new(call));
        let start = |link: &Arc<Link>| {
            let (call, link) = (call.clone(), link.clone());
            self.background.then(|| workers::start(move || call(&link)).ok())?
        };
        let pending: Vec<_> = std::iter::once(None).chain(links.iter().skip(1).map(start)).collect();
        let finish = |(link, pending): (&Arc<Link>, Option<workers::Pending<()>>)| {
            (link.clone(), pending.map_or_else(|| call(link), workers::Pending::wait))
        };
        self.judge_all(links.iter().zip(pending).map(finish).collect())
    }

    /// Judges a change that every member has tried, whatever the others answered.
    pub fn judge_all(&self, results: Answers<Result<()>>) -> Result<()> {
        let is_done = results.iter().any(|(_, result)| result.is_ok());
        let as_fault = |error: Error| match is_done && !is_fault(&error) && !error.is(UNCONCERNED) {
            true => Error::new(Errno::IO, error.to_string()),
            false => error,
        };
        self.judge(None, results.into_iter().map(|(link, result)| (link, result.map_err(as_fault)))).map(drop)
    }

    fn judge<T>(
        &self,
        undo: Undo<'_>,
        results: impl Iterator<Item = (Arc<Link>, Result<T>)>,
    ) -> Result<Answers<T>> {
        let (mut done, mut failed, mut refusal) = (Answers::new(), Vec::new(), None);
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
        let Some(refusal) = refusal else {
            let is_done = !done.is_empty();
            // The last cannot be left out, which happens if those that did it have been meanwhile.
            let stays = failed.into_iter().find(|(link, error)| !is_done || !self.exclude(link, error));
            return match stays {
                None if is_done => Ok(done),
                stays => Err(stays.map_or_else(no_copy, |(_, error)| for_caller(error))),
            };
        };
        for (link, _) in &done {
            if let Some(Err(error)) = undo.map(|undo| undo(link))
                && !self.exclude(link, &error)
            {
                return Err(Error::new(Errno::IO, format!("a change cannot be taken back: {error}")));
            }
        }
        Err(refusal)
    }
}
