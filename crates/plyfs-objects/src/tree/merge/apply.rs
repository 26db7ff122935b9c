//! Applying the records of a commit or a checkpoint to the sets of versions and names.

use std::os::unix::ffi::OsStrExt;

use foldhash::{HashMap, HashSet};
use plyfs_core::{Error, Result, check_name};

use super::{Merge, conflict};
use crate::tree::inode::{Body, Bytes, Entry};
use crate::tree::records::{Layout, Record, Role, malformed, read_blocks};
use crate::tree::version::Dot;
use crate::tree::{DRAFT, Id, Inode, Stage, Usage, span};

/// Which commits two states have, as the number of the newest of each writer.
pub struct Coverage<'a> {
    pub ours: &'a dyn Fn(u64) -> Option<u32>,
    pub theirs: &'a dyn Fn(u64) -> Option<u32>,
}

fn covers(state: &dyn Fn(u64) -> Option<u32>, dot: Dot) -> bool {
    state(dot.writer) >= Some(dot.number)
}

enum Source<'a> {
    Commit {
        writer: u64,
        /// Whether commits before it may be missing.
        is_forced: bool,
        /// The bases of the versions that it has retired so far. It may yet state changes to them.
        retired: HashMap<Id, Inode>,
    },
    Checkpoint {
        coverage: Coverage<'a>,
        /// What it has in common with the tree.
        versions: HashSet<(Id, Dot)>,
        names: HashSet<(Id, Bytes, Entry)>,
        /// Its conflict copies of versions that may be here under their first names.
        forks: HashMap<(Id, Dot), Inode>,
    },
}

/// A node record, with what has followed it so far.
struct Stated {
    id: Id,
    role: Role,
    layout: Layout,
    inode: Inode,
    /// Whether it states changes to a base that is not known.
    is_baseless: bool,
}

