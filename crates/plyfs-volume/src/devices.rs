//! The devices that write to a volume's object stores.

use std::collections::BTreeMap;
use std::sync::Arc;

use plyfs_core::Access;
use plyfs_objects::{DeviceInfo, Objects};

use crate::grouping::Tree;
use crate::{Assembly, Error, ErrorKind, Result, Stack};

/// A device that has had a volume open for writing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Device {
    /// 16 hexadecimal digits.
    pub id: String,
    /// What it calls itself. Several may have one name.
    pub name: String,
    /// When it last wrote, by its own clock, in seconds since 1970.
    pub last_seen: i64,
    /// Whether it had the volume open then, and has not closed it since.
    pub is_mounted: bool,
    /// Whether the stores keep what it may still need.
    pub is_counted: bool,
    /// Whether it is the one that asks.
    pub is_this: bool,
}

impl From<DeviceInfo> for Device {
    fn from(info: DeviceInfo) -> Self {
        let DeviceInfo { id, name, last_seen, is_mounted, is_counted, is_this, .. } = info;
        Self { id: format!("{id:016x}"), name, last_seen: last_seen.seconds, is_mounted, is_counted, is_this }
    }
}

impl Stack {
    /// Fails unless it has an object store, since only those know devices.
    #[doc(hidden)]
    pub fn need_devices(&self) -> Result<()> {
        let hint = "only erasure codes, splits and volumes at a URL, such as packed:PATH, know their devices";
        self.has_objects().then_some(()).ok_or_else(|| Error::refused("the volume has no object store", hint))
    }
}

impl Assembly {
    /// The devices that the object stores in use know of, the most recently seen first.
    pub fn devices(&self) -> Result<Vec<Device>> {
        let mut devices: Vec<Device> = self.known_devices()?.into_values().collect();
        devices.sort_by_key(|device| std::cmp::Reverse(device.last_seen));
        Ok(devices)
    }

    /// Stops keeping room for the device with this id or name, until it writes again.
    pub fn forget_device(&self, word: &str) -> Result<Device> {
        if self.site.locks.access == Access::Read {
            let hint = "name the volume, or a mount of it that is writable";
            return Err(Error::refused("the volume is open read-only", hint));
        }
        let (id, device) = meant(self.known_devices()?, word)?;
        if device.is_this {
            let message = format!("`{word}` is this device, which cannot forget itself");
            return Err(Error::refused(message, "run this on another device"));
        }
        for (own, tree) in self.trees_in_use(&self.stack())? {
            if tree.devices().iter().any(|known| known.id == id) {
                tree.forget(id).map_err(|error| self.site.tree_failed(own, "write to", &error))?;
            }
        }
        Ok(Device { is_counted: false, ..device })
    }

    /// Fails if another device has the volume mounted. It would go on writing to the stores that it knows.
    pub(crate) fn refuse_other_writers(&self) -> Result<()> {
        if !self.stack().is_one_tree() {
            return Ok(());
        }
        let is_writing = |device: &Device| device.is_mounted && device.is_counted && !device.is_this;
        let Some(Device { id, name, .. }) = self.devices()?.into_iter().find(is_writing) else {
            return Ok(());
        };
        Err(Error::new(
            ErrorKind::InUse { process: None },
            format!(
                "the volume is mounted on {name} ({id}), which would go on writing to the stores as they were"
            ),
            "unmount it there; if that device is gone, run `plyfs device forget`",
        ))
    }

    fn trees_in_use<'a>(&self, stack: &'a Stack) -> Result<Vec<(Tree<'a>, Arc<Objects>)>> {
        stack.need_devices()?;
        let (lagging, trees) = (self.lagging(), stack.trees().into_iter());
        let current = trees.filter(|tree| !lagging.contains_key(&tree.head.name));
        let trees: Vec<_> =
            current.filter_map(|tree| Some((tree, self.site.trees.get(tree.name)?))).collect();
        if trees.is_empty() {
            let message = "none of the volume's object stores is in use";
            return Err(Error::new(ErrorKind::TooFewStores, message, "`plyfs status` says why"));
        }
        Ok(trees)
    }

    fn known_devices(&self) -> Result<BTreeMap<u64, Device>> {
        let mut all = Vec::new();
        for (own, tree) in self.trees_in_use(&self.stack())? {
            if let Err(error) = tree.refresh() {
                log::warn!(
                    "the devices are as they were last seen: {}",
                    self.site.tree_failed(own, "read", &error)
                );
            }
            all.extend(tree.devices().into_iter().map(|info| (info.id, Device::from(info))));
        }
        // Of what several stores say of one device, the last stays.
        all.sort_by_key(|(_, device)| (device.is_counted, device.last_seen));
        Ok(all.into_iter().collect())
    }
}

fn meant(devices: BTreeMap<u64, Device>, word: &str) -> Result<(u64, Device)> {
    let is_id = |device: &Device| device.id.eq_ignore_ascii_case(word);
    let has_id = devices.values().any(is_id);
    let is_meant = |(_, device): &(u64, Device)| if has_id { is_id(device) } else { device.name == word };
    let mut found: Vec<_> = devices.into_iter().filter(is_meant).collect();
    match found.len() {
        1 => Ok(found.remove(0)),
        0 => Err(Error::refused(
            format!("the volume has no device `{word}`"),
            "`plyfs device list` shows them",
        )),
        several => {
            let ids: Vec<_> = found.iter().map(|(_, device)| &*device.id).collect();
            let hint = format!("give one of their ids: {}", ids.join(", "));
            Err(Error::refused(format!("{several} devices are called `{word}`"), hint))
        }
    }
}
