//! Builds a tree of plies from a plan.

mod build;
mod members;
mod plan;
mod tree;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, Ply, Result};
use plyfs_crypto::{Fingerprint, Key};

use self::build::Context;
use self::plan::Above;
pub use self::plan::{Plan, Shape};
pub use self::tree::{Beneath, Tree};
use crate::encrypt::Keyring;
use crate::mirror::{self, Mirror};
use crate::switch::Switch;
use crate::trace::{Figures, Meter, Probe};
use crate::v1::{self, Released};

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
    /// Whether anything may be written. A stack that has a [released](crate::v1) ply is opened for reading whatever
    /// this says, unless it is draining.
    pub access: Access,
    /// Whether a stack that has a released ply is opened to be emptied. That needs [`Access::Write`]. It then takes
    /// three changes, also through the encrypt plies and mirrors above that ply, and gives `EROFS` for any other:
    ///
    /// - `unlink` and `rmdir`, on every member that is there. After a kill the entry is whole or gone: such a tower
    ///   hides an entry that too few members have. **So it also hides one that too many have lost**, which any other
    ///   tower shows, with `EIO`. Only what is shown is removed, so the members may keep remains and their own files.
    /// - `punch_hole`, on a file opened for writing. It frees the whole stripes in the range, if the stores can. Even
    ///   after a kill the file opens, and has its length and all its bytes outside the range. **The range must not be
    ///   read again**: it may give zeros, `EIO` or, in a stack that does not encrypt, anything.
    ///
    /// They move times and counts of links as usual. A mirror above a released ply drains only its current members,
    /// and gives `EUCLEAN` if any has diverged.
    pub is_draining: bool,
    /// Whether mirrors and groups use threads.
    pub background: bool,
    /// Whether every ply is measured, and not only the traces.
    pub stats: bool,
    /// Authenticates what mirrors keep of their own. Until it is set, they write nothing.
    pub stack_key: Arc<OnceLock<Key>>,
    /// What this device has seen. A mirror whose stores at hand are older than that gives `ESTALE`.
    pub memory: Option<Arc<dyn mirror::Memory>>,
    /// Whether a mirror opens all the same.
    pub accepts_stale: bool,
    /// How many changes of a period a mirror syncs an exact record of, before its records cover whole folders.
    pub exact_records: usize,
    /// How long a mirror waits for a store that does not answer.
    pub patience: Duration,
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
            is_draining: false,
            background: true,
            stats: false,
            stack_key: Arc::default(),
            memory: None,
            accepts_stale: false,
            exact_records: mirror::EXACT_RECORDS,
            patience: Duration::from_secs(12),
        }
    }
}

/// A ply that has members, or may gain some.
#[derive(Clone)]
enum Built {
    Released(Weak<Released>),
    Mirror(Weak<Mirror>),
    Switch(Weak<Switch>),
}

/// A plan, and the plies that have been built from it and are still in use.
pub struct Tower {
    ground: Ground,
    is_released: bool,
    is_draining: AtomicBool,
    /// Kept only where members may have to be opened again under them. A keyring takes them over.
    keys: Mutex<Vec<Key>>,
    keyring: Mutex<Weak<Keyring>>,
    plan: Mutex<Plan>,
    /// By name, each with its level and what it was built with.
    built: Mutex<BTreeMap<String, (u8, Built, Context)>>,
    /// The member that is to lead each of these mirrors.
    preferred: Mutex<BTreeMap<String, String>>,
    /// How many conflict copies the mirrors made when they were opened, if there was anything to choose.
    conflicts: Mutex<Option<usize>>,
    /// By name, so that a member keeps its figures when it is opened again.
    meters: Mutex<BTreeMap<String, Arc<Meter>>>,
}

