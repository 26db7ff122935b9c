//! The conformance suite: directed cases, many threads at once, and random operations against the reference.
//!
//! Each part starts on an empty root and is followed by the deletion of all that it made, through a newly
//! opened stack. The suite sets owners and makes devices, so over a real folder it needs root.

pub(crate) mod crash;
mod directed;
pub(crate) mod merge;
mod random;
mod script;
pub(crate) mod stack;
mod threads;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use plyfs_core::{Access, Errno, File, Inspect, Kind, NewNode, Node, Ply, Result};
use rustix::fs::Mode;

use crate::{noise, seeds};

const SEEDS: u64 = 12;

/// Puts a stack through the whole suite, and panics at its first fault.
///
/// `open` opens the same stack each time, and the first time it must be empty. It is only called when the
/// stack before has been settled and dropped. The process's umask becomes 0, as in a mount.
pub fn conform(open: impl Fn() -> Arc<dyn Ply>) {
    conform_with_seeds(SEEDS, open);
}

/// Like [`conform`], with so many seeds of random operations.
pub fn conform_with_seeds(count: u64, open: impl Fn() -> Arc<dyn Ply>) {
    rustix::process::umask(Mode::empty());
    let mut stack = Stack { open: &open, ply: None };
    for (name, case) in directed::CASES {
        stack.run(name, case);
    }
    stack.run("many threads", threads::run);
    for seed in seeds(count) {
        stack.run(&format!("random operations; repeat with PLYFS_SEEDS={seed}"), |stack| {
            random::run(stack, seed)
        });
    }
}

/// The stack under test.
struct Stack<'a> {
    open: &'a dyn Fn() -> Arc<dyn Ply>,
    ply: Option<Arc<dyn Ply>>,
}

impl Stack<'_> {
    fn ply(&mut self) -> &dyn Ply {
        &**self.ply.get_or_insert_with(self.open)
    }

    fn root(&mut self) -> Arc<dyn Node> {
        self.ply().root()
    }

    /// Closes the stack, of which the caller must hold no node or file. Its next use opens it again.
    fn remount(&mut self) {
        if let Some(ply) = self.ply.take() {
            ply.settle().expect("settle");
        }
    }

    fn run(&mut self, name: &str, case: impl FnOnce(&mut Self)) {
        let _report = NameOnPanic(name);
        assert_eq!(self.root().list().unwrap(), [], "the root is not empty");
        case(self);
        self.remount();
        clear(&*self.root());
    }
}

struct NameOnPanic<'a>(&'a str);

impl Drop for NameOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed case: {}", self.0);
        }
    }
}

/// Empties a directory, and makes sure on the way that ordinary use has left nothing amiss.
fn clear(directory: &dyn Node) {
    assert_eq!(directory.inspect(Inspect::Look, None).unwrap(), []);
    for entry in directory.list().unwrap() {
        let node = get(directory, &entry.name);
        if entry.kind == Kind::Directory {
            clear(&*node);
            directory.rmdir(&entry.name).unwrap();
        } else {
            assert_eq!(node.inspect(Inspect::Look, None).unwrap(), []);
            directory.unlink(&entry.name).unwrap();
        }
    }
}

/// Where sealed block `index` starts in a file's plain bytes. The first also holds a header.
fn block_start(index: u64) -> u64 {
    index.checked_sub(1).map_or(0, |full| 4016 + full * 4064)
}

/// `len` random bytes, with each of `banned` and the zero byte replaced.
fn text(seed: u64, len: usize, banned: &[u8]) -> OsString {
    let mend = |byte| if byte == 0 || banned.contains(&byte) { b'x' } else { byte };
    OsString::from_vec(noise(seed, len).into_iter().map(mend).collect())
}

/// A valid name of `len` random bytes.
fn random_name(seed: u64, len: usize) -> OsString {
    text(seed, len, if len <= 2 { b"/." } else { b"/" })
}

#[track_caller]
fn get(directory: &dyn Node, name: impl AsRef<OsStr>) -> Arc<dyn Node> {
    directory.lookup(name.as_ref()).unwrap().node
}

#[track_caller]
fn make(directory: &dyn Node, name: impl AsRef<OsStr>, kind: Kind) -> Arc<dyn Node> {
    directory.create(name.as_ref(), &NewNode::new(kind, 0o755)).unwrap().node
}

/// Makes a file, and leaves it open.
#[track_caller]
fn put(directory: &dyn Node, name: impl AsRef<OsStr>, content: &[u8]) -> Arc<dyn File> {
    let (_, file) = directory.create_open(Some(name.as_ref()), &NewNode::new(Kind::File, 0o644)).unwrap();
    file.write_at(0, content).unwrap();
    file
}

/// At most `len` bytes, read into a buffer that is not zero, so that an unfilled hole shows.
#[track_caller]
fn read(file: &dyn File, offset: u64, len: usize) -> Vec<u8> {
    let mut buffer = vec![0xa5; len];
    let len = file.read_at(offset, &mut buffer).unwrap();
    buffer.truncate(len);
    buffer
}

/// Checks a file's size and all of its bytes.
#[track_caller]
fn assert_holds(node: &dyn Node, expected: &[u8]) {
    assert_eq!(node.attr().unwrap().size, expected.len() as u64, "the size before opening");
    let file = node.open(Access::Read).unwrap();
    assert_eq!(file.len().unwrap(), expected.len() as u64, "the length");
    assert_same(&read(&*file, 0, expected.len() + 1), expected);
}

/// Like `assert_eq`, without printing the bytes.
#[track_caller]
fn assert_same(got: &[u8], expected: &[u8]) {
    assert!(
        got == expected,
        "got {} bytes, expected {}; the first difference is at {:?}",
        got.len(),
        expected.len(),
        got.iter().zip(expected).position(|(a, b)| a != b)
    );
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, errno: Errno) {
    assert_eq!(result.map(drop).map_err(|error| error.errno()), Err(errno));
}

#[track_caller]
fn sorted_names(directory: &dyn Node) -> Vec<OsString> {
    let mut names: Vec<_> = directory.list().unwrap().into_iter().map(|entry| entry.name).collect();
    names.sort();
    names
}
