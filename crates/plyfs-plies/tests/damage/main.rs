//! Damage to what the encrypt ply stores: what reads give, what an inspection finds, and what a repair keeps.

mod content;
mod durable;
mod entries;
mod equal;
mod failures;
mod keyring;
mod sectors;

use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::time::Duration;

use plyfs_core::{Access, Finding, Inspect, Node, Ply, Severity, tree};
use plyfs_crypto::{Cipher, Key};
use plyfs_plies::encrypt;
use plyfs_testkit::{Machine, MemoryStore};

struct Volume {
    store: MemoryStore,
    options: encrypt::Options,
}

impl Volume {
    fn new(cipher: &'static Cipher, names: bool) -> Self {
        let mut options = encrypt::Options::default();
        (options.cipher, options.names, options.settle_period) = (cipher, names, Duration::ZERO);
        Self { store: MemoryStore::default(), options }
    }

    /// The top directory, with nothing remembered from earlier calls.
    fn top(&self) -> Arc<dyn Node> {
        encrypt::over(Arc::new(self.store.clone()), &Key::filled(|key| key.fill(7)), self.options).root()
    }

    fn store_top(&self) -> Arc<dyn Node> {
        self.store.root()
    }

    /// The entries of the quarantine, in a volume with plain names.
    fn quarantined(&self) -> Vec<Arc<dyn Node>> {
        let own = self.store.private(Access::Read);
        let quarantine = own.and_then(|own| tree::subdirectory(&*own, "quarantine", Access::Read));
        let Some(quarantine) = tree::optional(quarantine).unwrap() else { return Vec::new() };
        names(&*quarantine).iter().map(|name| entry(&*quarantine, name)).collect()
    }
}

/// The machine's first store under encryption, with plain names and no thread.
fn mount(machine: &Machine) -> Arc<dyn Ply> {
    let options = Volume::new(Cipher::standard(), false).options;
    encrypt::over(machine.stores().remove(0), &Key::filled(|key| key.fill(7)), options)
}

/// The first byte of a block, by docs/format.md.
fn start(block: usize) -> usize {
    (block * 4064).saturating_sub(48)
}

#[track_caller]
fn entry(directory: &dyn Node, name: impl AsRef<OsStr>) -> Arc<dyn Node> {
    directory.lookup(name.as_ref()).unwrap().node
}

fn names(directory: &dyn Node) -> Vec<OsString> {
    let mut names: Vec<_> = directory.list().unwrap().into_iter().map(|entry| entry.name).collect();
    names.sort();
    names
}

fn read(node: &dyn Node) -> plyfs_core::Result<Vec<u8>> {
    let file = node.open(Access::Read)?;
    let mut bytes = vec![0; file.len()? as usize];
    assert_eq!(file.read_at(0, &mut bytes)?, bytes.len());
    Ok(bytes)
}

fn inspect(node: &dyn Node, how: Inspect) -> Vec<Finding> {
    node.inspect(how, None).unwrap()
}

/// The damage among the findings, all of which a repair must have dealt with, and a look left alone.
#[track_caller]
fn damage(node: &dyn Node, how: Inspect) -> Vec<Finding> {
    let mut findings = inspect(node, how);
    findings.retain(|finding| finding.severity == Severity::Damage);
    assert!(
        findings.iter().all(|finding| finding.repair.is_some() == (how == Inspect::Repair)),
        "{findings:?}"
    );
    findings
}
