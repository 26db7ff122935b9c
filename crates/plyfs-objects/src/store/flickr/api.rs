//! Signed requests to Flickr, and its errors, most of which arrive with HTTP 200.

use plyfs_core::{Errno, Error, Result};
use quick_xml::events::Event;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, Request};
use serde_json::Value;
use url::Url;

use super::oauth::{self, Keys};
use super::pace::Pace;
use crate::store::Settings;
use crate::store::gallery::form;
use crate::store::http::{Answer, Http, printable};
use crate::store::settings::Variables;
use crate::store::{LONGEST, Name, xml};

const ENDPOINT: &str = "PLYFS_FLICKR_ENDPOINT";
const CALLS: &str = "PLYFS_FLICKR_CALLS";
const UPLOAD: &str = "an upload";
const LOG_IN: &str = "; run `plyfs login flickr`";

pub(super) struct Api {
    pub http: Http,
    pub keys: Keys,
    /// The one server that stands in for all of Flickr's.
    endpoint: Option<Url>,
    pace: Pace,
}

impl Api {
    pub fn new(keys: Keys, settings: &Settings, variables: Variables<'_>) -> Result<Self> {
        let bad = |message| Error::new(Errno::INVAL, message);
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && *url.as_str() == url.origin().ascii_serialization() + "/"
        };
        let endpoint = variables(ENDPOINT)?.map(|text| {
            let url = Url::parse(&text).ok().filter(is_plain);
            url.ok_or_else(|| bad(format!("{ENDPOINT} is not of the form https://HOST or http://HOST:PORT")))
        });
        let endpoint = endpoint.transpose()?;
        let hourly = variables(CALLS)?.map_or(Some(3600), |text| text.trim().parse().ok());
        let hourly = hourly.filter(|&hourly| hourly >= Pace::LEAST);
        let hourly = hourly.ok_or_else(|| bad(format!("{CALLS} is not a number from {} up", Pace::LEAST)))?;
        let http = Http::new(&address(endpoint.as_ref(), "api", "")?, settings)?;
        Ok(Self { http, keys, endpoint, pace: Pace::new(hourly) })
    }

    /// The address of a service on one of Flickr's hosts.
    pub fn url(&self, host: &str, service: &str) -> Result<Url> {
        address(self.endpoint.as_ref(), host, service)
    }

    /// A step of the login, whose answer is a form.
    pub fn token(&self, service: &str, fields: &[(&'static str, &str)]) -> Result<Vec<u8>> {
        let mut url = self.url("www", service)?;
        url.set_query(Some(&oauth::query(&self.keys.sign("GET", &url, fields))));
        self.body(self.http.send(Request::new(Method::GET, url), &[], LONGEST)?, "")
    }

    /// Calls a method. Its error 1, which for a photo means that there is none, gives `None`.
    pub fn call(&self, method: &str, fields: &[(&'static str, &str)]) -> Result<Option<Value>> {
        let url = self.url("api", "rest")?;
        let fields = [&[("method", method), ("format", "json"), ("nojsoncallback", "1")], fields].concat();
        self.await_turn()?;
        let body = oauth::query(&self.keys.sign("POST", &url, &fields));
        let answer = self.post(url, "application/x-www-form-urlencoded", body.as_bytes())?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        match (answer["stat"].as_str(), number(&answer["code"])) {
            (Some("ok"), _) => Ok(Some(answer)),
            (Some("fail"), Some(1)) => Ok(None),
            (Some("fail"), Some(code)) => {
                Err(self.failure(method, code, answer["message"].as_str().unwrap_or("")))
            }
            _ => Err(self.garbled(method)),
        }
    }

    /// Uploads a private picture, and gives its id.
    pub fn upload(&self, name: &Name, file: &[u8]) -> Result<u64> {
        let (url, title) = (self.url("up", "upload/")?, name.to_string());
        // What is not said falls to the account's defaults, which are often public.
        let fields =
            [("title", &*title), ("is_public", "0"), ("is_friend", "0"), ("is_family", "0"), ("hidden", "2")];
        self.await_turn()?;
        let fields = self.keys.sign("POST", &url, &fields);
        let fields: Vec<_> = fields.iter().map(|(key, value)| (*key, value.as_str())).collect();
        let (kind, body) = form(&fields, "photo", name, file);
        let answer = self.post(url, &kind, &body)?;
        if let Some((code, message)) = upload_error(&answer) {
            return Err(self.failure(UPLOAD, code, &message));
        }
        xml::text(&answer, "rsp", "photoid")
            .and_then(|id| id.parse().ok())
            .ok_or_else(|| self.garbled(UPLOAD))
    }

    /// Fetches a picture's file, which takes no signature and counts as no call.
    pub fn fetch(&self, source: &str) -> Result<Answer> {
        let is_flickr = |url: &Url| match (&self.endpoint, url.domain()) {
            (Some(endpoint), _) => url.origin() == endpoint.origin(),
            (None, host) => {
                let is_under = |domain| host.is_some_and(|host| host.ends_with(domain));
                url.scheme() == "https" && [".staticflickr.com", ".flickr.com"].into_iter().any(is_under)
            }
        };
        let url = Url::parse(source).ok().filter(is_flickr);
        let url =
            url.ok_or_else(|| self.http.blame(Errno::IO, "keeps a picture on a server that is not its own"))?;
        self.http.send(Request::new(Method::GET, url), &[], LONGEST)
    }

    /// A call that an outage fails at once uses none of the allowance.
    fn await_turn(&self) -> Result<()> {
        self.http.admit().map(|()| self.pace.wait())
    }

    fn post(&self, url: Url, kind: &str, body: &[u8]) -> Result<Vec<u8>> {
        let mut request = Request::new(Method::POST, url);
        request.headers_mut().insert(CONTENT_TYPE, kind.parse().map_err(|_| Errno::INVAL)?);
        self.body(self.http.send(request, body, LONGEST)?, LOG_IN)
    }

    fn body(&self, answer: Answer, hint: &str) -> Result<Vec<u8>> {
        // The rest of such an answer repeats the request, with its token.
        let problem = oauth::field(&answer.body, "oauth_problem").map(|problem| printable(&problem));
        let (errno, deed) = match problem.as_deref() {
            Some("timestamp_refused") => (Errno::ACCESS, "refused the time; set this machine's clock".into()),
            Some("nonce_used") => (Errno::AGAIN, "got a request twice".into()),
            Some(problem) => (Errno::ACCESS, format!("refused the credentials ({problem}){hint}")),
            None if answer.status == 200 => return Ok(answer.body),
            None if answer.status == 429 => {
                (Errno::AGAIN, format!("takes no more calls for now; lower {CALLS}"))
            }
            None => (answer.errno(), format!("answered {}", answer.status)),
        };
        Err(self.http.blame_for(&answer, errno, &deed))
    }

    fn failure(&self, call: &str, code: u64, message: &str) -> Error {
        let (errno, hint) = match (call, code) {
            (UPLOAD, 6) => (Errno::NOSPC, ""),
            (UPLOAD, 3 | 14) | (_, 0 | 105 | 106) => (Errno::AGAIN, ""),
            (_, 96..=100) => (Errno::ACCESS, LOG_IN),
            _ => (Errno::IO, ""),
        };
        let deed = format!("refused {call} with error {code} ({}){hint}", printable(message));
        let error = self.http.blame(errno, &deed);
        // "Service currently unavailable"
        if code == 105 { error.into_outage() } else { error }
    }

    /// An outage may show as a web page with HTTP 200.
    pub fn garbled(&self, call: &str) -> Error {
        self.http.blame(Errno::AGAIN, &format!("gave {call} an answer that makes no sense")).into_outage()
    }
}

fn address(endpoint: Option<&Url>, host: &str, service: &str) -> Result<Url> {
    let server = endpoint.map_or_else(|| format!("https://{host}.flickr.com/"), Url::to_string);
    Url::parse(&format!("{server}services/{service}")).map_err(|_| Errno::INVAL.into())
}

/// Flickr writes some numbers as text.
pub(super) fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

/// The code and message of `<err code="6" msg="…"/>`. Uploads are answered in XML only.
fn upload_error(answer: &[u8]) -> Option<(u64, String)> {
    let mut reader = quick_xml::Reader::from_reader(answer);
    loop {
        match reader.read_event().ok()? {
            Event::Empty(tag) | Event::Start(tag) if tag.name().as_ref() == b"err" => {
                let text = |key| {
                    Some(String::from_utf8_lossy(&tag.try_get_attribute(key).ok()??.value).into_owned())
                };
                return Some((text("code")?.parse().ok()?, text("msg").unwrap_or_default()));
            }
            Event::Eof => return None,
            _ => {}
        }
    }
}
