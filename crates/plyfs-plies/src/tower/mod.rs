//! Builds a tree of plies from a plan.

mod members;
mod plan;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, Ply, Result};
use plyfs_crypto::{Fingerprint, Key};

use self::plan::Above;
pub use self::plan::{Plan, Shape};
use crate::encrypt::Keyring;
use crate::group::{Group, Member, Setup};
use crate::trace::{self, Figures, Meter};
use crate::{mirror, split};

/// What every ply of a tower is built with.
#[derive(Clone)]
#[non_exhaustive]
pub struct Ground {
    /// The keys to start with. Only a plan that [has a keyring](Plan::has_keyring) can have none, or several.
    pub keys: Vec<Key>,
    /// Every key of the volume, whether at hand or not.
    pub all_keys: Vec<Fingerprint>,
    /// The volume's id.
    pub volume: [u8; 16],
    /// Whether anything may be written.
    pub access: Access,
    /// Whether groups use threads.
    pub background: bool,
    /// Whether every ply is measured, and not only the traces.
    pub stats: bool,
    /// Authenticates what mirrors keep of their own. Until it is set, they write nothing.
    pub stack_key: Arc<OnceLock<Key>>,
    /// What this device has seen. A mirror whose stores at hand are older than that gives `ESTALE`.
    pub memory: Option<Arc<dyn mirror::Memory>>,
    /// Whether a mirror opens all the same.
    pub accepts_stale: bool,
}

impl Ground {
    /// For writing, with threads.
    pub fn new(key: Key, volume: [u8; 16]) -> Self {
        let stack_key = Arc::new(OnceLock::from(key.subkey("stack")));
        Self { all_keys: vec![key.fingerprint()], keys: vec![key], stack_key, ..Self::locked(volume) }
    }

    /// The same with no key.
    pub fn locked(volume: [u8; 16]) -> Self {
        Self {
            keys: Vec::new(),
            all_keys: Vec::new(),
            volume,
            access: Access::Write,
            background: true,
            stats: false,
            stack_key: Arc::default(),
            memory: None,
            accepts_stale: false,
        }
    }
}

/// A plan, and the groups that have been built from it and are still in use.
pub struct Tower {
    ground: Ground,
    /// Kept only where members may have to be opened again under them. A keyring takes them over.
    keys: Mutex<Vec<Key>>,
    keyring: Mutex<Weak<Keyring>>,
    plan: Mutex<Plan>,
    groups: Mutex<BTreeMap<String, (u8, Weak<Group>)>>,
    /// By name, so that a member keeps its figures when it is opened again.
    meters: Mutex<BTreeMap<String, Arc<Meter>>>,
}

impl Tower {
    /// Builds nothing yet.
    pub fn new(plan: Plan, mut ground: Ground) -> Arc<Self> {
        let keys = Mutex::new(std::mem::take(&mut ground.keys));
        Arc::new(Self {
            ground,
            keys,
            keyring: Mutex::default(),
            plan: Mutex::new(plan),
            groups: Mutex::default(),
            meters: Mutex::default(),
        })
    }

    /// The keyring of a plan that [has one](Plan::has_keyring), while its top is in use.
    pub fn keyring(&self) -> Option<Arc<Keyring>> {
        self.keyring.lock().upgrade()
    }

    /// Opens all of it, and gives the top. A plan with a keyring can be opened only once.
    pub fn open(self: &Arc<Self>) -> Result<Arc<dyn Ply>> {
        let plan = self.plan.lock().clone();
        self.build(&plan, Above::default())
    }

    /// Readies the empty stores at and under the ply `name` for their first use.
    pub fn create(self: &Arc<Self>, name: &str) -> Result<()> {
        let (plan, above) = self.locate(name)?;
        plan.over.iter().try_for_each(|child| self.create(&child.name))?;
        if plan.has_group(above) {
            Group::create(Setup { background: false, ..self.setup_of(&plan, above) })?.settle()
        } else {
            Ok(())
        }
    }

    /// The group of the ply `name`, if it is in use. That of a store is the mirror that it has to itself.
    pub fn group(&self, name: &str) -> Option<Arc<Group>> {
        self.groups.lock().get(name)?.1.upgrade()
    }

    /// The groups in use, by the names of their plies, from the bottom up.
    pub fn groups(&self) -> Vec<(String, Arc<Group>)> {
        let mut groups: Vec<_> = self.groups.lock().clone().into_iter().collect();
        groups.sort_by_key(|(_, (level, _))| std::cmp::Reverse(*level));
        groups.into_iter().filter_map(|(name, (_, group))| Some((name, group.upgrade()?))).collect()
    }

    /// What has been measured of the ply `name`, with any unsaid group on top of it, if it is being measured.
    pub fn figures(&self, name: &str) -> Option<Figures> {
        Some(self.meter(self.plan.lock().find(name, Above::default())?.0)?.figures())
    }

    fn meter(&self, plan: &Plan) -> Option<Arc<Meter>> {
        let measured = self.ground.stats || matches!(plan.shape, Shape::Trace);
        measured.then(|| self.meters.lock().entry(plan.name.clone()).or_default().clone())
    }

