//! Reading a range from as few members as will do, and from others where those are slow or wrong.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use plyfs_core::{Errno, Error, PAGE, Result, background};

use super::Shared;
use super::connection::Connection;
use super::link::{Kind, Link};
use super::members::{Members, Wait};
use super::set::Set;
use super::shape::Route;
use super::verify::Object;
use crate::sizes::LARGEST;
use crate::store::{Name, Reach, Role, WHOLE, clip, keep};

/// Another route is tried after so long, and three times what the last read has taken.
const HEDGE: Duration = Duration::from_secs(1);

struct Request {
    member: usize,
    range: Range<usize>,
    ticket: Option<u64>,
    answer: Option<Vec<u8>>,
}

impl Request {
    fn is(&self, member: usize, range: &Range<usize>) -> bool {
        self.member == member && self.range == *range
    }
}

/// A commit may be incomplete because its writer was killed, so the tree has to go on without it.
fn as_absent(error: Error) -> Error {
    if error.is(Errno::NODATA) { Errno::NOENT.into() } else { error }
}

impl Shared {
    pub(super) fn get(&self, members: &Members, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let Some(object) = self.verifier.object(name) else {
            // Somebody wants to know whether the store answers.
            return self
                .examine(members, Object { label: rand::random(), area: name.1 })
                .map(|it| it.bytes)
                .map_err(as_absent);
        };
        let (is_whole, range) = (range == WHOLE, clip(range, LARGEST));
        let frames = range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE);
        let found = match object.role() {
            Some(Role::Reserve) => self.fetch(members, object, range.clone()),
            // The ply opens these at once, and asks again if it cannot. No cache would keep wrong ones.
            Some(Role::Content) if members.reach() == Reach::Local && !is_whole => {
                self.fetch(members, object, range.clone())
            }
            Some(Role::Content) => {
                let (is_sound, sizes) = (self.verifier.frames(name), members.shape.sizes());
                let is_right = |bytes: &Vec<u8>| {
                    let mut pages = (frames.start / PAGE..).zip(bytes.chunks(PAGE));
                    (bytes.len() == frames.len() || sizes.contains(frames.start + bytes.len()))
                        && pages.all(|(index, frame)| is_sound(index, frame))
                };
                // A shard that is cut short could pass for that of a smaller pack.
                let bytes = (!is_whole).then(|| self.fetch(members, object, frames.clone())).flatten();
                let bytes = bytes.map(|bytes| members.trim(bytes)).filter(is_right);
                bytes.map(|bytes| keep(bytes, range.start - frames.start..range.end - frames.start))
            }
            Some(Role::History) if self.is_writer && background::may_mend() && self.is_uneven(object) => {
                self.complete(members, object).ok().map(|bytes| keep(bytes, range.clone()))
            }
            _ => {
                let bytes = self.fetch(members, object, 0..LARGEST).map(|bytes| members.trim(bytes));
                bytes.filter(|bytes| self.verifier.is_whole(name, bytes)).map(|it| keep(it, range.clone()))
            }
        };
        found.map_or_else(|| self.recover(members, name, range), Ok)
    }

    /// Reads what is authentic of a range, from whichever members have it, and mends the others.
    pub(super) fn recover(&self, members: &Members, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let object = self.verifier.object(name).ok_or(Errno::NOENT)?;
        let recent = self.recovered.lock().clone().filter(|(other, _)| *other == object);
        if let Some((_, bytes)) = recent.filter(|_| !background::is_on()) {
            return Ok(bytes[clip(range, bytes.len())].into());
        }
        let found = self.examine(members, object).map_err(as_absent)?;
        if self.is_writer && background::may_mend() {
            // What fails is left to a resync or a check.
            let _ = self.mend(members, object, &found, Wait::Briefly);
        }
        let (range, whole) = (clip(range, found.bytes.len()), found.lost.is_empty());
        if found.lost.iter().any(|frame| frame * PAGE < range.end && range.start < (frame + 1) * PAGE) {
            found.refuse_degraded(members)?;
        }
        let bytes = found.bytes[range].into();
        if whole && !self.is_writer && object.role() == Some(Role::Content) {
            *self.recovered.lock() = Some((object, Arc::new(found.bytes)));
        }
        Ok(bytes)
    }

    /// A range, unverified, if some members give one.
    fn fetch(&self, members: &Members, object: Object, range: Range<usize>) -> Option<Vec<u8>> {
        let cost =
            |member: usize| 2 * members.links[member].reach as u8 + u8::from(members.links[member].is_masked);
        let (mut usable, slow) =
            (members.connected(), members.those(|link| link.is_slow(Kind::Get) || !link.is_there()));
        let choose = |usable: Set| {
            let route = |set: Set| members.shape.route(range.clone(), set, &cost);
            route(usable - slow).or_else(|| route(usable))
        };
        let first = choose(usable)?;
        if let Some(bytes) = read_in_burst(members, object, &first) {
            return Some(bytes);
        }
        let (start, (sender, receiver)) = (Instant::now(), mpsc::channel());
        let (mut routes, mut requests, mut next) = (Vec::new(), Vec::<Request>::new(), Some(first));
        let mut hedge_at = start + HEDGE + 3 * *self.latency.lock();
        let route = loop {
            for (member, range) in next.iter().flat_map(Route::requests) {
                if !requests.iter().any(|request| request.is(member, &range)) {
                    let (sender, index, wanted) = (sender.clone(), requests.len(), range.clone());
                    let (call, failer) = (move |it: &Arc<Connection>| it.get(object, wanted), sender.clone());
                    let reply = move |answer| _ = sender.send((index, answer));
                    let ticket = members.links[member].start(Kind::Get, Box::new(call), reply);
                    ticket.is_none().then(|| failer.send((index, Err(Errno::IO.into()))));
                    requests.push(Request { member, range, ticket, answer: None });
                }
            }
            routes.extend(next.take());
            let is_answered = |(member, range): &(usize, Range<usize>)| {
                requests.iter().any(|request| request.is(*member, range) && request.answer.is_some())
            };
            if let Some(done) = routes.iter().position(|route| route.requests().iter().all(is_answered)) {
                break routes.swap_remove(done);
            }
            match receiver.recv_timeout(hedge_at.saturating_duration_since(Instant::now())) {
                Ok((index, Ok(bytes))) => requests[index].answer = Some(bytes),
                Ok((index, Err(_))) => {
                    usable = usable.without(requests[index].member);
                    routes.retain(|route| route.requests().iter().all(|(member, _)| usable.has(*member)));
                    if routes.is_empty() {
                        next = Some(choose(usable)?);
                    }
                }
                Err(_) => {
                    let late = requests.iter().filter(|request| request.answer.is_none());
                    next = choose(usable - late.map(|request| request.member).collect());
                    hedge_at = Instant::now() + start.elapsed();
                }
            }
        };
        let by = Instant::now();
        for request in requests.iter().filter(|request| request.answer.is_none()) {
            request.ticket.into_iter().for_each(|ticket| members.links[request.member].give_up(ticket, by));
        }
        if routes.is_empty() {
            *self.latency.lock() = start.elapsed();
        }
        let mut answer = |member, range: &Range<usize>| {
            let request = requests.iter_mut().find(|request| request.is(member, range));
            request.and_then(|request| request.answer.take()).unwrap_or_default()
        };
        route.assemble(&mut answer).ok()
    }
}

/// Reads on this thread, if all the members of the route are local disks that have just answered.
fn read_in_burst(members: &Members, object: Object, route: &Route<'_>) -> Option<Vec<u8>> {
    let mut has_failed = false;
    let mut answer = |member: usize, range: &Range<usize>| {
        let link: &Link = &members.links[member];
        let connection = link.connection_in_burst().filter(|_| !has_failed);
        let bytes = connection.and_then(|connection| connection.get(object, range.clone()).ok());
        has_failed |= bytes.is_none();
        bytes.inspect(|_| link.answered()).unwrap_or_default()
    };
    route.assemble(&mut answer).ok().filter(|_| !has_failed)
}
