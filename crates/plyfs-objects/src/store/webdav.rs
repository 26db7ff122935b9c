//! `webdav://HOST/PATH` and `webdavs://HOST/PATH`: a file for each object, in one collection.
//!
//! Servers keep the start of an upload that broke off, so an object is put under a temporary name and then
//! moved. Removing another writer's temporary file only makes that writer try again.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use data_encoding::BASE64;
use parking_lot::Mutex;
use plyfs_core::{Errno, Error, Result, Space};
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use reqwest::{Method, Request, StatusCode};
use zeroize::Zeroizing;

use super::http::{Answer, Http, ask_for};
use super::{
    Area, LOG, LONGEST, Name, Put, Reach, Retrying, Settings, Store, Url, Variables, is_part, part_name, xml,
};

/// The cheapest property to ask for.
const PROPFIND: &[u8] =
    br#"<?xml version="1.0"?><propfind xmlns="DAV:"><prop><resourcetype/></prop></propfind>"#;
/// Nextcloud and ownCloud refuse names that end in `.part`.
const PART: &str = ".upload";
/// Room for about a million names.
const LONGEST_LISTING: usize = 256 << 20;

pub(super) fn open(url: &Url, settings: &Settings, variables: Variables<'_>) -> Result<Arc<dyn Store>> {
    let mut base = url.web()?;
    base.set_path(&format!("{}/", base.path().trim_end_matches('/')));
    let store = Webdav {
        http: Http::new(&base, settings)?,
        authorization: authorization(variables)?,
        base,
        litter: Mutex::default(),
        own: Mutex::default(),
        has_log: AtomicBool::new(false),
    };
    let patience = store.http.patience.clone();
    let found = patience.persist(|| match store.exists(&store.base)? {
        true => Ok(()),
        false if settings.create => store.make(&store.base),
        false => Err(Error::new(Errno::NOENT, format!("the folder {url} does not exist"))),
    });
    match found {
        Err(error) if settings.create || !error.is_outage() => Err(error),
        _ => Ok(Arc::new(Retrying::new(store, patience))),
    }
}

fn authorization(variables: Variables<'_>) -> Result<Option<HeaderValue>> {
    let password = variables("PLYFS_WEBDAV_PASSWORD")?.map(Zeroizing::new);
    let user = match variables("PLYFS_WEBDAV_USER")? {
        Some(user) if user.contains(':') => {
            return Err(Error::new(Errno::INVAL, "PLYFS_WEBDAV_USER holds a colon"));
        }
        Some(user) => user,
        None if password.is_none() => return Ok(None),
        None => {
            return Err(Error::new(
                Errno::ACCESS,
                "PLYFS_WEBDAV_PASSWORD is set, but PLYFS_WEBDAV_USER is not",
            ));
        }
    };
    let pair = Zeroizing::new(format!("{user}:{}", password.as_deref().map_or("", String::as_str)));
    let mut value = HeaderValue::try_from(format!("Basic {}", BASE64.encode(pair.as_bytes())))
        .map_err(|_| Errno::INVAL)?;
    value.set_sensitive(true);
    Ok(Some(value))
}

fn may_pass(error: &Error) -> bool {
    error.is(Errno::AGAIN) || error.is_outage()
}

struct Webdav {
    http: Http,
    /// The collection, with a slash at its end.
    base: url::Url,
    authorization: Option<HeaderValue>,
    /// Temporary files to remove with the next change, so that a reader changes nothing.
    litter: Mutex<Vec<String>>,
    /// The temporary files that a request of this store may still be using.
    own: Mutex<Vec<String>>,
    /// Whether the log's collection is known to exist.
    has_log: AtomicBool,
}

