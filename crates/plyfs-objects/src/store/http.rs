//! The HTTP client of S3 and WebDAV: one attempt at a request, whose failure has a store's errno.
//!
//! A request times out when it stalls, not when it is slow, so large objects get over thin lines.

use std::io;
use std::ops::Range;
use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use futures_util::stream;
use parking_lot::Mutex;
use plyfs_core::{Errno, Error, Result};
use reqwest::header::{CONTENT_LENGTH, CONTENT_RANGE, HeaderMap, HeaderValue, RANGE};
use reqwest::{Body, Client, Method, Request, Response, StatusCode, redirect};
use tokio::runtime::{self, Runtime};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::outage::Outage;
use super::{LONGEST, Settings, clip, keep};

/// A body is handed over in pieces of this size, each of which counts as progress.
const PIECE: usize = 256 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Http {
    client: Client,
    /// Started by the first request, since its threads would not outlast a fork.
    runtime: OnceLock<io::Result<Runtime>>,
    /// The scheme, host and port, for messages.
    server: String,
    stall: Duration,
    has_answered: AtomicBool,
    outage: Outage,
}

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
            has_answered: AtomicBool::new(false),
            outage: Outage::new(settings.is_expendable.clone()),
        })
    }

    /// Sends a request and reads its answer, of which at most `limit` bytes are kept.
    pub fn send(&self, request: Request, body: &[u8], limit: usize) -> Result<Answer> {
        // The runtime starts threads from the one that waits for it.
        plyfs_core::threads::at_usual_priority(|| self.send_here(request, body, limit))
    }

    fn send_here(&self, request: Request, body: &[u8], limit: usize) -> Result<Answer> {
        let start = || {
            runtime::Builder::new_multi_thread().worker_threads(2).thread_name("http").enable_all().build()
        };
        let runtime = self.runtime.get_or_init(start).as_ref();
        let runtime = runtime.map_err(|why| Error::new(Errno::IO, format!("cannot start threads: {why}")))?;
        self.outage.admit()?;
        let moved = Mutex::new(Instant::now());
        // Any answer will do, so it carries no credentials.
        let probe = async || self.client.request(Method::OPTIONS, &self.server).send().await.is_ok();
        let answer = runtime.block_on(async {
            let exchange = pin!(self.exchange(request, body, limit, &moved));
            match select(exchange, pin!(self.outage.silence(&moved, probe))).await {
                Either::Left((answer, _)) => answer,
                Either::Right((time, _)) => Err(self.outage.give_up(&self.stalled(time))),
            }
        });
        match &answer {
            Err(error) if error.is(Errno::AGAIN) => self.outage.failed(error)?,
            Err(_) => {}
            Ok(answer) if answer.status.is_server_error() && answer.errno() == Errno::AGAIN => {
                self.outage
                    .failed(&self.blame(Errno::AGAIN, &format!("keeps answering {}", answer.status)))?;
            }
            Ok(_) => self.outage.succeeded(),
        }
        answer
    }

    async fn exchange(
        &self,
        request: Request,
        body: &[u8],
        limit: usize,
        moved: &Mutex<Instant>,
    ) -> Result<Answer> {
        let mut response = self.start(request, body, moved).await?;
        self.has_answered.store(true, Ordering::Relaxed);
        let expected = response.content_length().map_or(0, |len| len.min(LONGEST as u64) as usize);
        let mut body = Vec::with_capacity(expected);
        while body.len() < limit {
            self.outage.heard();
            let piece = timeout(self.stall, response.chunk()).await.map_err(|_| self.stalled(self.stall))?;
            let Some(piece) = piece.map_err(|why| self.broken(&why))? else { break };
            body.extend_from_slice(&piece[..piece.len().min(limit - body.len())]);
        }
        Ok(Answer { status: response.status(), headers: std::mem::take(response.headers_mut()), body })
    }

    async fn start(&self, mut request: Request, body: &[u8], moved: &Mutex<Instant>) -> Result<Response> {
        let (sender, mut receiver) = mpsc::channel::<Vec<u8>>(2);
        if !body.is_empty() {
            let pieces =
                stream::poll_fn(move |cx| receiver.poll_recv(cx).map(|piece| piece.map(Ok::<_, Error>)));
            request.headers_mut().insert(CONTENT_LENGTH, body.len().into());
            *request.body_mut() = Some(Body::wrap_stream(pieces));
        }
        let feed_until_stalled = async {
            for piece in body.chunks(PIECE) {
                match timeout(self.stall, sender.send(piece.to_vec())).await {
                    Ok(Ok(())) => *moved.lock() = Instant::now(),
                    // The server has answered early, or gone.
                    Ok(Err(_)) => break,
                    Err(_) => return,
                }
            }
            drop(sender);
            tokio::time::sleep(self.stall).await;
        };
        match select(pin!(self.client.execute(request)), pin!(feed_until_stalled)).await {
            Either::Left((response, _)) => response.map_err(|why| self.broken(&why)),
            Either::Right(_) => Err(self.stalled(self.stall)),
        }
    }

    fn stalled(&self, time: Duration) -> Error {
        Error::new(Errno::AGAIN, format!("{} was silent for {time:.1?}", self.server))
    }

    fn broken(&self, error: &reqwest::Error) -> Error {
        let is_garbled = causes(error).any(|why| why.downcast_ref().is_some_and(hyper::Error::is_parse));
        if is_garbled && !self.has_answered.load(Ordering::Relaxed) {
            return self.blame(Errno::IO, "does not speak HTTP; check the port, and whether it takes TLS");
        }
        if !error.is_connect() {
            return Error::new(
                Errno::AGAIN,
                format!("lost the connection to {}: {}", self.server, cause(error)),
            );
        }
        // A server that has never answered is more likely mistyped than down.
        let errno = if self.has_answered.load(Ordering::Relaxed) { Errno::AGAIN } else { Errno::IO };
        Error::new(errno, format!("cannot connect to {}: {}", self.server, cause(error)))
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
