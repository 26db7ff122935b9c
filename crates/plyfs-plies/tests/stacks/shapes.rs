//! Stacks written as short texts, such as `e(m(.,.))`, and what each can survive.

use std::sync::Arc;
use std::time::Duration;

use plyfs_core::{Access, Errno, Ply, Result};
use plyfs_crypto::Key;
use plyfs_plies::tower::{Ground, Plan, Shape, Tower};
use plyfs_plies::{encrypt, erasure, split};
use plyfs_testkit::{Layout, noise};

pub type Opener = Arc<dyn Fn(usize, Access) -> Result<Arc<dyn Ply>> + Send + Sync>;

/// `.` is a store, named `s0`, `s1` and so on. `e` encrypts, `m` mirrors, `t` traces, `x` splits, and `r` and `R` erase with
/// one and two parities. Those are named by their letter and their place in the text, so the top is `m0` or the like.
pub fn plan(text: &str, open: Opener) -> Plan {
    fn read(
        chars: &mut std::iter::Peekable<std::str::CharIndices<'_>>,
        stores: &mut usize,
        open: &Opener,
    ) -> Plan {
        let (at, letter) = chars.next().unwrap();
        if letter == '.' {
            let (index, open) = (*stores, open.clone());
            *stores += 1;
            return Plan {
                name: format!("s{index}"),
                shape: Shape::Store(Arc::new(move |access| open(index, access))),
                over: vec![],
            };
        }
        let mut over = Vec::new();
        while chars.next().unwrap().1 != ')' {
            over.push(read(chars, stores, open));
        }
        let mut options = encrypt::Options::default();
        options.settle_period = Duration::ZERO;
        let shape = match letter {
            'e' => Shape::Encrypt(options),
            'm' => Shape::Mirror,
            't' => Shape::Trace,
            'x' => Shape::Coded(split::scheme(over.len())),
            'r' => Shape::Coded(erasure::scheme(over.len() - 1, 1)),
            'R' => Shape::Coded(erasure::scheme(over.len() - 2, 2)),
            _ => panic!("no ply is written {letter}"),
        };
        Plan { name: format!("{letter}{at}"), shape, over }
    }
    read(&mut text.char_indices().peekable(), &mut 0, &open)
}

pub fn tower(plan: Plan, access: Access, background: bool) -> Arc<Tower> {
    let mut ground = Ground::new(Key::filled(|key| key.fill(7)), [9; 16]);
    (ground.access, ground.background) = (access, background);
    Tower::new(plan, ground)
}

pub fn stores(text: &str) -> usize {
    text.matches('.').count()
}

pub fn layout(text: &str) -> Layout {
    fn of(plan: &Plan, needs_whole_pages: bool) -> Layout {
        let over = |needs| plan.over.iter().map(|child| of(child, needs)).collect::<Vec<_>>();
        let encrypt = || Layout::Encrypt(Box::new(over(true).remove(0)));
        match plan.shape {
            Shape::Store(_) => Layout::Store,
            Shape::Mirror => Layout::Mirror(over(needs_whole_pages)),
            Shape::Coded(ref scheme) => Layout::Coded(scheme.needed(), over(false)),
            // Under another encrypt ply, one has a split into one share on top.
            Shape::Encrypt(_) if needs_whole_pages => Layout::Coded(1, vec![encrypt()]),
            Shape::Encrypt(_) => encrypt(),
            _ => over(needs_whole_pages).remove(0),
        }
    }
    of(&plan(text, Arc::new(|_, _| Err(Errno::NOENT.into()))), false)
}

/// The stacks that `PLYFS_STACKS` names, or as many of `others` as it says, or else `count` of those.
pub fn chosen(others: impl Iterator<Item = String>, count: usize) -> Vec<String> {
    match std::env::var("PLYFS_STACKS") {
        Ok(texts) if texts.contains('.') => texts.split_whitespace().map(String::from).collect(),
        number => others.take(number.map_or(count, |number| number.parse().unwrap())).collect(),
    }
}

/// A stack of at most eight stores.
pub fn random(seed: u64) -> String {
    fn grow(dice: &mut impl Iterator<Item = u8>, depth: usize) -> String {
        let (letter, count) = match dice.next().unwrap() % if depth == 0 { 7 } else { 11 } {
            _ if depth == 3 => return ".".into(),
            0 | 1 => ('e', 1),
            2 => ('m', 2),
            3 => ('m', 3),
            4 => ('x', 2),
            5 => ('r', 3),
            6 => ('R', 4),
            _ => return ".".into(),
        };
        format!("{letter}({})", (0..count).map(|_| grow(dice, depth + 1)).collect::<Vec<_>>().join(","))
    }
    let mut dice = noise(seed, 100_000).into_iter();
    std::iter::repeat_with(|| grow(&mut dice, 0)).find(|text| (2..=8).contains(&stores(text))).unwrap()
}
