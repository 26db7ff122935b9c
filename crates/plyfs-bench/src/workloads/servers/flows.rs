//! What each thread of filebench's three servers does, as a list of actions that is drawn before the clock starts.
//!
//! A thread changes only its own share of the files, in folders that all share. So what each read must find is known
//! in advance, and is the same on every system.

use std::ops::Range;

use fastrand::Rng;

use crate::data::{Data, MIB, normal};

/// Every file is a window on a pool of random bytes of this length, and an append widens the window.
pub const POOL: usize = 32 * MIB;
const LARGEST_APPEND: usize = 16 << 10;

pub type Content = Range<usize>;

pub struct Server {
    pub name: &'static str,
    pub threads: usize,
    files: usize,
    /// Of every five files, how many exist at the start.
    present: usize,
    mean_size: usize,
    /// Whether the files lie in folders of 20 entries, rather than in one.
    nested: bool,
    /// For each thread.
    pub loops: usize,
    flow: fn(&mut Thread),
}

pub const FILE: Server = Server {
    name: "fileserver",
    threads: 50,
    files: 2500,
    present: 4,
    mean_size: 128 << 10,
    nested: true,
    loops: 40,
    flow: |thread| {
        let size = thread.size();
        thread.create(size, false);
        thread.update(false, true, false);
        thread.update(true, false, false);
        thread.delete();
        let file = thread.pick(true);
        thread.actions.push(Action::Stat(file, thread.files[file].as_ref().map_or(0, Range::len)));
    },
};

pub const MAIL: Server = Server {
    name: "varmail",
    threads: 16,
    files: 1000,
    mean_size: 16 << 10,
    nested: false,
    loops: 100,
    flow: |thread| {
        thread.delete();
        let size = thread.append_size();
        thread.create(size, true);
        thread.update(true, true, true);
        thread.update(true, false, false);
    },
    ..FILE
};

pub const WEB: Server = Server {
    name: "webserver",
    threads: 100,
    present: 5,
    nested: true,
    loops: 30,
    flow: |thread| {
        for _ in 0..10 {
            let file = thread.rng.usize(..thread.files.len());
            thread.actions.extend(thread.files[file].clone().map(|content| Action::Serve(file, content)));
        }
        let size = thread.append_size();
        thread.actions.push(Action::Log(size));
    },
    ..MAIL
};

/// Each names its file by number, and all but `Log` close what they open.
pub enum Action {
    Create {
        file: usize,
        content: Content,
        sync: bool,
    },
    /// Opens for reading and writing, and does these in order.
    Update {
        file: usize,
        read: Option<Content>,
        append: Option<Content>,
        sync: bool,
    },
    /// Opens for reading only, and reads to the end.
    Serve(usize, Content),
    Delete(usize),
    /// With the size that it must find.
    Stat(usize, usize),
    /// Appends this many bytes to the one log.
    Log(usize),
}

pub struct Script {
    /// What each file holds, if it exists.
    pub before: Vec<Option<Content>>,
    pub after: Vec<Option<Content>>,
    pub threads: Vec<Vec<Action>>,
}

struct Thread<'a> {
    server: &'a Server,
    number: usize,
    rng: Rng,
    files: Vec<Option<Content>>,
    actions: Vec<Action>,
}

impl Server {
    pub fn script(&self, data: &Data) -> Script {
        let mut thread = Thread {
            server: self,
            number: 0,
            rng: data.rng(self.name),
            files: Vec::new(),
            actions: Vec::new(),
        };
        // Five for each thread, so that each has both a file to delete and one to create.
        for file in 0..data.sizes.of(self.files).max(5 * self.threads) {
            let size = thread.size();
            let content = thread.content(size);
            thread.files.push((file / self.threads % 5 < self.present).then_some(content));
        }
        let (before, mut threads) = (thread.files.clone(), Vec::new());
        for number in 0..self.threads {
            thread.number = number;
            (0..data.sizes.of(self.loops)).for_each(|_| (self.flow)(&mut thread));
            threads.push(std::mem::take(&mut thread.actions));
        }
        Script { before, after: thread.files, threads }
    }

    pub fn path(&self, file: usize) -> String {
        let folders =
            if self.nested { format!("/{:08}/{:08}", file / 400, file / 20) } else { String::new() };
        format!("{}{folders}/{file:08}", self.name)
    }
}

impl Thread<'_> {
    /// From a gamma distribution of shape 1.5: an exponential variate, plus half the square of a normal one.
    fn size(&mut self) -> usize {
        let gamma = normal(&mut self.rng).powi(2) / 2.0 - (1.0 - self.rng.f64()).ln();
        (gamma / 1.5 * self.server.mean_size as f64) as usize
    }

    fn append_size(&mut self) -> usize {
        self.rng.usize(1..=LARGEST_APPEND)
    }

    /// It starts in the pool's first half, which leaves it room to grow.
    fn content(&mut self, size: usize) -> Content {
        let start = self.rng.usize(..POOL / 2);
        start..start + size
    }

    fn pick(&mut self, present: bool) -> usize {
        let own = (self.number..self.files.len()).step_by(self.server.threads);
        let fitting: Vec<_> = own.filter(|&file| self.files[file].is_some() == present).collect();
        fitting[self.rng.usize(..fitting.len())]
    }

    fn create(&mut self, size: usize, sync: bool) {
        let (file, content) = (self.pick(false), self.content(size));
        self.files[file] = Some(content.clone());
        self.actions.push(Action::Create { file, content, sync });
    }

    fn update(&mut self, read: bool, append: bool, sync: bool) {
        let (file, added) = (self.pick(true), if append { self.append_size() } else { 0 });
        let old = self.files[file].clone().expect("it was picked as present");
        self.files[file] = Some(old.start..old.end + added);
        let append = append.then_some(old.end..old.end + added);
        self.actions.push(Action::Update { file, read: read.then_some(old), append, sync });
    }

    fn delete(&mut self) {
        let file = self.pick(true);
        self.files[file] = None;
        self.actions.push(Action::Delete(file));
    }
}
