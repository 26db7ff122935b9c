//! Checking a file's packs and the tree's history, and mending them.
//!
//! A check begins at the top directory, where the memory cache is emptied, and never uses the disk cache. So all that
//! it reads has come from the store since it began.

use std::ffi::OsStr;
use std::sync::Arc;

use plyfs_core::{Errno, Error, Finding, Inspect, Kind, NewNode, PAGE, Result, background};

use super::checkpoint::Checkpoint;
use super::room::Effect;
use super::{Shared, State};
use crate::history::{Root, audit};
use crate::tree::{Extent, Id, PRIVATE, Placed, ROOT, Scope, pieces, span};
use crate::v1;

/// The private file that keeps damaged extents, and so their packs.
const QUARANTINE: &str = "damaged-extents";
const STEP: u32 = 1 << 20;

impl State {
    /// Leaves a hole in the file, if the extent is still there.
    fn quarantine(&mut self, id: Id, placed: Placed) -> Result<()> {
        if !self.tree.is_at(id, placed) {
            return Ok(());
        }
        self.tree.add_top(PRIVATE);
        let name = OsStr::new(QUARANTINE);
        let keeper = match self.tree.lookup((PRIVATE, name)) {
            Err(error) if error.is(Errno::NOENT) => {
                self.tree.create(PRIVATE, Some(name), &NewNode::new(Kind::File, 0o600))
            }
            found => found,
        }?;
        self.tree.write(keeper, (self.tree.get(keeper)?.meta.size, placed.1))?;
        self.tree.punch(id, span(&placed))
    }
}

impl Shared {
    pub(super) fn inspect(self: &Arc<Self>, id: Id, how: Inspect) -> Result<Vec<Finding>> {
        match how {
            Inspect::Glance => Ok(Vec::new()),
            _ if id == ROOT => self.inspect_root(how),
            _ => self.inspect_content(id, how),
        }
    }

    fn inspect_root(self: &Arc<Self>, how: Inspect) -> Result<Vec<Finding>> {
        self.cache.forget_uncached();
        let scrubbed = self.scrub(how)?;
        let (chains, is_format_1) = {
            let state = self.state.lock();
            (state.chains.clone(), state.format_1.is_some())
        };
        let problems =
            if is_format_1 { v1::audit(&self.vault) } else { audit(&self.vault, self.area(), &chains) };
        let mut findings: Vec<_> = problems?.into_iter().map(Finding::damage).collect();
        if how == Inspect::Repair && !findings.is_empty() {
            self.state.lock().check_writable()?;
            // So that all that the new checkpoint replaces is known.
            self.follow()?;
            self.ledger.lock().folds.is_frail = true;
            self.commit(Scope::All, Checkpoint::Now)?;
            self.delete_garbage()?;
            findings.iter_mut().for_each(|finding| finding.repair = Some("wrote it again".into()));
        }
        // A commit that was only on its way has arrived by now, if a writer is at work.
        if !self.state.lock().waiting.is_empty() {
            self.follow()?;
        }
        if let waiting @ 1.. = self.state.lock().waiting.values().sum::<usize>() {
            findings.push(match self.sees_all() {
                true => Finding::damage(format!(
                    "{waiting} commits cannot be applied, since one before them is missing; a sync client may still bring it"
                )),
                false => Finding::notice(format!("{waiting} commits cannot be read without a store that is away")),
            });
        }
        Ok([scrubbed, findings].concat())
    }

    fn inspect_content(self: &Arc<Self>, id: Id, how: Inspect) -> Result<Vec<Finding>> {
        let extents: Vec<_> =
            self.view().tree.get(id)?.extents().into_iter().flat_map(|all| all.all()).collect();
        let (mut buffer, mut findings) = (Vec::new(), Vec::<Finding>::new());
        let mut problem = |(_, extent): Placed| {
            buffer.resize(extent.len as usize, 0);
            background::idle_io(|| self.read_extent_by(false, extent, &mut buffer)).err()
        };
        for step in extents.into_iter().flat_map(|placed| pieces(placed, STEP)) {
            background::pause()?;
            self.read_ahead_by(false, id, span(&step).end..span(&step).end + 8 * u64::from(STEP), true);
            let mut error = problem(step);
            // A proxy may answer for a store that is away as if every object were missing.
            if how == Inspect::Repair && error.as_ref().is_some_and(Error::is_damage) {
                let away =
                    || Error::new(Errno::IO, "the store seems to be away: it lacks the tree's root too");
                if Root::read(&self.vault, 0)? == Root::Missing
                    && Root::read(&self.vault, 1)? == Root::Missing
                {
                    return Err(away());
                }
                error = problem(step);
            }
            let Some(error) = error else { continue };
            if error.is_damage() {
                self.follow_after_damage();
            }
            // Where the whole object is missing there is no need to ask for each page.
            let is_missing = error.is_damage() && self.is_missing(step.1)?;
            for page in pieces(step, if is_missing || !error.is_damage() { STEP } else { PAGE as u32 }) {
                let error = if page == step { Some(error.clone()) } else { problem(page) };
                let Some(error) = error.filter(|_| self.state.lock().tree.is_at(id, page)) else { continue };
                if !error.is_damage() {
                    return Err(error);
                }
                let mut finding = Finding::damage(error.to_string()).at(span(&page));
                if how == Inspect::Repair {
                    self.change(
                        Effect::Alters,
                        |tree| tree.first_edit_bound(id),
                        |state| state.quarantine(id, page),
                    )?;
                    finding.repair = Some("left a hole, and kept the damaged object".into());
                }
                match findings.last_mut().and_then(|last| last.range.as_mut()) {
                    Some(last) if last.end == page.0 => last.end = span(&page).end,
                    _ => findings.push(finding),
                }
            }
        }
        Ok(findings)
    }

    pub(super) fn is_missing(&self, extent: Extent) -> Result<bool> {
        let Some(pack) = self.state.lock().tree.packs.get(&extent.pack).copied() else { return Ok(true) };
        match self.vault.store.get(&self.cache.seal(&self.vault, pack.id, extent.pack).name, 0..1) {
            Err(error) if error.is(Errno::NOENT) || error.is_damage() => Ok(true),
            read => read.map(|_| false),
        }
    }
}
