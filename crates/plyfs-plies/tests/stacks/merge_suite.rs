//! Mirrors through the merge suite.

use plyfs_testkit::{merge, merge_seeds};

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

/// In these seeds the outcome depends on what an earlier merge has done, which the first few seldom reach.
#[test]
fn a_third_store_meets_two_that_have_merged() {
    let cases: [(&str, &[u64]); 7] = [
        ("a version that a merge has kept", &[15, 32, 255, 287, 297]),
        ("a merge that is killed", &[47, 89]),
        ("directories that are deleted or become one", &[59, 115, 186, 235, 265, 291]),
        ("a rename after one that both know", &[57, 139]),
        ("links and edits", &[77, 91, 196]),
        ("changes that a store has at second hand", &[188, 201, 239, 267]),
        ("a store that has followed another line", &[123, 197]),
    ];
    for (case, seeds) in cases {
        println!("{case}");
        let tally = merge_seeds(3, seeds.iter().copied(), |start| tended::open("m(.,.,.)", start));
        assert!(tally.merges > 0);
    }
    // Encryption sets times as it writes, also those of the root, and a conflict copy keeps its file's id.
    assert!(merge_seeds(3, [1, 65, 87, 287], |start| tended::open("e(m(.,.,.))", start)).merges > 0);
}
