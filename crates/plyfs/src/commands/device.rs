//! `plyfs device`.

use std::path::PathBuf;

use plyfs_volume::{Access, Sharing};
use serde_json::json;

use crate::control::{Reply, Request};
use crate::failure::Result;
use crate::mounts::{self, Mounted};
use crate::offline::stored;
use crate::opening::{OpenArgs, Opening, reach, unlock};
use crate::output::{date, escape, note, print, print_json};
use crate::report::DeviceReport;

#[derive(clap::Subcommand)]
pub enum Device {
    /// Show which devices have written to a volume, and when
    List {
        #[command(flatten)]
        on: Target,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop keeping room for a device that is gone
    Forget {
        #[command(flatten)]
        on: Target,
        /// The device, by its id or name in `device list`
        device: String,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The URL of a store, the folder that holds plyfs.toml, or where the volume is mounted
    volume: PathBuf,
    #[command(flatten)]
    secret: OpenArgs,
}

impl Device {
    pub fn run(self) -> Result {
        match self {
            Self::List { on, json: true } => print_json(&json!({ "devices": on.devices(None)? })),
            Self::List { on, json: false } => print(&lines(&on.devices(None)?)),
            Self::Forget { on, device } => {
                for DeviceReport { id, name, .. } in on.devices(Some(device))? {
                    note(format!("forgot {name} ({id}); it counts again if it writes again"));
                }
                Ok(())
            }
        }
    }
}

impl Target {
    /// All the devices, or the one that this forgets.
    fn devices(&self, forget: Option<String>) -> Result<Vec<DeviceReport>> {
        if let Some(mounted) = mounts::clear_dead(&self.volume)? {
            return by_daemon(&mounted, forget);
        }
        let (access, sharing) = if forget.is_some() {
            (Access::Write, Sharing::Alone)
        } else {
            (Access::Read, Sharing::WithReaders)
        };
        match Opening::try_begin(&self.volume, &self.secret, access, sharing)? {
            Ok(opening) => {
                opening.volume.stack().need_devices()?;
                let (_, ply) = opening.unlock(&self.secret)?;
                let devices = DeviceReport::of(&ply, forget.as_deref())?;
                stored(ply.close()).map(|()| devices)
            }
            Err(mounted) => {
                let volume = reach(&self.volume, &self.secret)?;
                volume.stack().need_devices()?;
                unlock(&volume, &self.secret)?;
                by_daemon(&mounted, forget)
            }
        }
    }
}

fn by_daemon(mounted: &Mounted, forget: Option<String>) -> Result<Vec<DeviceReport>> {
    let verb = "reach the volume's devices";
    match mounted.ask(&Request::Devices { forget }, verb)? {
        Reply::Devices { devices } => Ok(devices),
        _ => Err(mounted.in_the_way(verb)),
    }
}

fn lines(devices: &[DeviceReport]) -> String {
    let width = devices.iter().map(|device| escape(&device.name).chars().count()).max().unwrap_or(0);
    let line = |device: &DeviceReport| {
        let states = [
            (device.this_device, "this device"),
            (device.mounted, "mounted"),
            (!device.counted, "not counted"),
        ];
        let states: Vec<_> = states.into_iter().filter_map(|(holds, state)| holds.then_some(state)).collect();
        let (name, seen) = (escape(&device.name), date(device.last_seen));
        format!("{}  {name:width$}  {seen}  {}", device.id, states.join(", ")).trim_end().to_owned() + "\n"
    };
    devices.iter().map(line).collect()
}
