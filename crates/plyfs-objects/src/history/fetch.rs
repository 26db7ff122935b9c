//! Reading what a listing shows beyond a known state, in an order in which it can be applied.

use std::collections::{BTreeMap, BTreeSet};

use plyfs_core::{Errno, Error, Result, Time};

use super::envelope::Front;
use super::{Carried, Chains, Envelope, Header, Listing, Numbers, encode, with_damage};
use crate::crew::in_parallel;
use crate::store::Area;
use crate::tree::malformed;
use crate::vault::{Entry, Vault};

/// So many commits of a chain are read at a time. The first batch is small, since the chain may have to wait.
const BATCHES: [usize; 2] = [4, 64];
/// What has been missing for so many seconds is not on its way any more.
const OVERDUE: i64 = 24 * 3600;

/// The state that one commit leaves.
pub struct Checkpoint {
    pub chains: Chains,
    pub records: Vec<u8>,
}

impl Checkpoint {
    /// `writer`'s last commit must have seen all the others.
    pub fn seal(self, vault: &Vault, writer: u64) -> Result<Envelope> {
        let (number, mut bytes) = (self.chains.number(writer).ok_or(Errno::INVAL)?, self.records);
        bytes.splice(..0, encode(&self.chains));
        Envelope::new(vault, (writer, number), &self.chains.clock(), bytes)
    }

    /// One copy. `None` if any of it is missing.
    pub fn read(vault: &Vault, area: Area, entry: Entry) -> Result<Option<Self>> {
        let Some(mut front) = Front::<u64>::read(vault, area, entry)? else { return Ok(None) };
        let Some(mut records) = front.bytes(vault, area)? else { return Ok(None) };
        let (chains, rest): (Chains, _) = postcard::take_from_bytes(&records).map_err(malformed)?;
        if chains.number(entry.writer) != Some(entry.number) {
            return Err(malformed(()));
        }
        let start = records.len() - rest.len();
        records.drain(..start);
        Ok(Some(Self { chains, records }))
    }
}

pub(super) struct Commit {
    header: Header,
    hash: [u8; 32],
    records: Vec<u8>,
}

impl Commit {
    /// `None` if any of it is missing.
    pub(super) fn read(vault: &Vault, area: Area, (writer, number): (u64, u32)) -> Result<Option<Self>> {
        let entry = Entry { writer, number, slot: 0, part: 0 };
        let Some(mut front) = Front::<Header>::read(vault, area, entry)? else { return Ok(None) };
        let Some(records) = front.bytes(vault, area)? else { return Ok(None) };
        Ok(Some(Self { header: front.header, hash: front.hash, records }))
    }
}

pub enum Step {
    /// With the commits that were known before it, and those that it has.
    Checkpoint {
        ours: Numbers,
        theirs: Numbers,
        records: Vec<u8>,
    },
    Commit {
        writer: u64,
        records: Vec<u8>,
        is_forced: bool,
    },
}

#[derive(Default)]
pub struct News {
    /// Without the commits that have no records.
    pub steps: Vec<Step>,
    /// The checkpoints that have been read, with the commits that each has.
    pub checkpoints: Vec<((u64, u32), Numbers)>,
    /// The chains after all steps.
    pub chains: Chains,
    /// For each chain that has moved, what its last commit carries.
    pub carried: BTreeMap<u64, Option<Carried>>,
    /// The commits and checkpoints that are listed and cannot be applied yet, by writer.
    pub waiting: BTreeMap<u64, usize>,
    /// Why one of those may wait for ever.
    pub damage: Option<Error>,
    /// Whether a copy of a checkpoint was of no use, or a lost commit has been skipped.
    pub needs_checkpoint: bool,
    pub has_skipped: bool,
}

pub struct Fetcher<'a> {
    vault: &'a Vault,
    area: Area,
    listing: &'a Listing,
    /// The writer that fetches, whose own objects are passed over.
    own: Option<u64>,
    threads: usize,
    salvages: bool,
    news: News,
    /// Those that have been read and not applied.
    commits: BTreeMap<(u64, u32), Commit>,
    /// Those that could not be read, and the damage if there was any.
    unread: BTreeMap<(u64, u32), Option<Error>>,
}

