//! Who the members are, and which of them are current. No lock here is held while a store is called.

mod calls;
mod crash;
mod election;
mod link;
mod released;
mod state;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use plyfs_core::{Access, Errno, Error, Ply, Result, Time};
use plyfs_crypto::Key;

pub(super) use self::calls::{Answers, is_lacking, no_copy};
pub(super) use self::election::{Elected, elect};
pub(super) use self::link::Link;
use self::link::{Identity, tag_of};
pub(super) use self::released::accuses;
pub(super) use self::state::{Resyncing, State, is_state_file};
use super::changelog::History;
use super::keeper::Keeper;
use super::{Member, Setup};
use crate::health::{Condition, MemberHealth};
use crate::watchdog::{Lifeline, Stuck};

/// The current members. The first leads: it answers reads, and changes reach it first.
pub(super) type Links = Arc<[Arc<Link>]>;

pub(super) struct Members {
    this: Weak<Self>,
    identity: Arc<Identity>,
    background: bool,
    /// That of the member of an outer mirror in which this one stands.
    outer: Option<Arc<Lifeline>>,
    keeper: Arc<Keeper>,
    slots: Mutex<Vec<Slot>>,
    current: RwLock<Links>,
    /// Counts the changes of `current`.
    version: AtomicU64,
}

struct Slot {
    member: Member,
    health: MemberHealth,
    /// Set while it is current.
    link: Option<Arc<Link>>,
    stuck: Arc<Stuck>,
    /// Whether it has been found missing since it dropped out.
    has_been_away: bool,
}

impl Slot {
    fn new(member: Member) -> Self {
        let health = MemberHealth::missing(member.name.clone());
        Self { member, health, link: None, stuck: Arc::default(), has_been_away: false }
    }
}

