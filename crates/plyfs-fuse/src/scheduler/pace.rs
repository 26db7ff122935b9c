//! Decides when the follower gets a spell: after a run of requests, and not soon after one that has starved.

use std::time::{Duration, Instant};

use super::follower::Ending;

/// So many requests, each within this time of the last, make a run.
const RUN: u32 = 8;
const GAP: Duration = Duration::from_millis(1);
/// How long a spell that has starved puts off the next, at first and at most.
const PAUSE: Duration = Duration::from_millis(2);
const PAUSE_MAX: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Pace {
    run: u32,
    last_request: Option<Instant>,
    pause: Duration,
    paused_until: Option<Instant>,
}

impl Pace {
    pub(super) fn note_request(&mut self, now: Instant, suits_follower: bool) {
        let is_prompt = self.last_request.replace(now).is_some_and(|last| now - last < GAP);
        self.run = if is_prompt && suits_follower { self.run.saturating_add(1) } else { 0 };
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.run >= RUN && self.paused_until.is_none_or(|until| now >= until)
    }

    /// The time that a spell has lasted comes off the pause, so only spells that starve early lengthen it.
    pub(super) fn note_spell(&mut self, began: Instant, now: Instant, ending: Ending) {
        let left = self.pause.saturating_sub(now - began);
        self.pause = if ending == Ending::Starved { (left * 2).clamp(PAUSE, PAUSE_MAX) } else { left };
        self.paused_until = (ending == Ending::Starved).then(|| now + self.pause);
        self.run = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts the spells in so many seconds of steady requests, if each ends at once.
    fn spells(pace: &mut Pace, now: &mut Instant, seconds: u32, ending: Ending) -> usize {
        let step = |_: &u32| {
            *now += GAP / 2;
            pace.note_request(*now, true);
            pace.is_due(*now).then(|| pace.note_spell(*now, *now, ending)).is_some()
        };
        (0..seconds * 2000).filter(step).count()
    }

    #[test]
    fn a_busy_machine_is_tried_seldom_and_a_calm_one_at_once() {
        let (mut pace, mut now) = (Pace::default(), Instant::now());
        spells(&mut pace, &mut now, 5, Ending::Starved);
        assert_eq!(spells(&mut pace, &mut now, 20, Ending::Starved), 10);
        spells(&mut pace, &mut now, 2, Ending::Calm);
        assert_eq!(spells(&mut pace, &mut now, 1, Ending::Calm), 2000 / RUN as usize);
    }
}
