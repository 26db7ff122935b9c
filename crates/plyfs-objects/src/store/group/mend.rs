//! Finding an object among shards of which some are wrong or missing, and writing those again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use plyfs_core::{Errno, Error, PAGE, Result, is_zero};
use rand::Rng;

use super::Shared;
use super::connection::Connection;
use super::link::{Call, Kind};
use super::members::{Answers, Members, Wait};
use super::set::Set;
use super::shape::Shards;
use super::verify::Object;
use super::write::send;
use crate::sizes::LARGEST;
use crate::store::{Put, Reach, Role, WHOLE};

/// A shard that cannot be read whole is read in parts of this length.
const SALVAGE: usize = 64 << 10;

/// What all the members have of one object, and the best that can be made of that.
pub struct Found {
    pub bytes: Vec<u8>,
    /// The frames of a pack that no choice of members makes authentic.
    pub lost: Vec<usize>,
    pub held: Shards,
    /// The members that have said what they have.
    pub there: Set,
    /// Those of them whose shard could not be read in full.
    unread: Set,
}

/// The members whose shard was wrong, and those that had none.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub damaged: Set,
    pub lacking: Set,
}

fn refuse_degraded(members: &Members, there: Set) -> Result<()> {
    let absent = (members.all() - there).iter().map(|member| format!("`{}`", members.links[member].name));
    let message = format!("an object cannot be read without {}", Vec::from_iter(absent).join(" or "));
    if there == members.all() { Ok(()) } else { Err(Error::new(Errno::IO, message)) }
}

impl Found {
    /// What is lost counts as damage only if no member is away that could make it good.
    pub fn refuse_degraded(&self, members: &Members) -> Result<()> {
        refuse_degraded(members, self.there)
    }
}

impl Members {
    /// Takes off the zeros with which a code below the top has padded an object.
    pub fn trim(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.shape.pads() {
            let padding: usize = bytes.rchunks(PAGE).take_while(|page| is_zero(page)).map(<[u8]>::len).sum();
            bytes.truncate(bytes.len() - padding);
        }
        bytes
    }
}

/// Its bytes, and whether those are all.
type Shard = (Vec<u8>, bool);

/// From a local disk, what lies around a bad sector is read, with zeros for that.
fn read_shard(connection: &Connection, object: Object, may_be_rotten: bool) -> Result<Shard> {
    let error = match connection.get(object, WHOLE) {
        Err(error) if may_be_rotten && error.is(Errno::IO) => error,
        read => return read.map(|bytes| (bytes, true)),
    };
    let mut bytes = Vec::new();
    for start in (0..LARGEST).step_by(SALVAGE) {
        match connection.get(object, start..start + SALVAGE) {
            Ok(part) if part.is_empty() => break,
            Ok(part) => {
                bytes.resize(start, 0);
                bytes.extend(part);
            }
            Err(_) => {}
        }
    }
    // A disk that has gone fails for an absent object too.
    let probe = connection.get(Object { label: rand::random(), ..object }, 0..1);
    if probe.is_err_and(|error| error.is(Errno::NOENT)) { Ok((bytes, false)) } else { Err(error) }
}

impl Shared {
    /// `ENOENT` if too few shards exist, and damage if nothing authentic comes of them. If members that are away may
    /// have the rest, a pack gives `EIO`, and any other object `ENODATA`.
    pub(super) fn examine(&self, members: &Members, object: Object) -> Result<Found> {
        self.examine_as(members, object, Wait::Patiently)
    }

    /// Gives an object to the prompt members that lack it. A writer may have been killed when it had stored a commit
    /// on just enough of them, and all that builds on that commit would be lost with one.
    pub(super) fn complete(&self, members: &Members, object: Object) -> Result<Vec<u8>> {
        let found = self.examine_as(members, object, Wait::Briefly)?;
        // They may lack packs too. In a tree that is open, another writer is more likely to be just storing it.
        let is_behind = self.patient.load(Relaxed) > 0;
        for member in found.there.iter().filter(|&member| found.held[member].is_none()) {
            members.links[member]
                .standing(|it| (it.is_surveyed, it.missed) = (false, it.missed + u64::from(is_behind)));
        }
        members.flag_stale(object.area);
        self.mend(members, object, &found, Wait::Briefly)?;
        Ok(found.bytes)
    }

