//! Storing and deleting objects, and holding room for them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use plyfs_core::{Errno, Error, Result};

use super::Shared;
use super::connection::Connection;
use super::link::{Call, Kind, Link};
use super::members::{Answers, Members, Wait};
use super::set::Set;
use super::shape::Shards;
use super::verify::Object;
use crate::store::{Hold, Name, Put, Role, Room};

/// The room that one member holds, and the connection that it belongs to.
type MemberRoom = Arc<Mutex<Option<(Weak<Connection>, Box<dyn Room>)>>>;
/// By the members' names.
pub type Rooms = HashMap<String, MemberRoom>;

fn with_room<T>(
    room: &MemberRoom,
    on: &Arc<Connection>,
    call: impl FnOnce(Option<&mut Box<dyn Room>>) -> T,
) -> T {
    let mut room = room.lock();
    if room.as_ref().is_none_or(|(own, _)| own.as_ptr() != Arc::as_ptr(on)) {
        *room = on.store.room().map(|room| (Arc::downgrade(on), room));
    }
    call(room.as_mut().map(|(_, room)| room))
}

/// Puts each shard that there is. The members `given` have theirs already.
pub fn send(
    members: &Members,
    (object, how): (Object, Put),
    mut shards: Shards,
    rooms: Option<&Rooms>,
    (given, wait): (Set, Wait),
) -> Answers<()> {
    if shards.iter().all(Option::is_none) {
        return Answers(shards.iter().map(|_| None).collect());
    }
    let lens: Vec<_> = shards.iter().map(|shard| shard.as_ref().map_or(0, Vec::len)).collect();
    let kind = if object.role() == Some(Role::Content) { Kind::Content } else { Kind::Ordered };
    let put = |member: usize| {
        let (shard, room) =
            (shards[member].take()?, rooms.and_then(|it| it.get(&members.links[member].name)).cloned());
        Some(Box::new(move |on: &Arc<Connection>| match room {
            Some(room) => with_room(&room, on, |room| on.put(object, shard, how, room)),
            None => on.put(object, shard, how, None),
        }) as Call<()>)
    };
    let suffices =
        |it: &Answers<()>| members.shape.is_enough(given | it.good() | it.failed_with(Errno::EXIST));
    members.ask((|member| kind(lens[member]), wait), put, suffices)
}

/// Deletes an object from the members `from`.
pub fn remove(members: &Members, object: Object, from: Set, wait: Wait) -> Answers<()> {
    let delete = |member| {
        from.has(member).then(|| Box::new(move |it: &Arc<Connection>| it.delete(object)) as Call<()>)
    };
    let suffices = |answers: &Answers<()>| members.shape.is_enough(answers.good() | (members.all() - from));
    members.ask((|_| Kind::Ordered(0), wait), delete, suffices)
}

