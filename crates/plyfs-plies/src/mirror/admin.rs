//! Opening a mirror, asking how it is, and changing who its members are while it is in use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, Node, Ply, Result};

use super::changelog::{Changelog, History, Seen, Top};
use super::fs::MirrorNode;
use super::keeper::Keeper;
use super::members::{Elected, Members, Resyncing, elect};
use super::{Member, Mirror, Nesting, Setup, Shared, Tops};
use crate::health::MEMBERS_MAX;
use crate::health::{Condition, MemberHealth};
use crate::watchdog::Lifeline;
use crate::workers;

/// How long opening waits for the resync after a crash, before it goes on with the lead alone.
const RECOVERY_WAIT: Duration = Duration::from_secs(3);
/// How long a report of health waits for the stores to answer.
const PROBE_WAIT: Duration = Duration::from_secs(1);

/// A mirror that has been opened, and what is still to be done once the ply above can verify for it.
pub(crate) struct Opened {
    pub(crate) mirror: Arc<Mirror>,
    elected: Elected,
}

impl Mirror {
    fn assemble(
        setup: Setup,
        members: Arc<Members>,
        keeper: Arc<Keeper>,
        history: History,
        seen: Seen,
    ) -> Arc<Self> {
        let log = Changelog::new(&setup, members.clone(), keeper.clone(), history, seen);
        let (gate, nodes) = Default::default();
        let shared = Arc::new(Shared { setup, members, log, gate, nodes, keeper });
        let [root, private] = [Top::Root, Top::Private].map(|top| MirrorNode::of_top(&shared, top));
        Arc::new(Self { tops: Arc::new(Tops { shared, root, private, resyncing: Mutex::default() }) })
    }

    /// Readies members that are all there and empty.
    pub(crate) fn create(setup: &Setup, members: Vec<Member>) -> Result<()> {
        let (names, history): (Vec<_>, _) =
            (members.iter().map(|member| member.name.clone()).collect(), History::new());
        let members = Members::new(setup, members, Arc::default());
        for name in names {
            let link = members.enrol(&name, None, (&history, None))?;
            link.sweep_logs(&history);
            link.ply.settle()?;
        }
        Seen::load(setup).note(&history, true);
        Ok(())
    }

    /// Opens a mirror with those of its members that are there and current.
    ///
    /// None at all gives `ENODEV`, and only such as are known to be stale `ESTALE`. Both errors name them.
    pub(crate) fn open(setup: Setup, members: Vec<Member>) -> Result<Opened> {
        let (keeper, mut seen) = (Arc::<Keeper>::default(), Seen::load(&setup));
        let members = Members::new(&setup, members, keeper.clone());
        let mut elected = elect(&setup, &members, &seen)?;
        if members.key().is_ok() {
            let mut durable = elected.history.clone();
            // A reader syncs nothing, and a kill may have left the beginning of an open segment in the cache.
            durable.segments.pop_if(|last| last.closing.is_none() && setup.access == Access::Read);
            seen.note(&durable, false);
        }
        let mirror = Self::assemble(setup, members, keeper, std::mem::take(&mut elected.history), seen);
        let mut opened = Opened { mirror, elected };
        if opened.mirror.tops.shared.setup.nesting != Nesting::Top {
            opened.merge()?;
        }
        Ok(opened)
    }

    /// Makes a mirror of one member, whose ply `watch` gives and is in use already.
    pub(crate) fn around(
        setup: Setup,
        member: Member,
        watch: impl FnOnce(Arc<Lifeline>) -> Arc<dyn Ply>,
    ) -> Result<Arc<Self>> {
        let (keeper, name, mut seen) = (Arc::<Keeper>::default(), member.name.clone(), Seen::load(&setup));
        let members = Members::new(&setup, vec![member], keeper.clone());
        let child = watch(members.lifeline(&name)?);
        // What it has had as a mirror before tells a former member from one that has diverged.
        let mut history = History::new();
        let link = match members.attach(&name, child.clone()) {
            Ok((link, earlier)) => {
                history.absorb(&earlier.history);
                link.save(&history, None).map(|()| link)
            }
            Err(_) => members.enrol(&name, Some(child), (&history, None)),
        }?;
        link.sweep_logs(&history);
        members.admit(link);
        seen.note(&history, true);
        Ok(Self::assemble(setup, members, keeper, history, seen))
    }

