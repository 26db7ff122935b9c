//! `plyfs ls`.

use std::ffi::OsString;
use std::path::PathBuf;

use parking_lot::Mutex;
use plyfs_core::{Access, Attr, Error, Finding, Found, Kind};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::offline::find;
use crate::offline::located::Located;
use crate::offline::media::{Media, media_type};
use crate::offline::walk::{Place, Visitor, walk};
use crate::opening::OpenArgs;
use crate::output::{count, date, print, print_json, put_name, quoted, shown, tell};

#[derive(clap::Args)]
pub struct Ls {
    /// The folder that holds plyfs.toml, or the URL of a store
    volume: PathBuf,
    /// A folder or a file, from the top of the volume
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Show modes, links, owners, sizes, times, media types and targets
    #[arg(long, short)]
    long: bool,
    /// List only the files of this kind, going by their first bytes; may be repeated
    #[arg(long = "type", value_name = "KIND", ignore_case = true, value_delimiter = ',')]
    media: Vec<Media>,
    /// List the folders in it too
    #[arg(long, short = 'R')]
    recursive: bool,
    /// Print JSON, with all that --long shows
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    secret: OpenArgs,
}

struct Lister<'a> {
    ls: &'a Ls,
    entries: Mutex<Vec<Entry>>,
    failures: Mutex<u64>,
}

struct Entry {
    path: PathBuf,
    attr: Attr,
    target: Option<OsString>,
    media_type: Option<&'static str>,
}

impl Ls {
    pub fn run(self) -> Result {
        let (_ply, node) = find(&self.volume, &self.secret, &self.path, false)?;
        let lister = Lister { ls: &self, entries: Mutex::default(), failures: Mutex::default() };
        walk(&node, &lister);
        let mut entries = lister.entries.into_inner();
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        if self.json {
            print_json(&json!({ "entries": entries.iter().map(Entry::json).collect::<Vec<_>>() }))?;
        } else {
            let line = |entry: &Entry| (if self.long { entry.long() } else { shown(&entry.path) }) + "\n";
            print(&entries.iter().map(line).collect::<String>())?;
        }
        match lister.failures.into_inner() {
            0 => Ok(()),
            failures => Err(Failure::new(
                format!("{} could not be read", count(failures, "entry", "entries")),
                format!("run `plyfs check {}`", quoted(&self.volume)),
            )),
        }
    }
}

impl Lister<'_> {
    fn path(&self, place: &Place<()>) -> PathBuf {
        if place.parent.is_some() { place.path() } else { self.ls.path.clone() }
    }
}

impl Visitor for Lister<'_> {
    type State = ();

    fn visit(&self, place: &Place<()>, Found { node, attr }: &Found) -> plyfs_core::Result<Option<()>> {
        if place.parent.is_none() && attr.kind == Kind::Directory {
            return Ok(Some(()));
        }
        let mut entry = Entry { path: self.path(place), attr: *attr, target: None, media_type: None };
        let details = match attr.kind {
            _ if !self.ls.long && !self.ls.json && self.ls.media.is_empty() => Ok(()),
            // After a crash, only opening a file tells its size.
            Kind::File => node.open(Access::Read).and_then(|file| {
                entry.attr.size = file.len()?;
                media_type(&*file).map(|found| entry.media_type = found)
            }),
            Kind::Symlink => node.read_link().map(|target| entry.target = Some(target)),
            _ => Ok(()),
        };
        let is_wanted = |media: &Media| entry.media_type.is_some_and(|found| media.includes(found));
        if self.ls.media.is_empty() || self.ls.media.iter().any(is_wanted) {
            self.entries.lock().push(entry);
        }
        details.map(|()| self.ls.recursive.then_some(()))
    }

    fn fail(&self, place: &Place<()>, error: Error) {
        *self.failures.lock() += 1;
        tell("problem", &Located::new(self.path(place), Finding::damage(error.to_string())).text());
    }
}

/// Its letter in a long listing, and its word in JSON.
fn spelling(kind: Kind) -> (char, &'static str) {
    match kind {
        Kind::File => ('-', "file"),
        Kind::Directory => ('d', "directory"),
        Kind::Symlink => ('l', "symlink"),
        Kind::Fifo => ('p', "fifo"),
        Kind::Socket => ('s', "socket"),
        Kind::CharDevice => ('c', "char-device"),
        Kind::BlockDevice => ('b', "block-device"),
    }
}

impl Entry {
    fn long(&self) -> String {
        let Attr { kind, mode, links, owner, size, mtime, .. } = self.attr;
        let time = date(mtime.seconds);
        let (letter, uid, gid, path) = (spelling(kind).0, owner.uid, owner.gid, shown(&self.path));
        let target = self.target.as_ref().map(|target| format!(" -> {}", shown(target))).unwrap_or_default();
        let media = self.media_type.unwrap_or("-");
        format!(
            "{letter} {mode:04o} {links:>3} {uid:>5} {gid:>5} {size:>12} {time:>20} {media:16} {path}{target}"
        )
    }

    fn json(&self) -> Value {
        let Attr { kind, mode, links, owner, size, mtime, .. } = self.attr;
        let mut value = json!({
            "kind": spelling(kind).1,
            "mode": mode,
            "links": links,
            "uid": owner.uid,
            "gid": owner.gid,
            "size": size,
            "mtime": mtime.seconds,
            "mtime_nanos": mtime.nanos,
        });
        put_name(&mut value, "path", &self.path);
        if let Some(media_type) = self.media_type {
            value["media_type"] = media_type.into();
        }
        if let Some(target) = &self.target {
            put_name(&mut value, "target", target);
        }
        value
    }
}
