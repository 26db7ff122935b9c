//! Bringing other writers' commits into the tree.
//!
//! The store is listed only while the tree is in use, and now and then to acknowledge. A merge needs a tree with no
//! changes, so a writer first commits its own, and then holds the `gate` to keep new ones out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use plyfs_core::{Errno, Error, Result};

use super::checkpoint::Checkpoint;
use super::commit::{CLONED, Ledger};
use super::full::Asker;
use super::node::Held;
use super::{Locked, Shared, State};
use crate::history::{self, Chains, Fetcher, Head, Listing, News, Step};
use crate::pack::Pack;
use crate::store::Reach;
use crate::tree::{Coverage, Id, ROOT, Scope, Tree, Use};
use crate::vault::Vault;

/// The least time between two looks. A call that comes twice as late waits for the look that it starts.
const POLL: Duration = Duration::from_millis(2500);
/// For services that ration their calls.
const SLOW_POLL: Duration = Duration::from_secs(30);
/// The longest that calls wait for a look, or for a merge to begin.
const PATIENCE: Duration = Duration::from_secs(2);
/// Listing and merging take at most one part in so many of the time.
const SHARE: u32 = 5;

/// When the store was last looked at.
pub struct Watch {
    /// By the wall clock, which goes on while the machine sleeps.
    looked: SystemTime,
    pub pause: Duration,
    /// When the look that is under way began.
    running: Option<Instant>,
    pub trouble: Option<Error>,
}

impl Watch {
    pub fn new(reach: Reach) -> Self {
        Self { looked: SystemTime::now(), pause: Self::least(reach), running: None, trouble: None }
    }

    fn least(reach: Reach) -> Duration {
        if reach == Reach::Objects { SLOW_POLL } else { POLL }
    }

    pub fn is_due(&self) -> bool {
        self.age() >= self.pause
    }

    pub fn age(&self) -> Duration {
        self.looked.elapsed().unwrap_or(Duration::MAX)
    }
}

/// Applies steps to a tree that has no changes, and returns the held nodes that have moved. `own` is the number of
/// this writer's last commit, which may be later than the steps know.
fn merge(
    tree: &mut Tree,
    steps: Vec<Step>,
    (chains, own): (&Chains, Option<(u64, u32)>),
    use_of: &dyn Fn(Id) -> Use,
) -> (Result<()>, Vec<(Id, Id)>) {
    let mut merge = tree.merge(use_of);
    let merged = steps.into_iter().try_for_each(|step| match step {
        Step::Commit { writer, records, is_forced } => merge.commit(writer, &records, is_forced),
        Step::Checkpoint { ours, theirs, records } => {
            let ours =
                |writer| own.filter(|own| own.0 == writer).map(|own| own.1).or_else(|| ours.of(writer));
            merge.checkpoint(Coverage { ours: &ours, theirs: &|writer| theirs.of(writer) }, &records)
        }
    });
    let may_go_on =
        |writer| own.is_none_or(|own| own.0 != writer) && chains.get(writer).is_some_and(|it| it.may_go_on());
    merge.keep_bases(may_go_on);
    (merged, merge.finish(chains.clock()))
}

/// The tree that all of a history gives.
pub fn build(news: &mut News) -> Result<Tree> {
    let mut tree = Tree::default();
    merge(&mut tree, std::mem::take(&mut news.steps), (&news.chains, None), &|_| Use::None).0?;
    tree.get(ROOT).map_err(|_| Error::damage("the tree has no top directory"))?;
    Ok(tree)
}

impl State {
    /// Takes all of the news but its steps.
    pub(super) fn learn(&mut self, vault: &Vault, news: News) {
        for (writer, carried) in news.carried {
            match carried {
                Some(it) => {
                    let pack = Pack::again(vault, it.id, it.number, &it.payload);
                    self.carried.insert(writer, (it.number, Arc::new(pack)))
                }
                None => self.carried.remove(&writer),
            };
        }
        self.chains.join(news.chains);
        (self.waiting, self.watch.trouble) = (news.waiting, news.damage);
    }
}

fn use_in(held: &HashMap<Id, Held>, id: Id) -> Use {
    held.get(&id)
        .map_or(Use::None, |held| if held.tie.opens.load(Relaxed) > 0 { Use::Open } else { Use::Held })
}

