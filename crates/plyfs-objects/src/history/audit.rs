//! Checking that a store still holds all of a state that has been read from it or written to it.

use plyfs_core::{Error, Result, background};

use super::fetch::Commit;
use super::{Chains, Checkpoint, Listing, Numbers, Root, with_damage};
use crate::store::Area;
use crate::vault::{Entry, Vault};

/// How often it starts again because a writer has folded the history meanwhile.
const ATTEMPTS: usize = 4;

/// What is wrong with the roots, the checkpoints and the commits that `chains` needs.
pub fn audit(vault: &Vault, area: Area, chains: &Chains) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for copy in 0..2 {
        match Root::read(vault, copy)? {
            Root::Missing => problems.push("a copy of the tree's root is missing".into()),
            Root::Damaged => problems.push("a copy of the tree's root has been changed".into()),
            _ => {}
        }
    }
    let (mut listing, mut found) = (Listing::read(vault, area)?, Vec::new());
    for _ in 0..ATTEMPTS {
        found = audit_listed(vault, area, chains, &listing)?;
        if found.is_empty() || std::mem::replace(&mut listing, Listing::read(vault, area)?) == listing {
            break;
        }
    }
    problems.extend(found);
    Ok(problems)
}

fn audit_listed(vault: &Vault, area: Area, chains: &Chains, listing: &Listing) -> Result<Vec<String>> {
    let whole =
        |error: Option<Error>| error.map_or_else(|| "it is missing".into(), |error| error.to_string());
    let (mut folded, mut read, mut unusable) = (Numbers::default(), Vec::new(), Vec::new());
    for checkpoint @ (writer, number) in listing.checkpoints() {
        for slot in 1..=2 {
            background::go_on()?;
            match with_damage(Checkpoint::read(vault, area, Entry { writer, number, slot, part: 0 }))? {
                Ok(Some(copy)) => read.push((checkpoint, copy.chains.numbers())),
                unread => unusable.push((checkpoint, unread.err())),
            }
        }
    }
    read.iter().for_each(|(_, numbers)| folded.join(numbers));
    let is_needed = |checkpoint @ (writer, number): (u64, u32)| {
        !read.iter().any(|(other, numbers)| *other != checkpoint && numbers.covers(writer, number))
    };
    // A writer that is killed between the two copies leaves one. Then the history before it is still there.
    let is_unfinished = |checkpoint, damage: &Option<Error>| {
        damage.is_none() && listing.checkpoints().iter().any(|other| *other != checkpoint)
    };
    unusable.retain(|(checkpoint, damage)| is_needed(*checkpoint) && !is_unfinished(*checkpoint, damage));
    let unusable = unusable.into_iter().map(|(_, damage)| whole(damage));
    let mut problems: Vec<_> =
        unusable.map(|why| format!("a copy of the tree's checkpoint is unusable: {why}")).collect();
    if read.is_empty() {
        problems.push("the tree has no usable checkpoint".into());
        return Ok(problems);
    }
    for (writer, chain) in chains.iter() {
        for number in (folded.of(writer).unwrap_or(0)..chain.head.number).map(|before| before + 1) {
            background::go_on()?;
            if let unread @ (Ok(None) | Err(_)) = with_damage(Commit::read(vault, area, (writer, number)))? {
                problems.push(format!("a commit is unusable: {}", whole(unread.err())));
                break;
            }
        }
    }
    Ok(problems)
}