impl<'a> Fetcher<'a> {
    pub fn new(vault: &'a Vault, area: Area, listing: &'a Listing, threads: usize) -> Self {
        let (news, commits, unread) = Default::default();
        Self { vault, area, listing, own: None, threads, salvages: false, news, commits, unread }
    }

    /// What has come since `chains`. A checkpoint is read only if the commits do not lead as far.
    pub fn since(mut self, chains: Chains, own: Option<u64>) -> Result<News> {
        (self.news.chains, self.own) = (chains, own);
        self.follow_commits()?;
        self.follow_all()?;
        Ok(self.finish())
    }

    /// All of it. With `salvage` it goes on past what is lost. That says whether objects of a device's chains can
    /// be late, as they can where a sync client carries them.
    pub fn all(mut self, salvage: Option<&dyn Fn(u64) -> bool>) -> Result<News> {
        self.salvages = salvage.is_some();
        self.follow_all()?;
        while let Some(may_be_late) = salvage
            && self.news.chains.clock() > 0
            && self.skip_lost(may_be_late)?
        {
            (self.news.needs_checkpoint, self.news.has_skipped) = (true, true);
            self.follow_commits()?;
        }
        Ok(self.finish())
    }

    fn follow_all(&mut self) -> Result<()> {
        self.follow_checkpoints()?;
        self.follow_commits()
    }

    fn is_new(&self, &(writer, number): &(u64, u32)) -> bool {
        Some(writer) != self.own && !self.news.chains.covers(writer, number)
    }

    fn follow_checkpoints(&mut self) -> Result<()> {
        let copies = |(writer, number)| [1, 2].map(|slot| Entry { writer, number, slot, part: 0 });
        let mut new: Vec<_> = self.listing.checkpoints().into_iter().filter(|it| self.is_new(it)).collect();
        if new.len() > 1 {
            // The latest may cover the others.
            let front = |entry| Front::<u64>::read(self.vault, self.area, entry).ok().flatten();
            let clock = |&it: &(u64, u32)| copies(it).into_iter().find_map(front).map(|front| front.header);
            new.sort_by_cached_key(|it| std::cmp::Reverse(clock(it)));
        }
        for checkpoint in new {
            for entry in copies(checkpoint) {
                if !self.is_new(&checkpoint) {
                    break;
                }
                match with_damage(Checkpoint::read(self.vault, self.area, entry))? {
                    Ok(Some(Checkpoint { chains, records })) => {
                        self.news.checkpoints.push((checkpoint, chains.numbers()));
                        self.take_checkpoint(chains, records);
                    }
                    unread => {
                        self.news.needs_checkpoint = true;
                        let damage = self.unread.entry(checkpoint).or_default();
                        *damage = damage.take().or(unread.err());
                    }
                }
            }
        }
        Ok(())
    }

    fn take_checkpoint(&mut self, chains: Chains, records: Vec<u8>) {
        let (ours, theirs) = (self.news.chains.numbers(), chains.numbers());
        let moved = chains.iter().filter(|(writer, chain)| !ours.covers(*writer, chain.head.number));
        self.news.carried.extend(moved.map(|(writer, _)| (writer, None)));
        self.news.steps.push(Step::Checkpoint { ours, theirs, records });
        self.news.chains.join(chains);
    }

    fn is_untried(&self, commit: &(u64, u32)) -> bool {
        self.is_new(commit) && !self.commits.contains_key(commit) && !self.unread.contains_key(commit)
    }

    fn next_of(&self, writer: u64) -> u32 {
        self.news.chains.number(writer).unwrap_or(0).saturating_add(1)
    }

    fn follow_commits(&mut self) -> Result<()> {
        for batch in [BATCHES[0]].into_iter().chain(std::iter::repeat(BATCHES[1])) {
            self.apply_ready();
            let firsts = self.listing.commits().filter(|&(writer, number)| number == self.next_of(writer));
            let run = |(writer, first): (u64, u32)| {
                let numbers = (first..=u32::MAX).take(batch).map(move |number| (writer, number));
                numbers.take_while(|commit| self.listing.has(*commit, 0) && self.is_untried(commit))
            };
            let wanted: Vec<_> = firsts.flat_map(run).collect();
            if wanted.is_empty() {
                break;
            }
            self.read(&wanted)?;
        }
        Ok(())
    }

