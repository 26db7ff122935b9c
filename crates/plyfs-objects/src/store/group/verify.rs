//! Telling whether decoded bytes are the object that the tree has stored.

use std::sync::OnceLock;

use plyfs_core::PAGE;
use plyfs_crypto::{CIPHERS, Cipher, Key, ObjectKeys};

use crate::store::{Area, Name, Role};
use crate::vault::{self, Label};

/// One object of the tree, which each member knows by another name.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Object {
    pub label: [u8; 16],
    pub area: Area,
}

impl Object {
    pub fn parse(self) -> Option<Label> {
        Label::of_tree(self.label, self.area)
    }

    pub fn role(self) -> Option<Role> {
        self.parse()?.role()
    }
}

pub struct Verifier {
    keys: ObjectKeys,
    /// That of packs, once one has opened.
    cipher: OnceLock<&'static Cipher>,
}

impl Verifier {
    pub fn new(key: &Key) -> Self {
        Self { keys: ObjectKeys::new(key), cipher: OnceLock::new() }
    }

    /// `None` if it is not the tree's.
    pub fn object(&self, name: &Name) -> Option<Object> {
        Some(Object { label: self.keys.label(&name.0)?, area: name.1 })
    }

    pub fn name(&self, object: Object) -> Name {
        Name(self.keys.name(&object.label), object.area)
    }

    /// For any object but a pack.
    pub fn is_whole(&self, name: &Name, bytes: &[u8]) -> bool {
        vault::unseal(&self.keys, name, &mut zeroize::Zeroizing::new(bytes.to_vec())).is_some()
    }

    /// Tests a frame of the pack `name`, given its index.
    pub fn frames(&self, name: &Name) -> impl Fn(usize, &[u8]) -> bool + use<'_> {
        let is_possible = |it: &&Cipher| self.cipher.get().map_or(!it.deterministic, |known| known == it);
        let ciphers = CIPHERS.iter().copied().filter(is_possible);
        let ciphers: Vec<_> = ciphers.map(|it| (it, self.keys.cipher_of(it, &name.0))).collect();
        move |index, frame| {
            let Ok(frame) = <[u8; PAGE]>::try_from(frame) else { return false };
            let opener = ciphers.iter().find(|(_, keyed)| keyed.open(index as u64, &mut { frame }));
            opener.inspect(|(cipher, _)| _ = self.cipher.set(cipher)).is_some()
        }
    }
}
