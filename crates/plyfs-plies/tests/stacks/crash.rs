//! Stacks through the crash suite.

use plyfs_testkit::{Tally, Trial, survive_stack};

use crate::{shapes, tended};

fn check(text: &str, seeds: u64) -> Tally {
    check_with(text, seeds, &[])
}

fn check_with(text: &str, seeds: u64, known_seeds: &'static [u64]) -> Tally {
    let trial = Trial { layout: shapes::layout(text), lives: 12, seeds, known_seeds, ..Trial::default() };
    println!("PLYFS_STACKS='{text}' runs this stack alone in crash::random_stacks");
    let tally = survive_stack(&trial, |start| tended::open(text, start));
    println!("{tally:?}");
    tally
}

/// The model's excuses must leave enough to test. One seed alone may meet none of this.
fn check_copies(texts: &[&str], seeds: u64) {
    let tallies: Vec<_> = texts.iter().map(|text| check(text, seeds)).collect();
    let sum = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
    assert!(sum(|tally| tally.kills) > 0 && sum(|tally| tally.power_cuts) > 0);
    assert!(sum(|tally| tally.degraded_recoveries) > 0 && sum(|tally| tally.cut_resyncs) > 0);
    assert!(4 * sum(|tally| tally.refusals) < sum(|tally| tally.kills + tally.power_cuts));
    assert!((1..sum(|tally| tally.degraded) / 2).contains(&sum(|tally| tally.refusals)));
    assert!(sum(|tally| tally.rescued) > sum(|tally| tally.quarantined + tally.forfeited));
}

#[test]
fn mirrors() {
    check_copies(&["m(.,.)", "e(m(.,.))", "e(m(.,.,.))", "m(e(.),e(.))", "t(e(m(t(.),.)))"], 12);
}

#[test]
fn nested_mirrors() {
    check_copies(&["m(m(.,.),.)", "e(m(m(.,.),m(.,.)))", "m(.,e(m(.,.)))", "m(.,.,e(m(.,.)))"], 6);
}

/// A cut copy grows, moves or cannot be read; a crash's notes were written under another lead.
#[test]
fn mirrors_in_rare_cases() {
    let cases: [(&str, &[u64]); 3] = [
        ("m(.,.)", &[96, 104]),
        ("m(e(.),e(.))", &[24, 65, 96, 104, 140, 217, 218]),
        ("e(m(.,.,.))", &[200]),
    ];
    for (text, seeds) in cases {
        assert!(check_with(text, 0, seeds).power_cuts > 0);
    }
}

#[test]
fn mirror_of_one() {
    let tally = check("e(m(.))", 4);
    assert!(tally.kills > 0 && tally.power_cuts > 0);
}

#[test]
fn random_stacks() {
    for text in shapes::chosen((0..).map(shapes::random), 6) {
        check(&text, 2);
    }
}
