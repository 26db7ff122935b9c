//! Stacks through the crash suite.

use plyfs_testkit::{Layout, Tally, Trial, survive_stack};

use crate::{shapes, tended};

fn check(text: &str, seeds: u64) -> Tally {
    check_with(text, seeds, &[])
}

fn check_with(text: &str, seeds: u64, known_seeds: &'static [u64]) -> Tally {
    let (layout, coded) = (shapes::layout(text), text.contains(['r', 'R', 'x']));
    let trial = Trial {
        mixed_names: coded,
        no_journal: layout.has_code(),
        arbitrary_bytes: coded && !matches!(layout, Layout::Encrypt(_)),
        lives: if layout.has_mirror() { 12 } else { 40 },
        layout,
        seeds,
        known_seeds,
        ..Trial::default()
    };
    println!("PLYFS_STACKS='{text}' runs this stack alone in crash::random_stacks");
    let tally = survive_stack(&trial, |start| tended::open(text, start));
    println!("{tally:?}");
    tally
}

fn check_codes(texts: &[&str]) {
    for text in texts {
        let tally = check(text, 8);
        assert!(tally.kills > 0 && tally.power_cuts > 0);
        assert!(shapes::layout(text).spare() == 0 || tally.degraded > 0);
    }
}

/// The model's excuses must leave enough to test. One seed alone may meet none of this.
fn check_mirrors(texts: &[&str], seeds: u64) -> Vec<Tally> {
    let tallies: Vec<_> = texts.iter().map(|text| check(text, seeds)).collect();
    let sum = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
    assert!(sum(|tally| tally.kills) > 0 && sum(|tally| tally.power_cuts) > 0);
    assert!(sum(|tally| tally.degraded_recoveries) > 0 && sum(|tally| tally.cut_resyncs) > 0);
    assert!(4 * sum(|tally| tally.refusals) < sum(|tally| tally.kills + tally.power_cuts));
    tallies
}

fn check_copies(texts: &[&str], seeds: u64) {
    let tallies = check_mirrors(texts, seeds);
    let sum = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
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

#[test]
fn mirrors_with_codes() {
    check_mirrors(
        &[
            "e(m(r(.,.,.),r(.,.,.)))",
            "m(.,x(.,.))",
            "e(x(m(.,.),m(.,.)))",
            "e(r(m(.,.),.,.))",
            "e(m(e(.),.))",
        ],
        4,
    );
}

/// A cut copy grows, moves or cannot be read; a crash's notes were written under another lead; a full store is under a code.
#[test]
fn mirrors_in_rare_cases() {
    let cases: [(&str, &[u64]); 5] = [
        ("m(.,.)", &[96, 104]),
        ("m(e(.),e(.))", &[24, 65, 96, 104, 140, 217, 218]),
        ("e(m(e(.),.))", &[19, 43]),
        ("e(m(.,.,.))", &[200]),
        ("e(r(m(.,.),.,.))", &[274]),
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
fn erasure() {
    check_codes(&["r(.,.,.)", "e(r(.,.,.))", "e(R(.,.,.,.,.))", "r(e(.),e(.),e(.))"]);
}

#[test]
fn split() {
    check_codes(&["x(.,.)", "e(x(.,.,.))", "x(e(.),e(.))"]);
}

#[test]
fn encrypt_over_encrypt() {
    check_codes(&["e(e(.))"]);
}

#[test]
fn random_stacks() {
    for text in shapes::chosen((0..).map(shapes::random), 6) {
        check(&text, 2);
    }
}
