//! A store that spreads one tree's objects over several others, by a tree of codes: mirror, erasure and split.
//!
//! Objects are written once, so a member is never wrong for being behind: it only lacks some objects, and has some that
//! have been deleted. The tree knows which, since its commits record deletions, and so the group keeps no state of its
//! own. It has the tree's key, and believes only bytes that authenticate. `docs/stacks-format.md` gives the bytes, and
//! argues why nothing is lost.

mod codes;
mod connection;
mod flag;
mod link;
mod listing;
mod members;
mod mend;
mod plan;
mod read;
mod resync;
mod retired;
mod scrub;
mod set;
mod shape;
mod survey;
mod verify;
mod write;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use plyfs_core::health::{Condition, MemberHealth};
use plyfs_core::{Access, Result, Space};

pub use self::codes::{Code, Scheme};
use self::link::{Kind, Link};
use self::listing::Listed;
use self::members::Members;
pub use self::plan::{Member, Plan, Setup};
pub use self::retired::member_key;
pub(crate) use self::survey::{Survey, Verdict};
use self::verify::{Object, Verifier};
use self::write::GroupRoom;
use super::{Area, Name, Put, Reach, Room, Store};
use crate::Sizes;
use crate::vault::Label;

/// A [`Store`] over several members. It is enough for so many to be there as its codes need.
///
/// A group of one member that has the tree's name passes every call on. So any store can gain a copy while in use.
pub struct Group(Arc<Shared>);

struct Shared {
    setup: Mutex<Setup>,
    members: RwLock<Arc<Members>>,
    verifier: Verifier,
    is_writer: bool,
    /// Whether it hands out rooms. That must not change while a tree is open.
    holds_room: bool,
    /// How many callers need listings to wait for slow members.
    patient: AtomicUsize,
    /// How long the last read has taken.
    latency: Mutex<Duration>,
    /// The history in the last two listings, the later first.
    listings: Mutex<[Option<Listed>; 2]>,
    /// The last pack that a reader has pieced together, and could not mend.
    recovered: Mutex<Option<(Object, Arc<Vec<u8>>)>>,
}

impl Shared {
    fn members(&self) -> Arc<Members> {
        self.members.read().clone()
    }
}

impl Group {
    /// Opens it with the members that are there. With too few, it [is away](Store::is_away). Only a group that passes
    /// every call on fails with its member.
    pub fn open(setup: Setup) -> Result<Arc<Self>> {
        let members = Members::new(&setup, &[])?;
        members.connect_all();
        let holds_room = match members.lone() {
            Some(store) => store.room().is_some(),
            None if members.is_lone => return Err(members.links[0].absence()),
            None => {
                let has_room = |link: &Link| link.connection().is_some_and(|it| it.store.room().is_some());
                members.reach() == Reach::Local && !members.those(has_room).is_empty()
            }
        };
        Ok(Arc::new(Self(Arc::new(Shared {
            verifier: Verifier::new(&setup.key),
            is_writer: setup.access == Access::Write,
            holds_room,
            setup: Mutex::new(setup),
            members: RwLock::new(Arc::new(members)),
            patient: AtomicUsize::new(0),
            latency: Mutex::default(),
            listings: Mutex::default(),
            recovered: Mutex::default(),
        }))))
    }

    /// How the members are doing, in the order of the plan. It waits for none.
    pub fn health(&self) -> Vec<MemberHealth> {
        let members = self.0.members();
        members.look_for_absent();
        members.links.iter().map(|link| link.health()).collect()
    }

    /// Takes another plan. Members are matched by name, and a new one is stale until a resync has filled it. Only a
    /// mirror may gain or lose children, and a member may give way to another, or to a mirror.
    pub fn reshape(&self, plan: Plan) -> Result<()> {
        let (mut setup, old) = (self.0.setup.lock(), self.0.members());
        let new = Setup { plan, ..setup.clone() };
        let members = Arc::new(Members::new(&new, &old.links)?);
        (*self.0.members.write(), *self.0.listings.lock(), *setup) =
            (members.clone(), Default::default(), new);
        drop(setup);
        let is_dropped = |link: &&Arc<Link>| !members.links.iter().any(|kept| Arc::ptr_eq(kept, link));
        old.links.iter().filter(is_dropped).for_each(|link| link.release());
        members.connect_all();
        Ok(())
    }

    /// Whether the other members are enough, counting only those that a resync has found to hold everything.
    pub fn can_spare(&self, name: &str) -> bool {
        let members = self.0.members();
        let is_whole =
            |link: &Link| link.health().condition == Condition::Current && link.standing(|it| it.is_surveyed);
        members.shape.is_enough(members.those(|link| link.name != name && is_whole(link)))
    }

    /// Lets go of a member's store, once that has taken what is on its way. Its `connect` says when it is back.
    pub fn release(&self, name: &str) {
        for link in self.0.members().links.iter().filter(|link| link.name == name) {
            link.flush();
            link.release();
        }
    }

