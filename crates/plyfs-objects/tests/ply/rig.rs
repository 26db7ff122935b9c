//! A store with switches, and short ways to use a tree.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use plyfs_core::{Access, Errno, File, Finding, Inspect, Ply, Result, Space, tree};
use plyfs_crypto::{Key, ObjectKeys};
use plyfs_objects::store::{Hold, Memory, Name, Put, Reach, Room, WHOLE};
use plyfs_objects::{Device, Layout, Objects, Options, Store};
use rand::RngExt;
use rand::rngs::StdRng;

pub const PACK: usize = 256 << 10;

pub fn key() -> Key {
    Key::filled(|key| key.fill(7))
}

pub fn options(access: Access) -> Options {
    let mut options = Options::default();
    (options.access, options.background, options.pack_size) = (access, false, PACK);
    options
}

/// A writer on the device with this number.
pub fn on_device(number: usize) -> Options {
    let mut options = options(Access::Write);
    options.device = Device::here(Some(format!("/state/{number}").as_ref()));
    options
}

#[derive(Default)]
pub struct Switches {
    /// Without a log area, one listing shows all objects.
    pub has_log: bool,
    /// Whether it says that it is away.
    pub knows_outage: bool,
    pub away: bool,
    /// After so many more calls it is away. That last call takes effect if `lands`, and fails all the same.
    pub fuse: Option<usize>,
    pub lands: bool,
    pub capacity: Option<usize>,
    /// How it holds room, if it does.
    pub holds: Option<Hold>,
    /// The bytes of the rooms.
    pub held: usize,
    /// How many objects were larger than their rooms.
    pub outgrown: usize,
    pub overwrites: bool,
    /// Whether a replacement that fails has removed the old object.
    pub removes_first: bool,
    /// So many reads find nothing.
    pub blind: usize,
    pub reach: Option<Reach>,
    pub calls: usize,
    /// After so many more calls, the next one is held up while something else happens.
    pub stall: Option<(usize, Box<dyn FnOnce() + Send>)>,
    /// One call in so many fails, half of them after taking effect.
    pub flaky: Option<(u32, StdRng)>,
}

/// One process's connection to a store.
#[derive(Default)]
pub struct Line {
    pub objects: Arc<Memory>,
    pub switches: Arc<Mutex<Switches>>,
}

impl Line {
    /// To a store with an empty tree.
    pub fn new() -> Arc<Self> {
        let line = Arc::<Self>::default();
        Objects::create(line.clone(), &key(), Layout::default()).unwrap();
        line
    }

    /// To the same store.
    pub fn another(&self) -> Arc<Self> {
        Arc::new(Self { objects: self.objects.clone(), ..Self::default() })
    }

    /// To a copy of the store.
    pub fn copy(&self) -> Arc<Self> {
        Arc::new(Self { objects: Arc::new((*self.objects).clone()), ..Self::default() })
    }

    pub fn try_open(self: &Arc<Self>, options: Options) -> Result<Arc<Objects>> {
        Objects::open(self.clone(), &key(), options)
    }

    pub fn open(self: &Arc<Self>, access: Access) -> Arc<Objects> {
        self.try_open(options(access)).unwrap()
    }

    /// Ends a writer without letting it store any more.
    pub fn kill(&self, objects: Arc<Objects>) {
        self.switches.lock().away = true;
        let _ = objects.close();
        self.switches.lock().away = false;
    }

    /// Adds the objects that only `other` has, as a sync client would.
    pub fn take_from(&self, other: &Self) {
        for name in [other.objects.list().unwrap(), other.objects.list_log().unwrap()].concat() {
            let _ = self.objects.put(&name, &other.objects.get(&name, WHOLE).unwrap(), Put::New);
        }
    }

    /// What the objects and the allocated rooms take.
    fn taken(&self, switches: &Switches) -> usize {
        self.objects.used() + if switches.holds == Some(Hold::Allocated) { switches.held } else { 0 }
    }

    /// Lets another program take all that is free but `spare` bytes.
    pub fn fill(&self, spare: usize) {
        let mut switches = self.switches.lock();
        switches.capacity = Some(self.taken(&switches) + spare);
    }

    /// `room` is what has been held for the object, and is used up.
    fn put_in(&self, room: &mut usize, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        assert!(plyfs_objects::SIZES.contains(&bytes.len()));
        let was_away = self.switches.lock().away;
        let put = self.call(|switches| {
            let own = if switches.holds == Some(Hold::Allocated) { *room } else { 0 };
            let more = bytes.len().saturating_sub(own);
            if more > 0 && switches.capacity.is_some_and(|capacity| self.taken(switches) + more > capacity) {
                return Err(Errno::NOSPC.into());
            }
            self.objects.put(name, bytes, if switches.overwrites { Put::Replace } else { how })?;
            switches.held -= std::mem::take(room);
            Ok(())
        });
        if put.is_err() && how == Put::Replace && !was_away && self.switches.lock().removes_first {
            self.objects.delete(name)?;
        }
        put
    }

