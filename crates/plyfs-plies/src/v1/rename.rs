//! A rename that a crash has cut short between two members. Those that have not made it are read as if they had,
//! or neither name would have enough pieces.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use plyfs_core::{Access, Found, Kind, Rename, Result, tree};

use super::Top;
use super::link::{Link, Place, Redirect};
use super::piece::Header;
use crate::faults::is_fault;

/// A top, and the names from there joined by slashes.
type Path<'a> = (Top, &'a OsStr);

pub(super) struct Move<'a> {
    pub(super) from: Path<'a>,
    pub(super) to: Path<'a>,
    pub(super) how: Rename,
    /// That of what was to move, in an exchange.
    pub(super) serial: u64,
}

fn resolve(link: &Link, (top, path): Path<'_>) -> Result<Place> {
    let mut names = path.as_bytes().split(|&byte| byte == b'/').map(OsStr::from_bytes);
    let last = names.next_back().unwrap_or_default();
    let directory =
        names.try_fold(link.top(top)?, |parent, name| parent.lookup(name).map(|found| found.node));
    Ok((directory?, last.into()))
}

fn is_within((top, path): Path<'_>, outer: Path<'_>) -> bool {
    top == outer.0 && std::path::Path::new(path).starts_with(outer.1)
}

/// Redirects the two names of a member, unless it has made the rename. Call it for the `first` member first.
pub(super) fn finish(link: &Link, rename: &Move<'_>, first: &Link) -> Result<()> {
    if is_within(rename.from, rename.to) || is_within(rename.to, rename.from) {
        return Ok(());
    }
    let finish = || {
        let (from, to) = (resolve(link, rename.from)?, resolve(link, rename.to)?);
        let (moving, target) = (tree::optional(from.0.lookup(&from.1))?, tree::optional(to.0.lookup(&to.1))?);
        if rename.how == Rename::Exchange {
            if is_exchange_due(rename, moving, target, first)? {
                link.redirect(from.clone(), Redirect::Exchanged(to.clone()));
                link.redirect(to, Redirect::Exchanged(from));
            }
        } else if moving.map_or(Ok(false), |moving| is_allowed(rename.how, &moving, target))? {
            link.redirect(from.clone(), Redirect::Nothing);
            link.redirect(to, Redirect::Replaced(from));
        }
        Ok(())
    };
    finish().or_else(|error| if is_fault(&error) { Err(error) } else { Ok(()) })
}

/// What a member would refuse now, it refused then.
fn is_allowed(how: Rename, moving: &Found, target: Option<Found>) -> Result<bool> {
    let Some(target) = target else { return Ok(true) };
    Ok(match (moving.attr.kind, target.attr.kind) {
        _ if how == Rename::NoReplace => false,
        (Kind::Directory, Kind::Directory) => target.node.list()?.is_empty(),
        (Kind::Directory, _) | (_, Kind::Directory) => false,
        _ => true,
    })
}

fn is_exchange_due(
    rename: &Move<'_>,
    moving: Option<Found>,
    target: Option<Found>,
    first: &Link,
) -> Result<bool> {
    let is_it = |found: &Found| found.attr.serial == rename.serial;
    match (moving, target) {
        (Some(moving), _) if is_it(&moving) => Ok(true),
        (_, Some(target)) if is_it(&target) => Ok(false),
        // A store that has been copied has other serials. It only matters that all members show the same.
        (Some(moving), Some(target)) => {
            let (directory, name) = resolve(first, rename.from)?;
            let model = looks(&first.lookup(&directory, &name)?)?;
            Ok(looks(&moving)? != model && looks(&target)? == model)
        }
        // What was to move has been drained.
        (moving, _) => Ok(moving.is_none()),
    }
}

/// What is alike in all the members' parts of a node, and mostly tells it from another.
fn looks(Found { node, attr }: &Found) -> Result<(Kind, Vec<u8>)> {
    let bytes = match attr.kind {
        Kind::File => {
            Header::read(&*node.open(Access::Read)?)?.map_or(0, |header| header.id).to_le_bytes().into()
        }
        Kind::Symlink => node.read_link()?.into_encoded_bytes(),
        Kind::Directory => {
            let mut names: Vec<_> = node.list()?.into_iter().map(|entry| entry.name).collect();
            names.sort();
            names.join(OsStr::new("/")).into_encoded_bytes()
        }
        _ => Vec::new(),
    };
    Ok((attr.kind, bytes))
}
