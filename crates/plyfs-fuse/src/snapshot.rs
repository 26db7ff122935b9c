//! The entries of a directory at one moment, each with an offset that stays true whatever else changes.

use std::ffi::OsStr;
use std::hash::BuildHasher;

use plyfs_core::name_list::NameList;
use plyfs_core::{Kind, Result, Visit};

/// The offset after the last entry. None is higher, since 32-bit programs would refuse it.
pub(crate) const END: u64 = i32::MAX as u64;

/// The entries in the order of their offsets, starting with `.` and `..`.
pub(crate) struct Snapshot(NameList<(u32, Kind)>);

impl Snapshot {
    /// An offset is a hash of the name, or the next free number.
    pub(crate) fn new(
        scan: impl FnOnce(&mut Visit<'_>) -> Result<()>,
        hasher: &impl BuildHasher,
    ) -> Result<Self> {
        let mut entries = NameList::default();
        entries.push(".".as_ref(), (1, Kind::Directory));
        entries.push("..".as_ref(), (2, Kind::Directory));
        scan(&mut |name, kind| entries.push(name, (3 + (hasher.hash_one(name) >> 34) as u32, kind)))?;
        entries.sort(|(offset, _)| offset);
        let mut previous = 0;
        for (offset, _) in entries.values_mut() {
            *offset = (*offset).max(previous + 1);
            previous = *offset;
        }
        Ok(Self(entries))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.count()
    }

    /// The entries that follow an offset, each with its own. The last has [`END`], after which no snapshot is needed.
    pub(crate) fn after(&self, offset: u64) -> impl Iterator<Item = (u64, Kind, &OsStr)> {
        let entries = self.0.skipping(move |_, (own, _)| u64::from(own) <= offset);
        let count = entries.len();
        entries.zip(1..).map(move |((name, (own, kind)), place)| {
            (if place == count { END } else { u64::from(own) }, kind, name)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasherDefault, Hasher};

    use super::*;

    #[derive(Default)]
    struct Colliding;

    impl Hasher for Colliding {
        fn finish(&self) -> u64 {
            u64::MAX
        }

        fn write(&mut self, _: &[u8]) {}
    }

    #[test]
    fn a_reader_can_go_on_after_any_entry_even_if_all_hashes_collide() {
        let scan = |visit: &mut Visit<'_>| {
            ["c", "a", "b"].iter().for_each(|name| visit(name.as_ref(), Kind::File));
            Ok(())
        };
        let snapshot = Snapshot::new(scan, &BuildHasherDefault::<Colliding>::default()).unwrap();
        let steps =
            std::iter::successors(snapshot.after(0).next(), |(offset, ..)| snapshot.after(*offset).next());
        let (offsets, names): (Vec<_>, Vec<_>) = steps.map(|(offset, _, name)| (offset, name)).unzip();
        assert_eq!(names, [".", "..", "a", "b", "c"]);
        assert!(offsets.is_sorted() && offsets[4] == END);
    }
}
