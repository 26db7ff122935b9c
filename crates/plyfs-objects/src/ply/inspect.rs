//! Checking a file's packs and the tree's history, and mending them.
//!
//! A check begins at the top directory, where the memory cache is emptied, and never uses the disk cache. So all that
//! it reads has come from the store since it began.

use std::ffi::OsStr;
use std::sync::Arc;

use plyfs_core::{Errno, Error, Finding, Inspect, Kind, NewNode, PAGE, Result, background};

use super::commit::Checkpoint;
use super::room::Effect;
use super::{Shared, State};
use crate::history::Chain;
use crate::tree::{Extent, Id, PRIVATE, Placed, ROOT, Scope, pieces, span};
use crate::vault::Label;

/// The private file that keeps damaged extents, and so their packs.
const QUARANTINE: &str = "damaged-extents";
const STEP: u32 = 1 << 20;

/// What the store must hold of the history, by what has been read from it or written to it.
struct Known {
    /// The number of the newest checkpoint.
    checkpoint: u64,
    /// That of each copy of the root.
    copies: [Option<u64>; 2],
    /// The commits since the checkpoint, and their parts.
    commits: Vec<Label>,
}

impl Known {
    fn of(chain: &Chain) -> Self {
        let copies = chain.roots.each_ref().map(|root| Some(root.as_ref()?.checkpoint.number));
        // Otherwise the tree has only just been opened, which has read them all.
        let commits = if background::is_on() { chain.objects.clone() } else { Vec::new() };
        Self { checkpoint: chain.checkpoint.number, copies, commits }
    }
}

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
        let known = Known::of(&self.ledger.lock().chain);
        let mut findings = self.inspect_history(&known)?;
        // A writer may have replaced the checkpoint just then. If that is this one, it now waits.
        if !findings.is_empty() {
            let ledger = self.ledger.lock();
            findings = self.inspect_history(&Known::of(&ledger.chain))?;
        }
        if how == Inspect::Repair && !findings.is_empty() {
            self.state.lock().check_writable()?;
            self.commit(Scope::All, Checkpoint::Now)?;
            findings.iter_mut().for_each(|finding| finding.repair = Some("wrote it again".into()));
        }
        Ok(findings)
    }

    fn inspect_history(&self, known: &Known) -> Result<Vec<Finding>> {
        let damage_of = |what: &str, read: Result<()>| match read {
            Err(error) if error.is_damage() => {
                Ok(Some(Finding::damage(format!("{what} is unusable: {error}"))))
            }
            read => read.map(|()| None),
        };
        let (mut of_commits, mut findings) = (Vec::new(), Vec::new());
        for &label in &known.commits {
            background::go_on()?;
            let read = self
                .vault
                .get(label)
                .and_then(|body| body.map(drop).ok_or_else(|| self.vault.missing(label)));
            of_commits.extend(damage_of("a commit", read)?);
        }
        // Afterwards: a writer deletes commits only once a root no longer needs them.
        let mut newest = 0;
        for (copy, least) in (0..).zip(known.copies) {
            let mut read = || {
                let root = self.vault.root(copy)?.ok_or_else(|| Error::damage("it is missing"))?;
                if Some(root.checkpoint.number) < least {
                    return Err(Error::damage("an older one has been put back"));
                }
                newest = newest.max(root.checkpoint.number);
                root.records.fetch(&self.vault).map(drop)
            };
            findings.extend(damage_of("a copy of the tree's checkpoint", read())?);
        }
        findings.extend(of_commits.into_iter().filter(|_| newest <= known.checkpoint));
        Ok(findings)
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
            self.read_ahead_by(false, id, span(&step).end..span(&step).end + 8 * u64::from(STEP));
            let mut error = problem(step);
            // A proxy may answer for a store that is away as if every object were missing.
            if how == Inspect::Repair && error.as_ref().is_some_and(Error::is_damage) {
                let away =
                    || Error::new(Errno::IO, "the store seems to be away: it lacks the tree's root too");
                self.vault.root_reach(false)?.ok_or_else(away)?;
                error = problem(step);
            }
            let Some(error) = error else { continue };
            if error.is_damage() && !self.is_writer() {
                self.follow();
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
                    self.change(Effect::Alters, |_| 0, |state| state.quarantine(id, page))?;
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

    fn is_missing(&self, extent: Extent) -> Result<bool> {
        let Some(pack) = self.state.lock().tree.packs.get(&extent.pack).copied() else { return Ok(true) };
        match self.vault.store.get(&self.cache.seal(&self.vault, pack.id, extent.pack).name, 0..1) {
            Err(error) if error.is(Errno::NOENT) || error.is_damage() => Ok(true),
            read => read.map(|_| false),
        }
    }
}
