//! Someone who makes random calls on a mount, and notes which contents they have made and seen.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use plyfs_core::{Access, Errno, Error, Found, Kind, NewNode, Node, Rename, Result, SetAttr, SetXattr};
use plyfs_testkit::noise;
use rand::RngExt;
use rand::rngs::StdRng;

/// What has become of every content that any file has had.
#[derive(Default)]
pub struct Contents {
    /// With the step that made each.
    pub made: HashMap<Vec<u8>, usize>,
    pub synced: HashSet<usize>,
    /// Those that someone has read, and then changed or deleted.
    pub replaced: HashSet<usize>,
    pub step: usize,
}

pub fn read(node: &dyn Node) -> Result<Vec<u8>> {
    let file = node.open(Access::Read)?;
    let mut content = vec![0; file.len()? as usize];
    file.read_at(0, &mut content).map(|_| content)
}

pub struct User {
    pub root: Arc<dyn Node>,
    /// A file that stays open while other devices' changes arrive.
    open: Option<(Arc<dyn Node>, Arc<dyn plyfs_core::File>)>,
    pub unsynced: Vec<usize>,
}

fn pick(dice: &mut StdRng) -> &'static str {
    ["a", "b", "c", "d"][dice.random_range(0..4)]
}

impl User {
    pub fn new(root: Arc<dyn Node>) -> Self {
        Self { root, open: None, unsynced: Vec::new() }
    }

    pub fn close_file(&mut self) {
        self.open = None;
    }

    /// A directory, a name, and what has that name.
    fn place(&self, dice: &mut StdRng) -> Result<(Arc<dyn Node>, String, Option<Found>)> {
        let mut directory = self.root.clone();
        loop {
            let entries = directory.list()?;
            let listed = entries.get(dice.random_range(0..entries.len() + 2));
            let name = listed.map_or(pick(dice), |entry| entry.name.to_str().unwrap()).to_owned();
            match plyfs_core::tree::optional(directory.lookup(name.as_ref()))? {
                Some(found) if found.attr.kind == Kind::Directory && dice.random_ratio(2, 3) => {
                    directory = found.node
                }
                found => return Ok((directory, name, found)),
            }
        }
    }

    /// Reads a file, which must be one that somebody has made.
    fn look(node: &dyn Node, contents: &Contents) -> Result<(Vec<u8>, usize)> {
        let content = read(node)?;
        let step = *contents
            .made
            .get(&content)
            .ok_or_else(|| Error::new(Errno::ILSEQ, "a read gave wrong bytes"))?;
        Ok((content, step))
    }

    /// The content that goes if this loses a name.
    fn at_stake(found: Option<&Found>, contents: &Contents) -> Result<Option<usize>> {
        let last = found.filter(|found| found.attr.kind == Kind::File && found.attr.links == 1);
        last.map(|found| Ok(Self::look(&*found.node, contents)?.1)).transpose()
    }

    fn edit(
        &mut self,
        node: &dyn Node,
        is_new: bool,
        contents: &mut Contents,
        dice: &mut StdRng,
    ) -> Result<()> {
        let old = (!is_new).then(|| Self::look(node, contents)).transpose()?;
        let (mut content, step) = old.map_or((Vec::new(), None), |(content, step)| (content, Some(step)));
        let (file, kind) = (node.open(Access::Write)?, dice.random_range(0..10));
        if kind < 3 {
            content.truncate(dice.random_range(0..2) * dice.random_range(0..=content.len()));
            file.set_len(content.len() as u64)?;
        }
        // So many pieces that later commits state only what has changed.
        let scattered = (0..if kind == 3 { 140 } else { 0 }).map(|index| (index * 30, 1));
        let last = (dice.random_range(0..=content.len().min(9000)), dice.random_range(8..6000));
        for (at, len) in scattered.chain([last]) {
            let bytes = noise(dice.random(), len);
            file.write_at(at as u64, &bytes)?;
            content.resize(content.len().max(at + len), 0);
            content[at..at + len].copy_from_slice(&bytes);
        }
        contents.made.insert(content, contents.step);
        contents.replaced.extend(step);
        self.unsynced.extend((node.attr()?.links > 0).then_some(contents.step));
        Ok(())
    }

    /// Makes one call. It may fail as it would on any file system.
    pub fn act(&mut self, contents: &mut Contents, dice: &mut StdRng) -> Result<()> {
        let (directory, name, found) = self.place(dice)?;
        let (name, kind) = (name.as_ref(), dice.random_range(0..20));
        let Some(found) = found else {
            return match kind {
                0..6 => directory.create(name, &NewNode::new(Kind::Directory, 0o755)).map(drop),
                6 => directory.create(name, &NewNode::symlink(pick(dice).as_ref())).map(drop),
                7 | 8 => {
                    self.place(dice)?.2.map_or(Ok(()), |other| directory.link(name, &*other.node).map(drop))
                }
                _ => self.edit(
                    &*directory.create(name, &NewNode::new(Kind::File, 0o644))?.node,
                    true,
                    contents,
                    dice,
                ),
            };
        };
        match (kind, found.attr.kind) {
            (0..3, Kind::Directory) => directory.rmdir(name),
            (0..3, _) => {
                let gone = Self::at_stake(Some(&found), contents)?;
                directory.unlink(name).map(|()| contents.replaced.extend(gone))
            }
            (3..8, _) => {
                let (target, new_name, displaced) = self.place(dice)?;
                let how = if kind == 3 { Rename::Exchange } else { Rename::Replace };
                let displaced =
                    displaced.filter(|it| how == Rename::Replace && it.attr.serial != found.attr.serial);
                let gone = Self::at_stake(displaced.as_ref(), contents)?;
                directory
                    .rename(name, &*target, new_name.as_ref(), how)
                    .map(|()| contents.replaced.extend(gone))
            }
            (8, _) => found
                .node
                .set_attr(&SetAttr { mode: Some(dice.random_range(0..0o777)), ..SetAttr::default() })
                .map(drop),
            (9, _) => found.node.set_xattr("user.note".as_ref(), &[dice.random()], SetXattr::Any),
            (10, Kind::File) => {
                found.node.open(Access::Write).map(|file| self.open = Some((found.node.clone(), file)))
            }
            (11..14, _) => {
                self.open.clone().map_or(Ok(()), |(node, _)| self.edit(&*node, false, contents, dice))
            }
            (_, Kind::File) => self.edit(&*found.node, false, contents, dice),
            _ => Ok(()),
        }
    }
}
