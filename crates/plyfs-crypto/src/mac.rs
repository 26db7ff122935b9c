//! HMAC-SHA256 under a derived key.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::Key;
use crate::memory::scrubbed;

impl Key {
    /// The MAC of `message` under this key's subkey for `purpose`.
    pub fn mac(&self, purpose: &str, message: &[u8]) -> [u8; 32] {
        scrubbed(|| self.hmac(purpose, message).finalize().into_bytes().into())
    }

    /// The MAC of `parts`, joined, under this key itself. It must be a [subkey](Self::subkey) with no other use.
    pub fn tag(&self, parts: &[&[u8]]) -> [u8; 32] {
        scrubbed(|| {
            let hmac = Hmac::<Sha256>::new_from_slice(self.expose()).expect("HMAC takes any key");
            parts.iter().fold(hmac, Mac::chain_update).finalize().into_bytes().into()
        })
    }

    /// Whether `mac` is what [`mac`](Self::mac) gives, compared in constant time.
    pub fn verifies(&self, purpose: &str, message: &[u8], mac: &[u8; 32]) -> bool {
        scrubbed(|| self.hmac(purpose, message).verify_slice(mac).is_ok())
    }

    fn hmac(&self, purpose: &str, message: &[u8]) -> Hmac<Sha256> {
        let hmac = Hmac::new_from_slice(self.subkey(purpose).expose()).expect("HMAC takes any key");
        Mac::chain_update(hmac, message)
    }
}
