//! A store on a photo service, which cannot overwrite a picture and lets several have one name.
//!
//! The oldest copy of a name is the object. So an upload changes nothing until the older copies are removed,
//! and they are removed newest first: wherever a writer stops, there is the old object or the new one.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Errno, Error, Result, Space};

use super::patience::Patience;
use super::{Carrier, Name, Put, Reach, Retrying, Store, keep};

/// How many copies one attempt at a read may find gone.
const MISSES: usize = 50;

/// What a photo service can do. Each call is one attempt.
pub(super) trait Service: Send + Sync + 'static {
    /// One upload.
    type Picture: PartialEq;

    fn upload(&self, name: &Name, file: &[u8]) -> Result<Self::Picture>;

    /// The pictures of a name, oldest first. It may lack the newest, and hold some that others have removed.
    fn copies(&self, name: &Name) -> Result<Vec<Self::Picture>>;

    /// The oldest copy that is known without a request.
    fn remembered(&self, name: &Name) -> Option<Self::Picture>;

    /// Whether a picture is there now. If not, it is no longer among the copies.
    fn exists(&self, picture: &Self::Picture) -> Result<bool>;

    /// The file, if the picture exists.
    fn download(&self, picture: &Self::Picture) -> Result<Option<Vec<u8>>>;

    /// Removes a picture, if it exists.
    fn remove(&self, picture: &Self::Picture) -> Result<()>;

    /// The name of each picture.
    fn names(&self) -> Result<Vec<Name>>;
}

pub(super) fn open(service: impl Service, patience: Patience) -> Arc<dyn Store> {
    // Each attempt makes a picture with other padding, so none is refused as the duplicate of a removed one.
    Arc::new(Retrying::new(Carrier::new(Gallery { service, patience: patience.clone() }), patience))
}

struct Gallery<S> {
    service: S,
    patience: Patience,
}

impl<S: Service> Gallery<S> {
    /// The copies before a new one, once others can find it. `None` if it has been removed already.
    fn older(&self, name: &Name, new: &S::Picture) -> Result<Option<Vec<S::Picture>>> {
        let mut copies = self.service.copies(name)?;
        let Some(place) = copies.iter().position(|copy| copy == new) else {
            let lag = Error::new(Errno::AGAIN, format!("the picture {name} is stored, but not listed"));
            return if self.service.exists(new)? { Err(lag) } else { Ok(None) };
        };
        copies.truncate(place);
        Ok(Some(copies))
    }

    fn any_exists(&self, copies: &[S::Picture]) -> Result<bool> {
        copies.iter().try_fold(false, |found, copy| Ok(found || self.service.exists(copy)?))
    }

    fn remove_all(&self, copies: &[S::Picture]) -> Result<()> {
        copies.iter().rev().try_for_each(|copy| self.patience.persist(|| self.service.remove(copy)))
    }
}

impl<S: Service> Store for Gallery<S> {
    fn put(&self, name: &Name, file: &[u8], how: Put) -> Result<()> {
        // Beforehand too, or a writer that stopped before withdrawing its picture would leave it behind.
        if how == Put::New && self.any_exists(&self.service.copies(name)?)? {
            return Err(Errno::EXIST.into());
        }
        let new = self.service.upload(name, file)?;
        // From here on each step is repeated by itself, which spares another upload.
        let Some(older) = self.patience.persist(|| self.older(name, &new))? else {
            return Err(Error::new(Errno::AGAIN, format!("the picture {name} was removed as it was stored")));
        };
        match how {
            Put::Replace => self.remove_all(&older),
            Put::New if !self.patience.persist(|| self.any_exists(&older))? => Ok(()),
            Put::New => self.remove_all(&[new]).and(Err(Errno::EXIST.into())),
        }
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let mut missed = None;
        for _ in 0..MISSES {
            let oldest = match self.service.remembered(name) {
                None => self.service.copies(name)?.into_iter().next().ok_or(Errno::NOENT)?,
                Some(copy) => copy,
            };
            // Calling it absent would pass a volume's older state off as its last.
            if missed.as_ref() == Some(&oldest) {
                return Err(Error::new(Errno::IO, format!("the picture {name} is listed, but has no file")));
            }
            match self.service.download(&oldest)? {
                Some(file) => return Ok(keep(file, range)),
                None => missed = Some(oldest),
            }
        }
        Err(Error::new(Errno::AGAIN, format!("the picture {name} keeps being replaced")))
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.remove_all(&self.service.copies(name)?)
    }

    fn list(&self) -> Result<Vec<Name>> {
        let mut names = self.service.names()?;
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    fn space(&self) -> Option<Space> {
        None
    }

    fn reach(&self) -> Reach {
        Reach::Objects
    }
}

/// The media type and the body of a form whose last field, `key`, is a picture.
pub(super) fn form(fields: &[(&str, &str)], key: &str, name: &Name, file: &[u8]) -> (String, Vec<u8>) {
    let boundary = format!("{:032x}", rand::random::<u128>());
    let part = |key: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{key}\"");
    let mut head = String::new();
    for (key, value) in fields {
        head += &format!("{}\r\n\r\n{value}\r\n", part(key));
    }
    head += &format!("{}; filename=\"{name}.png\"\r\nContent-Type: image/png\r\n\r\n", part(key));
    let body = [head.as_bytes(), file, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
    (format!("multipart/form-data; boundary={boundary}"), body)
}
