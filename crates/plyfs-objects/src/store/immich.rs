//! `immich://HOST` and `immichs://HOST`: the picture `NAME.png` for each object, in the user's archive.
//!
//! A search by file name asks the database itself, so it does not lag and nothing is remembered.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use plyfs_core::{Errno, Error, Result};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Request};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::gallery::{self, Service, form};
use super::http::{Answer, Http, printable};
use super::{LONGEST, MOST_NAMES, Name, Settings, Store, Url, Variables};

const KEY: &str = "PLYFS_IMMICH_KEY";
/// Where the pictures are kept, off the timeline.
const VISIBILITY: &str = "archive";
const PAGE: usize = 1000;
const PAGES: usize = MOST_NAMES / PAGE;

pub(super) fn open(url: &Url, settings: &Settings, variables: Variables<'_>) -> Result<Arc<dyn Store>> {
    let unset =
        || Error::new(Errno::ACCESS, format!("{KEY} is not set; make an API key in Immich's settings"));
    let key = Zeroizing::new(variables(KEY)?.ok_or_else(unset)?);
    let mut key = HeaderValue::try_from(key.trim())
        .map_err(|_| Error::new(Errno::INVAL, format!("{KEY} holds a control character")))?;
    key.set_sensitive(true);
    let mut base = url.web()?;
    // Immich's own tools take the address with `/api` at its end.
    let path = base.path().trim_end_matches('/').trim_end_matches("/api").to_owned();
    base.set_path(&format!("{path}/api"));
    let immich = Immich { http: Http::new(&base, settings)?, base, key, owner: OnceLock::new() };
    let patience = immich.http.patience.clone();
    match patience.persist(|| immich.owner().map(drop)) {
        Err(error) if settings.create || !error.is_outage() => Err(error),
        _ => Ok(gallery::open(immich, patience)),
    }
}

struct Immich {
    http: Http,
    base: url::Url,
    key: HeaderValue,
    /// A search also finds what partners share.
    owner: OnceLock<String>,
}

#[derive(Deserialize)]
struct User {
    id: String,
}

#[derive(Deserialize)]
struct Uploaded {
    id: String,
    status: String,
}

#[derive(Deserialize)]
struct Found {
    assets: Page,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    items: Vec<Asset>,
    next_page: Option<String>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
struct Asset {
    /// By the server's clock, in UTC and of one length, so that it sorts as text.
    created_at: String,
    id: String,
    owner_id: String,
    original_file_name: String,
}

impl Immich {
    fn owner(&self) -> Result<&str> {
        if let Some(owner) = self.owner.get() {
            return Ok(owner);
        }
        let user: User = self.parse(self.send(Method::GET, &["users", "me"], None)?)?;
        Ok(self.owner.get_or_init(|| user.id))
    }

    fn send(&self, method: Method, path: &[&str], body: Option<(&str, &[u8])>) -> Result<Answer> {
        let mut url = self.base.clone();
        url.path_segments_mut().map_err(|()| Errno::INVAL)?.extend(path);
        let mut request = Request::new(method, url);
        request.headers_mut().insert("x-api-key", self.key.clone());
        if let Some((kind, _)) = body {
            request.headers_mut().insert(CONTENT_TYPE, kind.parse().map_err(|_| Errno::INVAL)?);
        }
        self.http.send(request, body.map_or(&[], |body| body.1), LONGEST)
    }

    fn send_json(&self, method: Method, path: &[&str], body: &Value) -> Result<Answer> {
        self.send(method, path, Some(("application/json", body.to_string().as_bytes())))
    }

    fn parse<T: DeserializeOwned>(&self, answer: Answer) -> Result<T> {
        if !answer.status.is_success() {
            return Err(self.refusal(&answer));
        }
        serde_json::from_slice(&answer.body).map_err(|_| {
            self.http.blame(Errno::IO, "does not answer as Immich 2 or later does; check the URL")
        })
    }

    fn refusal(&self, answer: &Answer) -> Error {
        let reason = reason(answer);
        let (errno, hint) = match answer.status.as_u16() {
            300..400 => (Errno::IO, "; plyfs follows no redirect, so give the address that it leads to"),
            400 if reason.contains("Quota has been exceeded") => (Errno::NOSPC, ""),
            401 | 403 => (Errno::ACCESS, "; check PLYFS_IMMICH_KEY and its permissions"),
            404 => (Errno::IO, "; check that the URL is that of Immich 2 or later"),
            413 => (Errno::IO, "; let the proxy in front of Immich take uploads of 9 MiB"),
            _ => (answer.errno(), ""),
        };
        self.http.blame_for(answer, errno, &format!("answered {}{reason}{hint}", answer.status))
    }

