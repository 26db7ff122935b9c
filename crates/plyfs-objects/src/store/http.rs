//! The HTTP client of S3 and WebDAV: one attempt at a request, whose failure has a store's errno.
//!
//! A request times out when it stalls, not when it is slow, so large objects get over thin lines.

use std::io;
use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use futures_util::stream;
use hyper::body::Bytes;
use parking_lot::Mutex;
use plyfs_core::threads::at_usual_priority;
use plyfs_core::{Errno, Error, Result};
use reqwest::header::{CONTENT_LENGTH, CONTENT_RANGE, HeaderMap, HeaderValue, RANGE};
use reqwest::{Body, Client, Method, Request, StatusCode, redirect};
use tokio::runtime::{self, Runtime};
use tokio::time::{sleep, timeout};

use super::outage::{Outage, SILENT, TICK};
use super::patience::Patience;
use super::uplink::Uplink;
use super::{LONGEST, Settings, clip, keep, suspend, xml};

/// A body is handed over in pieces of this size, each of which counts as progress.
const PIECE: usize = 32 << 10;
/// A piece that had to wait so long has not just gone into an empty buffer, so the server is taking bytes.
const DRAINING: Duration = Duration::from_millis(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Http {
    client: Client,
    /// Started by the first request, since its threads would not outlast a fork.
    runtime: OnceLock<io::Result<Runtime>>,
    /// The scheme, host and port, for messages.
    server: String,
    stall: Duration,
    uplink: Uplink,
    pub patience: Patience,
}

/// When a request last got on.
type Moved = Arc<Mutex<Instant>>;

pub(super) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Http {
    pub fn new(server: &url::Url, settings: &Settings) -> Result<Self> {
        install_tls();
        // No redirects: requests, and their credentials, go only where the user said.
        let mut builder = Client::builder()
            .user_agent("plyfs")
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if server.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        // A proxy that the environment names would reach its own loopback, not this machine's.
        if is_loopback(server) {
            builder = builder.no_proxy();
        }
        let unready = |why| Error::new(Errno::IO, format!("cannot set up TLS: {}", cause(&why)));
        Ok(Self {
            client: builder.build().map_err(unready)?,
            runtime: OnceLock::new(),
            server: server.origin().ascii_serialization(),
            stall: (settings.patience / 3).clamp(Duration::from_millis(500), Duration::from_secs(600)),
            uplink: Uplink::default(),
            patience: Patience { settings: settings.clone(), outage: Arc::new(Outage::new()) },
        })
    }

    /// Sends a request and reads its answer, of which at most `limit` bytes are kept.
    pub fn send(&self, request: Request, body: &[u8], limit: usize) -> Result<Answer> {
        self.admit()?;
        // The runtime starts threads from the one that waits for it.
        at_usual_priority(|| {
            let (runtime, moved) = (self.runtime()?, Arc::new(Mutex::new(Instant::now())));
            runtime.block_on(async {
                let exchange = pin!(self.exchange(request, body, limit, &moved));
                match select(pin!(self.time_out(runtime, body.len(), &moved)), exchange).await {
                    Either::Left((error, _)) => Err(error),
                    Either::Right((answer, _)) => answer,
                }
            })
        })
    }

    /// Fails while the server is away.
    pub fn admit(&self) -> Result<()> {
        if self.patience.outage.is_away() {
            suspend::allows_waiting()?;
        }
        let runtime = self.runtime()?;
        self.patience.outage.admit(|start| self.probe(runtime, start))
    }

    fn runtime(&self) -> Result<&Runtime> {
        let start = || {
            runtime::Builder::new_multi_thread().worker_threads(2).thread_name("http").enable_all().build()
        };
        let runtime = self.runtime.get_or_init(|| at_usual_priority(start)).as_ref();
        runtime.map_err(|why| Error::new(Errno::IO, format!("cannot start threads: {why}")))
    }

    /// Any answer will do, so it carries no credentials.
    fn probe(&self, runtime: &Runtime, start: Instant) {
        let (request, outage) =
            (self.client.request(Method::OPTIONS, &self.server), self.patience.outage.clone());
        runtime.spawn(async move {
            outage.probed(start, matches!(timeout(SILENT, request.send()).await, Ok(Ok(_))));
        });
    }

    /// Returns only if the server falls silent or leaves a request with a body of `len` bytes standing, or before sleep.
    async fn time_out(&self, runtime: &Runtime, len: usize, moved: &Moved) -> Error {
        let stall = self.stall + self.uplink.allowance(len);
        loop {
            let quiet = self.patience.outage.watch(|start| self.probe(runtime, start));
            if quiet >= SILENT {
                return Error::outage(format!("{} was silent for {SILENT:?}", self.server));
            }
            let still = moved.lock().elapsed();
            if still >= stall {
                self.uplink.note_stalled();
                let error = self.blame(Errno::AGAIN, &format!("was silent for {stall:.1?}"));
                return if quiet + TICK >= still { error.into_outage() } else { error };
            }
            sleep(TICK).await;
            if let Err(error) = suspend::allows_waiting() {
                return error;
            }
        }
    }

    async fn exchange(
        &self,
        mut request: Request,
        body: &[u8],
        limit: usize,
        moved: &Moved,
    ) -> Result<Answer> {
        let (outage, start) = (&self.patience.outage, Instant::now());
        if !body.is_empty() {
            request.headers_mut().insert(CONTENT_LENGTH, body.len().into());
            *request.body_mut() = Some(pieces(body, moved.clone(), outage.clone()));
        }
        let mut response = self.client.execute(request).await.map_err(|why| self.broken(&why))?;
        if !body.is_empty() && response.status().is_success() {
            self.uplink.note_sent(body.len(), start.elapsed());
        }
        let expected = response.content_length().map_or(0, |len| len.min(LONGEST as u64) as usize);
        let mut body = Vec::with_capacity(expected);
        while body.len() < limit {
            outage.heard();
            *moved.lock() = Instant::now();
            let Some(piece) = response.chunk().await.map_err(|why| self.broken(&why))? else { break };
            body.extend_from_slice(&piece[..piece.len().min(limit - body.len())]);
        }
        let answer =
            Answer { status: response.status(), headers: std::mem::take(response.headers_mut()), body };
        outage.answered(answer.is_failure());
        Ok(answer)
    }

    fn broken(&self, error: &reqwest::Error) -> Error {
        let has_answered = self.patience.outage.has_answered();
        let is_garbled = causes(error).any(|why| why.downcast_ref().is_some_and(hyper::Error::is_parse));
        if is_garbled && !has_answered {
            return self.blame(Errno::IO, "does not speak HTTP; check the port, and whether it takes TLS");
        }
        let deed = if error.is_connect() { "cannot connect to" } else { "lost the connection to" };
        let message = format!("{deed} {}: {}", self.server, cause(error));
        match error.is_connect() {
            // It is mistyped, or this machine is offline. Neither is worth a wait.
            true if !has_answered => Error::outage(message),
            // Uploads may fill the line. If they do not, the silence tells.
            true if error.is_timeout() => Error::new(Errno::AGAIN, message),
            _ => Error::new(Errno::AGAIN, message).into_outage(),
        }
    }

    /// The same as [`blame`](Self::blame), for an answer with an unexpected status.
    pub fn blame_for(&self, answer: &Answer, errno: Errno, deed: &str) -> Error {
        let error = self.blame(errno, deed);
        if errno == Errno::AGAIN && answer.is_failure() { error.into_outage() } else { error }
    }

    /// An error about what the server did, such as "sent no listing".
    pub fn blame(&self, errno: Errno, deed: &str) -> Error {
        Error::new(errno, format!("{} {deed}", self.server))
    }

    /// The range that a successful answer to [`ask_for`] holds.
    pub fn range_of(&self, answer: Answer, range: Range<usize>) -> Result<Vec<u8>> {
        let range = clip(range, LONGEST);
        match answer.status {
            // A server may ignore the range.
            StatusCode::OK => return Ok(keep(answer.body, range)),
            StatusCode::RANGE_NOT_SATISFIABLE => return Ok(Vec::new()),
            _ => {}
        }
        let is_all = |(start, total): (usize, Option<usize>)| {
            start == range.start
                && total.is_none_or(|total| start + answer.body.len() >= total.min(range.end))
        };
        if !content_range(&answer.headers).is_some_and(is_all) {
            return Err(self.blame(Errno::AGAIN, "sent another range than it was asked for"));
        }
        Ok(keep(answer.body, 0..range.len()))
    }
}

impl Answer {
    /// Whether it answers a GET with bytes of the object, or with there being none in the range.
    pub fn has_range(&self) -> bool {
        matches!(self.status.as_u16(), 200 | 206 | 416)
    }

    /// Whether it says that the server is out of order. S3 also limits the rate with a 503.
    fn is_failure(&self) -> bool {
        self.status.as_u16() >= 500
            && self.errno() == Errno::AGAIN
            && xml::text(&self.body, "Error", "Code").is_none_or(|code| code != "SlowDown")
    }

    /// What an unexpected status means on any server.
    pub fn errno(&self) -> Errno {
        match self.status.as_u16() {
            401 | 403 => Errno::ACCESS,
            413 | 507 => Errno::NOSPC,
            501 | 505 => Errno::IO,
            408 | 423 | 425 | 429 | 500.. => Errno::AGAIN,
            _ => Errno::IO,
        }
    }
}

/// A body that tells of its progress.
fn pieces(body: &[u8], moved: Moved, outage: Arc<Outage>) -> Body {
    let body = Bytes::copy_from_slice(body);
    Body::wrap_stream(stream::iter((0..body.len()).step_by(PIECE).map(move |start| {
        let before = std::mem::replace(&mut *moved.lock(), Instant::now());
        if start > 0 && before.elapsed() > DRAINING {
            outage.heard();
        }
        Ok::<_, Error>(body.slice(start..body.len().min(start + PIECE)))
    })))
}

fn is_loopback(server: &url::Url) -> bool {
    match server.host() {
        Some(url::Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

/// Must come before any client is built.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but objects are ciphertext already")]
pub(super) fn install_tls() {
    // An error means only that a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The headers of a GET for a range.
pub(super) fn ask_for(range: &Range<usize>) -> HeaderMap {
    let range = clip(range.clone(), LONGEST);
    // HTTP has no empty range.
    let bytes = format!("bytes={}-{}", range.start, range.start + range.len().saturating_sub(1));
    let value = HeaderValue::try_from(bytes).ok().filter(|_| range != (0..LONGEST));
    value.map(|value| (RANGE, value)).into_iter().collect()
}

/// Where the body starts, and the object's length if the server tells.
fn content_range(headers: &HeaderMap) -> Option<(usize, Option<usize>)> {
    let (start, rest) = headers.get(CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?.split_once('-')?;
    Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
}

/// The innermost cause. The outer ones only repeat the URL.
fn cause(error: &reqwest::Error) -> String {
    printable(&causes(error).last().unwrap_or(error).to_string())
}

/// A server's words, fit for a terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars().take(300).map(|c| if c.is_ascii_graphic() { c } else { ' ' }).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn loopback_is_known_in_any_spelling() {
        let is_loopback = |host| super::is_loopback(&format!("http://{host}/").parse().unwrap());
        assert!(
            ["LocalHost.", "dav.localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]"]
                .into_iter()
                .all(is_loopback)
        );
        assert!(!["localhost.invalid", "notlocalhost", "192.0.2.1"].into_iter().any(is_loopback));
    }
}
