//! Every stack, through the conformance suite.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use plyfs_core::{Access, Ply};
use plyfs_crypto::{CIPHERS, Key};
use plyfs_plies::{encrypt, folder};
use plyfs_testkit::{MemoryStore, conform};

fn folder(path: &Path) -> Arc<dyn Ply> {
    folder::open(path, Access::Write).unwrap()
}

fn encrypt(child: Arc<dyn Ply>, adjust: impl FnOnce(&mut encrypt::Options)) -> Arc<dyn Ply> {
    let mut options = encrypt::Options::default();
    adjust(&mut options);
    encrypt::over(child, &Key::filled(|key| key.fill(7)), options)
}

/// This also holds the reference tree to a real file system.
#[test]
fn folder_alone() {
    let store = tempfile::tempdir().unwrap();
    conform(|| folder(store.path()));
}

fn every_cipher_over_folder(names: bool) {
    for cipher in CIPHERS {
        println!("cipher: {}", cipher.name);
        let store = tempfile::tempdir().unwrap();
        conform(|| {
            encrypt(folder(store.path()), |options| (options.cipher, options.names) = (cipher, names))
        });
    }
}

#[test]
fn encrypt_over_folder() {
    every_cipher_over_folder(true);
}

#[test]
fn encrypt_with_plain_names_over_folder() {
    every_cipher_over_folder(false);
}

fn over_memory(settle_period: Duration) {
    let store = MemoryStore::default();
    conform(|| encrypt(Arc::new(store.clone()), |options| options.settle_period = settle_period));
}

#[test]
fn encrypt_over_memory_sealing_inline() {
    over_memory(Duration::ZERO);
}

/// The delay is so short that background sealing races with the calls that follow.
#[test]
fn encrypt_over_memory_sealing_in_the_background() {
    over_memory(Duration::from_micros(200));
}
