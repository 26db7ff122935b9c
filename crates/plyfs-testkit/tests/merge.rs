//! The merge suite can fail.

use plyfs_core::Errno;
use plyfs_testkit::merge;

#[test]
#[should_panic(expected = "broken promise")]
fn a_stack_that_uses_only_the_first_store_at_hand_is_found_out() {
    merge(2, 1, |start| {
        let mut stores = (0..2).map(|index| start.stores.open(index));
        Ok(Box::new(stores.find(|store| store.root().attr().is_ok()).ok_or(Errno::NODEV)?))
    });
}
