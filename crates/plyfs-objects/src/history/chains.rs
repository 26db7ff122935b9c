//! How far each writer's chain has got, and what it has said of itself.

use std::collections::BTreeMap;

use plyfs_core::{Errno, Error, Result, Time};
use serde::{Deserialize, Serialize};

use super::Head;
use super::commit::{Dismiss, End, Header, Mark, Start};
use crate::device::Device;

const UNKNOWN: [u8; 32] = [0; 32];
/// A clock that is further behind the others' than this is not believed.
const DAY: i64 = 24 * 3600;

/// The commits that a state has: all up to this number, by writer.
#[derive(Clone, Default)]
pub struct Numbers(BTreeMap<u64, u32>);

impl Numbers {
    pub fn of(&self, writer: u64) -> Option<u32> {
        self.0.get(&writer).copied()
    }

    pub fn covers(&self, writer: u64, number: u32) -> bool {
        self.of(writer) >= Some(number)
    }

    pub fn join(&mut self, other: &Self) {
        for (&writer, &number) in &other.0 {
            self.0.entry(writer).and_modify(|own| *own = number.max(*own)).or_insert(number);
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Chains(pub(super) BTreeMap<u64, Chain>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Chain {
    pub head: Mark,
    /// No commit of it has a clock as low.
    pub(super) born: u64,
    /// The number of its last commit that others have to acknowledge.
    pub(super) news: u32,
    pub device: u64,
    pub end: End,
    pub(super) dismissal: Option<Dismissal>,
    /// Dropped once the chain is gone.
    pub(super) detail: Option<Box<Detail>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Dismissal {
    pub why: Dismiss,
    /// The commit that says so.
    pub writer: u64,
    pub mark: Mark,
    pub time: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Detail {
    pub hash: [u8; 32],
    pub time: i64,
    pub start: Option<Start>,
    /// Without the chains that were dismissed before it saw them.
    pub seen: BTreeMap<u64, Mark>,
    pub holds: Vec<u64>,
}

impl Chain {
    fn new(born: u64) -> Self {
        let head = Mark { number: 0, clock: born };
        Self { head, born, news: 0, device: 0, end: End::Open, dismissal: None, detail: None }
    }

    pub fn why_dismissed(&self) -> Option<Dismiss> {
        self.dismissal.map(|dismissal| dismissal.why)
    }

    pub fn start(&self) -> Option<&Device> {
        self.detail.as_ref()?.start.as_ref()
    }

    /// That of its last commit, unless it is gone.
    pub fn time(&self) -> Option<i64> {
        Some(self.detail.as_ref()?.time)
    }

    pub fn holds(&self) -> &[u64] {
        self.detail.as_ref().map_or(&[], |detail| &detail.holds)
    }

    fn hash(&self) -> [u8; 32] {
        self.detail.as_ref().map_or(UNKNOWN, |detail| detail.hash)
    }
}

impl Chains {
    /// The chain 0, which no device has written: it stands for an empty tree, or for one of format 1.
    pub fn founded(head: Head, end: End, time: i64) -> Result<Self> {
        let number = head.number.try_into().map_err(|_| Errno::OVERFLOW)?;
        let detail = Some(Box::new(Detail { hash: head.hash, time, ..Detail::default() }));
        let chain = Chain { head: Mark { number, clock: 1 }, news: number, end, detail, ..Chain::new(0) };
        Ok(Self([(0, chain)].into()))
    }

    pub fn get(&self, writer: u64) -> Option<&Chain> {
        self.0.get(&writer)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Chain)> {
        self.0.iter().map(|(&writer, chain)| (writer, chain))
    }

    pub fn number(&self, writer: u64) -> Option<u32> {
        Some(self.get(writer)?.head.number)
    }

    pub fn covers(&self, writer: u64, number: u32) -> bool {
        self.number(writer) >= Some(number)
    }

    pub fn numbers(&self) -> Numbers {
        Numbers(self.iter().map(|(writer, chain)| (writer, chain.head.number)).collect())
    }

    /// The highest of any commit.
    pub fn clock(&self) -> u64 {
        self.0.values().map(|chain| chain.head.clock).max().unwrap_or(0)
    }

    /// A state that has these has all the others too.
    pub fn heads(&self) -> Vec<Head> {
        let undismissed = self.iter().filter(|(_, chain)| chain.dismissal.is_none());
        undismissed
            .map(|(writer, chain)| Head { writer, number: chain.head.number.into(), hash: chain.hash() })
            .collect()
    }

    /// `ESTALE` unless it has each of these commits.
    pub fn check_reaches(&self, remembered: &[Head]) -> Result<()> {
        let has = |head: &&Head| {
            self.get(head.writer).is_some_and(|chain| match u64::from(chain.head.number).cmp(&head.number) {
                std::cmp::Ordering::Equal => {
                    chain.hash() == head.hash || [chain.hash(), head.hash].contains(&UNKNOWN)
                }
                order => order.is_gt(),
            })
        };
        match remembered.iter().find(|head| !has(head)) {
            None => Ok(()),
            Some(Head { writer, number, .. }) => Err(Error::new(
                Errno::STALE,
                format!(
                    "it has been rolled back: it lacks commit {number} of writer {writer:x}, which was seen before"
                ),
            )),
        }
    }

    /// Whether a commit goes on from the one that is known here.
    pub fn continues(&self, writer: u64, header: &Header) -> bool {
        let known = self.get(writer).map_or(UNKNOWN, Chain::hash);
        known == header.previous || [known, header.previous].contains(&UNKNOWN)
    }

    /// The next commit of `writer`, which tells what it has seen and nothing more.
    pub fn next_header(&self, writer: u64, device: &Device) -> Header {
        let (own, now) = (self.get(writer), Time::now().seconds);
        let is_known = own.is_some_and(|own| own.dismissal.is_none() && own.start().is_some());
        let told = own.and_then(|own| own.detail.as_ref()).filter(|_| is_known).map(|detail| &detail.seen);
        let is_untold = |(other, chain): &(u64, &Chain)| {
            // Whoever has dismissed a chain has seen it, which saves a new writer from listing all past ones.
            *other != writer
                && chain.dismissal.is_none()
                && told.and_then(|told| told.get(other)) != Some(&chain.head)
        };
        let newest = self.0.values().filter_map(Chain::time).max().unwrap_or(now);
        Header {
            previous: own.map_or(UNKNOWN, Chain::hash),
            clock: self.clock().saturating_add(1),
            time: now.max(newest.saturating_sub(DAY)),
            seen: self.iter().filter(is_untold).map(|(other, chain)| (other, chain.head)).collect(),
            start: (!is_known).then(|| device.clone()),
            dismisses: Vec::new(),
            holds: Vec::new(),
            end: End::Open,
            carried: None,
        }
    }

    /// Adds a commit.
    pub fn extend(
        &mut self,
        (writer, number): (u64, u32),
        hash: [u8; 32],
        header: &Header,
        has_records: bool,
    ) {
        let mark = Mark { number, clock: header.clock };
        let chain = self.0.entry(writer).or_insert_with(|| Chain::new(header.clock.saturating_sub(1)));
        if has_records || header.start.is_some() || !header.dismisses.is_empty() {
            chain.news = number;
        }
        (chain.head, chain.end, chain.dismissal) = (mark, header.end, None);
        let detail = chain.detail.get_or_insert_default();
        (detail.hash, detail.time, detail.holds) = (hash, header.time, header.holds.clone());
        detail.seen.extend(header.seen.iter().copied());
        if let Some(start) = &header.start {
            (chain.device, detail.start) = (start.id, Some(start.clone()));
        }
        for &(other, known, why) in &header.dismisses {
            if let Some(chain) =
                self.0.get_mut(&other).filter(|chain| chain.head.number == known && other != writer)
                && chain.why_dismissed() < Some(why)
            {
                chain.dismissal = Some(Dismissal { why, writer, mark, time: header.time });
                chain.detail.take_if(|_| why >= Dismiss::Silent);
            }
        }
    }

    /// Goes on without the commits of `writer` up to `number`, which are lost.
    pub fn skip(&mut self, writer: u64, number: u32) {
        let chain = self.0.entry(writer).or_insert_with(|| Chain::new(0));
        if chain.head.number < number {
            (chain.head.number, chain.dismissal) = (number, None);
            let detail = chain.detail.get_or_insert_default();
            (detail.hash, detail.time) = (UNKNOWN, Time::now().seconds);
        }
    }

    /// Takes what `other` knows better.
    pub fn join(&mut self, other: Self) {
        let rank = |chain: &Chain| (chain.head.number, chain.why_dismissed());
        for (writer, chain) in other.0 {
            if self.get(writer).is_none_or(|own| rank(own) < rank(&chain)) {
                self.0.insert(writer, chain);
            }
        }
    }
}
