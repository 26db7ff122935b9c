//! The kernel engine: a folder that Linux's fscrypt encrypts in place, with no daemon.
//!
//! Nothing in a locked folder can be read, so the volume file lies beside it. All else about keys and slots is as in
//! any volume. The stack is the one ply `fscrypt`, so the MAC covers the engine.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use plyfs_crypto::{Cost, Key};
use plyfs_fscrypt::{Identifier, Policy, Presence};
use rustix::fs;
use rustix::io::Errno;

use crate::document::Document;
use crate::fields::Fields;
use crate::home::{Home, open_folder};
use crate::keys::FSCRYPT;
use crate::slot::{Slot, random_key};
use crate::{Error, ErrorKind, RecoveryKey, Result, Secret, Stack, Unlocked, Volume};

/// How far the folders of a kernel volume can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Lock {
    /// Not at all.
    Locked,
    /// The keys are gone, but files that were in use then can still be read.
    Partly,
    /// The kernel has the key.
    Unlocked,
}

impl Home {
    /// The home of the volume that the user means by `path`, of either engine.
    pub(crate) fn find(path: &Path) -> Result<Self> {
        if let Some(url) = crate::parse_url(path)? {
            let hint = "name a folder; one whose name looks like a URL needs ./ in front";
            return Err(Error::refused(format!("this takes a folder, but {url} is an object store"), hint));
        }
        let inside = Self::open(path)?;
        // Only a folder with a volume beside it is asked for a policy, since a FUSE store may not expect that.
        let is_meant = |beside: &Self| match beside.is_alive().then(|| beside.policy()) {
            None => false,
            Some(Ok(Policy::Key(_))) if beside.has_file() => true,
            Some(Ok(Policy::Key(_))) => !inside.is_alive(),
            Some(_) => beside.has_file() && !inside.is_alive(),
        };
        Ok(inside.beside().ok().filter(is_meant).unwrap_or(inside))
    }

    /// The home that this folder has as a kernel volume.
    fn beside(&self) -> Result<Self> {
        let name = self.path.file_name().ok_or_else(|| top_of_disk(&self.path))?;
        let folder = open_folder(&self.folder, "..");
        let folder = folder.map_err(|errno| Error::system("open the folder around", &self.path, errno))?;
        Ok(Self::new(folder, self.path.clone(), Some(name.to_owned())))
    }

    /// The same, if the kernel encrypts this folder under `key` and it is not inside a folder that it does.
    pub(crate) fn beside_for(&self, key: &Key) -> Option<Self> {
        let beside = self.kernel.is_none().then(|| self.beside().ok())??;
        beside.is_under(key).then_some(beside)
    }

    pub(crate) fn is_under(&self, key: &Key) -> bool {
        let wanted = Policy::Key(key.fscrypt_identifier());
        self.policy().ok() == Some(wanted) && plyfs_fscrypt::policy(self.folder.as_fd()) != Ok(wanted)
    }

    /// It must not stay open, or it could never be locked.
    fn encrypted_folder(&self) -> Result<OwnedFd> {
        let name = self.kernel.as_ref().ok_or_else(|| not_kernel(&self.path))?;
        let folder =
            open_folder(&self.folder, name).map_err(|errno| Error::system("open", &self.path, errno))?;
        // Keys are given to the file system of the folder around it.
        match fs::fstat(&folder).ok().map(|stat| stat.st_dev) == self.identity().map(|(device, _)| device) {
            true => Ok(folder),
            false => Err(top_of_disk(&self.path)),
        }
    }

    fn policy(&self) -> Result<Policy> {
        plyfs_fscrypt::policy(self.encrypted_folder()?.as_fd())
            .map_err(|errno| self.explain("encrypt", errno))
    }

    fn identifier(&self) -> Result<Identifier> {
        let what = match self.policy()? {
            Policy::Key(identifier) => return Ok(identifier),
            Policy::None => "is not encrypted: it may be a copy, or have been replaced",
            Policy::Foreign => "is encrypted, but not as plyfs does it",
        };
        let hint =
            "keep nothing secret there; put the original folder back, or make a new one with `plyfs init`";
        Err(Error::refused(format!("{} {what}", self.path.display()), hint))
    }

    fn add_key(&self, key: &Key) -> Result<()> {
        key.with_fscrypt_master(|master| plyfs_fscrypt::add_key(self.folder.as_fd(), master))
            .map_err(|errno| self.explain("unlock", errno))
    }

