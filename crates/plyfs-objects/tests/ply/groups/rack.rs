//! Members in memory, and one process's way to them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, RwLock};
use plyfs_core::health::Condition;
use plyfs_core::{Access, Errno, Result, Space};
use plyfs_objects::store::group::{Group, Member, Plan, Scheme, Setup};
use plyfs_objects::store::{Memory, Name, Put, Reach, Room, WHOLE};
use plyfs_objects::{Layout, Objects, Options, Store};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::rig::{Line, Switches, key, options};

/// `m` is a mirror, `s` a split, a digit an erasure code with that parity, and `.` a member.
pub const SHAPES: [&str; 9] = [
    "m(..)",
    "1(...)",
    "2(.....)",
    "s(...)",
    "m(s(..).)",
    "s(m(..)m(..))",
    "m(1(....).)",
    "1(1(...)m(..).)",
    "1(s(..)..)",
];

pub fn width(shape: &str) -> usize {
    shape.matches('.').count()
}

/// The members are called by their numbers.
pub fn plan(shape: &str, member: &dyn Fn(usize) -> Member) -> Plan {
    let build = |member: &dyn Fn(usize) -> Member| {
        let (mut open, mut count) = (vec![(' ', Vec::new())], 0);
        for sign in shape.chars() {
            let plan = match sign {
                '(' => continue,
                '.' => {
                    count += 1;
                    Plan::Member(member(count - 1))
                }
                ')' => match open.pop().unwrap() {
                    ('m', all) => Plan::Coded(Scheme::mirror(all.len()), all),
                    ('s', all) => Plan::Coded(Scheme::split(all.len()), all),
                    (parity, all) => {
                        let parity = parity.to_digit(10).unwrap() as usize;
                        Plan::Coded(Scheme::erasure(all.len() - parity, parity), all)
                    }
                },
                kind => {
                    open.push((kind, Vec::new()));
                    continue;
                }
            };
            open.last_mut().unwrap().1.push(plan);
        }
        open.remove(0).1.remove(0)
    };
    let bare = build(member);
    build(&|index| {
        let mut member = member(index);
        member.is_masked = bare.needs_mask(&index.to_string());
        member
    })
}

/// One member, as one process reaches it.
pub struct Plug {
    pub line: Line,
    pub is_out: AtomicBool,
    pub is_full: AtomicBool,
    /// A read that covers this byte of any object fails.
    pub bad_byte: Mutex<Option<usize>>,
    /// Whoever holds it for writing makes every call hang.
    pub brake: RwLock<()>,
}

impl Plug {
    fn line(&self) -> Result<&Line> {
        drop(self.brake.read());
        if self.is_out.load(Relaxed) { Err(Errno::IO.into()) } else { Ok(&self.line) }
    }
}

impl Store for Plug {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        if self.is_full.load(Relaxed) { Err(Errno::NOSPC.into()) } else { self.line()?.put(name, bytes, how) }
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let bytes = self.line()?.get(name, range.clone())?;
        let is_bad =
            self.bad_byte.lock().is_some_and(|at| (range.start..range.start + bytes.len()).contains(&at));
        if is_bad { Err(Errno::IO.into()) } else { Ok(bytes) }
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.line()?.delete(name)
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.line()?.list()
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.line()?.list_log()
    }

    fn space(&self) -> Option<Space> {
        self.line.space()
    }

    fn reach(&self) -> Reach {
        self.line.reach()
    }

    fn room(&self) -> Option<Box<dyn Room>> {
        self.line.room()
    }
}

/// The members share their switches, so one fuse stops them all between any two calls.
pub struct Rack {
    pub shape: &'static str,
    pub plugs: Vec<Arc<Plug>>,
    pub switches: Arc<Mutex<Switches>>,
}

pub struct Mount {
    pub ply: Arc<Objects>,
    pub group: Arc<Group>,
}

impl Mount {
    pub fn conditions(&self) -> Vec<Condition> {
        self.group.health().into_iter().map(|health| health.condition).collect()
    }

    pub fn is_current(&self) -> bool {
        self.conditions().iter().all(|condition| *condition == Condition::Current)
    }
}

impl Rack {
    /// With an empty tree.
    pub fn new(shape: &'static str) -> Self {
        let switches = Arc::new(Mutex::new(Switches { has_log: true, ..Switches::default() }));
        let rack = Self::over(shape, (0..width(shape)).map(|_| Arc::default()), switches);
        Objects::create(rack.group(&options(Access::Write)), &key(), Layout::default()).unwrap();
        rack
    }

    pub fn over(
        shape: &'static str,
        stores: impl Iterator<Item = Arc<Memory>>,
        switches: Arc<Mutex<Switches>>,
    ) -> Self {
        let plug = |objects| {
            let (is_out, is_full, bad_byte, brake) = Default::default();
            Arc::new(Plug {
                line: Line { objects, switches: switches.clone() },
                is_out,
                is_full,
                bad_byte,
                brake,
            })
        };
        Self { shape, plugs: stores.map(plug).collect(), switches }
    }

    pub fn store(&self, member: usize) -> &Arc<Memory> {
        &self.plugs[member].line.objects
    }

    pub fn stores(&self) -> impl Iterator<Item = Arc<Memory>> {
        self.plugs.iter().map(|plug| plug.line.objects.clone())
    }

    pub fn member(&self, index: usize) -> Member {
        let plug = self.plugs[index].clone();
        let mut member = Member::new(index.to_string(), move || plug.line().map(|_| plug.clone() as _));
        member.reach = self.plugs[index].reach();
        member
    }

    pub fn plan(&self) -> Plan {
        plan(self.shape, &|index| self.member(index))
    }

    pub fn group(&self, options: &Options) -> Arc<Group> {
        let mut setup = Setup::new(self.plan(), "tree", key());
        (setup.access, setup.background) = (options.access, options.background);
        Group::open(setup).unwrap()
    }

    pub fn try_open(&self, mut options: Options) -> Result<Mount> {
        let group = self.group(&options);
        options.group = Some(group.clone());
        Ok(Mount { ply: Objects::open(group.clone(), &key(), options)?, group })
    }

    pub fn open(&self, access: Access) -> Mount {
        self.try_open(options(access)).unwrap()
    }

    /// Plugs in all but these.
    pub fn unplug(&self, members: &[usize]) {
        self.plugs
            .iter()
            .enumerate()
            .for_each(|(index, it)| it.is_out.store(members.contains(&index), Relaxed));
    }

    /// The members that the others can do without.
    pub fn spare(&self) -> Vec<usize> {
        let plan = self.plan();
        (0..self.plugs.len()).filter(|index| plan.is_enough(&|name| name != index.to_string())).collect()
    }

    pub fn names(&self, member: usize) -> Vec<Name> {
        [self.store(member).list().unwrap(), self.store(member).list_log().unwrap()].concat()
    }

    /// Harms about one in `odds` of a member's objects, each in some way.
    pub fn rot(&self, member: usize, dice: &mut StdRng, odds: u32) {
        for name in self.names(member) {
            let mut bytes = self.store(member).get(&name, WHOLE).unwrap();
            if !dice.random_ratio(1, odds) || bytes.is_empty() {
                continue;
            }
            let at = dice.random_range(0..bytes.len());
            match dice.random_range(0..5) {
                0 => bytes[at] ^= 1,
                1 => bytes[at..].fill(0),
                2 => bytes.truncate(at),
                3 => bytes.truncate(bytes.len() / 4),
                _ => {
                    self.store(member).delete(&name).unwrap();
                    continue;
                }
            }
            self.store(member).put(&name, &bytes, Put::Replace).unwrap();
        }
    }
}
