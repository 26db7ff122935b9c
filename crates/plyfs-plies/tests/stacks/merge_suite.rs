//! Mirrors through the merge suite.

use plyfs_testkit::merge;

use crate::{shapes, tended};

const STACKS: [&str; 5] = ["m(.,.)", "e(m(.,.))", "m(.,.,.)", "e(m(.,.,.))", "m(e(.),e(.))"];

#[test]
fn stores_that_were_changed_apart() {
    for text in shapes::chosen(STACKS.into_iter().map(String::from), STACKS.len()) {
        println!("PLYFS_STACKS='{text}' runs this stack alone");
        let tally = merge(shapes::stores(&text), 6, |start| tended::open(&text, start));
        println!("{tally:?}");
        assert!(tally.live > 0 && tally.kills > 0 && tally.conflicts > 0 && tally.clean > 0);
    }
}