impl Webdav {
    fn request(&self, method: &str, url: &url::Url, headers: &[(&'static str, &str)]) -> Result<Request> {
        let mut request =
            Request::new(Method::from_bytes(method.as_bytes()).map_err(|_| Errno::IO)?, url.clone());
        request.headers_mut().extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        for &(name, value) in headers {
            request
                .headers_mut()
                .insert(HeaderName::from_static(name), value.parse().map_err(|_| Errno::IO)?);
        }
        Ok(request)
    }

    fn call(
        &self,
        method: &str,
        url: &url::Url,
        headers: &[(&'static str, &str)],
        body: &[u8],
    ) -> Result<Answer> {
        self.http.send(self.request(method, url, headers)?, body, LONGEST_LISTING)
    }

    fn file(&self, name: &str) -> url::Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{name}", url.path()));
        url
    }

    fn log(&self) -> url::Url {
        self.file(&format!("{LOG}/"))
    }

    fn refusal(&self, verb: &str, answer: &Answer) -> Error {
        let hint = match answer.status.as_u16() {
            300..=399 => "; plyfs follows no redirect, so give the address that it leads to",
            401 => "; check PLYFS_WEBDAV_USER and PLYFS_WEBDAV_PASSWORD",
            413 => "; unless the server is full, let it take uploads of 8 MiB",
            404 | 409 => "; check that the folder is still there",
            _ => "",
        };
        self.http.blame_for(answer, answer.errno(), &format!("answered {verb} with {}{hint}", answer.status))
    }

    /// The names at a URL, if it exists.
    fn find(&self, url: &url::Url, depth: &str) -> Result<Option<Vec<String>>> {
        let answer =
            self.call("PROPFIND", url, &[("depth", depth), ("content-type", "application/xml")], PROPFIND)?;
        match (answer.status.as_u16(), xml::texts(&answer.body, "multistatus", "href")) {
            // When a file goes while rclone lists it, rclone ends the document there, and appends its error.
            (207, Some(_)) if !answer.body.trim_ascii_end().ends_with(b">") => {
                Err(self.http.blame(Errno::AGAIN, "broke off a listing"))
            }
            (207, Some(paths)) => {
                Ok(Some(paths.iter().filter_map(|it| it.rsplit('/').next()).map(Into::into).collect()))
            }
            (404, _) => Ok(None),
            (200..300 | 405 | 501, _) => {
                Err(self.http.blame(Errno::IO, "sent no WebDAV listing; check the URL's path"))
            }
            _ => Err(self.refusal("PROPFIND", &answer)),
        }
    }

    fn exists(&self, url: &url::Url) -> Result<bool> {
        Ok(self.find(url, "0")?.is_some())
    }

    /// Makes a collection and its parents.
    fn make(&self, url: &url::Url) -> Result<()> {
        if let Some(parent) = url.join("..").ok().filter(|parent| parent != url)
            && !self.exists(&parent)?
        {
            self.make(&parent)?;
        }
        self.make_last(url)
    }

    /// Makes a collection whose parent exists.
    fn make_last(&self, url: &url::Url) -> Result<()> {
        let answer = self.call("MKCOL", url, &[], &[])?;
        if answer.status.is_success() || self.exists(url)? {
            Ok(())
        } else {
            Err(self.refusal("MKCOL", &answer))
        }
    }

    fn remove(&self, name: &str) -> Result<()> {
        let answer = self.call("DELETE", &self.file(name), &[], &[])?;
        let is_gone = answer.status.is_success() || answer.status == StatusCode::NOT_FOUND;
        if is_gone { Ok(()) } else { Err(self.refusal("DELETE", &answer)) }
    }

    fn sweep(&self) -> Result<()> {
        loop {
            let Some(part) = self.litter.lock().pop() else { return Ok(()) };
            // A file that the server will not remove must not stop every change.
            if let Err(error) = self.remove(&part)
                && may_pass(&error)
            {
                self.litter.lock().push(part);
                return Err(error);
            }
        }
    }

    /// Sets `in_doubt` if the server may yet carry out a MOVE that overwrites.
    fn upload(&self, part: &str, name: &Name, bytes: &[u8], how: Put, in_doubt: &mut bool) -> Result<()> {
        let (from, to) = (self.file(part), self.file(&name.path()));
        let answer = self.call("PUT", &from, &[("content-type", "application/octet-stream")], bytes)?;
        if !answer.status.is_success() {
            return Err(self.refusal("PUT", &answer));
        }
        let shift = |overwrite| {
            self.call("MOVE", &from, &[("destination", to.as_str()), ("overwrite", overwrite)], &[])
        };
        // A MOVE that may overwrite removes the destination first, even if the source has gone. So it comes last.
        let mut answer = shift("F")?;
        if answer.status == StatusCode::PRECONDITION_FAILED && how == Put::Replace {
            *in_doubt = true;
            answer = shift("T")?;
            *in_doubt = answer.status.is_server_error();
        }
        match answer.status.as_u16() {
            200 | 201 | 204 => Ok(()),
            412 if how == Put::New => Err(Errno::EXIST.into()),
            403 | 404 if !self.exists(&from)? => {
                Err(self.http.blame(Errno::AGAIN, "lost an upload before its MOVE"))
            }
            _ => Err(self.refusal("MOVE", &answer)),
        }
    }
}

impl Store for Webdav {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.sweep()?;
        if name.1 == Area::Log && !self.has_log.load(Ordering::Relaxed) {
            self.make_last(&self.log())?;
            self.has_log.store(true, Ordering::Relaxed);
        }
        let (part, mut in_doubt) = (part_name(PART), false);
        self.own.lock().push(part.clone());
        let result = self.upload(&part, name, bytes, how, &mut in_doubt);
        // Without its source, a late MOVE would destroy the object. So that file is left to a later mount.
        if in_doubt {
            return result;
        }
        self.own.lock().retain(|own| *own != part);
        if let Err(error) = &result {
            self.litter.lock().push(part);
            if !may_pass(error) {
                let _ = self.sweep();
            }
        }
        result
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let mut request = self.request("GET", &self.file(&name.path()), &[("cache-control", "no-cache")])?;
        request.headers_mut().extend(ask_for(&range));
        match self.http.send(request, &[], LONGEST)? {
            answer if answer.has_range() => self.http.range_of(answer, range),
            answer if answer.status == StatusCode::NOT_FOUND => Err(Errno::NOENT.into()),
            answer => Err(self.refusal("GET", &answer)),
        }
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.sweep()?;
        self.remove(&name.path())
    }

    fn list(&self) -> Result<Vec<Name>> {
        let files = self.find(&self.base, "1")?;
        let files = files.ok_or_else(|| self.http.blame(Errno::IO, "no longer has the folder"))?;
        let own = self.own.lock().clone();
        self.litter
            .lock()
            .extend(files.iter().filter(|file| is_part(file, PART) && !own.contains(file)).cloned());
        Ok(files.iter().filter_map(|file| Name::parse(file)).collect())
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        let files = self.find(&self.log(), "1")?;
        self.has_log.store(files.is_some(), Ordering::Relaxed);
        if files.is_none() && !self.exists(&self.base)? {
            return Err(self.http.blame(Errno::IO, "no longer has the folder"));
        }
        Ok(files.iter().flatten().filter_map(|file| Name::parse_in(Area::Log, file)).collect())
    }

    fn space(&self) -> Option<Space> {
        None
    }

    fn reach(&self) -> Reach {
        Reach::Ranges
    }
}