impl Shared {
    /// An authentic object is never replaced, since a kill half-way would leave neither the old nor the new.
    pub(super) fn put(
        &self,
        members: &Members,
        name: &Name,
        bytes: &[u8],
        (how, rooms): (Put, Option<&Rooms>),
    ) -> Result<()> {
        let object = self.verifier.object(name).filter(|_| members.shape.sizes().contains(bytes.len()));
        let object =
            object.ok_or_else(|| Error::new(Errno::INVAL, "a group takes only its tree's objects"))?;
        let spread = || {
            let (none, mut shards) = (vec![None; members.links.len()], vec![None; members.links.len()]);
            members.shape.spread(bytes, (&none, members.all()), &mut shards).map(|()| shards)
        };
        if object.role() == Some(Role::History) {
            // One that has just returned must not get the history first.
            members.connected();
            members.flag_stale(object.area);
        }
        let first = if object.role() == Some(Role::Reserve) { Put::Replace } else { Put::New };
        let mut answers = send(members, (object, first), spread()?, rooms, (Set::default(), Wait::Briefly));
        let (added, mut given, mut is_other) = (answers.good(), Set::default(), false);
        if !answers.failed_with(Errno::EXIST).is_empty() {
            let shards = match self.examine(members, object) {
                Ok(found) if found.lost.is_empty() => {
                    let (shards, faults) = self.repairs(members, object, &found)?;
                    let holders: Set =
                        found.there.iter().filter(|&member| found.held[member].is_some()).collect();
                    (given, is_other) = (holders - faults.damaged, found.bytes != bytes);
                    shards
                }
                Err(error) if error.is_outage() => return Err(error),
                _ => spread()?,
            };
            answers = send(members, (object, Put::Replace), shards, rooms, (given, Wait::Briefly));
        }
        let judged = members.judge(given | answers.good(), &answers);
        match &judged {
            Ok(()) => members.note_missed(members.all() - given, &answers),
            // What a room has taken stays, since the room could not be had again.
            Err(error) if error.is(Errno::NOSPC) && rooms.is_none() && given.is_empty() => {
                remove(members, object, added, Wait::Briefly);
            }
            Err(_) => {}
        }
        judged.and_then(|()| if is_other && how == Put::New { Err(Errno::EXIST.into()) } else { Ok(()) })
    }

    pub(super) fn delete(&self, members: &Members, name: &Name) -> Result<()> {
        let Some(object) = self.verifier.object(name) else { return Ok(()) };
        let answers = remove(members, object, members.all(), Wait::Briefly);
        members.note_missed(members.all(), &answers);
        members.judge(answers.good(), &answers)
    }
}

/// Room on each member that is prompt and can hold any.
pub struct GroupRoom {
    pub shared: Arc<Shared>,
    pub rooms: Rooms,
    /// The size that it holds, and how.
    pub held: Option<(usize, Hold)>,
}

impl Room for GroupRoom {
    fn hold(&mut self, size: usize) -> Result<Hold> {
        if let Some((_, hold)) = self.held.filter(|(held, _)| *held >= size) {
            return Ok(hold);
        }
        let members = self.shared.members();
        let prompt = members.those(|link| !link.is_slow(Kind::Hold) && link.is_there());
        let asked = if members.shape.is_enough(prompt) { prompt } else { members.all() };
        let mut call = |member: usize| {
            let link: &Link = &members.links[member];
            let (room, len) = (
                self.rooms.entry(link.name.clone()).or_default().clone(),
                members.shape.shard_len(member, size),
            );
            let hold =
                move |room: Option<&mut Box<dyn Room>>| room.map_or(Ok(Hold::Counted), |it| it.hold(len));
            asked
                .has(member)
                .then(|| Box::new(move |on: &Arc<Connection>| with_room(&room, on, hold)) as Call<_>)
        };
        let hold = match members.links[0].connection().filter(|_| members.is_lone) {
            Some(connection) => call(0).ok_or(Errno::INVAL)?(&connection)?,
            None => {
                let suffices = |answers: &Answers<_>| members.shape.is_enough(answers.good());
                let answers = members.ask((|_| Kind::Hold, Wait::Briefly), call, suffices);
                members.judge(answers.good(), &answers)?;
                let firm = answers.those(|answer| matches!(answer, Ok(Hold::Allocated)));
                if members.shape.is_enough(firm) { Hold::Allocated } else { Hold::Counted }
            }
        };
        self.held = Some((size, hold));
        Ok(hold)
    }

    fn put(&mut self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let members = self.shared.members();
        self.held = None;
        let Some(on) = members.links[0].connection().filter(|_| members.is_lone) else {
            return self.shared.put(&members, name, bytes, (how, Some(&self.rooms)));
        };
        with_room(self.rooms.entry(members.links[0].name.clone()).or_default(), &on, |room| match room {
            Some(room) => room.put(name, bytes, how),
            None => on.store.put(name, bytes, how),
        })
    }
}
