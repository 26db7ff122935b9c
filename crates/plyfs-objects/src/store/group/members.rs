//! The members of one plan, and calling several of them so that a slow one holds up no other.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use plyfs_core::{Errno, Error, Result};
use plyfs_crypto::ObjectKeys;

use super::link::{Call, Kind, Link};
use super::set::Set;
use super::shape::Shape;
use super::{Plan, Setup};
use crate::store::{Reach, Store};

/// Once enough members have answered, the others get so long, and twice the time that those have taken.
const GRACE: Duration = Duration::from_millis(500);
/// The same for connecting, and the longest that a call waits for a member that it cannot do without.
const CONNECTING: Duration = Duration::from_secs(3);
const RECONNECT: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(20);
/// Survivors with less room than this are taken to be as full as a member that has refused, as on a shared disk.
const TIGHT: u64 = 32 << 20;

pub struct Members {
    pub shape: Shape,
    pub links: Vec<Arc<Link>>,
    /// Whether it is one store that holds the tree's objects as they are.
    pub is_lone: bool,
    has_threads: bool,
}

/// How long the members are waited for that are not needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// For a moment, unless they are known to be slow.
    Briefly,
    /// For as long as they answer at all.
    Patiently,
}

/// Each member's answer. One that was not asked has none, and one that is late has `EINPROGRESS`.
pub struct Answers<T>(pub Vec<Option<Result<T>>>);

impl<T> Answers<T> {
    pub fn those(&self, test: impl Fn(&Result<T>) -> bool) -> Set {
        (0..self.0.len()).filter(|&member| self.0[member].as_ref().is_some_and(&test)).collect()
    }

    pub fn good(&self) -> Set {
        self.those(Result::is_ok)
    }

    /// Those that have made a change, or are still at it.
    pub fn reached(&self) -> Set {
        self.good() | self.failed_with(Errno::INPROGRESS)
    }

    pub fn failed_with(&self, errno: Errno) -> Set {
        self.those(|answer| answer.as_ref().is_err_and(|error| error.is(errno)))
    }
}

impl Members {
    /// Keeps those of `old` that the plan still has.
    pub fn new(setup: &Setup, old: &[Arc<Link>]) -> Result<Self> {
        let mut links = Vec::new();
        let shape = gather(&setup.plan, (setup, old), (true, false), &mut links)?;
        let is_lone = matches!((&shape, &links[..]), (Shape::Member(_), [it]) if it.name == setup.tree && !it.is_masked);
        Ok(Self { shape, links, is_lone, has_threads: setup.background })
    }

    pub fn lone(&self) -> Option<Arc<dyn Store>> {
        Some(self.links.first().filter(|_| self.is_lone)?.connection()?.store.clone())
    }

    pub fn those(&self, test: impl Fn(&Link) -> bool) -> Set {
        (0..self.links.len()).filter(|&member| test(&self.links[member])).collect()
    }

    pub fn all(&self) -> Set {
        self.those(|_| true)
    }

    pub fn reach(&self) -> Reach {
        let has = |reach: &Reach| self.links.iter().any(|link| link.reach == *reach);
        [Reach::Objects, Reach::Ranges].into_iter().find(has).unwrap_or(Reach::Local)
    }

    /// Tries all that are not connected. It waits for them, but for a moment only once enough are there.
    pub fn connect_all(&self) {
        self.links.iter().for_each(|link| link.connect(Some(Duration::ZERO)));
        let start = Instant::now();
        while let Some(link) = self.links.iter().find(|link| link.connecting_since().is_some()) {
            let there = self.those(Link::is_connected);
            let may_come = there | self.those(|link| link.connecting_since().is_some());
            if start.elapsed() > CONNECTING
                && (self.shape.is_enough(there) || !self.shape.is_enough(may_come))
            {
                break;
            }
            link.await_connection(Instant::now() + TICK);
        }
    }

    /// Tries those whose time has come, and does not wait.
    pub fn look_for_absent(&self) {
        self.links.iter().filter(|_| self.has_threads).for_each(|link| link.connect(None));
    }

    /// The connected members. If those are too few, the others are tried first.
    pub fn connected(&self) -> Set {
        let connected = self.those(Link::is_connected);
        if connected == self.all() || self.shape.is_enough(self.those(Link::is_there)) {
            if connected != self.all() {
                self.look_for_absent();
            }
            return connected;
        }
        let pause = if self.has_threads { RECONNECT } else { Duration::ZERO };
        self.links.iter().for_each(|link| link.connect(Some(pause)));
        for link in &self.links {
            link.connecting_since().into_iter().for_each(|since| link.await_connection(since + CONNECTING));
        }
        self.those(Link::is_connected)
    }

