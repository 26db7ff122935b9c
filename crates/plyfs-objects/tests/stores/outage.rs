//! A server that the volume can do without is given up when it is dead, and only then.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use plyfs_core::{Errno, Result};
use plyfs_objects::store::{Put, Settings, Url};
use plyfs_testkit::Webdav;
use plyfs_testkit::http::{Reply, Request, Response, Server};

use crate::{fails, name};

/// Puts an object once the server has taken up a `habit`. The patience alone would outlast the test.
fn put_despite(server: &Webdav, folder: &str, habit: fn(&Request) -> Option<Reply>) -> Result<()> {
    let (upstream, has_begun) = (server.address(), Arc::new(AtomicBool::new(false)));
    let begun = has_begun.clone();
    let front = Server::start(move |request: Request| {
        let odd = begun.load(Ordering::Relaxed).then(|| habit(&request)).flatten();
        odd.unwrap_or_else(|| Reply::Whole(request.send(upstream).unwrap()))
    });
    let variables = Webdav::environment();
    let lookup = |name: &str| Ok(variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.clone()));
    let settings =
        Settings { patience: Duration::from_secs(3600), create: true, is_expendable: has_begun.clone() };
    let store = Url::parse(format!("webdav://{}/{folder}", front.address()))
        .unwrap()?
        .open_with(&settings, &lookup)?;
    has_begun.store(true, Ordering::Relaxed);
    store.put(&name(0), b"object", Put::Replace)
}

#[test]
fn a_dead_server_is_given_up_and_a_slow_one_is_not() {
    let server = &Webdav::start();
    let slow = |request: &Request| {
        thread::sleep(Duration::from_secs(if request.method == "PUT" { 12 } else { 0 }));
        None
    };
    thread::scope(|scope| {
        scope.spawn(|| fails(put_despite(server, "a", |_| Some(Reply::Silence)), Errno::IO, "was silent"));
        scope.spawn(|| {
            fails(put_despite(server, "b", |_| Some(Reply::Close)), Errno::IO, "lost the connection")
        });
        let gateway = |_: &Request| Some(Reply::Whole(Response::new(502, "")));
        scope.spawn(move || fails(put_despite(server, "c", gateway), Errno::IO, "keeps answering 502"));
        put_despite(server, "d", slow).unwrap();
    });
}
