//! WebDAV, on `rclone serve webdav`.

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use plyfs_core::Errno;
use plyfs_objects::SIZES;
use plyfs_objects::store::{Put, Settings, Url, WHOLE};
use plyfs_testkit::http::{Reply, Response, Server};
use plyfs_testkit::{Fault, Proxy, Webdav, noise};

use crate::suite::{New, conform, holds, lists};
use crate::{PATIENCE, fails, faults, name, open, open_with};

fn url(address: SocketAddr) -> String {
    format!("webdav://{address}/my files/ü & 100%25")
}

fn files(server: &Webdav) -> usize {
    fs::read_dir(server.folder().join("my files/ü & 100%")).unwrap().count()
}

#[test]
fn conforms() {
    let server = Webdav::start();
    conform(New::Checked, || open(&url(server.address()), &Webdav::environment()));
    assert_eq!(files(&server), 1, "only the log's folder stays");
}

#[test]
fn a_listing_is_whole_while_another_client_renames_its_uploads() {
    let server = Webdav::start();
    let [reader, writer] = [(); 2].map(|()| open(&url(server.address()), &Webdav::environment()));
    let object = noise(0, SIZES[0]);
    (0..40).for_each(|number| writer.put(&name(number), &object, Put::New).unwrap());
    std::thread::scope(|scope| {
        let puts = scope
            .spawn(|| (40..140).for_each(|number| writer.put(&name(number), &object, Put::New).unwrap()));
        while !puts.is_finished() {
            let listed = reader.list().unwrap();
            assert!((0..40).all(|number| listed.contains(&name(number))));
        }
    });
}

#[test]
fn survives_faults() {
    let server = Webdav::start();
    let proxy = Proxy::start(server.address());
    let open = |patience| open_with(&url(proxy.address()), patience, &Webdav::environment()).unwrap();
    faults::survive(&proxy, &["PUT", "MOVE"], open);
    assert_eq!(files(&server), 0);
}

#[test]
fn a_broken_upload_leaves_the_old_object_and_is_swept_by_the_next_writer() {
    let server = Webdav::start();
    let proxy = Proxy::start(server.address());
    let store = open(&url(proxy.address()), &Webdav::environment());
    let old = noise(0, SIZES[2]);
    store.put(&name(0), &old, Put::New).unwrap();
    for (method, fault) in [("PUT", Fault::HalfRequest), ("MOVE", Fault::DropBefore)] {
        let dying = open_with(&url(proxy.address()), Duration::ZERO, &Webdav::environment()).unwrap();
        proxy.inject_on(method, fault);
        fails(dying.put(&name(0), &noise(1, SIZES[2]), Put::Replace), Errno::IO, "");
        holds(&store, &name(0), &old, WHOLE);
    }
    lists(&store, [name(0)]);
    assert!(files(&server) > 1, "a reader must change nothing");
    store.delete(&name(1)).unwrap();
    assert_eq!(files(&server), 1);
}

#[test]
fn survives_faults_in_the_move_that_overwrites() {
    let server = Webdav::start();
    let proxy = Proxy::start(server.address());
    let (direct, faulty) = (server.address(), proxy.address());
    let router = Server::start(move |request| {
        let address = if request.header("overwrite") == Some("T") { faulty } else { direct };
        request.send(address).map_or(Reply::Close, Reply::Whole)
    });
    let store = open(&url(router.address()), &Webdav::environment());
    store.put(&name(0), &noise(0, SIZES[0]), Put::New).unwrap();
    for (seed, fault) in (1..).zip([Fault::DropBefore, Fault::DropAfter, Fault::Status(503)]) {
        proxy.inject(fault);
        store.put(&name(0), &noise(seed, SIZES[0]), Put::Replace).unwrap();
        holds(&store, &name(0), &noise(seed, SIZES[0]), WHOLE);
        assert_eq!(proxy.pending(), 0);
    }
}

#[test]
fn no_name_is_one_that_nextcloud_reserves() {
    let server = Server::start(|request| match request.method.as_str() {
        _ if request.path().ends_with("part") => Response::new(400, ""),
        "PROPFIND" => Response::new(207, "<multistatus></multistatus>"),
        _ if request.body.len() > 1 << 20 => Response::new(413, ""),
        _ => Response::new(201, ""),
    });
    let store = open(&url(server.address()), &[]);
    store.put(&name(0), &noise(0, SIZES[0]), Put::New).unwrap();
    fails(store.put(&name(1), &noise(0, SIZES[5]), Put::New), Errno::NOSPC, "uploads of 8 MiB");
}

#[test]
fn mistakes_are_named() {
    let server = Webdav::start();
    let url = url(server.address());
    let changed = |name, value: &str| [Webdav::environment(), vec![(name, value.into())]].concat();
    fails(open_with(&url, PATIENCE, &[]), Errno::ACCESS, "PLYFS_WEBDAV_USER");
    fails(open_with(&url, PATIENCE, &changed("PLYFS_WEBDAV_PASSWORD", "wrong")), Errno::ACCESS, "401");
    fails(open_with(&url, PATIENCE, &changed("PLYFS_WEBDAV_USER", "a:b")), Errno::INVAL, "colon");
    fails(
        open_with(&url.replace("webdav:", "webdavs:"), PATIENCE, &[]),
        Errno::IO,
        "cannot connect to https://",
    );

    let variables = Webdav::environment();
    let lookup = |name: &str| Ok(variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.clone()));
    let missing = Url::parse(&url).unwrap().unwrap().open_with(&Settings::default(), &lookup);
    fails(missing, Errno::NOENT, "does not exist");
    assert_eq!(fs::read_dir(server.folder()).unwrap().count(), 0);
}
