//! The way from a passphrase to a volume, in a store that shows no list of its volumes.
//!
//! All share a *salt*. A passphrase stretched with it is the key of a [`Vault`], whose notes are that passphrase's
//! *pointer*. So a passphrase that opens nothing finds nothing, however many volumes there are.
//! `docs/volume-file.md` gives the bytes.

use std::sync::Arc;

use plyfs_core::tree::optional;
use plyfs_core::{Errno, Error, Result};
use plyfs_crypto::{Cost, Key};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::Vault;
use crate::store::{Area, Name, Put, Store, WHOLE};

/// The costs that a pointer may have, by their numbers in a receipt. No pointer can record its own.
const PROFILES: [Cost; 2] = [Cost::CHEAP, Cost::STANDARD];

/// Each name in a listing may be the provider's guess at a cheap pointer, so a longer one is not searched.
const MOST_LISTED: usize = 1_000_000;

const SALT_COPIES: u64 = 3;
const POINTER_COPIES: [u64; 2] = [0, 1];

type Salt = [u8; 16];

/// The copies of one salt. The cheap profile has a salt to itself, so that only stores of tests are searched for it.
struct Salts {
    vault: Vault,
    first: u64,
}

impl Salts {
    fn new(store: &Arc<dyn Store>, cost: Cost) -> Self {
        let vault = Vault::new(store.clone(), &Key::filled(|_| ()));
        Self { vault, first: if cost == Cost::CHEAP { SALT_COPIES } else { 0 } }
    }

    /// Each copy's number, and its salt or why it is damaged, if it is there.
    fn copies(&self) -> Result<Vec<(u64, Result<Option<Salt>>)>> {
        let salt = |body: Zeroizing<Vec<u8>>| {
            Salt::try_from(&body[..]).map_err(|_| Error::damage("the store's salt has been changed"))
        };
        let copy = |&number: &u64| match self.vault.note(number).and_then(|body| body.map(salt).transpose()) {
            // Anyone can seal a copy, so one of another format says no more than a broken one.
            Err(error) if !error.is_damage() && !error.is(Errno::PROTO) => Err(error),
            read => Ok((number, read)),
        };
        self.vault.at_once(&Vec::from_iter(self.first..self.first + SALT_COPIES), copy)
    }

    /// The salts that the copies hold: one, unless two first volumes raced in a store that cannot refuse a put.
    fn all(&self) -> Result<Vec<Salt>> {
        let (mut salts, mut failure) = (Vec::new(), None);
        for (_, copy) in self.copies()? {
            match copy {
                Ok(salt) => salts.extend(salt.filter(|salt| !salts.contains(salt))),
                Err(error) if error.is_damage() => {
                    failure = Some(Error::damage("every copy of the store's salt is damaged or lost"));
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| salts.is_empty()).map_or(Ok(salts), Err)
    }

    /// The store's salt, which is `fallback` if it has none. A whole copy is never overwritten.
    fn establish(&self, fallback: Salt) -> Result<Salt> {
        let copies = self.copies()?;
        let mut salt = copies.iter().find_map(|(_, copy)| copy.clone().ok().flatten());
        for (number, copy) in copies {
            let how = match copy {
                Ok(None) => Put::New,
                Err(error) if error.is_damage() => Put::Replace,
                _ => continue,
            };
            match self.vault.put_note(number, &salt.unwrap_or(fallback), how) {
                Err(error) if !error.is(Errno::EXIST) => return Err(error),
                // Of two who race, both go on with what the first copy holds.
                _ if salt.is_none() => salt = self.all()?.first().copied(),
                _ => {}
            }
        }
        salt.ok_or_else(|| Error::new(Errno::IO, "the store did not keep its salt"))
    }
}

/// One passphrase at one store.
pub struct Door<'a> {
    store: Arc<dyn Store>,
    passphrase: &'a [u8],
    stretched: Vec<(Cost, Salt, Arc<Vault>)>,
}

/// What a passphrase leads to.
pub struct Pointer {
    /// What was given to [`Door::point`].
    pub body: Zeroizing<Vec<u8>>,
    name: Name,
}

impl<'a> Door<'a> {
    /// Reads nothing yet.
    pub fn new(store: Arc<dyn Store>, passphrase: &'a [u8]) -> Self {
        Self { store, passphrase, stretched: Vec::new() }
    }