    /// The user's pictures whose file names hold `text`, oldest first. Those in the trash are left out.
    fn search(&self, text: &str) -> Result<Vec<(Name, String)>> {
        let (owner, mut assets) = (self.owner()?, Vec::new());
        for page in 1..=PAGES {
            let query =
                json!({"originalFileName": text, "visibility": VISIBILITY, "page": page, "size": PAGE});
            let found: Found =
                self.parse(self.send_json(Method::POST, &["search", "metadata"], &query)?)?;
            assets.extend(found.assets.items.into_iter().filter(|asset| asset.owner_id == owner));
            if found.assets.next_page.is_none() {
                assets.sort_unstable();
                let named =
                    |it: Asset| Some((Name::parse(it.original_file_name.strip_suffix(".png")?)?, it.id));
                return Ok(assets.into_iter().filter_map(named).collect());
            }
        }
        Err(self.http.blame(Errno::IO, &format!("lists more than {PAGES} pages of pictures")))
    }
}

/// What the server says of a failure, in brackets.
fn reason(answer: &Answer) -> String {
    match &serde_json::from_slice::<Value>(&answer.body).unwrap_or_default()["message"] {
        Value::Null => String::new(),
        Value::String(text) => format!(" ({})", printable(text)),
        list => format!(" ({})", printable(&list.to_string())),
    }
}

/// Immich tells of an unknown id with the status of a bad request.
fn is_unknown(answer: &Answer) -> bool {
    answer.status == 400 && reason(answer).to_ascii_lowercase().contains("not found")
}

impl Service for Immich {
    type Picture = (Name, String);

    fn upload(&self, name: &Name, file: &[u8]) -> Result<Self::Picture> {
        let (now, text) = (humantime::format_rfc3339_millis(SystemTime::now()).to_string(), name.to_string());
        let fields = [
            // Immich 2 demands these two.
            ("deviceId", "import"),
            ("deviceAssetId", &text),
            ("fileCreatedAt", &now),
            ("fileModifiedAt", &now),
            ("visibility", VISIBILITY),
        ];
        let (kind, body) = form(&fields, "assetData", name, file);
        let uploaded: Uploaded = self.parse(self.send(Method::POST, &["assets"], Some((&kind, &body)))?)?;
        // The picture with the same checksum may have another name, or be in the trash.
        if uploaded.status == "duplicate" {
            return Err(self.http.blame(Errno::AGAIN, "took a picture for a duplicate"));
        }
        Ok((*name, uploaded.id))
    }

    fn copies(&self, name: &Name) -> Result<Vec<Self::Picture>> {
        let found = self.search(&format!("{name}.png"))?;
        // Immich ignores a field that it no longer knows. Every other object would then pass for an older copy.
        if found.iter().any(|(other, _)| other != name) {
            return Err(self
                .http
                .blame(Errno::IO, "no longer searches by file name; this plyfs is too old for it"));
        }
        Ok(found)
    }

    fn remembered(&self, _: &Name) -> Option<Self::Picture> {
        None
    }

    fn exists(&self, picture: &Self::Picture) -> Result<bool> {
        // Asked for by its id, a removed picture is there until a job has cleared it away.
        Ok(self.copies(&picture.0)?.contains(picture))
    }

    fn download(&self, (_, id): &Self::Picture) -> Result<Option<Vec<u8>>> {
        match self.send(Method::GET, &["assets", id, "original"], None)? {
            answer if answer.status == 200 => Ok(Some(answer.body)),
            answer if answer.status == 404 || is_unknown(&answer) => Ok(None),
            answer => Err(self.refusal(&answer)),
        }
    }

    fn remove(&self, (_, id): &Self::Picture) -> Result<()> {
        // Without force it would fill the quota from the trash, and could be restored over its successor.
        let answer = self.send_json(Method::DELETE, &["assets"], &json!({"ids": [id], "force": true}))?;
        if answer.status.is_success() || is_unknown(&answer) { Ok(()) } else { Err(self.refusal(&answer)) }
    }

    fn names(&self) -> Result<Vec<Name>> {
        Ok(self.search(".png")?.into_iter().map(|(name, _)| name).collect())
    }
}
