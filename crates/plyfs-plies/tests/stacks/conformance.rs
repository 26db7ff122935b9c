use std::sync::Arc;

use plyfs_core::{Access, Errno};
use plyfs_plies::folder;
use plyfs_testkit::{MemoryStore, conform_with_seeds};

use crate::shapes::{self, Opener};

/// Makes the stack with all its stores, and then puts it through the suite without the one that is `away`.
fn check(text: &str, open: Opener, away: Option<usize>) {
    println!("stack {text}, without store {away:?}");
    let plan = shapes::plan(text, open.clone());
    shapes::tower(plan.clone(), Access::Write, false).create(&plan.name).unwrap();
    let open: Opener =
        Arc::new(
            move |index, access| {
                if Some(index) == away { Err(Errno::NOENT.into()) } else { open(index, access) }
            },
        );
    conform_with_seeds(2, || {
        shapes::tower(shapes::plan(text, open.clone()), Access::Write, false).open().unwrap()
    });
}

fn in_memory(text: &str, away: Option<usize>) {
    let stores: Vec<_> = (0..shapes::stores(text)).map(|_| MemoryStore::default()).collect();
    check(text, Arc::new(move |index, _| Ok(Arc::new(stores[index].clone()))), away);
}

fn in_folders(text: &str) {
    let folders: Vec<_> = (0..shapes::stores(text)).map(|_| tempfile::tempdir().unwrap()).collect();
    check(text, Arc::new(move |index, access| folder::open(folders[index].path(), access)), None);
}

#[test]
fn one_store() {
    in_folders("e(.)");
}

#[test]
fn mirror() {
    in_folders("m(.,.)");
    in_memory("e(m(.,.,.))", None);
    in_memory("m(e(.),e(.))", Some(0));
}

#[test]
fn random_stacks() {
    (0..2).for_each(|seed| in_memory(&shapes::random(seed), None));
}
