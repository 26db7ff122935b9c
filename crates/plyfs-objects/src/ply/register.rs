//! A writer's place among the others: its first commit, the chains that it dismisses, and having a tree to itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use plyfs_core::{Errno, Error, Result, Time};

use super::checkpoint::Checkpoint;
use super::commit::Ledger;
use super::{Options, Shared, State};
use crate::history::{Chain, Chains, Dismiss, End, Listing};
use crate::tree::Scope;

/// A writer that has a tree to itself commits so often, and counts as alive for [`TERM`] seconds after that.
pub const HEARTBEAT: Duration = Duration::from_secs(120);
const TERM: i64 = 300;
/// After so long without a look at the store, it may have been taken for dead.
const UNSURE: Duration = Duration::from_secs(60);

pub const OVERTAKEN: &str = "another writer has taken the volume over";

/// `EBUSY` if a writer lives beside which this one may not begin.
pub fn refuse_rivals(chains: &Chains, options: &Options) -> Result<()> {
    let own = &options.device;
    for (writer, chain) in chains.iter().filter(|(_, chain)| !chain.is_over()) {
        let (Some(other), Some(time)) = (chain.start(), chain.time()) else { continue };
        let has_restarted = other.id == own.id && other.boot != own.boot;
        let left = time.saturating_add(TERM).saturating_sub(Time::now().seconds);
        let wait = match own.sees_alive(other, writer) {
            Some(true) if options.is_exclusive || other.id == own.id => String::new(),
            None if options.is_exclusive && !has_restarted && left > 0 => {
                format!("; if that has died, try again in {left} s")
            }
            _ => continue,
        };
        return Err(Error::new(Errno::BUSY, format!("{} is writing to it{wait}", other.describe())));
    }
    Ok(())
}

impl Shared {
    pub(super) fn is_exclusive(&self) -> bool {
        self.is_exclusive.load(Relaxed)
    }

    /// What a new writer says of an earlier chain.
    fn verdict(&self, writer: u64, chain: &Chain) -> Option<Dismiss> {
        let own = &self.options.device;
        let is_own = chain.device == own.id;
        let is_dead = chain.start().and_then(|other| own.sees_alive(other, writer)) == Some(false);
        let is_gone = match chain.end {
            End::Open if chain.is_silent() && !is_own && !self.is_exclusive() => {
                return Some(Dismiss::Silent).filter(|&why| Some(why) > chain.why_dismissed());
            }
            _ if self.is_exclusive() || chain.is_silent() => true,
            // Its first commit is lost, so no user could name its device.
            End::Open if chain.start().is_none() => self.options.salvage,
            End::Open => is_own && (is_dead || self.options.salvage && !chain.is_counted()),
            _ => is_own || chain.is_transient(),
        };
        let verdict = if is_gone { Some(Dismiss::Gone) } else { is_own.then_some(Dismiss::Replaced) };
        verdict.filter(|_| verdict > chain.why_dismissed())
    }

    /// Makes the first commit. Says whether a chain that it dismisses may have left objects that nothing needs.
    pub(super) fn register(self: &Arc<Self>) -> Result<bool> {
        let (mut ledger, state) = (self.ledger.lock(), self.state.lock());
        let whole = state.chains.iter().filter(|(writer, _)| !state.waiting.contains_key(writer));
        ledger.dismissals =
            whole.filter_map(|(writer, chain)| Some((writer, self.verdict(writer, chain)?))).collect();
        let is_untidy = |&(writer, why): &(u64, Dismiss)| {
            why >= Dismiss::Silent && state.chains.get(writer).is_some_and(|chain| chain.end != End::Clean)
        };
        let has_litter = ledger.dismissals.iter().any(is_untidy);
        drop(state);
        ledger.is_owed = true;
        let when = if ledger.folds.is_frail { Checkpoint::IfDue } else { Checkpoint::Never };
        self.commit_with(&mut ledger, Scope::All, when)?;
        drop(ledger);
        // A writer that deletes packs lists first. So it has seen this commit, or this listing sees why they are dead.
        self.follow().map_err(|error| match self.state.lock().barred {
            Some(_) => Error::new(Errno::BUSY, "another writer has just opened it"),
            None => error,
        })?;
        Ok(has_litter)
    }

    /// Dismisses this device's earlier chains that an absent member of the group has kept from being whole.
    pub(super) fn dismiss_late_chains(&self) {
        let (mut ledger, mut state) = (self.ledger.lock(), self.state.lock());
        let is_gone = |&(writer, chain): &(u64, &Chain)| {
            writer != self.writer
                && chain.device == self.options.device.id
                && !state.waiting.contains_key(&writer)
                && !ledger.dismissals.contains(&(writer, Dismiss::Gone))
                && self.verdict(writer, chain) == Some(Dismiss::Gone)
        };
        let gone: Vec<_> =
            state.chains.iter().filter(is_gone).map(|(writer, _)| (writer, Dismiss::Gone)).collect();
        if !gone.is_empty() {
            ledger.dismissals.extend(gone);
            state.has_litter = true;
            self.commit_soon(&mut state);
        }
    }

    pub(super) fn forget_device(self: &Arc<Self>, device: u64) -> Result<()> {
        let (mut ledger, state) = (self.ledger.lock(), self.state.lock());
        state.check_writable()?;
        let is_meant = |(writer, chain): &(u64, &Chain)| {
            *writer != self.writer
                && chain.device == device
                && chain.why_dismissed() < Some(Dismiss::Forgotten)
        };
        ledger
            .dismissals
            .extend(state.chains.iter().filter(is_meant).map(|(writer, _)| (writer, Dismiss::Forgotten)));
        drop((state, ledger));
        self.settle()
    }

    /// Fails if the tree was to be this writer's alone, and another has come.
    pub(super) fn check_sole(&self, ledger: &mut Ledger) -> Result<()> {
        let is_sure = |state: &State| {
            self.options.background && state.watch.trouble.is_none() && state.watch.age() < UNSURE
        };
        if !self.is_exclusive() || is_sure(&self.state.lock()) {
            return Ok(());
        }
        let listing = Listing::read(&self.vault, self.area())?;
        let state = self.state.lock();
        let is_known = |writer, number| {
            writer == self.writer
                || state.chains.covers(writer, number)
                || state.waiting.contains_key(&writer)
        };
        let is_sole = listing.fronts().all(|entry| is_known(entry.writer, entry.number));
        drop(state);
        if is_sole { Ok(()) } else { Err(self.fence(ledger, OVERTAKEN)) }
    }
}