    /// Brings every store that is there up to date. Goes on past one that fails, and returns the first error.
    pub fn catch_up(&self) -> Result<()> {
        self.groups().iter().map(|(_, group)| group.catch_up()).fold(Ok(()), Result::and)
    }

    /// Takes another plan, by which members are opened from now on, and returns the one before. Groups in use
    /// have to be told of the change. A store may be put under a new mirror, which then has that store's group.
    pub fn replan(&self, plan: Plan) -> Plan {
        fn rename(plan: &Plan, groups: &mut BTreeMap<String, (u8, Weak<Group>)>) {
            if let (Shape::Mirror, [first, ..]) = (&plan.shape, &plan.over[..])
                && let first = first.past_traces()
                && matches!(first.shape, Shape::Store(_))
                && let Some(group) =
                    groups.get(&first.name).filter(|(_, group)| group.strong_count() > 0).cloned()
            {
                groups.entry(plan.name.clone()).or_insert(group);
            }
            plan.over.iter().for_each(|child| rename(child, groups));
        }
        rename(&plan, &mut self.groups.lock());
        std::mem::replace(&mut self.plan.lock(), plan)
    }

    /// What the group of the ply `name` is made of, as [`Group::prefer`] needs it. Its members are those to
    /// give to [`Group::add`] and [`Group::replace`].
    pub fn setup(self: &Arc<Self>, name: &str) -> Result<Setup> {
        self.locate(name).map(|(plan, above)| self.setup_of(&plan, above))
    }

    fn locate(&self, name: &str) -> Result<(Plan, Above)> {
        let found = self.plan.lock().find(name, Above::default()).map(|(plan, above)| (plan.clone(), above));
        found.ok_or_else(|| Error::new(Errno::NOENT, format!("there is no ply named `{name}`")))
    }

    fn setup_of(self: &Arc<Self>, plan: &Plan, above: Above) -> Setup {
        let Ground { volume, access, background, .. } = &self.ground;
        let scheme = match plan.shape {
            Shape::Store(_) | Shape::Mirror | Shape::Trace => mirror::scheme(),
            Shape::Encrypt(_) => split::scheme(1),
            Shape::Coded(ref scheme) => scheme.clone(),
        };
        // Each goes by the plan of the moment, in which the child at an index may have become a mirror.
        let member = |(index, child): (usize, &Plan)| {
            let (tower, parent, name) = (self.clone(), plan.name.clone(), child.past_traces().name.clone());
            Member::new(name.clone(), move || {
                let (parent, above) = tower.locate(&parent)?;
                let child = match parent.shape {
                    Shape::Mirror => parent.over.iter().find(|child| child.past_traces().name == name),
                    _ => parent.over.get(index),
                };
                tower.build(child.ok_or(Errno::NOENT)?, parent.below(above))
            })
        };
        let members = match plan.shape {
            Shape::Store(_) | Shape::Encrypt(_) => {
                let (tower, name) = (self.clone(), plan.name.clone());
                vec![Member::new(&plan.name, move || {
                    tower.locate(&name).and_then(|(plan, above)| tower.bare(&plan, above))
                })]
            }
            _ => plan.over.iter().enumerate().map(member).collect(),
        };
        Setup {
            level: above.groups,
            access: *access,
            background: *background,
            ..Setup::new(scheme, members, *volume)
        }
    }

    fn build(self: &Arc<Self>, plan: &Plan, above: Above) -> Result<Arc<dyn Ply>> {
        let ply = self.unmeasured(plan, above)?;
        let Some(meter) = self.meter(plan) else { return Ok(ply) };
        let top = self.plan.lock();
        let upper = top.path(&plan.name).into_iter().flatten().skip(1).find_map(|upper| self.meter(upper));
        drop(top);
        Ok(trace::over(ply, meter, upper))
    }

    fn unmeasured(self: &Arc<Self>, plan: &Plan, above: Above) -> Result<Arc<dyn Ply>> {
        if !plan.has_group(above) {
            return self.bare(plan, above);
        }
        let group = Group::open(self.setup_of(plan, above))?;
        self.groups.lock().insert(plan.name.clone(), (above.groups, Arc::downgrade(&group)));
        Ok(group)
    }

    /// A ply that is no group, without any unsaid one on top of it.
    fn bare(self: &Arc<Self>, plan: &Plan, above: Above) -> Result<Arc<dyn Ply>> {
        match (&plan.shape, &plan.over[..]) {
            (Shape::Store(open), []) => open(self.ground.access),
            (Shape::Encrypt(options), [child]) => {
                let keyring = Keyring::new(self.build(child, plan.below(above))?, *options);
                keyring.expect(&self.ground.all_keys);
                let mut keys = self.keys.lock();
                keys.iter().for_each(|key| _ = keyring.add(key));
                if self.plan.lock().has_keyring() {
                    keys.clear();
                    *self.keyring.lock() = Arc::downgrade(&keyring);
                    return Ok(keyring);
                }
                if keys.len() != 1 || options.transparent {
                    return Err(Error::new(
                        Errno::INVAL,
                        "this stack takes exactly one key, and cannot be transparent",
                    ));
                }
                Ok(keyring)
            }
            (Shape::Trace, [child]) => self.build(child, above),
            _ => Err(Error::new(Errno::INVAL, format!("`{}` is over the wrong number of plies", plan.name))),
        }
    }
}