    fn lock_of(&self, identifier: Identifier) -> Result<Lock> {
        match plyfs_fscrypt::presence(self.folder.as_fd(), identifier) {
            Ok(Presence::Absent) => Ok(Lock::Locked),
            Ok(Presence::Lingering) => Ok(Lock::Partly),
            Ok(Presence::Present) => Ok(Lock::Unlocked),
            Err(errno) => Err(self.explain("ask about", errno)),
        }
    }

    fn remove_key(&self, identifier: Identifier) -> Result<Lock> {
        plyfs_fscrypt::remove_key(self.folder.as_fd(), identifier)
            .map_err(|errno| self.explain("lock", errno))?;
        self.lock_of(identifier)
    }

    fn explain(&self, verb: &str, errno: Errno) -> Error {
        let is_known = |disk: fs::StatFs| [0xef53, 0xf2f5_2010].contains(&(disk.f_type as u32));
        let (why, hint) = match errno {
            Errno::NOTSUP if fs::fstatfs(&self.folder).is_ok_and(is_known) => {
                let device = self.device().unwrap_or("DEVICE".into());
                let hint = format!(
                    "as root, run `tune2fs -O encrypt {device}` for ext4, or `fsck.f2fs -O encrypt {device}` for \
                     f2fs; the disk may have to be unmounted for that"
                );
                ("encryption is not switched on in its file system", hint)
            }
            Errno::NOTSUP | Errno::NOTTY | Errno::NOSYS => (
                "this file system has no kernel encryption",
                "choose a folder on ext4 or f2fs, under Linux 5.4 or later, or use the FUSE engine".into(),
            ),
            Errno::DQUOT => {
                ("you have too many keys in the kernel", "raise the sysctl kernel.keys.maxkeys".into())
            }
            _ => return Error::system(verb, &self.path, errno),
        };
        Error::refused(format!("cannot {verb} {}: {why}", self.path.display()), hint)
    }

    fn device(&self) -> Option<String> {
        let (number, _) = self.identity()?;
        let link =
            std::fs::read_link(format!("/sys/dev/block/{}:{}", fs::major(number), fs::minor(number))).ok()?;
        Some(format!("/dev/{}", link.file_name()?.display()))
    }
}

fn top_of_disk(path: &Path) -> Error {
    Error::refused(
        format!("{} is the top of a file system, which stays plain", path.display()),
        "choose a folder in it",
    )
}

/// The error for whatever needs a stack of plies.
pub(crate) fn has_no_plies(path: &Path) -> Error {
    Error::refused(
        format!("{} is for the kernel engine, which has no mount, stores or checksums", path.display()),
        "such a folder is made by `plyfs init --engine kernel`; run `plyfs unlock`, and use it as it is",
    )
}

/// An empty folder that the kernel can encrypt, and a key for it. Nothing is written yet.
pub struct NewKernelVolume {
    home: Home,
    key: Key,
}

impl NewKernelVolume {
    /// Refuses all that can be refused without a passphrase.
    pub fn begin(path: &Path) -> Result<Self> {
        let home = Home::open(path)?.beside()?;
        let refuse = |what: &str, hint| Err(Error::refused(format!("{} {what}", home.path.display()), hint));
        let policy = home.policy()?;
        if home.has_file() {
            let what = format!("is already a volume, or was one: there is {}", home.file_path().display());
            return refuse(&what, "use `plyfs unlock`, or choose another folder");
        }
        if policy != Policy::None {
            let hint = "choose a folder outside any encrypted one, or run `plyfs recover` if its volume file is lost";
            return refuse("is already encrypted by the kernel", hint);
        }
        if let Some(entry) =
            path.read_dir().map_err(|error| Error::system("list", path, error))?.flatten().next()
        {
            let what = format!("is not empty: it holds `{}`", entry.file_name().display());
            return refuse(&what, "choose an empty folder, then unlock it and copy your files in");
        }
        // The longest of the names beside it must fit too.
        match fs::statat(&home.folder, home.file_name(), fs::AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => fs::accessat(&home.folder, ".", fs::Access::WRITE_OK, fs::AtFlags::empty()),
            other => other.map(drop),
        }
        .map_err(|errno| Error::system("write", &home.file_path(), errno))?;
        Ok(Self { home, key: random_key()? })
    }

    /// The recovery key that [`create`](Self::create) gives the volume.
    pub fn recovery_key(&self) -> RecoveryKey {
        RecoveryKey(self.key.clone())
    }

