//! What befalls the members of a group.

use std::sync::atomic::Ordering::Relaxed;

use plyfs_core::{Access, Inspect, Ply};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::{Setting, Verdict, World};
use crate::rig::options;

impl World {
    pub(super) fn trouble_members(&mut self, index: usize, kind: u32) -> Verdict {
        let Some(rack) = &self.machines[index].rack else { return Ok(()) };
        match (self.setting, kind) {
            (_, 5) => return self.heal_members(),
            // It may fail for want of members, or of room.
            (_, 6) => self.machines[index].mount.iter().for_each(|(ply, _)| _ = ply.resync()),
            (Setting::Apart(_), _) => {
                let odds = [0.0, 0.2, 0.5][self.dice.random_range(0..3)];
                rack.unplug(&Vec::from_iter((0..rack.plugs.len()).filter(|_| self.dice.random_bool(odds))));
                self.victim = Some(0);
            }
            _ => {
                self.victim = self.victim.or(rack.spare().choose(&mut self.dice).copied());
                let Some(victim) = self.victim else { return Ok(()) };
                match kind {
                    7 => rack.rot(victim, &mut self.dice, 3),
                    8 => rack.plugs[victim].is_full.store(self.dice.random(), Relaxed),
                    _ => rack.plugs[victim].is_out.store(self.dice.random(), Relaxed),
                }
            }
        }
        Ok(())
    }

    /// Ends the members' troubles, and has one device repair them.
    pub(super) fn heal_members(&mut self) -> Verdict {
        if self.machines[0].rack.is_none() {
            return Ok(());
        }
        for machine in &self.machines {
            machine.line.switches.lock().fuse = None;
            for plug in machine.rack.iter().flat_map(|rack| &rack.plugs) {
                plug.is_out.store(false, Relaxed);
                plug.is_full.store(false, Relaxed);
            }
        }
        self.victim = None;
        for index in 0..self.machines.len() {
            if self.machines[index].mount.is_none() {
                self.mount(index)?;
            }
            let (ply, _) = self.machines[index].mount.as_ref().unwrap();
            ply.resync().map_err(|error| format!("a resync has failed: {error}"))?;
        }
        let (ply, _) = self.machines[0].mount.as_ref().unwrap();
        let findings = ply
            .root()
            .inspect(Inspect::Repair, None)
            .map_err(|error| format!("a repair has failed: {error}"))?;
        findings
            .iter()
            .find(|it| it.repair.is_none())
            .map_or(Ok(()), |it| Err(format!("{} stays", it.problem)))
    }

    /// In the end no member may be behind.
    pub(super) fn judge_members(&self) -> Verdict {
        let Some(rack) = &self.machines[0].rack else { return Ok(()) };
        let mount = rack.try_open(options(Access::Read)).map_err(|error| error.to_string())?;
        if mount.is_current() { Ok(()) } else { Err(format!("the members are {:?}", mount.conditions())) }
    }
}