    /// Its node over one of its only member's.
    pub(crate) fn adopt(&self, part: Arc<dyn Node>) -> Arc<dyn Node> {
        let Tops { shared, root, private, .. } = &*self.tops;
        let links = shared.members.current();
        let is_it = |top: &&Arc<MirrorNode>| top.part(&links[0]).is_ok_and(|own| Arc::ptr_eq(&own, &part));
        [root, private]
            .into_iter()
            .find(is_it)
            .cloned()
            .unwrap_or_else(|| MirrorNode::over(shared, &links[0], part.clone()))
    }

    /// How each member is doing, in their order.
    pub(crate) fn health(&self) -> Vec<MemberHealth> {
        let (shared, deadline) = (&self.tops.shared, Instant::now() + PROBE_WAIT);
        let mut probes = Vec::new();
        for link in shared.members.current().iter().filter(|link| link.begin_probe()) {
            let (members, link) = (shared.members.clone(), link.clone());
            let probe = move || {
                members.suspect(&link);
                link.end_probe();
                Ok(())
            };
            if shared.setup.background { probes.extend(workers::start(probe)) } else { _ = probe() }
        }
        probes
            .iter_mut()
            .for_each(|probe| _ = probe.within(deadline.saturating_duration_since(Instant::now())));
        shared.members.health()
    }

    /// Brings every member that is there up to date, and waits for it.
    pub(crate) fn catch_up(&self) -> Result<()> {
        self.tops.shared.check_writable().and_then(|()| self.tops.resync_all())
    }

    /// Changes who the members are, with no resync under way.
    fn reshuffle(&self, call: impl FnOnce(&Shared) -> Result<()>) -> Result<()> {
        let shared = &self.tops.shared;
        shared.check_writable()?;
        let _alone = shared.keeper.interrupt(|| self.tops.resyncing.lock());
        let result = call(shared);
        shared.let_go();
        self.tops.start_keeper();
        shared.keeper.wake();
        result
    }

    /// Gives the mirror, which is called `name` from now on, another member to fill.
    pub(crate) fn add(&self, name: &str, member: Member) -> Result<()> {
        self.reshuffle(|shared| {
            let count = shared.members.tags().len();
            if count == MEMBERS_MAX || shared.members.condition(&member.name).is_ok() {
                let message = format!("a mirror has at most {MEMBERS_MAX} stores, with different names");
                return Err(Error::new(Errno::INVAL, message));
            }
            if count == 1 {
                shared.log.accept(Some(name));
            }
            shared.recruit(member, None)
        })
    }

    /// Puts `member`, which is to be filled, in the place of the one named `old`.
    pub(crate) fn replace(&self, old: &str, member: Member) -> Result<()> {
        self.reshuffle(|shared| {
            if member.name != old && shared.members.condition(&member.name).is_ok() {
                return Err(Error::new(
                    Errno::INVAL,
                    format!("there is a store named `{}` already", member.name),
                ));
            }
            let index = shared.dismiss(old)?;
            shared.recruit(member, Some(index))
        })
    }

    /// Takes a member out, and leaves its files as they are.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        self.reshuffle(|shared| shared.dismiss(name).map(drop))
    }

    /// Brings a member up to date, syncs it, and lets go of it.
    pub(crate) fn eject(&self, name: &str) -> Result<()> {
        let shared = &self.tops.shared;
        shared.check_writable()?;
        let mut merged = self.tops.resyncing.lock();
        if shared.members.condition(name)? == Condition::Ejected {
            return Ok(());
        }
        self.tops.resync(name, &mut merged)?;
        shared.settle()?;
        let (_logs, frozen) = (shared.log.hold(), shared.gate.freeze());
        shared.settle()?;
        if let Some(health) = shared
            .members
            .health()
            .into_iter()
            .find(|health| health.name == name && health.condition != Condition::Current)
        {
            return Err(Error::new(Errno::NODEV, format!("`{name}` is not current: {}", health.reason)));
        }
        shared.spare(name, Condition::Ejected, "it has been ejected")?;
        drop(frozen);
        shared.let_go();
        Ok(())
    }

    /// Looks for a member that is ejected or missing at once.
    pub(crate) fn reattach(&self, name: &str) -> Result<()> {
        self.reshuffle(|shared| {
            if shared.members.condition(name)? == Condition::Ejected {
                shared.members.set_condition(name, Condition::Missing, "it has been ejected");
            }
            Ok(())
        })
    }
}

