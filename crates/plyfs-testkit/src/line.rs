//! A long or thin line on loopback, before an HTTP server. It passes bytes on as they come, and counts them.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The most that is read at once, and how many such pieces may be on their way in one direction of a connection.
const PIECE: usize = 256 << 10;
const WINDOW: usize = 256;
/// The same on a thin line, where uploads take turns.
const THIN_PIECE: usize = 4 << 10;

/// What has gone over a [`Line`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// How often a client has begun to speak.
    pub requests: usize,
    /// Those of them that began with `PUT` or `DELETE`.
    pub writes: usize,
    /// The bytes from the server.
    pub received: usize,
}

/// It stops taking connections when dropped.
pub struct Line {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    round_trip: Duration,
    /// The bytes a second towards the server, for all connections together.
    uplink: Option<Mutex<f64>>,
    traffic: Mutex<Traffic>,
    has_stopped: AtomicBool,
}

impl Line {
    /// One that adds so much to each round trip, and to the making of a connection.
    pub fn long(upstream: SocketAddr, round_trip: Duration) -> Self {
        Self::start(upstream, round_trip, None)
    }

    /// One that carries so many bytes a second towards the server.
    pub fn thin(upstream: SocketAddr, uplink: f64) -> Self {
        Self::start(upstream, Duration::ZERO, Some(uplink.into()))
    }

    fn start(upstream: SocketAddr, round_trip: Duration, uplink: Option<Mutex<f64>>) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
        let address = listener.local_addr().expect("a bound socket");
        let (traffic, has_stopped) = Default::default();
        let shared = Arc::new(Shared { round_trip, uplink, traffic, has_stopped });
        let own = shared.clone();
        thread::spawn(move || {
            for client in
                listener.incoming().flatten().take_while(|_| !own.has_stopped.load(Ordering::SeqCst))
            {
                let own = own.clone();
                thread::spawn(move || own.connect(&client, upstream));
            }
        });
        Self { address, shared }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What has gone over it since the last call.
    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.shared.traffic.lock())
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.shared.has_stopped.store(true, Ordering::SeqCst);
        // A connection wakes the listener, which then sees the flag.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn connect(&self, client: &TcpStream, upstream: SocketAddr) -> io::Result<()> {
        thread::sleep(self.round_trip);
        let (server, is_clients_turn) = (&TcpStream::connect(upstream)?, AtomicBool::new(true));
        [client, server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
        let sent = |bytes: &[u8]| {
            if is_clients_turn.swap(false, Ordering::SeqCst) {
                let mut traffic = self.traffic.lock();
                traffic.requests += 1;
                traffic.writes += usize::from(bytes.starts_with(b"PUT ") || bytes.starts_with(b"DELETE "));
            }
            if let Some(uplink) = self.uplink.as_ref().map(Mutex::lock) {
                thread::sleep(Duration::from_secs_f64(bytes.len() as f64 / *uplink));
                parking_lot::MutexGuard::unlock_fair(uplink);
            }
        };
        let received = |bytes: &[u8]| {
            is_clients_turn.store(true, Ordering::SeqCst);
            self.traffic.lock().received += bytes.len();
        };
        thread::scope(|scope| {
            scope.spawn(|| self.carry(client, server, sent));
            self.carry(server, client, received);
        });
        Ok(())
    }

    fn carry(&self, mut from: &TcpStream, mut to: &TcpStream, note: impl Fn(&[u8])) {
        let (sender, pieces) = mpsc::sync_channel::<(Instant, Vec<u8>)>(WINDOW);
        thread::scope(|scope| {
            scope.spawn(move || {
                let delivered = pieces.into_iter().try_for_each(|(due, piece)| {
                    thread::sleep(due.saturating_duration_since(Instant::now()));
                    to.write_all(&piece)
                });
                to.shutdown(if delivered.is_ok() { Shutdown::Write } else { Shutdown::Both })
            });
            let mut buffer = vec![0; if self.uplink.is_some() { THIN_PIECE } else { PIECE }];
            while let Ok(len @ 1..) = from.read(&mut buffer) {
                note(&buffer[..len]);
                if sender.send((Instant::now() + self.round_trip / 2, buffer[..len].to_vec())).is_err() {
                    break;
                }
            }
            drop(sender);
        });
    }
}