    /// Encrypts the folder, leaves it locked, and writes the volume file, durably.
    pub fn create(self, passphrase: &Secret, cost: Cost) -> Result<()> {
        let mut document = Document::new(&self.key, Stack::kernel());
        document.slots.push(Slot::new(&document.id, &self.key, passphrase, cost)?);
        let (document, editor) = (document.next(&self.key, &self.home.file_path())?, self.home.edit()?);
        // The policy goes first: no kill leaves a plain folder that looks like a volume, and of two rivals one fails.
        self.encrypt(&self.key)?;
        editor.save(&document)
    }

    /// Makes it a further folder of another volume, under the key that opened that. Its volume file is a
    /// symlink to the other's.
    pub fn join(self, other: &Unlocked<'_>) -> Result<()> {
        let (first, link) = (other.volume.home()?, self.home.file_path());
        first.identifier()?;
        if first.identity().map(|(device, _)| device) != self.home.identity().map(|(device, _)| device) {
            let message =
                format!("{} is not on the file system of {}", self.home.path.display(), first.path.display());
            return Err(Error::refused(
                message,
                "the kernel keeps keys for each file system; make a volume of its own",
            ));
        }
        self.encrypt(&other.key)?;
        let target = if first.is(&self.home) { first.file_name().into() } else { first.file_path() };
        (symlink(target, &link).and_then(|()| Ok(fs::fsync(&self.home.folder)?)))
            .map_err(|error| Error::system("write", &link, error))
    }

    fn encrypt(&self, key: &Key) -> Result<()> {
        let (home, identifier) = (&self.home, key.fscrypt_identifier());
        let (folder, before) = (home.encrypted_folder()?, home.lock_of(identifier)?);
        home.add_key(key)?;
        let set = plyfs_fscrypt::set_policy(folder.as_fd(), identifier).and_then(|()| fs::fsync(&folder));
        drop(folder);
        if before != Lock::Unlocked {
            home.remove_key(identifier)?;
        }
        set.map_err(|errno| home.explain("encrypt", errno))
    }
}

impl Volume {
    fn home(&self) -> Result<&Home> {
        self.places.home.as_ref().ok_or_else(|| not_kernel(self.path()))
    }

    /// Whether the kernel encrypts it, so that it is unlocked and locked rather than mounted.
    pub fn is_kernel(&self) -> bool {
        self.places.home.as_ref().is_some_and(|home| home.kernel.is_some())
    }

    /// How far the folder of a kernel volume can be read.
    pub fn lock_state(&self) -> Result<Lock> {
        self.home()?.lock_of(self.home()?.identifier()?)
    }

    /// Takes all the volume's keys from the kernel, as far as the caller gave them or is root. Returns the state of
    /// the least locked. It needs no secret, and may be repeated.
    pub fn lock_folders(&self) -> Result<Lock> {
        let home = self.home()?;
        let mut identifiers = listed(&self.versions().main);
        identifiers.insert(0, home.identifier()?);
        identifiers.into_iter().try_fold(Lock::Locked, |least, key| Ok(least.max(home.remove_key(key)?)))
    }
}

fn not_kernel(path: &Path) -> Error {
    let message = format!("{} is not a volume of the kernel engine", path.display());
    Error::refused(message, "use `plyfs mount` and `plyfs unmount`")
}

fn listed(document: &Document) -> Vec<Identifier> {
    document.keys.iter().filter_map(|entry| Fields::root(&entry.table).bytes(FSCRYPT).ok()).collect()
}

impl Unlocked<'_> {
    /// Gives the kernel every key that the secret leads to, if the folder's is among them.
    pub fn unlock_folders(&self) -> Result<()> {
        let (home, keys) = (self.volume.home()?, self.keys());
        let (wanted, listed) = (home.identifier()?, listed(&self.versions.main));
        if !keys.iter().any(|key| key.fscrypt_identifier() == wanted) {
            let (folder, file) = (home.path.display(), home.file_path());
            return Err(match listed.contains(&wanted) {
                true => Error::new(
                    ErrorKind::WrongSecret,
                    format!("{folder} is under another of the volume's keys"),
                    "give that key's passphrase, or one whose chain leads to it",
                ),
                false => {
                    Error::damaged(format!("{folder} is not encrypted with a key of {}", file.display()))
                }
            });
        }
        // Nothing is added that locking would not find.
        let is_found =
            |key: &&Key| key.fscrypt_identifier() == wanted || listed.contains(&key.fscrypt_identifier());
        keys.iter().filter(is_found).try_for_each(|key| home.add_key(key))
    }
}