impl Tower {
    /// Builds nothing yet.
    pub fn new(plan: Plan, mut ground: Ground) -> Arc<Self> {
        let keys = Mutex::new(std::mem::take(&mut ground.keys));
        Arc::new(Self {
            is_released: plan.has_released(Above::default()),
            is_draining: ground.is_draining.into(),
            ground,
            keys,
            keyring: Mutex::default(),
            plan: Mutex::new(plan),
            built: Mutex::default(),
            preferred: Mutex::default(),
            conflicts: Mutex::default(),
            meters: Mutex::default(),
        })
    }

    fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed) && self.ground.access == Access::Write
    }

    /// What its stores are opened for.
    fn access(&self) -> Access {
        if self.is_released && !self.is_draining() { Access::Read } else { self.ground.access }
    }

    /// The keyring of a plan that [has one](Plan::has_keyring), while its top is in use.
    pub fn keyring(&self) -> Option<Arc<Keyring>> {
        self.keyring.lock().upgrade()
    }

    /// Opens all of it, and gives the top. A plan with a keyring can be opened only once.
    pub fn open(self: &Arc<Self>) -> Result<Arc<dyn Ply>> {
        let plan = self.plan.lock().clone();
        self.build(&plan, Above::default(), &Context::default())
    }

    /// Readies the empty stores at and under the ply `name` for their first use.
    pub fn create(self: &Arc<Self>, name: &str) -> Result<()> {
        let (plan, above) = self.locate(name)?;
        if self.is_released {
            return Err(v1::read_only());
        }
        self.create_at(&plan, above)
    }

    fn create_at(self: &Arc<Self>, plan: &Plan, above: Above) -> Result<()> {
        plan.over.iter().try_for_each(|child| self.create_at(child, plan.below(above)))?;
        let context = Context::default();
        match &plan.shape {
            Shape::Tree(tree) => tree.create(&self.beneath()),
            Shape::Mirror if plan.over.len() > 1 => {
                Mirror::create(&self.mirror_setup(plan, above, &context), self.mirror_members(plan, &context))
            }
            _ => Ok(()),
        }
    }

    /// What has been measured of the ply `name`, with any unsaid ply on top of it, if it is being measured.
    pub fn figures(&self, name: &str) -> Option<Figures> {
        Some(self.meter(self.plan.lock().find(name, Above::default())?.0)?.figures())
    }

    fn meter(&self, plan: &Plan) -> Option<Arc<Meter>> {
        let measured = self.ground.stats || matches!(plan.shape, Shape::Trace);
        measured.then(|| self.meters.lock().entry(plan.name.clone()).or_default().clone())
    }

    fn probe(&self, plan: &Plan) -> Option<Probe> {
        let (meter, top) = (self.meter(plan)?, self.plan.lock());
        let upper = top.path(&plan.name).into_iter().flatten().skip(1).find_map(|upper| self.meter(upper));
        Some(Probe::new(meter, upper))
    }

    /// Takes another plan, by which members are opened from now on, and returns the one before. Plies in use have to
    /// be told of the change. A store may be put under a new mirror, which then has that store's switch.
    pub fn replan(&self, plan: Plan) -> Plan {
        fn rename(plan: &Plan, built: &mut BTreeMap<String, (u8, Built, Context)>) {
            if let (Shape::Mirror, [first, ..]) = (&plan.shape, &plan.over[..])
                && let first = first.past_traces()
                && first.is_store()
                && let Some(own @ (_, Built::Switch(switch), _)) = built.get(&first.name)
                && switch.strong_count() > 0
            {
                let own = own.clone();
                built.entry(plan.name.clone()).or_insert(own);
            }
            plan.over.iter().for_each(|child| rename(child, built));
        }
        rename(&plan, &mut self.built.lock());
        std::mem::replace(&mut self.plan.lock(), plan)
    }

    fn locate(&self, name: &str) -> Result<(Plan, Above)> {
        let found = self.plan.lock().find(name, Above::default()).map(|(plan, above)| (plan.clone(), above));
        found.ok_or_else(|| Error::new(Errno::NOENT, format!("there is no ply named `{name}`")))
    }
}
