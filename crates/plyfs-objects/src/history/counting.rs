//! Which chains count, and what they may still need.
//!
//! A pack that is dead here may be alive in the tree of a device that lags, and that device may build on it. So the
//! pack stays until each chain that counts has said that it has seen all the commits that made it dead.

use std::collections::{BTreeMap, BTreeSet};

use plyfs_core::Time;

use super::chains::{Chain, Chains};
use super::commit::{Dismiss, End, Mark};
use crate::device::DeviceInfo;

/// A chain stops counting after so many seconds of silence.
const SILENCE: i64 = 90 * 24 * 3600;
/// A chain that has been replaced counts for so many seconds more. If it lives, it says so within that time.
const GRACE: i64 = 60;

/// What the other chains that count may still need.
pub struct Needs {
    /// They have seen all news with a clock up to this.
    horizon: u64,
    holds: BTreeSet<u64>,
}

impl Needs {
    pub fn spares(&self, pack: u64, dead_since: u64) -> bool {
        dead_since <= self.horizon && !self.holds.contains(&pack)
    }
}

impl Chain {
    pub fn is_silent(&self) -> bool {
        self.time().is_none_or(|time| time.saturating_add(SILENCE) < Time::now().seconds)
    }

    /// Whether its device keeps nothing between mounts. Nobody's is the chain 0.
    pub fn is_transient(&self) -> bool {
        self.start().is_none_or(|start| start.is_transient)
    }

    pub fn is_counted(&self) -> bool {
        match self.dismissal {
            Some(it) => it.why == Dismiss::Replaced && Time::now().seconds < it.time.saturating_add(GRACE),
            None => !self.is_silent() && (self.end == End::Open || !self.is_transient()),
        }
    }

    /// Whether it will store nothing more.
    pub fn is_over(&self) -> bool {
        self.end != End::Open || self.why_dismissed() >= Some(Dismiss::Silent)
    }

    /// Whether more of its commits may arrive, however late.
    pub fn may_go_on(&self) -> bool {
        self.end == End::Open && self.why_dismissed() != Some(Dismiss::Gone)
    }
}

impl Chains {
    /// The least that `writer` has seen of each chain.
    fn known_to(&self, writer: u64, chain: &Chain) -> BTreeMap<u64, Mark> {
        let mut known = chain.detail.as_ref().map(|detail| detail.seen.clone()).unwrap_or_default();
        known.insert(writer, chain.head);
        let mut dismissed: Vec<_> =
            self.iter().filter_map(|(other, chain)| Some((chain.dismissal?, other, chain.head))).collect();
        dismissed.sort_unstable_by_key(|(by, ..)| std::cmp::Reverse(by.mark.clock));
        for (by, other, head) in dismissed {
            if known.get(&by.writer).is_some_and(|seen| seen.number >= by.mark.number) {
                known.insert(other, head);
            }
        }
        known
    }

    /// The clock up to which `writer` has seen all news.
    fn horizon_of(&self, writer: u64, chain: &Chain) -> u64 {
        let known = self.known_to(writer, chain);
        let lag = |(other, chain): (u64, &Chain)| match known.get(&other) {
            Some(seen) => (seen.number < chain.news).then_some(seen.clock),
            None => Some(chain.born),
        };
        self.iter().filter_map(lag).min().unwrap_or(u64::MAX)
    }

    fn counted_beside(&self, own: u64) -> impl Iterator<Item = (u64, &Chain)> {
        self.iter().filter(move |(writer, chain)| *writer != own && chain.is_counted())
    }

    pub fn needs_beside(&self, own: u64) -> Needs {
        let horizons = self.counted_beside(own).map(|(writer, chain)| self.horizon_of(writer, chain));
        let holds = self.counted_beside(own).flat_map(|(_, chain)| chain.holds()).copied().collect();
        Needs { horizon: horizons.min().unwrap_or(u64::MAX), holds }
    }

    /// Whether `own` has yet to say that it has seen some news, or that it is still there.
    pub fn owes_word(&self, own: u64) -> bool {
        self.get(own).is_none_or(|chain| {
            chain.dismissal.is_some() || chain.is_silent() || self.horizon_of(own, chain) != u64::MAX
        })
    }

    /// Whether another device counts that has never heard of this one, and so keeps nothing for it.
    pub fn is_stranger(&self, own: u64, device: u64) -> bool {
        let is_of_device = |writer: &u64| self.get(*writer).is_some_and(|chain| chain.device == device);
        let mut others = self.counted_beside(own).filter(|(_, chain)| chain.device != device);
        others.any(|(writer, chain)| !self.known_to(writer, chain).keys().any(is_of_device))
    }

    /// Whether `writer` may have seen this commit of `other`. Of a chain that is gone, that is not known.
    pub fn may_have_seen(&self, writer: u64, (other, number): (u64, u32)) -> bool {
        let chain = self.get(writer).filter(|chain| chain.detail.is_some());
        chain.is_none_or(|chain| {
            self.known_to(writer, chain).get(&other).is_some_and(|seen| seen.number >= number)
        })
    }

    pub fn devices(&self, this: u64) -> Vec<DeviceInfo> {
        let mut devices = BTreeMap::<u64, DeviceInfo>::new();
        for (_, chain) in self.iter() {
            let (Some(start), Some(time)) = (chain.start(), chain.time()) else { continue };
            let mut info = DeviceInfo {
                id: start.id,
                name: start.name.clone(),
                last_seen: Time { seconds: time, nanos: 0 },
                is_mounted: chain.end == End::Open && chain.dismissal.is_none(),
                is_counted: chain.is_counted(),
                is_this: start.id == this,
            };
            if let Some(other) = devices.remove(&start.id) {
                let (is_mounted, is_counted) =
                    (info.is_mounted | other.is_mounted, info.is_counted | other.is_counted);
                let later = if other.last_seen.seconds > time { other } else { info };
                info = DeviceInfo { is_mounted, is_counted, ..later };
            }
            devices.insert(start.id, info);
        }
        devices.into_values().collect()
    }
}