    fn vault(&mut self, cost: Cost, salt: Salt) -> Result<Arc<Vault>> {
        if let Some((.., vault)) = self.stretched.iter().find(|known| (known.0, known.1) == (cost, salt)) {
            return Ok(vault.clone());
        }
        let key = cost.stretch(self.passphrase, &salt).map_err(|_| {
            let memory = cost.parameters()[0] >> 10;
            Error::new(Errno::NOMEM, format!("the passphrase needs {memory} MiB of memory"))
        })?;
        let vault = Arc::new(Vault::new(self.store.clone(), &key));
        self.stretched.push((cost, salt, vault.clone()));
        Ok(vault)
    }

    /// The passphrase's pointer, if it has one. Damage is an error only if it may hide one.
    pub fn find(&mut self) -> Result<Option<Pointer>> {
        let mut damage = None;
        // The cheap cost comes last, so that a provider who plants its salt learns nothing from a sound mount.
        for cost in PROFILES.into_iter().rev() {
            match self.find_under(cost) {
                Ok(None) => {}
                Err(error) if error.is_damage() => damage = Some(error),
                found => return found,
            }
        }
        damage.map_or(Ok(None), Err)
    }

    fn find_under(&mut self, cost: Cost) -> Result<Option<Pointer>> {
        let (salts, mut outcome) = (Salts::new(&self.store, cost).all()?, Ok(None));
        // Asking for a name would put a cheap hash of the passphrase in the provider's log.
        let listed = match cost == Cost::CHEAP && !salts.is_empty() {
            true => Some(self.store.list()?),
            false => None,
        };
        if listed.as_ref().is_some_and(|all| all.len() > MOST_LISTED) {
            log::warn!("no cheap passphrase is tried in a store of more than {MOST_LISTED} objects");
            return Ok(None);
        }
        for salt in salts {
            let vault = self.vault(cost, salt)?;
            let may_be = |copy: &u64| listed.as_ref().is_none_or(|all| all.contains(&vault.note_name(*copy)));
            for copy in POINTER_COPIES.into_iter().filter(may_be) {
                match vault.note(copy) {
                    Ok(Some(body)) => return Ok(Some(Pointer { body, name: vault.note_name(0) })),
                    Ok(None) => {}
                    Err(error) if error.is_damage() => outcome = Err(error),
                    Err(error) => return Err(error),
                }
            }
        }
        outcome
    }

    /// Stores the passphrase's pointer. A store that has lost its salt gets that of `earlier` back, and with it the
    /// pointers of all its other volumes.
    pub fn point(&mut self, cost: Cost, body: &[u8], how: Put, earlier: &[Receipt]) -> Result<Receipt> {
        let profile = PROFILES.iter().position(|profile| *profile == cost).ok_or_else(|| {
            Error::new(Errno::INVAL, "an object store takes only the standard cost, or the cheap one")
        })?;
        let salts = Salts::new(&self.store, cost);
        let fallback = match earlier.iter().find(|receipt| receipt.cost() == cost) {
            Some(receipt) => receipt.salt,
            // A new salt would bury the volumes that could still put the old one back.
            None => salts.all().map(|_| rand::random())?,
        };
        let salt = salts.establish(fallback)?;
        let vault = self.vault(cost, salt)?;
        let mut copies = [(Name([0; 32], Area::Flat), [0; 32]); 2];
        for (copy, entry) in POINTER_COPIES.into_iter().zip(&mut copies) {
            vault.put_note(copy, body, if copy == 0 { how } else { Put::Replace })?;
            let name = vault.note_name(copy);
            *entry = (name, Sha256::digest(self.store.get(&name, WHOLE)?).into());
        }
        Ok(Receipt { profile: profile as u8, salt, copies })
    }
}

/// What lets a volume check and delete one of its pointers without the passphrase.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Receipt {
    profile: u8,
    salt: Salt,
    /// Each one's name, and the hash of its object.
    copies: [(Name, [u8; 32]); 2],
}