impl Members {
    /// With all of `members` missing.
    pub(super) fn new(setup: &Setup, members: Vec<Member>, keeper: Arc<Keeper>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            identity: Identity::new(setup),
            background: setup.background,
            outer: setup.lifeline.clone(),
            keeper,
            slots: Mutex::new(members.into_iter().map(Slot::new).collect()),
            current: RwLock::new(Links::default()),
            version: AtomicU64::new(0),
        })
    }

    pub(super) fn current(&self) -> Links {
        self.current.read().clone()
    }

    pub(super) fn is_current(&self, link: &Link) -> bool {
        self.current.read().iter().any(|current| current.id == link.id)
    }

    pub(super) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub(super) fn level(&self) -> u8 {
        self.identity.level
    }

    pub(super) fn key(&self) -> Result<&Key> {
        self.identity.key()
    }

    pub(super) fn fit(&self, history: &mut History) {
        state::fit(history);
    }

    pub(super) fn tags(&self) -> Vec<u64> {
        self.slots.lock().iter().map(|slot| tag_of(&slot.member.name)).collect()
    }

    pub(super) fn health(&self) -> Vec<MemberHealth> {
        let health = |slot: &Slot| MemberHealth {
            differences: slot.link.as_ref().map_or(0, |link| link.differences()),
            ..slot.health.clone()
        };
        self.slots.lock().iter().map(health).collect()
    }

    pub(super) fn is_degraded(&self) -> bool {
        self.slots.lock().iter().any(|slot| slot.link.is_none())
    }

    fn with_slot<T>(&self, name: &str, call: impl FnOnce(&mut Slot) -> T) -> Result<T> {
        let mut slots = self.slots.lock();
        let slot = slots.iter_mut().find(|slot| slot.member.name == name);
        slot.map(call).ok_or_else(|| Error::new(Errno::NOENT, format!("there is no store named `{name}`")))
    }

    pub(super) fn condition(&self, name: &str) -> Result<Condition> {
        self.with_slot(name, |slot| slot.health.condition)
    }

    /// Changes what is said of a member that is not current.
    pub(super) fn report(&self, name: &str, change: impl FnOnce(&mut MemberHealth)) {
        let _ = self.with_slot(name, |slot| change(&mut slot.health));
    }

    pub(super) fn set_condition(&self, name: &str, condition: Condition, reason: impl ToString) {
        self.report(name, |health| {
            (health.condition, health.reason, health.progress) = (condition, reason.to_string(), None)
        });
    }

    /// Local members go first, and otherwise the lead only changes when it fails.
    fn publish(&self, slots: &[Slot]) {
        let mut links: Vec<_> = slots.iter().filter_map(|slot| slot.link.clone()).collect();
        links.sort_by_key(|link| (!link.vitals.is_local, link.id));
        let mut current = self.current.write();
        let _earlier = std::mem::replace(&mut *current, links.into());
        self.version.fetch_add(1, Ordering::AcqRel);
        drop(current);
        self.keeper.wake();
    }

    /// Makes a member current. Call with the gate frozen.
    pub(super) fn admit(&self, link: Arc<Link>) {
        let mut slots = self.slots.lock();
        for slot in slots.iter_mut().filter(|slot| slot.member.name == link.name) {
            let health = &mut slot.health;
            (health.condition, health.progress, health.last_current) = (Condition::Current, None, None);
            health.reason.clear();
            slot.link = Some(link.clone());
        }
        self.publish(&slots);
    }

    /// Goes on without a member, unless it is the last. Says whether it is out.
    pub(super) fn drop_out(&self, is_it: impl Fn(&Link) -> bool, condition: Condition, reason: &str) -> bool {
        let mut slots = self.slots.lock();
        let count = slots.iter().filter(|slot| slot.link.is_some()).count();
        let Some(slot) = slots.iter_mut().find(|slot| slot.link.as_deref().is_some_and(&is_it)) else {
            return true;
        };
        let Some(link) = slot.link.take_if(|_| count > 1) else { return false };
        if condition == Condition::Failed {
            log::warn!("going on without store `{}`: {reason}", link.name);
        }
        (slot.health.condition, slot.health.reason) = (condition, reason.into());
        (slot.health.last_current, slot.has_been_away) = (Some(Time::now()), false);
        self.publish(&slots);
        drop(slots);
        true
    }

    /// Goes on without a member that has failed, unless it is the last. Says whether it is out.
    pub(super) fn exclude(&self, link: &Link, error: &Error) -> bool {
        self.drop_out(|current| current.id == link.id, Condition::Failed, &error.to_string())
    }

    /// What lets the watchdog give up the member `name`.
    pub(super) fn lifeline(&self, name: &str) -> Result<Arc<Lifeline>> {
        let (members, tag) = (self.this.clone(), tag_of(name));
        let give_up = move |error: &Error| {
            let out = |members: Arc<Self>| {
                members.drop_out(|link| link.tag == tag, Condition::Failed, &error.to_string())
            };
            members.upgrade().is_none_or(out)
        };
        self.with_slot(name, |slot| Lifeline::new(give_up, self.outer.clone(), slot.stuck.clone()))
    }

    fn open_child(&self, name: &str) -> Result<Arc<dyn Ply>> {
        let (member, stuck) = self.with_slot(name, |slot| (slot.member.clone(), slot.stuck.clone()))?;
        if stuck.is_any() {
            return Err(Error::new(Errno::TIMEDOUT, "it does not answer"));
        }
        (member.connect)(self.lifeline(name)?)
    }

    /// A new link to a member that is not current, and its state.
    pub(super) fn connect(&self, name: &str) -> Result<(Arc<Link>, State)> {
        let connected = self.open_child(name).and_then(|child| self.attach(name, child));
        connected.inspect_err(|_| _ = self.with_slot(name, |slot| slot.has_been_away = true))
    }

    pub(super) fn has_been_away(&self, name: &str) -> bool {
        self.with_slot(name, |slot| slot.has_been_away).unwrap_or(true)
    }

    /// Gives a member a first state. `child` is its ply, if that is open already.
    pub(super) fn enrol(
        &self,
        name: &str,
        child: Option<Arc<dyn Ply>>,
        state: (&History, Option<Resyncing>),
    ) -> Result<Arc<Link>> {
        Link::enrol(name, child.map_or_else(|| self.open_child(name), Ok)?, self.identity.clone(), state)
    }

    /// The state of a member whose ply is open already.
    pub(super) fn attach(&self, name: &str, child: Arc<dyn Ply>) -> Result<(Arc<Link>, State)> {
        let (link, mut state) = Link::open(name, child, self.identity.clone())?;
        let can_read_logs = self.key().is_ok() && self.identity.access == Access::Write;
        crash::examine(&link, &mut state.history, can_read_logs).map(|()| (link, state))
    }

    /// Adds a member that is missing, at `index` or last.
    pub(super) fn insert(&self, member: Member, index: Option<usize>) {
        let mut slots = self.slots.lock();
        let index = index.unwrap_or(slots.len()).min(slots.len());
        slots.insert(index, Slot::new(member));
    }

    /// Takes out a member that is not current, and says where it was.
    pub(super) fn remove(&self, name: &str) -> Option<usize> {
        let mut slots = self.slots.lock();
        let index = slots.iter().position(|slot| slot.member.name == name && slot.link.is_none())?;
        slots.remove(index);
        Some(index)
    }
}