    /// Tries every member that is not connected now.
    pub fn reconnect(&self) {
        self.0.members().connect_all();
    }

    /// Waits for the slow members, for as long as they make progress.
    pub fn flush(&self) {
        self.0.members().links.iter().for_each(|link| link.flush());
    }

    /// The members that are not current.
    pub(crate) fn behind(&self) -> Vec<String> {
        self.health().into_iter().filter(|it| it.condition != Condition::Current).map(|it| it.name).collect()
    }

    pub(crate) fn is_lone(&self) -> bool {
        self.0.members.read().is_lone
    }

    /// Whether every member is there, so that what cannot be read is lost.
    pub(crate) fn is_whole(&self) -> bool {
        let members = self.0.members();
        members.is_lone || members.links.iter().all(|link| link.answers())
    }

    /// Whether two writers that store one pack give each member the same.
    pub(crate) fn is_repeatable(&self) -> bool {
        self.0.members().shape.is_repeatable()
    }

    /// The members that are there and may lack something, and whether one is known to.
    pub(crate) fn unsynced(&self) -> (Vec<String>, bool) {
        let members = self.0.members();
        members.look_for_absent();
        let there = || members.links.iter().filter(|link| !members.is_lone && link.answers());
        let is_stale = |link: &Arc<Link>| link.standing(|it| it.missed != it.resynced || it.is_full);
        let doubtful = there().filter(|link| is_stale(link) || !link.standing(|it| it.is_surveyed));
        (doubtful.map(|link| link.name.clone()).collect(), there().any(is_stale))
    }

    /// Runs `call` with listings that wait for slow members, any of which may have the newest commits.
    pub(crate) fn patiently<T>(&self, call: impl FnOnce() -> T) -> T {
        self.0.patient.fetch_add(1, Relaxed);
        let outcome = call();
        self.0.patient.fetch_sub(1, Relaxed);
        outcome
    }

    /// A range of a pack that [`get`](Store::get) has given, and that was not authentic.
    pub(crate) fn recover(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        self.0.recover(&self.0.members(), name, range)
    }

    /// Marks the members that lack some of the history as stale. Says whether another listing would tell more.
    pub(crate) fn note_lag(&self, is_needed: &dyn Fn(Label) -> bool) -> bool {
        self.0.note_lag(is_needed)
    }

    pub(crate) fn survey(&self, history: Area) -> Result<Survey> {
        self.0.survey(history)
    }

    fn either<T>(
        &self,
        lone: impl FnOnce(&dyn Store) -> Result<T>,
        spread: impl FnOnce(&Arc<Members>) -> Result<T>,
    ) -> Result<T> {
        let members = self.0.members();
        members.lone().map_or_else(|| spread(&members), |store| lone(&*store))
    }
}

impl Store for Group {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.either(
            |store| store.put(name, bytes, how),
            |members| self.0.put(members, name, bytes, (how, None)),
        )
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        self.either(
            |store| store.get(name, range.clone()),
            |members| self.0.get(members, name, range.clone()),
        )
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.either(|store| store.delete(name), |members| self.0.delete(members, name))
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.either(|store| store.list(), |members| self.0.list(members, Area::Flat))
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.either(|store| store.list_log(), |members| self.0.list(members, Area::Log))
    }

    fn is_away(&self) -> bool {
        let members = self.0.members();
        let is_away = !members.shape.is_enough(members.those(Link::is_there));
        if is_away {
            members.look_for_absent();
        }
        is_away
    }

    /// That of the fullest member which takes changes, as the objects that it has room for.
    fn space(&self) -> Option<Space> {
        let members = self.0.members();
        if let Some(store) = members.lone() {
            return store.space();
        }
        let (size, is_used) = (self.sizes().largest(), |link: &Link| {
            !link.is_slow(Kind::Get) && !link.standing(|it| it.is_full)
        });
        let space = |member: usize| {
            let space = members.links[member].connection()?.store.space()?;
            let scaled = |bytes: u64| {
                (bytes / members.shape.shard_len(member, size).max(1) as u64 * size as u64).max(bytes)
            };
            Some(Space {
                total: scaled(space.total),
                free: scaled(space.free),
                available: scaled(space.available),
                ..space
            })
        };
        members.those(is_used).iter().filter_map(space).min_by_key(|space| space.available)
    }

    fn reach(&self) -> Reach {
        let members = self.0.members();
        members.lone().map_or_else(|| members.reach(), |store| store.reach())
    }

    fn sizes(&self) -> Sizes {
        self.0.members.read().shape.sizes()
    }

    fn room(&self) -> Option<Box<dyn Room>> {
        let room =
            || Box::new(GroupRoom { shared: self.0.clone(), rooms: Default::default(), held: None }) as _;
        self.0.holds_room.then(room)
    }
}
