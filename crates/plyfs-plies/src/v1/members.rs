//! Connects to the members, and finds out which of them are current.

use plyfs_core::{Access, Errno, Error, Ply, Rename, Result};

use super::code::Coder;
use super::link::Link;
use super::{Setup, record};
use crate::health::{Condition, MemberHealth};

/// The members that are there, and the health of all, in which none is current yet.
pub(super) fn gather(setup: &Setup) -> Result<(Vec<Link>, Vec<MemberHealth>)> {
    let (mut links, mut all) = (Vec::new(), Vec::new());
    for (index, member) in setup.members.iter().enumerate() {
        let (connect, mut health) =
            (|| Link::connect(setup, index), MemberHealth::missing(member.name.clone()));
        // Twice, since going without the only current member would bring back old data.
        match connect().or_else(|error| if error.is(Errno::IO) { connect() } else { Err(error) }) {
            Ok(link) => {
                (health.condition, health.reason) = (Condition::Stale, "it has missed changes".into());
                links.push(link);
            }
            Err(error) if error.is(Errno::PROTO) => return Err(error),
            Err(error) => health.reason = error.to_string(),
        }
        all.push(health);
    }
    Ok((links, all))
}

/// Marks the members that are current, if they are enough and were not changed apart.
pub(super) fn elect(coder: Coder, links: &mut [Link], health: &mut [MemberHealth]) -> Result<()> {
    let records: Vec<_> = links.iter().map(|link| &link.record).collect();
    let leading: Vec<_> = links.iter().filter(|link| !link.record.is_stale(&records)).collect();
    let apart = leading.iter().filter(|link| leading.iter().any(|other| other.record.accuses(&link.record)));
    let apart: Vec<_> = apart.map(|link| format!("`{}`", link.name)).collect();
    if !apart.is_empty() {
        let message = format!("{} were changed apart from each other", apart.join(" and "));
        return Err(Error::new(Errno::UCLEAN, message));
    }
    let current: Vec<_> = leading.iter().map(|link| link.index).collect();
    for link in links {
        link.is_current = current.contains(&link.index);
        if link.is_current {
            (health[link.index].condition, health[link.index].reason) = (Condition::Current, String::new());
        }
    }
    if current.len() >= coder.needed {
        return Ok(());
    }
    let describe = |health: &MemberHealth| match health.condition {
        Condition::Current => None,
        Condition::Stale => Some(format!("`{}` is stale", health.name)),
        _ => Some(format!("`{}` is missing ({})", health.name, health.reason)),
    };
    let others = health.iter().filter_map(describe).collect::<Vec<_>>().join(", and ");
    let Coder { needed, width, .. } = coder;
    Err(Error::new(Errno::NODEV, format!("{needed} of {width} stores must be current, but {others}")))
}

/// If the ply cannot be opened as it is, [disowns](disown) the members that accuse the one named `winner`, provided
/// that it can be opened then. Says whether there was such a choice.
pub(crate) fn prefer(setup: &Setup, winner: &str) -> Result<bool> {
    let coder = Coder::new(setup.code, setup.members.len())?;
    let (mut links, mut health) = gather(setup)?;
    if elect(coder, &mut links, &mut health.clone()).is_ok() {
        return Ok(false);
    }
    let missing = || Error::new(Errno::NODEV, format!("`{winner}` is missing"));
    let chosen = links.iter().find(|link| link.name == winner).ok_or_else(missing)?;
    let accusers = links.iter().filter(|link| link.record.accuses(&chosen.record));
    let accusers: Vec<_> = accusers.map(|link| link.index).collect();
    let losers: Vec<_> = links.extract_if(.., |link| accusers.contains(&link.index)).collect();
    for link in &losers {
        (health[link.index].condition, health[link.index].reason) =
            (Condition::Missing, format!("it has changes that `{winner}` lacks"));
    }
    elect(coder, &mut links, &mut health)?;
    losers.iter().try_for_each(|link| disown(&*link.ply, setup.level)).map(|()| true)
}

/// Takes a member's state file away, so that it counts as missing from now on. Its other files stay.
pub(crate) fn disown(member: &dyn Ply, level: u8) -> Result<()> {
    let (private, name) = (member.private(Access::Read)?, record::file_name(level));
    match private.rename(name.as_ref(), &*private, format!("{name}.lost").as_ref(), Rename::Replace) {
        // A member that has the released format too can only lose it.
        Err(error) if error.is(Errno::ROFS) => private.unlink(name.as_ref()),
        renamed => renamed,
    }?;
    member.settle()
}
