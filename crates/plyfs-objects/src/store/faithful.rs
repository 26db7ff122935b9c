//! Tries a store before a volume is entrusted to it.

use plyfs_core::{Errno, Error, Result};

use super::{Area, Name, Put, Store, WHOLE};
use crate::SIZES;
use crate::chaff::noise;

/// Stores a random object, reads it back and deletes it. Fails if it came back changed.
pub fn check_faithful(store: &dyn Store) -> Result<()> {
    // The largest, since a service may scale down or refuse only large pictures.
    let object = noise(SIZES[SIZES.len() - 1])?;
    let name = Name(rand::random(), Area::Flat);
    store.put(&name, &object, Put::New)?;
    let read = store.get(&name, WHOLE);
    let deleted = store.delete(&name);
    let message = match read {
        Ok(read) if read == object => return deleted,
        Err(error) if error.is(Errno::NOENT) => "the store accepted a test object and then did not have it",
        Err(error) if !error.is_damage() => return Err(error),
        _ => {
            "the store changed a test object, as one does that re-encodes pictures, so it cannot hold a volume"
        }
    };
    Err(Error::new(Errno::IO, message))
}
