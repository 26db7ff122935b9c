//! Stacks written as short texts, such as `e(m(.,.))`, and what each can survive.

use std::sync::Arc;
use std::time::Duration;

use plyfs_core::{Access, Errno, Ply, Result};
use plyfs_crypto::Key;
use plyfs_plies::encrypt;
use plyfs_plies::tower::{Ground, Plan, Shape, Tower};
use plyfs_plies::v1::Code;
use plyfs_testkit::{Layout, noise};

pub type Opener = Arc<dyn Fn(usize, Access) -> Result<Arc<dyn Ply>> + Send + Sync>;

/// `.` is a store, named `s0`, `s1` and so on. `e` encrypts, `m` mirrors and `t` traces. `x` is a released split, and
/// `r` and `R` are released erasure with one and two parities. Those are named by their letter and their place in the
/// text, so the top is `m0` or the like.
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
            'x' => Shape::Released(Code::Split),
            'r' => Shape::Released(Code::Erasure { parity: 1 }),
            'R' => Shape::Released(Code::Erasure { parity: 2 }),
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
    fn of(plan: &Plan) -> Layout {
        match plan.shape {
            Shape::Store(_) => Layout::Store,
            Shape::Mirror => Layout::Mirror(plan.over.iter().map(of).collect()),
            Shape::Encrypt(_) => Layout::Encrypt(Box::new(of(&plan.over[0]))),
            _ => of(&plan.over[0]),
        }
    }
    of(&plan(text, Arc::new(|_, _| Err(Errno::NOENT.into()))))
}

/// The stacks that `PLYFS_STACKS` names, or as many of `others` as it says, or else `count` of those.
pub fn chosen(others: impl Iterator<Item = String>, count: usize) -> Vec<String> {
    match std::env::var("PLYFS_STACKS") {
        Ok(texts) if texts.contains('.') => texts.split_whitespace().map(String::from).collect(),
        number => others.take(number.map_or(count, |number| number.parse().unwrap())).collect(),
    }
}

/// A stack of at most eight stores, with at most one encrypt ply over each.
pub fn random(seed: u64) -> String {
    fn grow(dice: &mut impl Iterator<Item = u8>, depth: usize, is_encrypted: bool) -> String {
        let (letter, count) = match dice.next().unwrap() % if depth == 0 { 4 } else { 7 } {
            _ if depth == 3 => return ".".into(),
            0 | 1 if !is_encrypted => ('e', 1),
            0..=2 => ('m', 2),
            3 => ('m', 3),
            _ => return ".".into(),
        };
        let over: Vec<_> = (0..count).map(|_| grow(dice, depth + 1, is_encrypted || letter == 'e')).collect();
        format!("{letter}({})", over.join(","))
    }
    let mut dice = noise(seed, 100_000).into_iter();
    let mut texts = std::iter::repeat_with(|| grow(&mut dice, 0, false));
    texts.find(|text| (2..=8).contains(&stores(text))).unwrap()
}