impl Receipt {
    /// Its bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let [(first, first_hash), (second, second_hash)] = &self.copies;
        [&[self.profile][..], &self.salt, &first.0, first_hash, &second.0, second_hash].concat()
    }

    /// Reads one.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[profile, salt @ ..], rest) = bytes.split_first_chunk::<17>()?;
        let (&[first, first_hash, second, second_hash], []) = rest.as_chunks::<32>() else { return None };
        let copies = [(Name(first, Area::Flat), first_hash), (Name(second, Area::Flat), second_hash)];
        (usize::from(profile) < PROFILES.len()).then_some(Self { profile, salt, copies })
    }

    fn cost(&self) -> Cost {
        PROFILES[usize::from(self.profile)]
    }

    /// Whether it is for that pointer.
    pub fn is_for(&self, pointer: &Pointer) -> bool {
        self.copies[0].0 == pointer.name
    }

    /// Whether the other's pointer has taken the place of this one's.
    pub fn has_name_of(&self, other: &Self) -> bool {
        self.copies[0].0 == other.copies[0].0
    }

    /// The copies that are as they were stored.
    fn intact(&self, store: &dyn Store) -> Result<Vec<Name>> {
        let mut intact = Vec::new();
        for (name, hash) in self.copies {
            let object = match store.get(&name, WHOLE) {
                Err(error) if error.is_damage() => None,
                read => optional(read)?,
            };
            intact.extend(object.filter(|object| Sha256::digest(object)[..] == hash).map(|_| name));
        }
        Ok(intact)
    }

    /// Whether every copy of the pointer and of the salt is whole.
    pub fn is_sound(&self, store: &Arc<dyn Store>) -> Result<bool> {
        let salts: Vec<_> = Salts::new(store, self.cost()).copies()?;
        let salts: Option<Vec<Salt>> = salts.into_iter().map(|(_, copy)| copy.ok().flatten()).collect();
        Ok(salts.is_some_and(|salts| salts.contains(&self.salt)) && self.intact(&**store)?.len() == 2)
    }

    /// Writes the lost and damaged copies of the salt again.
    pub fn mend_salt(&self, store: &Arc<dyn Store>) -> Result<()> {
        Salts::new(store, self.cost()).establish(self.salt).map(drop)
    }

    /// Deletes the pointer. What has taken its name since is left: that may be another volume's.
    pub fn withdraw(&self, store: &dyn Store) -> Result<()> {
        self.intact(store)?.iter().try_for_each(|name| store.delete(name))
    }
}

