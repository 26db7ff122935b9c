//! Repairs what an inspection has found.
//!
//! A repair first copies what it will overwrite into the quarantine, durably. Lost bytes then read as zeros,
//! and every authentic block stays where it is. It can be interrupted and run again.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::block::{self, Nonce, Page, Seal};
use super::inspect_file::Runs;
use super::layout::{self, PAGE_LEN};
use super::node::ContentNode;
use super::scan::{is_local, read_or_spoil, read_pages};
use super::spare;
use super::state::State;
use super::survey::Survey;
use super::watch::ALL_PAGES;
use crate::names::{Directory, RECOVERED};
use crate::{
    Access, DirEntry, Errno, Error, File, Finding, KeyId, Kind, NewNode, Node, PAGE, Pages, Rename, Result,
    Seek, Time, downcast, is_zero, tree,
};

impl ContentNode {
    /// An entry that lost its name lost its key with it. Puts each that has a new name under that of its content.
    pub(super) fn restore_keys(&self) -> Result<()> {
        let keys = self.content.ring.keys();
        let Some(names) = Directory::of(&*self.child).filter(|_| keys.list.len() > 1) else { return Ok(()) };
        for entry in
            self.list()?.iter().filter(|entry| entry.name.as_bytes().starts_with(RECOVERED.as_bytes()))
        {
            let Some(found) = tree::optional(self.lookup(&entry.name))? else { continue };
            let node = downcast::<Self>(&*found.node)?;
            if let Some((key, _)) = keys.list.iter().find(|(key, _)| !node.is_plain() && node.fits(*key)) {
                tree::optional(self.while_named(&entry.name, node, || names.cover_anew(&entry.name, *key)))?;
            }
        }
        Ok(())
    }

    /// Runs `call` while the entry `name` is `node`. If the user has removed or replaced it, gives `ENOENT`.
    fn while_named<T>(&self, name: &OsStr, node: &Self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let _alone = self.content.replacing.write();
        if Arc::ptr_eq(&self.find(name)?.0.node, &node.child) { call() } else { Err(Errno::NOENT.into()) }
    }

    /// Whether a file's header or a symlink's target is of this key.
    fn fits(&self, key: KeyId) -> bool {
        let fits = || {
            if self.kind() == Kind::Symlink {
                return self.open_target(key, &self.child.read_link()?).map(|_| true);
            }
            let mut first = Pages::new(PAGE);
            read_pages(&*self.child.open(Access::Read)?, 0, &mut first)?;
            Ok(self.content.ring.get(key)?.resume(&block::header(&first)).is_some())
        };
        fits().unwrap_or(false)
    }

    /// Moves the spoilt symlinks of this directory to the quarantine: a symlink cannot move itself. One that
    /// stays is still reported by its own inspection.
    pub(super) fn set_symlinks_aside(&self) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for DirEntry { name, .. } in self.list()?.into_iter().filter(|entry| entry.kind == Kind::Symlink) {
            let Ok(link) = self.lookup(&name) else { continue };
            let Some(damage) = link.node.read_link().err().filter(Error::is_damage) else { continue };
            let moved = self.in_quarantine(link.attr.serial, |directory, new_name| {
                let rename = || self.child.rename(&name, directory, new_name, Rename::NoReplace);
                self.while_named(&name, downcast(&*link.node)?, rename)
            });
            let finding = match moved {
                Ok((kept, ())) => Finding {
                    repair: Some(format!("moved it to {kept}")),
                    ..Finding::damage(damage.to_string())
                },
                Err(error) if error.is(Errno::NOENT) => continue,
                Err(error) => Finding::notice(format!("cannot move it to the quarantine: {error}")),
            };
            findings.push(finding.about(name));
        }
        Ok(findings)
    }

    /// A new file in the quarantine, and how to speak of it.
    pub(super) fn quarantine(&self) -> Result<(String, Arc<dyn File>)> {
        self.in_quarantine(self.child.attr()?.serial, |directory, name| {
            Ok(directory.create_open(Some(name), &NewNode::new(Kind::File, 0o600))?.1)
        })
    }

    /// Has `take` make an entry in the quarantine under the first name that is free, durably.
    fn in_quarantine<T>(
        &self,
        serial: u64,
        take: impl Fn(&dyn Node, &OsStr) -> Result<T>,
    ) -> Result<(String, T)> {
        let directory = self.own(self.key()?, "quarantine", Access::Write)?;
        let (now, mut attempt) = (Time::now().seconds, 0);
        loop {
            let name = format!("{now}-{serial}-{attempt}");
            match take(&*directory, OsStr::new(&name)) {
                Err(error) if error.is(Errno::EXIST) => attempt += 1,
                taken => {
                    let taken = taken?;
                    directory.sync_entries()?;
                    return Ok((format!("the quarantine, as {name}"), taken));
                }
            }
        }
    }

    /// Comes before a file is opened for writing in order to close it cleanly. That cuts off a part-page, so one that
    /// holds anything is kept first. Says what will have been done.
    pub(super) fn keep_remainder(&self, file: &dyn File, stored: &Survey) -> Result<String> {
        let (last, mut rest) = (stored.len / PAGE_LEN, [0; PAGE]);
        match file.read_at(last * PAGE_LEN, &mut rest) {
            Err(error) if !is_local(&error) => return Err(error),
            Err(_) => rest.fill(0),
            Ok(_) => {}
        }
        let mut done = String::from("closed it");
        if !is_zero(&rest[if stored.has_spare { block::ID_LEN } else { 0 }..]) {
            let (kept, copy) = self.quarantine()?;
            copy_pages(file, &*copy, 0..1)?;
            copy_pages(file, &*copy, last..last + 1)?;
            copy.sync(true)?;
            done += &format!(", and moved what followed its last block to {kept}");
        }
        Ok(done)
    }
}

