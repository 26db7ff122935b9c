//! Plays a seed's steps and, if they break a promise, finds a few of them that do.
//!
//! A script is written before it is played, and any part of it is a script too: a step that does not apply does
//! nothing. Each step draws its arguments from dice of its own, so it keeps its meaning when others are left out.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::random::dice::Dice;

const VARIABLE: &str = "PLYFS_STEPS";
/// How many shorter scripts are tried.
const TRIES_MAX: usize = 3000;
/// With how many kinds of luck a short script is tried, since leaving a step out moves the faults after it.
const LUCKS: u64 = 6;
const REPEATS: usize = 5;

/// Ends the play. Two failures are the same if they have the same `promise`.
pub(super) fn broken(promise: &'static str, details: impl Display) -> ! {
    resume_unwind(Box::new(Failure { promise, details: details.to_string() }))
}

struct Failure {
    promise: &'static str,
    details: String,
}

/// A number that depends on both, for choices that must not depend on what else there is to choose from.
pub(super) fn mix(salt: u64, key: u64) -> u64 {
    let stir = |value: u64| (value ^ value >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    stir(stir(stir(salt).wrapping_add(key))) >> 8
}

/// One step's turn.
pub(super) struct Cue {
    /// The step's place in the whole script.
    pub index: usize,
    /// For choosing what it works on, with [`mix`].
    pub salt: u64,
    /// For its arguments.
    pub dice: Dice,
    /// For when a fault strikes, and what a power cut keeps.
    pub luck: Dice,
}

impl Cue {
    pub fn new(seed: u64, index: usize, luck: u64) -> Self {
        let salt = mix(seed, index as u64);
        Self { index, salt, dice: Dice::new(salt), luck: Dice::new(mix(salt, luck)) }
    }
}

/// Plays steps, and tells what they do.
pub(super) trait Player {
    type Step: Copy;

    fn play(&mut self, step: Self::Step, cue: Cue);

    /// What has been done since the last call. A line that starts with a space is the outcome of the one before.
    fn take_notes(&mut self) -> Vec<String>;
}

/// Some of a script's steps.
#[derive(Clone)]
struct Take {
    luck: u64,
    steps: Vec<usize>,
}

impl Take {
    fn parse(text: &str) -> Option<Self> {
        let (luck, steps) = text.split_once(':')?;
        let steps = steps.split(',').map(|step| step.parse().ok()).collect::<Option<_>>()?;
        Some(Self { luck: luck.parse().ok()?, steps })
    }

    fn text(&self) -> String {
        format!("{}:{}", self.luck, self.steps.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }
}

struct Flop {
    failure: Failure,
    /// The steps up to the one that failed.
    take: Take,
    notes: Vec<String>,
}

/// Plays a script, or the steps of it that `PLYFS_STEPS` names, and returns the player.
pub(super) fn perform<P: Player>(seed: u64, script: &[P::Step], player: impl Fn() -> P) -> P {
    let attempt = |take: &Take| attempt(seed, script, take, player());
    let chosen = std::env::var(VARIABLE).ok().map(|text| {
        Take::parse(&text)
            .filter(|take| take.steps.iter().all(|&step| step < script.len()))
            .unwrap_or_else(|| panic!("{VARIABLE} must be as a failure printed it, such as 0:3,17,18"))
    });
    let whole = || Take { luck: 0, steps: (0..script.len()).collect() };
    let flop = match attempt(&chosen.clone().unwrap_or_else(whole)) {
        Ok(player) => return player,
        Err(flop) if chosen.is_some() => flop,
        Err(flop) => shrink(flop, |take| attempt(take).err()),
    };
    let text = flop.take.text();
    let again = Take::parse(&text).expect("it has just been printed");
    let repeats = (0..REPEATS).filter(|_| attempt(&again).is_err()).count();
    panic!(
        "broken promise: {}: {}\nafter these {} steps, which fail {repeats} times of {REPEATS}:\n{}\n\
         repeat with PLYFS_SEEDS={seed} {VARIABLE}={text}",
        flop.failure.promise,
        flop.failure.details,
        flop.take.steps.len(),
        flop.notes.join("\n"),
    );
}

fn attempt<P: Player>(seed: u64, script: &[P::Step], take: &Take, mut player: P) -> Result<P, Flop> {
    for (done, &index) in take.steps.iter().enumerate() {
        let cue = Cue::new(seed, index, take.luck);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| player.play(script[index], cue))) {
            let failure = panic.downcast().map(|failure| *failure).unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let details = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default().into();
                Failure { promise: "there was a panic", details }
            });
            let take = Take { luck: take.luck, steps: take.steps[..=done].to_vec() };
            return Err(Flop { failure, take, notes: player.take_notes() });
        }
    }
    Ok(player)
}

/// Leaves out ever shorter runs of steps, for as long as the same promise is broken.
fn shrink(mut best: Flop, attempt: impl Fn(&Take) -> Option<Flop>) -> Flop {
    let (mut run, mut lucks, mut tries) = (best.take.steps.len().div_ceil(2), 1, 0);
    while tries < TRIES_MAX {
        let (before, mut start) = (best.take.steps.len(), 0);
        while start + 1 < best.take.steps.len() && tries < TRIES_MAX {
            let mut steps = best.take.steps.clone();
            steps.drain(start..(start + run).min(steps.len() - 1));
            let shorter = (0..lucks).find_map(|more| {
                tries += 1;
                attempt(&Take { luck: best.take.luck + more, steps: steps.clone() })
                    .filter(|flop| flop.failure.promise == best.failure.promise)
            });
            match shorter {
                Some(flop) => best = flop,
                None => start += if run <= 3 { 1 } else { run },
            }
        }
        match (run, best.take.steps.len() < before) {
            (1, false) if lucks == LUCKS => break,
            (1, false) => (run, lucks) = (before.div_ceil(4), LUCKS),
            (1, true) => run = 2,
            _ => run = run.div_ceil(2),
        }
    }
    best
}