impl Vault {
    /// The numbers of its notes, from a listing of the whole store.
    pub fn note_numbers(&self) -> Result<Vec<u64>> {
        let number = |name: &Name| {
            let number = u128::from_be_bytes(self.keys.label(&name.0)?) as u64;
            (self.note_name(number) == *name).then_some(number)
        };
        Ok(self.store.list()?.iter().filter_map(number).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::ops::Range;

    use parking_lot::Mutex;
    use plyfs_core::Space;

    use super::*;
    use crate::store::{Memory, Reach};

    fn point(store: &Arc<dyn Store>, passphrase: &str) -> Receipt {
        let mut door = Door::new(store.clone(), passphrase.as_bytes());
        door.point(Cost::CHEAP, passphrase.as_bytes(), Put::New, &[]).unwrap()
    }

    fn opens(store: &Arc<dyn Store>, passphrase: &str) -> bool {
        let found = Door::new(store.clone(), passphrase.as_bytes()).find().unwrap();
        found.is_some_and(|pointer| *pointer.body == passphrase.as_bytes())
    }

    #[test]
    fn any_one_object_may_be_lost_or_damaged() {
        let whole = Arc::new(Memory::default());
        let receipt = point(&(whole.clone() as _), "one");
        assert!(Receipt::from_bytes(&receipt.to_bytes()) == Some(receipt));
        for (name, lost) in whole.list().unwrap().into_iter().flat_map(|name| [(name, true), (name, false)]) {
            let store: Arc<dyn Store> = Arc::new((*whole).clone());
            if lost { store.delete(&name) } else { store.put(&name, &[7; 4096], Put::Replace) }.unwrap();
            assert!(opens(&store, "one") && !opens(&store, "two") && !receipt.is_sound(&store).unwrap());
            let again =
                Door::new(store.clone(), b"one").point(Cost::CHEAP, b"one", Put::Replace, &[]).unwrap();
            assert!(again.is_sound(&store).unwrap() && again.salt == receipt.salt);
        }
    }

    #[test]
    fn one_volume_brings_back_the_salt_of_all() {
        let store: Arc<dyn Store> = Arc::new(Memory::default());
        let (receipt, _, salts) =
            (point(&store, "one"), point(&store, "two"), Salts::new(&store, Cost::CHEAP));
        for (number, _) in salts.copies().unwrap() {
            store.put(&salts.vault.note_name(number), &[0; 4096], Put::Replace).unwrap();
        }
        assert!(Door::new(store.clone(), b"two").find().is_err_and(|error| error.is_damage()));
        assert!(Door::new(store.clone(), b"new").point(Cost::CHEAP, b"", Put::New, &[]).is_err());
        receipt.mend_salt(&store).unwrap();
        assert!(opens(&store, "one") && opens(&store, "two"));
    }

    #[test]
    fn racing_first_volumes_share_one_salt() {
        for _ in 0..20 {
            let store: &Arc<dyn Store> = &(Arc::new(Memory::default()) as _);
            let names = ["a", "b", "c", "d"];
            std::thread::scope(|scope| names.map(|name| scope.spawn(move || point(store, name))).len());
            assert_eq!(Salts::new(store, Cost::CHEAP).all().unwrap().len(), 1);
            assert!(names.iter().all(|name| opens(store, name)));
        }
    }

    #[test]
    fn a_stale_receipt_spares_the_next_pointer_of_that_name() {
        let store: Arc<dyn Store> = Arc::new(Memory::default());
        let receipt = point(&store, "one");
        receipt.withdraw(&*store).unwrap();
        assert!(!opens(&store, "one"));
        point(&store, "one");
        receipt.withdraw(&*store).unwrap();
        assert!(opens(&store, "one"));
    }

    /// Notes the names that are asked for, and pads its listing with so many others.
    #[derive(Default)]
    struct Logged(Memory, Mutex<BTreeSet<Name>>, usize);

    impl Store for Logged {
        fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
            self.0.put(name, bytes, how)
        }

        fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
            self.1.lock().insert(*name);
            self.0.get(name, range)
        }

        fn delete(&self, name: &Name) -> Result<()> {
            self.0.delete(name)
        }

        fn list(&self) -> Result<Vec<Name>> {
            Ok([self.0.list()?, vec![Name([0; 32], Area::Flat); self.2]].concat())
        }

        fn space(&self) -> Option<Space> {
            None
        }

        fn reach(&self) -> Reach {
            Reach::Ranges
        }
    }

    #[test]
    fn the_store_never_hears_a_cheap_hash_of_another_passphrase() {
        let logged = Arc::new(Logged::default());
        let store: Arc<dyn Store> = logged.clone();
        point(&store, "one");
        let asked = |passphrase| {
            logged.1.lock().clear();
            assert!(!opens(&store, passphrase));
            logged.1.lock().clone()
        };
        assert_eq!(asked("two"), asked("three"));
    }

    #[test]
    fn a_provider_cannot_try_guesses_at_the_cheap_cost() {
        for (padding, cost) in [(MOST_LISTED, None), (0, Some(Cost::STANDARD))] {
            let logged = Arc::new(Logged(Memory::default(), Mutex::default(), padding));
            let store: Arc<dyn Store> = logged.clone();
            let (guess, mut door) = (point(&store, "one"), Door::new(store, b"one"));
            if let Some(cost) = cost {
                door.point(cost, b"real", Put::New, &[]).unwrap();
            }
            logged.1.lock().clear();
            assert_eq!(door.find().unwrap().is_some(), cost.is_some());
            assert!(guess.copies.iter().all(|(name, _)| !logged.1.lock().contains(name)));
        }
    }
}
