//! The ids and names of conflict copies, which every device derives alike.

use sha2::{Digest, Sha256};

use plyfs_core::NAME_MAX;

use crate::tree::inode::Bytes;
use crate::tree::version::Dot;
use crate::tree::{Id, ids};

const MARK: &str = " (conflict ";
const LONGEST_ENDING: usize = 16;

/// The id of the copy of one version of a file.
pub fn copy_id(id: Id, dot: Dot) -> Id {
    let hash: [u8; 32] =
        Sha256::digest([id, dot.writer, dot.number.into()].map(u64::to_le_bytes).concat()).into();
    ids::node_from(u64::from_le_bytes(std::array::from_fn(|index| hash[index])))
}

/// What a version is called once it is a conflict copy.
pub fn forked(id: Id, dot: Dot) -> (Id, Dot) {
    (copy_id(id, dot), Dot { is_repair: true, ..dot })
}

/// `report (conflict 482913).txt`, with the number from the id.
pub fn name(original: &[u8], id: Id, attempt: u64) -> Bytes {
    let dot = original.iter().rposition(|&byte| byte == b'.');
    let dot = dot.filter(|&dot| dot > 0 && original.len() - dot <= LONGEST_ENDING);
    let (stem, ending) = original.split_at(dot.unwrap_or(original.len()));
    let mark = format!("{MARK}{:06})", id.wrapping_add(attempt) % 1_000_000);
    let mut len = stem.len().min(NAME_MAX - mark.len() - ending.len());
    // Not within a character of UTF-8.
    while len > 0 && stem.get(len).is_some_and(|byte| byte & 0xc0 == 0x80) {
        len -= 1;
    }
    [&stem[..len], mark.as_bytes(), ending].concat().into()
}

pub fn is_name(name: &[u8]) -> bool {
    name.contains(&b')') && name.windows(MARK.len()).any(|window| window == MARK.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_ending_and_fits() {
        assert_eq!(&*name(b"report.txt", 7, 1), b"report (conflict 000008).txt");
        assert_eq!(&*name(b".profile", 1_000_042, 0), b".profile (conflict 000042)");
        let long = name(("é".repeat(125) + ".pdf").as_bytes(), 0, 0);
        assert!(long.len() <= NAME_MAX && is_name(&long));
        assert!(str::from_utf8(&long).unwrap().ends_with("é (conflict 000000).pdf"));
    }
}