    fn call<T>(&self, call: impl FnOnce(&mut Switches) -> Result<T>) -> Result<T> {
        let mut switches = self.switches.lock();
        let is_up = |calls: &mut usize| std::mem::replace(calls, calls.saturating_sub(1)) == 0;
        switches.calls += 1;
        if let Some((_, meanwhile)) = switches.stall.take_if(|(calls, _)| is_up(calls)) {
            MutexGuard::unlocked(&mut switches, meanwhile);
        }
        if let Some((odds, dice)) = &mut switches.flaky
            && dice.random_ratio(1, *odds)
        {
            let _ = dice.random::<bool>().then(|| call(&mut switches));
            return Err(Errno::IO.into());
        }
        if switches.fuse.take_if(is_up).is_some() {
            switches.away = true;
            let _ = switches.lands.then(|| call(&mut switches));
            return Err(Errno::IO.into());
        }
        if switches.away { Err(Errno::IO.into()) } else { call(&mut switches) }
    }
}

impl Store for Line {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.put_in(&mut 0, name, bytes, how)
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let blind = self.switches.lock().blind.checked_sub(1);
        if let Some(fewer) = blind {
            self.switches.lock().blind = fewer;
            return Err(Errno::NOENT.into());
        }
        self.call(|_| self.objects.get(name, range))
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.call(|_| self.objects.delete(name))
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.call(|_| self.objects.list())
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.call(
            |switches| if switches.has_log { self.objects.list_log() } else { Err(Errno::OPNOTSUPP.into()) },
        )
    }

    fn is_away(&self) -> bool {
        self.switches.lock().knows_outage
    }

    fn space(&self) -> Option<Space> {
        let switches = self.switches.lock();
        let total = switches.capacity.filter(|_| switches.holds.is_some())? as u64;
        let free = total.saturating_sub(self.taken(&switches) as u64);
        Some(Space { total, free, available: free, ..Space::default() })
    }

    fn reach(&self) -> Reach {
        self.switches.lock().reach.unwrap_or(Reach::Local)
    }

    fn room(&self) -> Option<Box<dyn Room>> {
        let hold = self.switches.lock().holds?;
        let line = Self { objects: self.objects.clone(), switches: self.switches.clone() };
        Some(Box::new(LineRoom { line, hold, size: 0 }))
    }
}

struct LineRoom {
    line: Line,
    hold: Hold,
    size: usize,
}

impl Room for LineRoom {
    fn hold(&mut self, size: usize) -> Result<Hold> {
        let (mut switches, more) = (self.line.switches.lock(), size.saturating_sub(self.size));
        let wanted = || self.line.objects.used() + switches.held + more;
        if more > 0 && switches.capacity.is_some_and(|capacity| wanted() > capacity) {
            return Err(Errno::NOSPC.into());
        }
        switches.held += more;
        self.size += more;
        Ok(self.hold)
    }

    fn put(&mut self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.line.switches.lock().outgrown += usize::from(bytes.len() > self.size);
        self.line.put_in(&mut self.size, name, bytes, how)
    }
}

impl Drop for LineRoom {
    fn drop(&mut self) {
        self.line.switches.lock().held -= self.size;
    }
}

pub fn file(ply: &dyn Ply, name: &str) -> Arc<dyn File> {
    tree::open_or_create(&*ply.root(), name).unwrap()
}

pub fn save(ply: &dyn Ply, name: &str, content: &[u8]) -> Result<()> {
    tree::write_durably(&*ply.root(), name, content)
}

pub fn load(ply: &dyn Ply, name: &str) -> Result<Vec<u8>> {
    let node = ply.root().lookup(name.as_ref())?.node;
    tree::read_small(&*ply.root(), name, node.attr()?.size as usize)
}

/// The kind of an object, as the format numbers them.
pub fn kind(name: &Name) -> u8 {
    ObjectKeys::new(&key()).label(&name.0).unwrap()[0]
}

pub fn names(ply: &dyn Ply) -> Vec<String> {
    ply.root().list().unwrap().into_iter().map(|entry| entry.name.into_string().unwrap()).collect()
}

/// The findings of the root and of all in it.
pub fn inspect(ply: &dyn Ply, how: Inspect) -> Vec<Finding> {
    let root = ply.root();
    let nodes = root.list().unwrap().into_iter().map(|entry| root.lookup(&entry.name).unwrap().node);
    nodes.chain([root.clone()]).flat_map(|node| node.inspect(how, None).unwrap()).collect()
}

/// Bytes that shrink to about half.
pub fn prose(seed: u64, len: usize) -> Vec<u8> {
    plyfs_testkit::noise(seed, len).into_iter().map(|byte| b'a' + byte % 16).collect()
}
