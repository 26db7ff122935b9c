//! What happens with time: a writer commits and renews its lease, and a reader follows the writer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use plyfs_core::{Error, Result};

use super::full::Asker;
use super::{Shared, State};
use crate::history::{Chain, Expected, encode};
use crate::lease::{Lease, RENEWAL};
use crate::store::{Put, Reach};
use crate::vault::Label;

/// It leaves time to store a change within five seconds.
const DELAY: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_secs(2);
/// For services that ration their calls.
const SLOW_POLL: Duration = Duration::from_secs(30);

impl Shared {
    pub(super) fn commit_soon(&self, state: &mut State) {
        if state.due.is_none() {
            self.commit_in_time(state, DELAY);
        }
    }

    pub(super) fn commit_later(&self, error: &Error) {
        let mut state = self.state.lock();
        state.note_failure(error);
        self.commit_in_time(&mut state, RETRY);
    }

    fn commit_in_time(&self, state: &mut State, delay: Duration) {
        state.due = Some(Instant::now() + delay);
        self.alarm.notify_all();
    }

    pub(super) fn start_keeper(self: &Arc<Self>) -> Result<()> {
        if self.options.background {
            let shared = self.clone();
            plyfs_core::threads::spawn("plyfs-commit", move || shared.keep())?;
        }
        Ok(())
    }

    fn keep(self: &Arc<Self>) {
        let (mut state, mut renewal) = (self.state.lock(), Instant::now() + RENEWAL);
        while state.barred.is_none() {
            let now = Instant::now();
            if renewal <= now {
                let renewed = MutexGuard::unlocked(&mut state, || self.renew());
                renewal = Instant::now() + if renewed.is_ok() { RENEWAL } else { RETRY };
                state.outbox.spare.clear();
            } else if state.due.is_some_and(|due| due <= now) {
                // A failure is noted, and tried again.
                let _ = MutexGuard::unlocked(&mut state, || self.sync(Asker::Names));
                if state.due.is_none() {
                    state.outbox.spare.clear();
                }
            } else {
                let until = state.due.map_or(renewal, |due| due.min(renewal));
                self.alarm.wait_until(&mut state, until);
            }
        }
    }

    fn renew(&self) -> Result<()> {
        let ledger = self.ledger.lock();
        self.state.lock().check_writable()?;
        self.check_sole(&ledger)?;
        self.put_vital(Label::Lease, &encode(&Lease::new(self.session)), Put::Replace)
    }

    pub(super) fn followed(&self) {
        let pause = if self.vault.store.reach() == Reach::Objects { SLOW_POLL } else { POLL };
        self.state.lock().due = Some(Instant::now() + pause);
    }

    pub(super) fn follow_if_due(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.due.take_if(|due| *due <= Instant::now()).is_none() {
            return;
        }
        let in_outage = state.trouble.is_some() && self.options.background;
        drop(state);
        // The tree is in memory, so only the first call need wait for a store that is away.
        if in_outage {
            let shared = self.clone();
            self.tidier.run(move || shared.follow());
        } else {
            self.follow();
        }
    }

    /// Catches up with the writer. If that fails, the tree stays as it was.
    pub(super) fn follow(&self) {
        let chain = &mut self.ledger.lock().chain;
        let followed = self.catch_up(chain);
        let mut state = self.state.lock();
        state.head = chain.head;
        match followed {
            Ok(()) => state.trouble = None,
            Err(error) => state.note_failure(&error),
        }
        drop(state);
        self.followed();
    }

    fn catch_up(&self, chain: &mut Chain) -> Result<()> {
        let stepped = (|| {
            while let Some(link) = chain.next(&self.vault)? {
                self.state.lock().tree.replay(&link.records)?;
                chain.extend(&link);
            }
            Ok(())
        })();
        if stepped.as_ref().is_err_and(|error: &Error| !error.is_damage())
            || self.vault.root_reach(false)? <= Some(chain.head.number)
        {
            return stepped;
        }
        let tree;
        (*chain, tree) =
            Chain::load(&self.vault, Expected { remembered: Some(chain.head), ..Expected::default() })?;
        let _old = std::mem::replace(&mut self.state.lock().tree, tree);
        Ok(())
    }
}
