//! How the crash and merge suites open and tend a stack that has several stores.

use std::sync::Arc;

use plyfs_core::{Access, Ply, Result};

use crate::{Device, Machine, Ports};

/// What a stack is opened with.
#[derive(Clone)]
pub struct Start {
    /// Its stores.
    pub stores: Ports,
    /// The memory of the device that opens it.
    pub device: Device,
    /// Whether the stores are empty, and the stack is to be made. That meets no fault.
    pub new: bool,
    /// Whether it may write.
    pub access: Access,
    /// Whether it is to open though the device has seen more than the stores at hand hold.
    pub accepts_stale: bool,
    /// How many changes of a period a mirror is to record durably one by one, unless as many as by default.
    pub exact_records: Option<usize>,
}

impl Start {
    pub(super) fn new(machine: &Machine, seed: u64) -> Self {
        Self {
            stores: machine.ports(),
            device: machine.device(0),
            new: false,
            access: Access::Write,
            accepts_stale: false,
            exact_records: exact_records(seed),
        }
    }
}

pub(super) fn exact_records(seed: u64) -> Option<usize> {
    [None, Some(usize::MAX), Some(0)][(seed % 3) as usize]
}

/// An open stack. It must do nothing in the background.
pub trait Stack {
    /// Its top ply.
    fn top(&self) -> &dyn Ply;

    /// Takes back the stores that have returned, and brings all up to date.
    fn resync(&self) -> Result<()>;

    /// Describes each member that is not current.
    fn behind(&self) -> Vec<String>;
}

impl Stack for Arc<dyn Ply> {
    fn top(&self) -> &dyn Ply {
        &**self
    }

    fn resync(&self) -> Result<()> {
        Ok(())
    }

    fn behind(&self) -> Vec<String> {
        Vec::new()
    }
}

pub(super) type Build<'a> = &'a dyn Fn(Start) -> Result<Box<dyn Stack>>;