    /// Makes a call to each member that has one. `suffices` says whether the answers so far are enough.
    pub fn ask<T: Send + 'static>(
        &self,
        (kind, wait): (impl Fn(usize) -> Kind, Wait),
        mut call: impl FnMut(usize) -> Option<Call<T>>,
        suffices: impl Fn(&Answers<T>) -> bool,
    ) -> Answers<T> {
        let (connected, clogged) = (self.connected(), self.those(Link::is_clogged));
        let can_spare = self.shape.is_enough(self.those(Link::is_there) - clogged);
        let asked = if can_spare { connected - clogged } else { connected };
        let (start, (sender, receiver)) = (Instant::now(), mpsc::channel());
        let mut waiting = Vec::new();
        for (member, link) in self.links.iter().enumerate().filter(|(member, _)| asked.has(*member)) {
            let (sender, Some(call)) = (sender.clone(), call(member)) else { continue };
            let ticket = link.start(kind(member), call, move |answer| _ = sender.send((member, answer)));
            waiting.extend(ticket.map(|ticket| (member, ticket)));
        }
        drop(sender);
        let (mut answers, mut by) = (Answers(self.links.iter().map(|_| None).collect()), None);
        while !waiting.is_empty() {
            by = by.or_else(|| suffices(&answers).then(|| Instant::now() + GRACE + 2 * start.elapsed()));
            let is_awaited = |&(member, _): &(usize, u64)| match (by, &self.links[member]) {
                (None, _) => true,
                (Some(_), link) if wait == Wait::Patiently => link.answers(),
                (Some(by), link) => Instant::now() < by && !link.is_slow(kind(member)) && link.is_there(),
            };
            let time = if waiting.iter().any(is_awaited) { TICK } else { Duration::ZERO };
            match receiver.recv_timeout(time) {
                Ok((member, answer)) => {
                    answers.0[member] = Some(answer);
                    waiting.retain(|it| it.0 != member);
                }
                Err(mpsc::RecvTimeoutError::Timeout) if !time.is_zero() => {}
                Err(_) => break,
            }
        }
        waiting.iter().for_each(|&(member, ticket)| self.links[member].give_up(ticket, by.unwrap_or(start)));
        // A member that is not given up on may have failed just before.
        receiver.try_iter().for_each(|(member, answer)| answers.0[member] = Some(answer));
        let late: Set = waiting.iter().map(|it| it.0).filter(|&member| answers.0[member].is_none()).collect();
        for member in late.iter() {
            answers.0[member] = Some(Err(Errno::INPROGRESS.into()));
        }
        answers
    }

    /// Notes which of `wanted` have missed a change that stands.
    pub fn note_missed<T>(&self, wanted: Set, answers: &Answers<T>) {
        (wanted - answers.reached())
            .iter()
            .for_each(|member| self.links[member].standing(|it| it.missed += 1));
    }

    /// Whether a change stands that the members `holders` have taken. A full member is left behind only by others
    /// that have room to spare.
    pub fn judge<T>(&self, holders: Set, answers: &Answers<T>) -> Result<()> {
        let refusers = answers.failed_with(Errno::NOSPC);
        let newly_full = refusers - self.those(|link| link.standing(|it| it.is_full));
        let is_tight = |member: usize| {
            let space = self.links[member].connection().and_then(|connection| connection.store.space());
            space.is_some_and(|space| space.total > 0 && space.available < TIGHT)
        };
        if self.shape.is_enough(holders) && (newly_full.is_empty() || !holders.iter().any(is_tight)) {
            refusers.iter().for_each(|member| self.links[member].standing(|it| it.is_full = true));
            return Ok(());
        }
        let refusal = refusers.iter().find_map(|member| answers.0[member].as_ref()?.as_ref().err());
        Err(refusal
            .filter(|_| self.shape.is_enough(holders | refusers))
            .cloned()
            .unwrap_or_else(|| self.too_few(holders | refusers, answers)))
    }

    /// The error for a call that only the members `there` have answered.
    pub fn too_few<T>(&self, there: Set, answers: &Answers<T>) -> Error {
        let why = |member: usize| match &answers.0[member] {
            Some(Err(error)) if !error.is(Errno::INPROGRESS) => error.clone(),
            _ => self.links[member].absence(),
        };
        let absent = self.all() - there;
        let lines = absent.iter().map(|member| format!("`{}`: {}", self.links[member].name, why(member)));
        let message = format!("too few stores are there ({})", Vec::from_iter(lines).join("; "));
        match absent.iter().any(|member| why(member).is(Errno::ACCESS)) {
            true => Error::new(Errno::ACCESS, message),
            false => Error::outage(message),
        }
    }
}

/// A code below the top pads with zeros, which only a mask hides.
fn gather(
    plan: &Plan,
    context @ (setup, old): (&Setup, &[Arc<Link>]),
    (is_top, is_padded): (bool, bool),
    links: &mut Vec<Arc<Link>>,
) -> Result<Shape> {
    match plan {
        Plan::Coded(scheme, children) if scheme.code.width() == children.len() && !children.is_empty() => {
            let below = (false, is_padded || !is_top && scheme.code.data() > 1);
            let children = children.iter().map(|child| gather(child, context, below, links));
            Ok(Shape::Coded(scheme.clone(), children.collect::<Result<_>>()?))
        }
        Plan::Member(member) if links.len() < Set::CAPACITY => {
            let new = || {
                let keys = ObjectKeys::new(&super::member_key(&setup.tree, &setup.key, &member.name));
                let link = Link::new(member, keys, member.is_masked || is_padded, setup.background);
                link.standing(|it| it.missed = u64::from(!old.is_empty()));
                Arc::new(link)
            };
            let known = old.iter().find(|link| link.name == member.name).inspect(|link| link.update(member));
            links.push(known.cloned().unwrap_or_else(new));
            Ok(Shape::Member(links.len() - 1))
        }
        _ => Err(Error::new(Errno::INVAL, "a code does not fit its children, or there are too many stores")),
    }
}
