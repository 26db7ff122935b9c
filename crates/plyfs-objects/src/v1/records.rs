//! The records of format 1, each of which replaces what it speaks of.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use foldhash::HashMap;
use plyfs_core::{Kind, Result, check_name};
use serde::Deserialize;

use crate::tree::{
    Body, Dot, Entry, Extent, Extents, Id, Inode, Meta, Stage, Tree, Usage, Version, malformed, read_blocks,
    span,
};

#[derive(Deserialize)]
enum Record<'a> {
    Counters { _last_node: Id, _next_pack: u64 },
    Pack { number: u64, id: u64, used: u32, logical: u64 },
    PackGone(u64),
    Node { id: Id, meta: Meta, target: &'a [u8] },
    NodeGone(Id),
    Entry { directory: Id, name: &'a [u8], id: Option<Id> },
    Xattr { id: Id, name: &'a [u8], value: Option<&'a [u8]> },
    Hole { id: Id, range: Range<u64> },
    Extent { id: Id, offset: u64, extent: Extent },
}

#[derive(Default)]
pub struct OldTree {
    inodes: HashMap<Id, Box<Inode>>,
    packs: BTreeMap<u64, Usage>,
}

impl OldTree {
    pub fn replay(&mut self, stored: &[u8]) -> Result<()> {
        read_blocks(stored, |bytes| {
            let (record, rest) = postcard::take_from_bytes(bytes).map_err(malformed)?;
            self.apply(record).map(|()| rest)
        })
    }

    fn body(&mut self, id: Id) -> Option<&mut Body> {
        Some(&mut self.inodes.get_mut(&id)?.body)
    }

    fn extents(&mut self, id: Id) -> Option<&mut Extents> {
        if let Body::File(extents) = self.body(id)? { Some(extents) } else { None }
    }

    fn apply(&mut self, record: Record<'_>) -> Result<()> {
        match record {
            Record::Counters { .. } => {}
            Record::Pack { number, id, used, logical } => {
                let pack = Usage { id, used, logical, live: 0, stage: Stage::Committed, dead_since: None };
                self.packs.insert(number, pack);
            }
            Record::PackGone(number) => drop(self.packs.remove(&number)),
            Record::Node { id, meta, target } => {
                let inode = self.inodes.entry(id).or_insert_with(|| Box::new(Inode::bare(meta, target)));
                inode.meta = Meta { kind: inode.meta.kind, ..meta };
            }
            Record::NodeGone(id) => drop(self.inodes.remove(&id)),
            Record::Entry { directory, name, id } => {
                check_name(OsStrExt::from_bytes(name)).map_err(malformed)?;
                if let Some(Body::Directory(directory)) = self.body(directory) {
                    match id {
                        Some(id) => directory.entries.insert(name.into(), Entry { id, dot: Dot::NEW }),
                        None => directory.entries.remove(name),
                    };
                }
            }
            Record::Xattr { id, name, value } => {
                let xattrs = &mut self.inodes.get_mut(&id).ok_or(()).map_err(malformed)?.xattrs;
                match value {
                    Some(value) => xattrs.insert(name.into(), value.into()),
                    None => xattrs.remove(name),
                };
            }
            Record::Hole { id, range } => drop(self.extents(id).map(|extents| extents.clear(range))),
            Record::Extent { id, offset, extent } => {
                let fits = self
                    .packs
                    .get(&extent.pack)
                    .is_some_and(|pack| extent.stored().end <= pack.used as usize);
                if !fits || extent.len == 0 || i64::try_from(offset).is_err() {
                    return Err(malformed(()));
                }
                if let Some(extents) = self.extents(id) {
                    extents.clear(span(&(offset, extent)));
                    extents.fill((offset, extent));
                }
            }
        }
        Ok(())
    }

    /// The records of a checkpoint in which the commit `number` of the chain 0 has made everything. They depend on
    /// nothing else, so two devices that migrate one tree agree.
    pub fn into_checkpoint(mut self, number: u32) -> Vec<u8> {
        let dot = Dot { writer: 0, number, is_repair: false, is_link: false };
        let has_links = |inode: &Inode| inode.meta.kind != Kind::Directory && inode.meta.links > 1;
        let linked: foldhash::HashSet<_> =
            self.inodes.iter().filter(|(_, inode)| has_links(inode)).map(|(&id, _)| id).collect();
        for inode in self.inodes.values_mut() {
            inode.version = Version { dot, ..Version::NEW };
            if let Body::Directory(directory) = &mut inode.body {
                for entry in directory.entries.values_mut() {
                    entry.dot = Dot { is_link: linked.contains(&entry.id), ..dot };
                }
            }
        }
        Tree::of(self.inodes, self.packs).checkpoint()
    }
}
