//! Recording that a store is now found at another path or URL. Nothing is copied.

use std::path::Path;

use crate::change::{is_same, refuse_crowded};
use crate::document::Document;
use crate::mark::Mark;
use crate::places::Places;
use crate::remotes::Purpose;
use crate::site::Site;
use crate::sync_clients::refuse_synced_copies;
use crate::{Assembly, Claim, Error, LayerKind, Result, Stack, Unlocked, parse_url};

const REPLACE: &str = "to copy a store to a new place, run `plyfs store replace`";

/// The stack with the store `name` at `to`, unless something is wrong with that which shows with no key.
pub(crate) fn moved(places: &Places, document: &Document, name: &str, to: &Path) -> Result<Stack> {
    let (old, shown) = (&document.stack, to.display());
    let refuse =
        |why: String, hint| Err(Error::refused(format!("{shown} is not the store `{name}`: {why}"), hint));
    match (&old.store(name)?.kind, parse_url(to)?) {
        (LayerKind::Objects { .. }, Some(_)) => {}
        (LayerKind::Folder { .. }, None) if places.is_all(old) => {
            let message = format!("`{name}` is the volume's own folder, so there is no path to record");
            return Err(Error::refused(
                message,
                "unmount the volume, move the folder, and use it by its new path",
            ));
        }
        (LayerKind::Folder { path }, None) => {
            let folder = places.open(to).map_err(|error| error.with_hint("move the store there first"))?;
            match Mark::read(&folder).filter(|mark| mark.id == document.id) {
                Some(mark) if mark.name == name => {}
                Some(mark) => return refuse(format!("it is the store `{}`", mark.name), "check the path"),
                None => return refuse("it bears no mark of this volume".into(), REPLACE),
            }
            let is_marked = |former: &_| {
                Mark::read(former).is_some_and(|mark| mark.id == document.id && mark.name == name)
            };
            let former = places.open(&places.declared(path)).ok().filter(is_marked);
            if let Some(former) = former.filter(|former| !former.is(&folder)) {
                return refuse(
                    format!("it is a copy, and the store is still at {}", former.path.display()),
                    REPLACE,
                );
            }
            if folder.document().ok().flatten().is_some_and(|copy| copy.revision > document.revision) {
                let message = format!("{shown} has a newer volume file than {}", places.name.display());
                return Err(Error::refused(message, "unmount the volume, and give that store as VOLUME too"));
            }
        }
        _ => return refuse("a folder and an object store hold different things".into(), REPLACE),
    }
    let stack = old.with_address(name, to)?;
    refuse_crowded(places, document, &stack, name, to)?;
    refuse_synced_copies(places, Some(old), &stack)?;
    Ok(stack)
}

impl Site {
    /// The same as [`moved`], with the checks that take the key.
    fn vouch_for_move(&self, name: &str, to: &Path) -> Result<Stack> {
        let (places, document) = (self.places(), self.document());
        let stack = moved(places, &document, name, to)?;
        let (is_it, is_copy) = match (parse_url(to)?, &document.stack.store(name)?.kind) {
            (Some(url), LayerKind::Objects { url: former }) => {
                let has_record =
                    |url| Ok::<_, Error>(places.remote_at(name, url, Purpose::Look)?.read()?.is_some());
                let former = former.absolute(&places.origin).unwrap_or_else(|_| former.clone());
                let is_elsewhere = !is_same(former.to_string().as_ref(), to);
                (has_record(&url)?, is_elsewhere && has_record(&former).unwrap_or(false))
            }
            _ => {
                let key = self.stack_key()?;
                (Mark::read(&places.open(to)?).is_some_and(|mark| mark.is_authentic(key)), false)
            }
        };
        let why = match (is_it, is_copy) {
            (true, false) => return Ok(stack),
            (true, true) => "the store still answers where it was",
            (false, _) => "the volume's key does not vouch for what is there",
        };
        Err(Error::refused(format!("{} is not the store `{name}`: {why}", to.display()), REPLACE))
    }

    fn record_move(&self, stack: &Stack) -> Result<()> {
        if stack.table == self.stack().table { Ok(()) } else { self.record(stack) }
    }
}

impl Claim {
    /// Makes a [`Change::Move`](crate::Change::Move) with no assembly, since the volume may not open without that store.
    pub fn move_store(&self, unlocked: &Unlocked<'_>, name: &str, to: &Path) -> Result<()> {
        let site = self.site(unlocked)?;
        site.record_move(&site.vouch_for_move(name, to)?)
    }
}

impl Assembly {
    pub(crate) fn move_store(&self, name: &str, to: &Path) -> Result<()> {
        let (site, stack) = (&self.site, self.site.vouch_for_move(name, to)?);
        let is_current = !self.lagging().contains_key(name);
        let is_in_use_there = match site.folder_in_use(name) {
            Some(folder) => folder.is(&site.places().open(to)?),
            None => stack.table == site.stack().table,
        };
        // A move between disks is a copy, which may lack what was written meanwhile.
        if is_current && !is_in_use_there {
            let message = format!("`{name}` is still in use at its old place");
            return Err(Error::refused(
                message,
                "run `plyfs store eject` on it first, or unmount the volume",
            ));
        }
        site.record_move(&stack)?;
        self.replan(&stack);
        if !is_current {
            if !stack.is_member(name) {
                site.trees.disconnect(name);
            }
            self.reattach(name);
            self.site.tend();
        }
        Ok(())
    }
}
