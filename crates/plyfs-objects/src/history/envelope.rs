//! How a commit or a checkpoint is cut into objects: a header, and bytes that follow it or lie in parts of their own.

use plyfs_core::{Errno, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{decode, encode};
use crate::store::Area;
use crate::vault::{Entry, Label, Vault};

/// More bytes than this lie in parts.
pub const INLINE: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
enum Payload {
    Inline(Vec<u8>),
    Parts(u16),
}

/// A commit or a checkpoint that is ready to be stored.
pub struct Envelope {
    pub writer: u64,
    pub number: u32,
    /// The body of part 0.
    pub front: Vec<u8>,
    rest: Vec<u8>,
    /// The length of a full part.
    part: usize,
}

impl Envelope {
    pub fn new(
        vault: &Vault,
        (writer, number): (u64, u32),
        header: &impl Serialize,
        bytes: Vec<u8>,
    ) -> Result<Self> {
        let parts = bytes.len().div_ceil(vault.longest_body()).try_into().map_err(|_| Errno::FBIG)?;
        let (payload, rest) = match bytes.len() {
            0..=INLINE => (Payload::Inline(bytes), Vec::new()),
            _ => (Payload::Parts(parts), bytes),
        };
        Ok(Self { writer, number, front: encode(&(header, payload)), rest, part: vault.longest_body() })
    }

    pub fn hash(&self) -> [u8; 32] {
        Sha256::digest(&self.front).into()
    }

    pub fn len(&self) -> usize {
        self.front.len() + self.rest.len()
    }

    /// Puts part 0 last, so that it never names a part that is not stored.
    pub fn store(&self, slot: u8, mut put: impl FnMut(Entry, &[u8]) -> Result<()>) -> Result<()> {
        let entry = |part| Entry { writer: self.writer, number: self.number, slot, part };
        (1..=u16::MAX)
            .zip(self.rest.chunks(self.part))
            .try_for_each(|(part, body)| put(entry(part), body))?;
        put(entry(0), &self.front)
    }
}

/// Part 0, as it has been read.
pub struct Front<H> {
    pub header: H,
    pub hash: [u8; 32],
    entry: Entry,
    payload: Payload,
}

impl<H: DeserializeOwned> Front<H> {
    pub fn read(vault: &Vault, area: Area, entry: Entry) -> Result<Option<Self>> {
        let Some(body) = vault.get(Label::Log(area, entry))? else { return Ok(None) };
        let (header, payload) = decode(&body)?;
        Ok(Some(Self { header, hash: Sha256::digest(&*body).into(), entry, payload }))
    }

    /// `None` if a part is missing.
    pub fn bytes(&mut self, vault: &Vault, area: Area) -> Result<Option<Vec<u8>>> {
        let parts = match &mut self.payload {
            Payload::Inline(bytes) => return Ok(Some(std::mem::take(bytes))),
            Payload::Parts(parts) => *parts,
        };
        let mut bytes = Vec::new();
        for part in 1..=parts {
            let Some(body) = vault.get(Label::Log(area, Entry { part, ..self.entry }))? else {
                return Ok(None);
            };
            bytes.extend_from_slice(&body);
        }
        Ok(Some(bytes))
    }
}
