//! Two to four devices make random calls, with kills, partitions, clones, garbage collection, and objects that arrive
//! late and in any order.
//!
//! No read may give bytes that no file has had. In the end all devices must show the same tree, that tree must have
//! every synced content that nobody has read and then replaced, and deleting all files must free all packs.

mod members;
mod network;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Errno, Inspect, Kind, Node, Ply};
use plyfs_objects::store::Reach;
use plyfs_objects::{Device, DeviceInfo, Head, Layout, Objects, Options};
use plyfs_testkit::seeds;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::network::{Replica, spread};
use self::user::{Contents, User, read};
use crate::groups::rack::{Rack, SHAPES};
use crate::rig::*;

const STEPS: usize = 500;

type Verdict<T = ()> = Result<T, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Setting {
    /// All use one store, so no read may fail.
    Server,
    /// Each has a folder that a sync client carries. Devices join at any time.
    Folders,
    /// The same, but all have met at the start and files are never copied, so only keeping packs protects them.
    Lagging,
    /// All use one group. One member at a time vanishes for some, rots or fills up, so no read may fail.
    Spare(&'static str),
    /// All use one group, and each loses any of its members at any time.
    Apart(&'static str),
}

/// Breaks a rule on purpose, to show that the model would notice.
#[derive(Clone, Copy, PartialEq)]
enum Sabotage {
    None,
    /// No packs are kept for other devices.
    ForgetsDevices,
    /// The last writer wins.
    DropsConflicts,
    /// Two devices' blocks end up in one file.
    MixesBlocks,
}

struct Machine {
    device: Device,
    line: Arc<Line>,
    /// In place of the line's own store. The two share their switches.
    rack: Option<Rack>,
    seen: Arc<Mutex<Vec<Head>>>,
    mount: Option<(Arc<Objects>, User)>,
    /// The step until which nothing reaches it.
    cut_off: usize,
}

impl Machine {
    fn open(&self, options: Options) -> plyfs_core::Result<Arc<Objects>> {
        match &self.rack {
            Some(rack) => rack.try_open(options).map(|mount| mount.ply),
            None => self.line.try_open(options),
        }
    }
}

struct World {
    /// The member of a group that is in trouble.
    victim: Option<usize>,
    setting: Setting,
    sabotage: Sabotage,
    dice: StdRng,
    machines: Vec<Machine>,
    /// One for each machine, unless they share a server.
    replicas: Vec<Replica>,
    contents: Contents,
}

impl World {
    fn new(seed: u64, setting: Setting, sabotage: Sabotage) -> Verdict<Self> {
        let (dice, contents) = (StdRng::seed_from_u64(seed), Contents::default());
        let mut world = Self {
            victim: None,
            setting,
            sabotage,
            dice,
            machines: Vec::new(),
            replicas: Vec::new(),
            contents,
        };
        let line = world.line(Arc::default());
        Objects::create(line.clone(), &key(), Layout::default()).unwrap();
        let is_copied = matches!(setting, Setting::Folders | Setting::Lagging);
        world.replicas.extend(is_copied.then(|| Replica::new(line.objects.clone())));
        let rack = match setting {
            Setting::Spare(shape) | Setting::Apart(shape) => {
                Some(Rack::over(shape, Rack::new(shape).stores(), line.switches.clone()))
            }
            _ => None,
        };
        world.machines.push(Machine {
            device: on_device(0).device,
            line,
            rack,
            seen: Arc::default(),
            mount: None,
            cut_off: 0,
        });
        for number in 1..world.dice.random_range(2..=if setting == Setting::Lagging { 4 } else { 3 }) {
            world.join(0, on_device(number).device);
        }
        if setting == Setting::Lagging {
            world.come_together()?;
        }
        Ok(world)
    }

    fn line(&self, objects: Arc<plyfs_objects::store::Memory>) -> Arc<Line> {
        let reach = Some(if self.setting == Setting::Folders { Reach::Local } else { Reach::Ranges });
        Arc::new(Line {
            objects,
            switches: Arc::new(Switches { has_log: true, reach, ..Switches::default() }.into()),
        })
    }

    /// Adds a machine that starts with what another has.
    fn join(&mut self, source: usize, device: Device) {
        let replica = self.replicas.get(source).map(Replica::copy);
        let objects = replica.as_ref().map_or(&self.machines[source].line.objects, |it| &it.objects).clone();
        let seen = Arc::new(Mutex::new(self.machines[source].seen.lock().clone()));
        let (line, rack) = (self.line(objects), self.machines[source].rack.as_ref());
        let rack = rack.map(|rack| Rack::over(rack.shape, rack.stores(), line.switches.clone()));
        self.machines.push(Machine { device, line, rack, seen, mount: None, cut_off: 0 });
        self.replicas.extend(replica);
    }

    fn is_waiting(&self, index: usize) -> bool {
        let is_apart = matches!(self.setting, Setting::Apart(_)) && self.victim.is_some();
        is_apart || self.replicas.get(index).is_some_and(|replica| !replica.inbox.is_empty())
    }

    fn mount(&mut self, index: usize) -> Verdict {
        let (is_waiting, machine, mut options) =
            (self.is_waiting(index), &mut self.machines[index], on_device(0));
        let seen = machine.seen.clone();
        (options.device, options.remembered) = (machine.device.clone(), seen.lock().clone());
        options.witness = Some(Arc::new(move |heads| *seen.lock() = heads.into()));
        match machine.open(options) {
            Ok(ply) => machine.mount = Some((ply.clone(), User::new(ply.root()))),
            Err(_) if is_waiting || machine.line.switches.lock().away => {}
            Err(error) => return Err(format!("it cannot be opened: {error}")),
        }
        Ok(())
    }

    fn step(&mut self) -> Verdict {
        let (index, kind) = (self.dice.random_range(0..self.machines.len()), self.dice.random_range(0..100));
        self.contents.step += 1;
        match kind {
            0 if self.machines.len() < 4 && self.setting != Setting::Lagging => {
                let mut clone = self.machines[index].device.clone();
                clone.boot = self.dice.random();
                let device = if self.dice.random() { clone } else { on_device(self.machines.len()).device };
                self.join(index, device);
            }
            1 | 2 => self.machines[index].cut_off = self.contents.step + self.dice.random_range(0..150),
            3 | 4 => {
                let mut switches = self.machines[index].line.switches.lock();
                (switches.fuse, switches.lands) = (Some(self.dice.random_range(0..12)), self.dice.random());
            }
            5..25 if self.machines[index].cut_off < self.contents.step && !self.replicas.is_empty() => {
                let odds = [0.3, 0.7, 1.0, 1.0][self.dice.random_range(0..4)];
                self.replicas[index].receive(&mut self.dice, odds);
            }
            5..12 if self.machines[index].rack.is_some() => self.trouble_members(index, kind)?,
            _ if self.machines[index].mount.is_none() => self.mount(index)?,
            _ => self.use_mount(index, kind)?,
        }
        let machine = &mut self.machines[index];
        if machine.line.switches.lock().away {
            machine.mount.take().into_iter().for_each(|(ply, _)| machine.line.kill(ply));
            machine.line.switches.lock().away = false;
        }
        spread(&mut self.replicas);
        Ok(())
    }

    fn use_mount(&mut self, index: usize, kind: u32) -> Verdict {
        let may_lack = self.setting == Setting::Folders || self.is_waiting(index);
        let is_apart = matches!(self.setting, Setting::Apart(_)) && self.victim.is_some();
        let Machine { mount, line, .. } = &mut self.machines[index];
        let Some((ply, user)) = mount else { return Ok(()) };
        let (outcome, is_synced) = match kind {
            25..28 => (ply.close(), true),
            28..42 => (ply.refresh().and_then(|()| sabotage(ply, self.sabotage)), true),
            42..52 => (user.root.sync_entries(), true),
            _ => (user.act(&mut self.contents, &mut self.dice), false),
        };
        let usual = [
            Errno::NOTEMPTY,
            Errno::ISDIR,
            Errno::NOTDIR,
            Errno::INVAL,
            Errno::NOENT,
            Errno::PERM,
            Errno::OPNOTSUPP,
        ];
        match outcome {
            Ok(()) if is_synced => self.contents.synced.extend(user.unsynced.drain(..)),
            Ok(()) => {}
            Err(error) if error.is(Errno::ILSEQ) => return Err(error.to_string()),
            Err(_) if line.switches.lock().away => {}
            Err(error) if !is_synced && usual.contains(&error.errno()) => {}
            Err(error) if !is_synced && error.is_damage() && may_lack => {}
            Err(error) if is_apart && (error.is(Errno::IO) || error.is(Errno::AGAIN)) => {
                // The call may have been half done, and so have left a content that the model does not know.
                line.switches.lock().away = true;
            }
            Err(error) => return Err(format!("a call has failed: {error}")),
        }
        mount.take_if(|_| (25..28).contains(&kind));
        Ok(())
    }

    /// Ends all faults, and lets the devices talk until none has more to say.
    fn come_together(&mut self) -> Verdict {
        self.heal_members()?;
        let mut before = Vec::new();
        for _ in 0..12 {
            let mut clocks = Vec::new();
            for index in 0..self.machines.len() {
                self.machines[index].line.switches.lock().fuse = None;
                self.replicas.get_mut(index).into_iter().for_each(|it| it.receive(&mut self.dice, 1.0));
                if self.machines[index].mount.is_none() {
                    self.mount(index)?;
                }
                let (ply, user) = self.machines[index].mount.as_mut().unwrap();
                user.close_file();
                ply.refresh().map_err(|error| format!("a merge has failed: {error}"))?;
                self.contents.synced.extend(user.unsynced.drain(..));
                clocks.push((ply.status().heads, ply.status().stored));
                spread(&mut self.replicas);
            }
            if std::mem::replace(&mut before, clocks) == before {
                return Ok(());
            }
        }
        Err("the devices never stop writing".into())
    }

    fn judge(&mut self) -> Verdict {
        self.come_together()?;
        let mut plies: Vec<_> = self.machines.iter().map(|it| it.mount.as_ref().unwrap().0.clone()).collect();
        let newcomer = self.machines[0].open(options(plyfs_core::Access::Read));
        plies.push(newcomer.map_err(|error| format!("it cannot be opened: {error}"))?);
        let mut trees = Vec::new();
        for ply in &plies {
            let mut tree = BTreeMap::new();
            describe(&*ply.root(), "", &self.contents, &mut tree)?;
            let findings = ply.root().inspect(Inspect::Look, None).unwrap();
            findings
                .first()
                .map_or(Ok(()), |finding| Err(format!("check finds that {}", finding.problem)))?;
            trees.push(tree);
        }
        if let Some(other) = trees.iter().find(|tree| **tree != trees[0]) {
            let differs = |(one, other): (&Tree, &Tree)| {
                Vec::from_iter(one.clone().into_iter().filter(|it| other.get(&it.0) != Some(&it.1)))
            };
            return Err(format!(
                "the trees differ: {:?}",
                [(&trees[0], other), (other, &trees[0])].map(differs)
            ));
        }
        let is_there = |step: &usize| trees[0].values().any(|(_, content)| *content == Some(*step));
        if let Some(step) =
            self.contents.synced.difference(&self.contents.replaced).find(|step| !is_there(step))
        {
            return Err(format!("the content of step {step} is lost"));
        }
        empty(&*plies[0].root());
        self.come_together()?;
        let stored = self.machines[0].open(options(plyfs_core::Access::Read)).unwrap().status().live;
        let left = plies[0].status().stored + stored;
        self.heal_members()?;
        self.judge_members()?;
        if left == 0 { Ok(()) } else { Err(format!("{left} bytes of packs are left")) }
    }
}

fn sabotage(ply: &Objects, how: Sabotage) -> plyfs_core::Result<()> {
    for path in ply.status().conflicts.iter().filter(|path| path.components().count() == 1) {
        let open = || ply.root().lookup(path.as_ref())?.node.open(plyfs_core::Access::Write);
        // It may be a directory, or its pack may be late.
        let _ = match how {
            Sabotage::DropsConflicts => ply.root().unlink(path.as_ref()),
            Sabotage::MixesBlocks => open().and_then(|file| file.write_at(0, b"another's")),
            _ => Ok(()),
        };
    }
    let forgets = |device: &DeviceInfo| how == Sabotage::ForgetsDevices && !device.is_this;
    ply.devices().into_iter().filter(forgets).try_for_each(|device| ply.forget(device.id))
}

/// Each path's attributes, and the step that made its content.
type Tree = BTreeMap<String, (String, Option<usize>)>;

fn describe(directory: &dyn Node, path: &str, contents: &Contents, tree: &mut Tree) -> Verdict {
    for entry in directory.list().unwrap() {
        let (found, path) =
            (directory.lookup(&entry.name).unwrap(), format!("{path}/{}", entry.name.display()));
        let (attr, note) = (found.attr, found.node.xattr("user.note".as_ref()).ok());
        let mut step = None;
        match attr.kind {
            Kind::Directory => describe(&*found.node, &path, contents, tree)?,
            Kind::File => {
                let content = read(&*found.node).map_err(|error| format!("a file is lost: {error}"))?;
                step = Some(*contents.made.get(&content).ok_or("a read gave wrong bytes")?);
            }
            _ => {}
        }
        let mtime = (attr.kind != Kind::Directory).then_some(attr.mtime);
        tree.insert(
            path,
            (format!("{:?}", (attr.serial, attr.kind, attr.mode, attr.links, mtime, note)), step),
        );
    }
    Ok(())
}

fn empty(directory: &dyn Node) {
    for entry in directory.list().unwrap() {
        if entry.kind == Kind::Directory {
            empty(&*directory.lookup(&entry.name).unwrap().node);
            directory.rmdir(&entry.name).unwrap();
        } else {
            directory.unlink(&entry.name).unwrap();
        }
    }
}

fn run(seed: u64, setting: Setting, sabotage: Sabotage) -> Verdict {
    let mut world = World::new(seed, setting, sabotage)?;
    (0..STEPS).try_for_each(|step| world.step().map_err(|why| format!("step {step}: {why}")))?;
    world.judge()
}

#[test]
fn devices_come_together_and_lose_nothing() {
    for seed in seeds(12) {
        for setting in [Setting::Server, Setting::Folders, Setting::Lagging] {
            run(seed, setting, Sabotage::None)
                .unwrap_or_else(|why| panic!("seed {seed}, {setting:?}: {why}"));
        }
    }
}

#[test]
fn devices_share_a_group_whose_members_vanish_rot_and_fill_up() {
    for seed in seeds(9) {
        let shape = SHAPES[seed as usize % SHAPES.len()];
        for setting in [Setting::Spare(shape), Setting::Apart(shape)] {
            run(seed, setting, Sabotage::None)
                .unwrap_or_else(|why| panic!("seed {seed}, {setting:?}: {why}"));
        }
    }
}

#[test]
fn the_model_can_fail() {
    for (sabotage, symptom) in [
        (Sabotage::ForgetsDevices, "is missing"),
        (Sabotage::DropsConflicts, "is lost"),
        (Sabotage::MixesBlocks, "wrong bytes"),
    ] {
        let fails = |seed| run(seed, Setting::Lagging, sabotage).is_err_and(|why| why.contains(symptom));
        assert!((0..50).any(fails), "nothing {symptom}");
    }
}