    fn examine_as(&self, members: &Members, object: Object, wait: Wait) -> Result<Found> {
        let is_said = |answer: &Result<_>| {
            answer.as_ref().err().is_none_or(|it: &Error| it.is(Errno::NOENT) || it.is_damage())
        };
        let is_local = |member: usize| members.links[member].reach == Reach::Local;
        let get = |member| {
            let may_be_rotten = is_local(member);
            Some(Box::new(move |it: &Arc<Connection>| read_shard(it, object, may_be_rotten)) as Call<_>)
        };
        let suffices = |answers: &Answers<_>| members.shape.is_enough(answers.those(is_said));
        let answers = members.ask((|_| Kind::Get, wait), get, suffices);
        let there = answers.those(is_said);
        if !members.shape.is_enough(there) {
            return Err(members.too_few(there, &answers));
        }
        let unread =
            there - answers.those(|it| matches!(it, Ok((_, true)))) - answers.failed_with(Errno::NOENT);
        let lacking = answers.failed_with(Errno::NOENT);
        let shard = |(member, answer): (usize, Option<Result<Shard>>)| {
            (there - lacking).has(member).then(|| answer.and_then(Result::ok).unwrap_or_default().0)
        };
        let held: Shards = answers.0.into_iter().enumerate().map(shard).collect();
        let (holders, is_pack) = (there - lacking, object.role() == Some(Role::Content));
        if !members.shape.is_enough(holders) {
            if !members.shape.is_enough(members.all() - lacking) {
                return Err(Errno::NOENT.into());
            }
            let errno = if is_pack { Errno::IO } else { Errno::NODATA };
            refuse_degraded(members, there).map_err(|why| Error::new(errno, why.to_string()))?;
        }
        let (bytes, lost) = match is_pack {
            true => self.search_pack(members, object, &held, (holders, there))?,
            false => (self.search_whole(members, object, &held, holders)?, Vec::new()),
        };
        if bytes.is_empty() {
            refuse_degraded(members, there)?;
            return Err(Error::damage(format!("the object {} has been changed", self.verifier.name(object))));
        }
        Ok(Found { bytes, lost, held, there, unread })
    }

    fn search_whole(
        &self,
        members: &Members,
        object: Object,
        held: &Shards,
        holders: Set,
    ) -> Result<Vec<u8>> {
        let name = self.verifier.name(object);
        for trial in members.shape.trials(holders) {
            let bytes = members.trim(members.shape.read(WHOLE, trial, held)?);
            if object.role() == Some(Role::Reserve) || self.verifier.is_whole(&name, &bytes) {
                return Ok(bytes);
            }
        }
        Ok(Vec::new())
    }

    /// Takes each frame from the first choice of members that gives it.
    fn search_pack(
        &self,
        members: &Members,
        object: Object,
        held: &Shards,
        (holders, there): (Set, Set),
    ) -> Result<(Vec<u8>, Vec<usize>)> {
        let (is_sound, shape) = (self.verifier.frames(&self.verifier.name(object)), &members.shape);
        let (mut best, mut is_found) = (Vec::new(), Vec::new());
        let longer_than = |len: usize| -> Set {
            let is_longer = |&member: &usize| {
                held[member].as_ref().is_some_and(|it| it.len() > shape.shard_len(member, len))
            };
            holders.iter().filter(is_longer).collect()
        };
        for trial in shape.trials(holders) {
            let bytes = shape.read(WHOLE, trial, held)?;
            for (index, frame) in bytes.chunks_exact(PAGE).enumerate() {
                if is_found.get(index) != Some(&true) && is_sound(index, frame) {
                    let size = shape.sizes().fit((index + 1) * PAGE).unwrap_or(0).max(best.len());
                    best.resize(size, 0);
                    is_found.resize(size / PAGE, false);
                    if let Some(place) = best.get_mut(index * PAGE..(index + 1) * PAGE) {
                        place.copy_from_slice(frame);
                        is_found[index] = true;
                    }
                }
            }
            if !best.is_empty() && !is_found.contains(&false) && longer_than(best.len()).is_empty() {
                break;
            }
        }
        // A shard that is cut short must not make the pack look smaller. Its end is lost, and the others keep theirs.
        let longer = longer_than(best.len());
        if !best.is_empty()
            && !longer.is_empty()
            && (there != members.all() || !shape.is_enough(holders - longer))
        {
            let size = shape.sizes().all().find(|&size| longer_than(size).is_empty());
            best.resize(size.unwrap_or(shape.sizes().largest()), 0);
            is_found.resize(best.len() / PAGE, false);
        }
        Ok((best, (0..is_found.len()).filter(|&index| !is_found[index]).collect()))
    }