impl Shared {
    /// Goes on without a member, if there is another.
    fn spare(&self, name: &str, condition: Condition, reason: &str) -> Result<()> {
        if self.members.drop_out(|link| link.name == name, condition, reason) {
            return Ok(());
        }
        Err(Error::new(
            Errno::BUSY,
            format!("the stores that are current would not be enough without `{name}`"),
        ))
    }

    /// Takes a member out, and says where it was. It is stale from then on, in case it is ever met again.
    fn dismiss(&self, name: &str) -> Result<usize> {
        let (_logs, frozen) = (self.log.hold(), self.gate.freeze());
        self.members.condition(name)?;
        self.spare(name, Condition::Missing, "it has been removed")?;
        // A mirror of one logs nothing, so no log may seem to lead on from the member's state.
        let is_last = self.members.tags().len() == 2;
        self.log.advance(|history| {
            if is_last {
                history.cut_loose()
            }
        })?;
        let index = self.members.remove(name).ok_or(Errno::NOENT)?;
        drop(frozen);
        self.log.accept(None);
        self.settle().map(|()| index)
    }

    /// Adds a member whose state keeps it from being read, across crashes too, until it has been filled.
    fn recruit(&self, member: Member, index: Option<usize>) -> Result<()> {
        let name = member.name.clone();
        // Its state refers to the others', so theirs must not be a released one.
        let _logs = self.log.hold();
        self.log.advance(|_| {})?;
        self.members.insert(member, index);
        let history = self.log.history().unrelated();
        match self.members.enrol(&name, None, (&history, Some(Resyncing::default()))) {
            Ok(_) => self.members.set_condition(&name, Condition::Stale, "it is new"),
            Err(error) if index.is_none() => {
                return self.members.remove(&name).map_or(Ok(()), |_| Err(error));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Opened {
    /// Merges the members that have diverged.
    fn merge(&mut self) -> Result<()> {
        let (tops, diverged) = (&self.mirror.tops, std::mem::take(&mut self.elected.diverged));
        let (shared, mut merged) = (&tops.shared, tops.resyncing.lock());
        if shared.setup.access == Access::Read || shared.members.key().is_err() {
            return Ok(());
        }
        let is_chosen = self.elected.is_forced && shared.setup.preferred.is_some();
        if std::mem::take(&mut self.elected.must_advance) || is_chosen {
            let _logs = shared.log.hold();
            shared.log.advance(|_| {})?;
        }
        for name in diverged {
            let outcome = tops.merge_member(&name, &mut merged);
            // Under a code, the side that it shows may not be the one that the other pieces go with.
            if shared.setup.nesting == Nesting::UnderCode
                || (!shared.log.is_fresh() && !shared.setup.accepts_stale)
            {
                outcome?;
            }
        }
        if is_chosen {
            merged.get_or_insert(0);
            shared.log.accept(None);
            self.elected.is_forced = false;
        }
        if !shared.log.is_fresh() && !shared.setup.accepts_stale {
            return Err(Error::new(
                Errno::STALE,
                "a store that was changed apart from the others has gone away",
            ));
        }
        Ok(())
    }

    /// Merges, and resyncs the members that only a crash has set apart. Gives how many conflict copies the merges
    /// made, if there were any merges or a stale member has been preferred.
    pub(crate) fn recover(mut self) -> Result<Option<usize>> {
        self.merge()?;
        let (tops, crashed) = (&self.mirror.tops, &self.elected.crashed);
        let (shared, merged) = (&tops.shared, *tops.resyncing.lock());
        if shared.setup.access == Access::Read || shared.members.key().is_err() {
            tops.start_keeper();
        } else if shared.setup.background {
            tops.start_keeper();
            let is_busy = |name: &String| {
                matches!(shared.members.condition(name), Ok(Condition::Stale | Condition::CatchingUp))
            };
            let started = Instant::now();
            while crashed.iter().any(is_busy) && started.elapsed() < RECOVERY_WAIT {
                std::thread::sleep(Duration::from_millis(2));
            }
        } else {
            // One that fails stays behind, and says why.
            crashed.iter().for_each(|name| _ = tops.resync(name, &mut tops.resyncing.lock()));
        }
        Ok(merged)
    }
}