impl Shared {
    /// The state, for a call that may have to see what other devices have done.
    pub(super) fn view(self: &Arc<Self>) -> Locked<'_> {
        let mut state = self.state.lock();
        let (age, pause) = (state.watch.age(), state.watch.pause);
        if age >= pause && self.options.background {
            self.follow_soon(&mut state);
            if let Some(since) =
                state.watch.running.filter(|_| age >= pause + POLL && state.watch.trouble.is_none())
            {
                self.followed.wait_while_until(
                    &mut state,
                    |state| state.watch.running.is_some(),
                    since + PATIENCE,
                );
            }
        }
        state
    }

    pub(super) fn follow_soon(self: &Arc<Self>, state: &mut State) {
        if state.watch.running.is_some() || state.is_closed || !self.options.background {
            return;
        }
        let shared = self.clone();
        let follow = move || {
            // The failure shows in the status.
            let _ = shared.follow();
            shared.state.lock().watch.running = None;
            shared.followed.notify_all();
        };
        state.watch.running = plyfs_core::threads::spawn("plyfs-follow", follow).is_ok().then(Instant::now);
    }

    /// Catches up with the other writers. If that fails, the tree stays as it was.
    pub(super) fn follow(self: &Arc<Self>) -> Result<()> {
        let (_alone, mut busy) = (self.following.lock(), Duration::ZERO);
        let mut followed = self.catch_up(&mut busy);
        // Nobody has kept packs for a writer that did not count, so it must see what has happened since.
        if followed.is_ok() && self.is_uncounted() {
            self.ledger.lock().is_owed = true;
            self.state.lock().tree.forget_bases();
            followed = self.sync(Asker::Names).and_then(|()| self.catch_up(&mut busy));
        }
        self.note_lag(false);
        let watch = &mut self.state.lock().watch;
        let least = Watch::least(self.vault.store.reach());
        (watch.looked, watch.pause) = (SystemTime::now(), least.max(SHARE * busy));
        if let Err(error) = followed.as_ref().map_err(Clone::clone)
            && !error.is(Errno::AGAIN)
            && !error.is(Errno::NOSPC)
            && watch.trouble.replace(error.clone()).is_none()
        {
            log::warn!("other devices' changes cannot be read: {error}");
        }
        followed
    }

    fn is_uncounted(&self) -> bool {
        let state = self.state.lock();
        let counts = |own: &history::Chain| own.why_dismissed().is_none() && !own.is_silent();
        state.barred.is_none() && !state.chains.get(self.writer).is_some_and(counts)
    }

    fn catch_up(self: &Arc<Self>, busy: &mut Duration) -> Result<()> {
        let format_1 = self.state.lock().format_1.clone();
        if let Some(format_1) = format_1 {
            return if format_1.has_moved(&self.vault)? { self.reload() } else { Ok(()) };
        }
        let (start, number) = (Instant::now(), self.state.lock().chains.number(self.writer).unwrap_or(0));
        let listing = Listing::read(&self.vault, self.area())?;
        *busy += start.elapsed();
        if listing.checkpoints().is_empty() {
            self.check_recognised()?;
        }
        let (is_away, mut state) = (self.vault.store.is_away(), self.state.lock());
        state.copied.retain(|_| is_away);
        let has_news = listing.fronts().any(|entry| !state.chains.covers(entry.writer, entry.number));
        let (chains, has_repairs) = (has_news.then(|| state.chains.clone()), state.tree.has_changes());
        if !has_news {
            (state.waiting, state.watch.trouble) = Default::default();
        }
        drop(state);
        let fetcher = Fetcher::new(&self.vault, self.area(), &listing, self.threads());
        let news = chains.map(|chains| fetcher.since(chains, Some(self.writer))).transpose()?;
        match news {
            // A reader cannot commit its repairs, so it cannot merge on top of them.
            Some(news) if !self.is_writer() && has_repairs && !news.steps.is_empty() => self.reload(),
            Some(news) if !self.is_writer() => {
                self.ledger.lock().folds.note(&news);
                self.apply(news, busy)
            }
            _ if !self.is_writer() => Ok(()),
            news => self.catch_up_writer(news, (listing, number), busy),
        }
    }

    /// A server may come back without its disk. A spool then keeps the changes until the disk is back.
    pub(super) fn check_recognised(&self) -> Result<()> {
        match &self.options.spool {
            Some(spool) if !history::exists(&self.vault)? => Err(spool.distrust_store()),
            _ => Ok(()),
        }
    }

    fn catch_up_writer(
        self: &Arc<Self>,
        news: Option<News>,
        (listing, number): (Listing, u32),
        busy: &mut Duration,
    ) -> Result<()> {
        let has_steps = news.as_ref().is_some_and(|news| !news.steps.is_empty());
        let has_moved = news.as_ref().is_some_and(|news| !news.carried.is_empty());
        if has_steps && !self.is_exclusive() {
            // Most of the wait for the store, before any other call has to share it.
            self.sync(Asker::Names)?;
        }
        // No pack is deleted or emptied meanwhile.
        let tidying = has_moved.then(|| self.tidying.lock());
        let postponed =
            || Error::new(Errno::AGAIN, "other devices' changes wait until this one's are stored");
        let gate = has_steps.then(|| self.gate.try_write_for(PATIENCE).ok_or_else(postponed)).transpose()?;
        let mut ledger = self.ledger.lock();
        self.state.lock().check_writable()?;
        self.check_own_chain(&mut ledger, &listing, news.as_ref())?;
        if has_moved && self.is_exclusive() {
            return Err(self.fence(&mut ledger, super::register::OVERTAKEN));
        }
        // A commit that is pending has not seen the news, and neither has its checkpoint.
        if has_steps || has_moved && ledger.has_pending() {
            self.commit_with(&mut ledger, Scope::All, Checkpoint::Never)?;
        }
        if let Some(news) = news {
            ledger.folds.note(&news);
            self.apply(news, busy).inspect_err(|error| _ = self.fence(&mut ledger, &error.to_string()))?;
        }
        let mut state = self.state.lock();
        self.notice_loss(&mut ledger.folds, &listing, &state, number);
        ledger.folds.relist(listing, (self.writer, number));
        ledger.is_owed |= has_moved && state.chains.owes_word(self.writer);
        if has_moved || ledger.folds.is_frail {
            // The repairs are small, so the reserve will do if there is no room.
            let _ = state.tree.has_changes().then(|| self.hold_commit(&mut state, 0));
            self.commit_soon(&mut state);
        }
        drop((state, ledger, gate, tidying));
        Ok(())
    }

    /// Fails if this writer's chain has got further than this process has taken it.
    fn check_own_chain(&self, ledger: &mut Ledger, listing: &Listing, news: Option<&News>) -> Result<()> {
        let own = self
            .state
            .lock()
            .chains
            .number(self.writer)
            .unwrap_or(0)
            .saturating_add(ledger.has_pending().into());
        let listed = listing.fronts().filter(|entry| entry.writer == self.writer).map(|entry| entry.number);
        let folded = news.and_then(|news| news.chains.number(self.writer));
        if listed.chain(folded).any(|number| number > own) { Err(self.fence(ledger, CLONED)) } else { Ok(()) }
    }

    /// If there are steps, the tree must have no changes.
    fn apply(&self, mut news: News, busy: &mut Duration) -> Result<()> {
        let mut chains = self.state.lock().chains.clone();
        chains.join(std::mem::take(&mut news.chains));
        self.tell_witness(&chains.heads());
        let (start, steps, mut state) = (Instant::now(), std::mem::take(&mut news.steps), self.state.lock());
        let mut merged = Ok(());
        if !steps.is_empty() {
            let State { tree, held, .. } = &mut *state;
            let (own, moved);
            own = chains.number(self.writer).map(|number| (self.writer, number));
            (merged, moved) = merge(tree, steps, (&chains, own), &|id| use_in(held, id));
            moved.into_iter().for_each(|(old, new)| state.move_held(old, new));
        }
        *busy += start.elapsed();
        merged.map(|()| state.learn(&self.vault, News { chains, ..news }))
    }

    /// Reads a reader's tree anew.
    fn reload(&self) -> Result<()> {
        let remembered = self.state.lock().chains.heads();
        let wanted = history::Wanted { remembered: &remembered, salvager: None, threads: self.threads() };
        let mut found = history::find(&self.vault, wanted)?;
        self.ledger.lock().folds.note(&found.news);
        let tree = build(&mut found.news)?;
        self.tell_witness(&found.news.chains.heads());
        *self.layout.lock() = found.layout;
        let mut state = self.state.lock();
        let _old = std::mem::replace(&mut state.tree, tree);
        (state.format_1, state.carried) = (found.format_1, Default::default());
        state.learn(&self.vault, found.news);
        drop(state);
        Ok(())
    }

    pub(super) fn tell_witness(&self, heads: &[Head]) {
        self.options.witness.iter().for_each(|witness| witness(heads));
    }
}
