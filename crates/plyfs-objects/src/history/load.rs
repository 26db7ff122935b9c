//! Finding the newest state of a tree, of either format.

use plyfs_core::{Errno, Error, Result};

use super::{Fetcher, Head, Layout, Listing, News, Root, Step};
use crate::crew::in_parallel;
use crate::store::{Area, Reach};
use crate::v1;
use crate::vault::Vault;

/// How often a reader starts again because a writer has folded the history meanwhile.
const ATTEMPTS: usize = 8;

#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub remembered: &'a [Head],
    /// The device that goes on past what is lost, if one does.
    pub salvager: Option<u64>,
    pub threads: usize,
}

pub struct Found {
    pub layout: Layout,
    pub listing: Listing,
    pub news: News,
    /// If the tree has not been migrated yet.
    pub format_1: Option<v1::State>,
}

pub fn find(vault: &Vault, wanted: Wanted<'_>) -> Result<Found> {
    let read_roots = || in_parallel(wanted.threads, &[0, 1], |&copy| Root::read(vault, copy));
    let roots = read_roots()?;
    if roots == [Root::Missing; 2] {
        return Err(Error::new(Errno::NOENT, "the store holds no tree of this volume"));
    }
    let whole =
        roots.iter().find_map(|root| if let Root::Whole(layout) = root { Some(*layout) } else { None });
    let listed = whole.map(|layout| Listing::read(vault, layout.area).map(|listing| (layout, listing)));
    if listed.is_none() && !roots.contains(&Root::Format1) {
        return Err(Error::damage("both copies of the tree's root are damaged"));
    }
    let Some((layout, listing)) = listed.map_or_else(|| migrated(vault), |listed| listed.map(Some))? else {
        return match find_format_1(vault, wanted) {
            // Another device has migrated it just then.
            Err(_) if read_roots()?.iter().any(|root| matches!(root, Root::Whole(_))) => find(vault, wanted),
            found => found,
        };
    };
    let mut found = find_in(vault, layout, listing, wanted)?;
    let has_several = found.listing.checkpoints().len() > 1;
    found.news.needs_checkpoint |=
        roots != [Root::Whole(layout); 2] || has_several || !found.listing.has_sound_checkpoint();
    Ok(found)
}

/// Where the checkpoint of a migration lies. It comes before the new root, so it decides the format.
fn migrated(vault: &Vault) -> Result<Option<(Layout, Listing)>> {
    for area in [Area::Log, Area::Flat] {
        match Listing::read(vault, area) {
            Err(error) if error.is(Errno::OPNOTSUPP) => {}
            Ok(listing) if listing.checkpoints().is_empty() => {}
            listed => return Ok(Some((Layout { area, ..Layout::default() }, listed?))),
        }
    }
    Ok(None)
}

fn find_format_1(vault: &Vault, wanted: Wanted<'_>) -> Result<Found> {
    let (state, checkpoint) = v1::read(vault, wanted.salvager.is_some())?;
    checkpoint.chains.check_reaches(wanted.remembered)?;
    let theirs = checkpoint.chains.numbers();
    let steps = vec![Step::Checkpoint { ours: Default::default(), theirs, records: checkpoint.records }];
    let news = News { steps, chains: checkpoint.chains, has_skipped: state.is_salvaged, ..News::default() };
    Ok(Found { layout: Layout::default(), listing: Listing::default(), news, format_1: Some(state) })
}

fn find_in(vault: &Vault, layout: Layout, mut listing: Listing, wanted: Wanted<'_>) -> Result<Found> {
    let may_be_late = |device| vault.store.reach() == Reach::Local && Some(device) != wanted.salvager;
    let fetch =
        |listing: &Listing, salvage| Fetcher::new(vault, layout.area, listing, wanted.threads).all(salvage);
    let judge = |news: &News| match &news.damage {
        Some(damage) => Err(damage.clone()),
        None if news.chains.clock() == 0 => Err(Error::damage("the tree's checkpoint is missing")),
        None => news.chains.check_reaches(wanted.remembered),
    };
    for _ in 0..ATTEMPTS {
        let mut news = fetch(&listing, None)?;
        if !news.waiting.is_empty() || judge(&news).is_err() || wanted.salvager.is_some() {
            let earlier = std::mem::replace(&mut listing, Listing::read(vault, layout.area)?);
            // Commits that only join the end of a chain explain nothing.
            if !earlier.0.is_subset(&listing.0) || earlier.checkpoints() != listing.checkpoints() {
                continue;
            }
            if wanted.salvager.is_some() || earlier != listing {
                news = fetch(&listing, wanted.salvager.map(|_| &may_be_late as _))?;
            }
        }
        return judge(&news).map(|()| Found { layout, listing, news, format_1: None });
    }
    Err(Error::new(Errno::AGAIN, "its writers change it faster than it can be read"))
}