    /// What each member that is there has to be given. A page that depends on a lost frame stays as it is.
    pub(super) fn repairs(
        &self,
        members: &Members,
        object: Object,
        found: &Found,
    ) -> Result<(Shards, Faults)> {
        let spread = |bytes: &[u8]| {
            let mut shards = vec![None; members.links.len()];
            members.shape.spread(bytes, (&found.held, found.there), &mut shards).map(|()| shards)
        };
        let mut shards = spread(&found.bytes)?;
        if !found.lost.is_empty() {
            found.refuse_degraded(members)?;
            // What could not be read may be the only good copy.
            found.unread.iter().for_each(|member| shards[member] = None);
            let mut other = found.bytes.clone();
            found.lost.iter().for_each(|frame| rand::rng().fill_bytes(&mut other[frame * PAGE..][..PAGE]));
            for ((shard, other), held) in shards.iter_mut().zip(spread(&other)?).zip(&found.held) {
                let (Some(shard), Some(other), Some(held)) = (shard, other, held) else { continue };
                let pages = shard.chunks_mut(PAGE).zip(other.chunks(PAGE)).zip(held.chunks_exact(PAGE));
                pages
                    .filter(|((page, other), _)| page != other)
                    .for_each(|((page, _), held)| page.copy_from_slice(held));
                shard.extend(held.get(shard.len()..).unwrap_or_default());
            }
        }
        let mut faults = Faults::default();
        for (member, (shard, held)) in shards.iter_mut().zip(&found.held).enumerate() {
            let is_reserve = object.role() == Some(Role::Reserve);
            shard.take_if(|shard| {
                !found.there.has(member) || held.as_ref().is_some_and(|it| it == shard || is_reserve)
            });
            match (&shard, held) {
                (Some(_), Some(_)) => faults.damaged.add(member),
                (Some(_), None) => faults.lacking.add(member),
                (None, _) => {}
            }
        }
        Ok((shards, faults))
    }

    /// Writes the shards that are wrong or missing. Returns whose they were, and each member's answer.
    pub(super) fn mend(
        &self,
        members: &Members,
        object: Object,
        found: &Found,
        wait: Wait,
    ) -> Result<(Faults, Answers<()>)> {
        let (mut shards, faults) = self.repairs(members, object, found)?;
        let mut answers = Answers(shards.iter().map(|_| None).collect());
        let mut put = |those: Set, how| {
            let shards =
                shards.iter_mut().enumerate().map(|(member, shard)| shard.take_if(|_| those.has(member)));
            let new = send(members, (object, how), shards.collect(), None, (members.all(), wait));
            let is_taken = !new.failed_with(Errno::EXIST).is_empty();
            answers.0.iter_mut().zip(new.0).for_each(|(answer, new)| *answer = new.or(answer.take()));
            is_taken
        };
        if members.shape.is_repeatable() {
            put(members.all(), Put::Replace);
        } else {
            // Of two devices that draw shares at once, the one that is second at the first member gives way. A
            // missing share comes last, so that a kill leaves it missing.
            put(faults.damaged, Put::Replace);
            faults.lacking.iter().any(|member| put(Set::from_iter([member]), Put::New));
        }
        members.note_missed(faults.lacking, &answers);
        for link in (faults.damaged & answers.good()).iter().map(|member| &members.links[member]) {
            log::warn!("an object in the store `{}` was damaged, and has been written again", link.name);
        }
        Ok((faults, answers))
    }
}
