//! A server is taken to be away when it is dead, and only then. The patience alone would outlast each test.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use plyfs_core::Errno;
use plyfs_objects::SIZES;
use plyfs_objects::store::{Put, Settings, Store, Url, WHOLE};
use plyfs_testkit::http::{Reply, Request, Response, Server};
use plyfs_testkit::{Line, Webdav, noise};

use crate::suite::holds;
use crate::{fails, name, open_with};

const HOUR: Duration = Duration::from_secs(3600);

type Habit = fn(&Request) -> Option<Reply>;

/// Stands before a server, and has a habit while that is switched on.
struct Front {
    server: Server,
    is_on: Arc<AtomicBool>,
    /// The requests that have met the habit.
    met: Arc<AtomicUsize>,
}

impl Front {
    fn start(server: &Webdav, habit: Habit) -> Self {
        let (upstream, is_on, met) =
            (server.address(), Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let (on, count) = (is_on.clone(), met.clone());
        let server = Server::start(move |request: Request| {
            let odd = on.load(SeqCst).then(|| count.fetch_add(1, SeqCst)).and_then(|_| habit(&request));
            odd.unwrap_or_else(|| Reply::Whole(request.send(upstream).unwrap()))
        });
        Self { server, is_on, met }
    }

    fn open(&self, settings: Settings) -> Arc<dyn Store> {
        let variables = Webdav::environment();
        let lookup = |name: &str| Ok(variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.clone()));
        let url =
            Url::parse(format!("webdav://{0}/{1}", self.server.address(), self.server.address().port()));
        url.unwrap().unwrap().open_with(&settings, &lookup).unwrap()
    }

    /// Makes a store, and then takes up the habit.
    fn begin(&self, settings: Settings) -> Arc<dyn Store> {
        let store = self.open(Settings { patience: HOUR, create: true, ..settings });
        self.is_on.store(true, SeqCst);
        store
    }
}

fn status(status: u16, body: &str) -> Option<Reply> {
    Some(Response::new(status, body).into())
}

fn is_noticed_and_found_back(server: &Webdav, habit: Habit, words: &str) {
    let front = Front::start(server, habit);
    let store = front.begin(Settings::default());
    let error = store.put(&name(0), b"object", Put::Replace).unwrap_err();
    assert!(error.is_outage() && store.is_away(), "{error:?}");
    fails::<()>(Err(error), Errno::IO, words);

    let before = front.met.load(SeqCst);
    (0..200).for_each(|_| assert!(store.get(&name(0), WHOLE).unwrap_err().is_outage()));
    assert!(front.met.load(SeqCst) - before < 100, "each call has asked the server");

    front.is_on.store(false, SeqCst);
    let is_back = |_: &u32| {
        thread::sleep(Duration::from_millis(100));
        !store.is_away()
    };
    assert!((0..300).find(is_back).is_some(), "without a call, it stays away");
    store.put(&name(0), b"object", Put::Replace).unwrap();
}

#[test]
fn a_dead_server_is_away_until_it_answers() {
    let server = &Webdav::start();
    let habits: [(Habit, _); 4] = [
        (|_| Some(Reply::Silence), "was silent"),
        (|_| Some(Reply::Close), "lost the connection"),
        (|_| status(502, ""), "502"),
        (|request| status(503, "").filter(|_| request.method != "OPTIONS"), "503"),
    ];
    thread::scope(|scope| {
        for (habit, words) in habits {
            scope.spawn(move || is_noticed_and_found_back(server, habit, words));
        }
    });
}

#[test]
fn a_store_opens_while_its_server_is_away_and_a_refusal_is_no_outage() {
    let server = Webdav::start();
    let front = Front::start(&server, |_| Some(Reply::Close));
    front.begin(Settings::default());
    let store = front.open(Settings { patience: Duration::ZERO, ..Settings::default() });
    assert!(store.is_away() && store.list().unwrap_err().is_outage());
    front.is_on.store(false, SeqCst);
    assert_eq!(store.list().unwrap(), []);

    let refusals: [Habit; 3] = [|_| status(401, ""), |_| status(507, ""), |_| status(400, "")];
    for habit in refusals {
        let front = Front::start(&server, habit);
        let store = front.begin(Settings::default());
        assert!(!store.put(&name(0), b"object", Put::New).unwrap_err().is_outage() && !store.is_away());
    }
}

#[test]
fn a_slow_server_or_line_a_rate_limit_and_an_outage_that_the_user_waits_out_fail_no_call() {
    let server = &Webdav::start();
    let slow = |request: &Request| {
        thread::sleep(Duration::from_secs(if request.method == "PUT" { 11 } else { 0 }));
        None
    };
    let habits: [(Habit, _); 4] = [
        (slow, false),
        (|_| status(429, ""), false),
        (|_| status(503, "<Error><Code>SlowDown</Code></Error>"), false),
        (|_| Some(Reply::Close), true),
    ];
    let outlast = |(habit, waits_out_outages)| {
        let front = Front::start(server, habit);
        let store = front.begin(Settings { waits_out_outages, ..Settings::default() });
        thread::scope(|scope| {
            scope.spawn(|| store.put(&name(0), b"object", Put::Replace).unwrap());
            thread::sleep(Duration::from_secs(8));
            assert_eq!(store.is_away(), waits_out_outages);
            front.is_on.store(false, SeqCst);
        });
    };
    thread::scope(|scope| {
        habits.into_iter().for_each(|case| drop(scope.spawn(move || outlast(case))));
        four_uploads_get_over_512_kbit_a_second(server);
    });
}

/// The buffers take each upload at once, and it then seems to stand still for longer than any time-out.
fn four_uploads_get_over_512_kbit_a_second(server: &Webdav) {
    let line = Line::thin(server.address(), 64_000.);
    let url = format!("webdav://{}/v", line.address());
    let store = &*open_with(&url, Duration::from_secs(6), &Webdav::environment()).unwrap();
    let object = |number| noise(number, 256 << 10);
    assert!(SIZES.contains(&object(0).len()));
    thread::scope(|scope| {
        for number in 0..4 {
            scope.spawn(move || store.put(&name(number), &object(number), Put::New).unwrap());
        }
    });
    (0..4).for_each(|number| holds(store, &name(number), &object(number), WHOLE));
    assert_eq!(line.take_traffic().writes, 4, "an upload was begun again");
}