impl State {
    /// Cuts the file after its last authentic block, and makes holes of the spoilt ones before it.
    pub(super) fn repair(&mut self, stored: &Survey, runs: &Runs, holes: bool) -> Result<String> {
        // However it ends, what is known of the file no longer holds.
        (self.in_doubt, self.born_in) = (true, None);
        let node = &self.node;
        node.touch(ALL_PAGES);
        let (before, file) = (node.child.attr()?, node.child.open(Access::Write)?);
        let blocks = layout::blocks(stored.size);
        let spoilt = || runs.iter().filter(|(_, page)| *page == Page::Spoilt).map(|(run, _)| run.clone());
        let (kept, copy) = node.quarantine()?;
        // With block 0, whose header the others need.
        for run in spoilt().chain([0..1, blocks..stored.len.div_ceil(PAGE_LEN)]) {
            copy_pages(&*file, &*copy, run)?;
        }
        copy.sync(true)?;

        if let Some(codec) = &stored.codec {
            let mut page = Pages::new(PAGE);
            read_or_spoil(&*file, 0, &mut page)?;
            let len = match block::open(&**codec, 0, &mut page) {
                Page::Authentic(len) => len,
                _ => {
                    page.fill(0);
                    layout::capacity(0)
                }
            };
            // The seal may only cover what is durable.
            file.sync(false)?;
            let mut nonce = [Nonce::default()];
            block::draw_nonces(&**codec, 0, &mut nonce, None)?;
            block::seal(
                &**codec,
                0,
                &mut page,
                len,
                Seal { len: stored.size, holes, pending: None },
                &nonce[0],
            );
            file.write_at(0, &page)?;
            file.sync(false)?;
            page.fill(0);
            for index in spoilt().flatten().filter(|&index| index > 0) {
                file.write_at(index * PAGE_LEN, &page)?;
            }
        }
        file.set_len(blocks * PAGE_LEN)?;
        match stored.codec.as_deref().filter(|codec| spare::is_due(*codec, stored.size)) {
            Some(codec) => {
                spare::write(&*file, codec, stored.size, layout::stored_len_with_spare(stored.size))?
            }
            None => file.set_len(layout::stored_len(stored.size))?,
        }
        node.child.set_attr(&before.unnoticed())?;
        file.sync(true)?;
        Ok(match stored.size {
            0 => format!("emptied it, and moved all that was stored to {kept}"),
            size => {
                format!("kept {size} bytes, with zeros for any lost among them, and moved the rest to {kept}")
            }
        })
    }
}

/// Copies the pages that are readable and not zero, each to its own offset.
fn copy_pages(from: &dyn File, to: &dyn File, pages: Range<u64>) -> Result<()> {
    let (mut page, mut next) = (Pages::new(PAGE), pages.start);
    while let Some(index) = from
        .seek(next * PAGE_LEN, Seek::Data)?
        .map(|at| (at / PAGE_LEN).max(next))
        .filter(|&index| index < pages.end)
    {
        match from.read_at(index * PAGE_LEN, &mut page) {
            Ok(len) if !is_zero(&page[..len]) => to.write_at(index * PAGE_LEN, &page[..len])?,
            Err(error) if !error.is(Errno::IO) => return Err(error),
            _ => {}
        }
        next = index + 1;
    }
    Ok(())
}