    fn read(&mut self, wanted: &[(u64, u32)]) -> Result<()> {
        let (vault, area) = (self.vault, self.area);
        let read =
            in_parallel(self.threads, wanted, |&commit| with_damage(Commit::read(vault, area, commit)))?;
        for (&place, read) in wanted.iter().zip(read) {
            match read {
                Ok(Some(commit)) => drop(self.commits.insert(place, commit)),
                unread => drop(self.unread.insert(place, unread.err())),
            }
        }
        Ok(())
    }

    /// Each comes after all that it needs.
    fn by_clock(&self) -> Vec<(u64, u32)> {
        let mut places: Vec<_> = self.commits.keys().copied().filter(|place| self.is_new(place)).collect();
        places.sort_by_key(|place| self.commits[place].header.clock);
        places
    }

    /// The commits that one needs, and that have not been applied.
    fn lacked_by(&self, place @ (writer, number): (u64, u32)) -> Vec<(u64, u32)> {
        let previous =
            number.checked_sub(1).filter(|&previous| previous > 0).map(|previous| (writer, previous));
        let needs = self.commits[&place].header.needs().chain(previous);
        needs.filter(|&(other, number)| !self.news.chains.covers(other, number)).collect()
    }

    fn apply_ready(&mut self) {
        for place @ (writer, number) in self.by_clock() {
            if !self.lacked_by(place).is_empty() {
                continue;
            }
            let Some(Commit { mut header, hash, records }) = self.commits.remove(&place) else { continue };
            if !self.news.chains.continues(writer, &header) {
                let damage =
                    Error::damage(format!("commit {number} of writer {writer:x} is of another history"));
                self.unread.insert(place, Some(damage));
                continue;
            }
            // What was kept of a chain has been dropped if it was taken to be over.
            let is_forced = self.salvages || self.news.chains.get(writer).is_some_and(|it| !it.may_go_on());
            self.news.chains.extend(place, hash, &header, !records.is_empty());
            self.news.carried.insert(writer, header.carried.take());
            self.news.steps.extend((!records.is_empty()).then_some(Step::Commit {
                writer,
                records,
                is_forced,
            }));
        }
    }

    /// Gives up on the oldest thing that holds others back and will not come. Says whether there was one.
    fn skip_lost(&mut self, may_be_late: &dyn Fn(u64) -> bool) -> Result<bool> {
        let untried: Vec<_> = self.listing.commits().filter(|commit| self.is_untried(commit)).collect();
        self.read(&untried)?;
        let is_lost = |place @ (writer, _): &(u64, u32)| {
            let device = self.news.chains.get(*writer).map_or(0, |chain| chain.device);
            !may_be_late(device) || self.unread.get(place).is_some_and(Option::is_some)
        };
        let is_overdue =
            |place| self.commits[place].header.time.saturating_add(OVERDUE) < Time::now().seconds;
        let waiting = self.by_clock();
        let gaps = waiting.iter().map(|place| (place, self.lacked_by(*place))).filter(|(_, lacked)| {
            // One that has been read is only waiting too.
            !lacked.iter().any(|needed| self.commits.contains_key(needed))
        });
        let mut gaps = gaps.filter(|(place, lacked)| is_overdue(*place) || lacked.iter().all(is_lost));
        let ends = self.unread.keys().filter(|place| self.is_new(place) && is_lost(place));
        let lost = gaps.next().map(|(_, lacked)| lacked).unwrap_or_else(|| ends.take(1).copied().collect());
        for &(writer, number) in &lost {
            log::warn!("going on without commit {number} of writer {writer:x}");
            self.news.chains.skip(writer, number);
        }
        Ok(!lost.is_empty())
    }

    fn finish(mut self) -> News {
        let listed = self.listing.fronts().map(|entry| (entry.writer, entry.number));
        let waiting: BTreeSet<_> = listed.filter(|place| self.is_new(place)).collect();
        self.news.damage = waiting.iter().find_map(|place| self.unread.get(place)?.clone());
        waiting.iter().for_each(|&(writer, _)| *self.news.waiting.entry(writer).or_default() += 1);
        self.news
    }
}