impl Merge<'_> {
    /// All that its writer had seen must have been applied, unless it `is_forced`.
    pub fn commit(&mut self, writer: u64, records: &[u8], is_forced: bool) -> Result<()> {
        self.records(&mut Source::Commit { writer, is_forced, retired: HashMap::default() }, records)
    }

    /// Adds what it has and the tree has not seen, and removes what it has seen and lacks.
    pub fn checkpoint(&mut self, coverage: Coverage<'_>, records: &[u8]) -> Result<()> {
        let (ours, theirs) = (coverage.ours, coverage.theirs);
        self.keep_bases(|writer| ours(writer) >= theirs(writer));
        let was_empty = self.tree.inodes.is_empty();
        let (versions, names, forks) = Default::default();
        let mut source = Source::Checkpoint { coverage, versions, names, forks };
        self.records(&mut source, records)?;
        let (false, Source::Checkpoint { versions, names, mut forks, .. }) = (was_empty, source) else {
            return Ok(());
        };
        let both_know = |dot| covers(ours, dot) && covers(theirs, dot);
        let lacked: Vec<_> =
            self.versions().filter(|item| both_know(item.1) && !versions.contains(item)).collect();
        for (id, dot) in lacked {
            let forked = conflict::forked(id, dot);
            match forks.remove(&forked) {
                Some(copy) => {
                    self.fork(id, dot);
                    self.update(forked.0, copy, true);
                }
                None => self.retire(id, dot),
            }
        }
        let known = self.names().filter(|(.., entry)| both_know(entry.dot));
        let owned = known.map(|(directory, name, entry)| (directory, Bytes::from(name), entry));
        let lacked: Vec<_> = owned.filter(|name| !names.contains(name)).collect();
        lacked.into_iter().for_each(|(directory, name, entry)| self.remove_name(directory, &name, entry));
        Ok(())
    }

    fn records(&mut self, source: &mut Source<'_>, records: &[u8]) -> Result<()> {
        let mut stated = None;
        read_blocks(records, |bytes| {
            let (record, rest) = postcard::take_from_bytes(bytes).map_err(malformed)?;
            self.record(source, &mut stated, record).map(|()| rest)
        })?;
        stated.map_or(Ok(()), |stated| self.node(source, stated))
    }

    fn record(
        &mut self,
        source: &mut Source<'_>,
        stated: &mut Option<Stated>,
        record: Record<'_>,
    ) -> Result<()> {
        if !matches!(
            record,
            Record::Pack { .. } | Record::Xattr { .. } | Record::Hole(_) | Record::Extent { .. }
        ) {
            stated.take().map_or(Ok(()), |stated| self.node(source, stated))?;
        }
        match record {
            Record::Pack { number, id, used, logical, dead_since } => {
                let pack = Usage { id, used, logical, live: 0, stage: Stage::Committed, dead_since };
                let known = self.tree.packs.entry(number).or_insert(pack);
                if (known.id, known.used) != (id, used) || number >= DRAFT {
                    return Err(Error::damage("two packs have one number"));
                }
                known.dead_since = known.dead_since.zip(dead_since).map(|(ours, theirs)| ours.max(theirs));
            }
            Record::PackDeleted(number) => self.deleted_packs.push(number),
            Record::Retire { id, dot } => {
                if let Source::Commit { writer, retired, .. } = source {
                    retired.extend(self.tree.bases.remove(&(*writer, id)).map(|base| (id, base)));
                }
                self.retire(id, dot);
            }
            Record::Fork { id, dot } => self.fork(id, dot),
            Record::Unname { directory, name, entry } => self.remove_name(directory, name, entry),
            Record::Name { directory, name, entry } => {
                check_name(OsStrExt::from_bytes(name)).map_err(malformed)?;
                self.name(source, directory, name, entry)?;
            }
            Record::Place { directory, name, id } => {
                check_name(OsStrExt::from_bytes(name)).map_err(malformed)?;
                self.places.insert(id, (directory, name.into()));
            }
            Record::Node { id, role, layout, version, mut meta, born, target } => {
                meta.born = born;
                let mut inode = Inode { version, ..Inode::bare(meta, target) };
                let mut is_baseless = false;
                if let (Layout::Changes(stamp), Source::Commit { writer, retired, .. }) =
                    (layout, &mut *source)
                {
                    let base = self.tree.bases.remove(&(*writer, id)).or_else(|| retired.remove(&id));
                    match base.filter(|base| base.version.layout == stamp && base.meta.kind == meta.kind) {
                        Some(base) => inode.body = base.body,
                        None => is_baseless = true,
                    }
                }
                *stated = Some(Stated { id, role, layout, inode, is_baseless });
            }
            Record::Xattr { name, value } => {
                stated.as_mut().ok_or(()).map_err(malformed)?.inode.xattrs.insert(name.into(), value.into());
            }
            Record::Hole(range) => drop(extents_of(stated)?.clear(range)),
            Record::Extent { offset, extent } => {
                // A pack that has been deleted may still be in a base.
                let fits = self
                    .tree
                    .packs
                    .get(&extent.pack)
                    .is_none_or(|pack| extent.stored().end <= pack.used as usize);
                if !fits || extent.len == 0 || extent.pack >= DRAFT || i64::try_from(offset).is_err() {
                    return Err(malformed(()));
                }
                let extents = extents_of(stated)?;
                extents.clear(span(&(offset, extent)));
                extents.fill((offset, extent));
            }
        }
        Ok(())
    }

    fn name(&mut self, source: &mut Source<'_>, directory: Id, name: &[u8], entry: Entry) -> Result<()> {
        match source {
            _ if entry.dot.is_new() => return Err(malformed(())),
            Source::Checkpoint { coverage, names, .. } if covers(coverage.ours, entry.dot) => {
                if self.has_name(directory, name, entry) {
                    names.insert((directory, name.into(), entry));
                } else {
                    self.places.insert(entry.id, (directory, name.into()));
                }
            }
            _ => self.add_name(directory, name, entry).ok_or(()).map_err(malformed)?,
        }
        Ok(())
    }

    fn node(&mut self, source: &mut Source<'_>, stated: Stated) -> Result<()> {
        let Stated { id, role, layout, inode, is_baseless } = stated;
        let dot = inode.version.dot;
        let is_other_kind = self.tree.get(id).is_ok_and(|known| known.meta.kind != inode.meta.kind);
        if dot.is_new() || is_other_kind || id <= crate::tree::PRIVATE && inode.directory().is_err() {
            return Err(malformed(()));
        }
        match (source, role) {
            // Where the base was in a lost commit, the file keeps the last version that is known whole.
            (Source::Commit { is_forced: true, .. }, _) if is_baseless => {}
            _ if is_baseless => {
                return Err(Error::damage("a commit changes a file whose earlier state is unknown"));
            }
            (_, Role::Reminder) => self.remind(id, inode),
            (Source::Commit { writer, .. }, Role::Version | Role::Update) => {
                for (_, extent) in inode.extents().into_iter().flat_map(|extents| extents.all()) {
                    self.tree.packs.entry(extent.pack).and_modify(|pack| pack.dead_since = None);
                }
                match layout {
                    Layout::Absent => {}
                    Layout::Whole => drop(self.tree.bases.remove(&(*writer, id))),
                    _ => drop(self.tree.bases.insert((*writer, id), inode.layout_alone())),
                }
                match role {
                    Role::Version => self.add_version(id, inode),
                    _ => self.update(id, inode, layout != Layout::Absent),
                }
            }
            (Source::Checkpoint { coverage, .. }, Role::Version) if !covers(coverage.ours, dot) => {
                self.add_version(id, inode);
            }
            (Source::Checkpoint { versions, forks, .. }, Role::Version) => match self.locate(id, dot) {
                None if dot.is_repair && inode.extents().is_ok() => drop(forks.insert((id, dot), inode)),
                known => {
                    versions.extend(known);
                    self.update(id, inode, true);
                }
            },
            (Source::Checkpoint { coverage, .. }, Role::Base(writer)) => {
                if (coverage.ours)(writer) < (coverage.theirs)(writer) {
                    self.tree.bases.insert((writer, id), inode);
                }
            }
            _ => return Err(malformed(())),
        }
        Ok(())
    }
}

fn extents_of(stated: &mut Option<Stated>) -> Result<&mut crate::tree::extents::Extents> {
    match stated.as_mut().map(|stated| &mut stated.inode.body) {
        Some(Body::File(extents)) => Ok(extents),
        _ => Err(malformed(())),
    }
}
