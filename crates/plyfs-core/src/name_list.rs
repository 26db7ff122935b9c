//! Many names in one block of memory.
//!
//! A name on the heap takes some 40 bytes more than here. And thousands of small blocks, once freed, would leave holes
//! among the nodes that were made meanwhile.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// [`NameList::drain`] gives memory back after each run of so many names.
const DRAIN_STEP: usize = 1 << 15;

/// Names, each with a value.
pub struct NameList<T> {
    /// The names, each ended by a zero, which no name holds.
    bytes: Vec<u8>,
    /// Each value, and where its name starts.
    items: Vec<(T, usize)>,
}

impl<T> Default for NameList<T> {
    fn default() -> Self {
        Self { bytes: Vec::new(), items: Vec::new() }
    }
}

fn name_at(bytes: &[u8], start: usize) -> &OsStr {
    OsStr::from_bytes(bytes[start..].split(|&byte| byte == 0).next().unwrap_or_default())
}

impl<T: Copy> NameList<T> {
    /// Adds a name at the end.
    pub fn push(&mut self, name: &OsStr, value: T) {
        self.items.push((value, self.bytes.len()));
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.push(0);
    }

    /// The number of names.
    pub fn count(&self) -> usize {
        self.items.len()
    }

    /// The names from the first for which `is_before` is false. The list must be sorted to suit.
    pub fn skipping(
        &self,
        is_before: impl Fn(&OsStr, T) -> bool,
    ) -> impl ExactSizeIterator<Item = (&OsStr, T)> {
        let resolve = |&(value, start): &(T, usize)| (name_at(&self.bytes, start), value);
        let first =
            self.items.partition_point(|&(value, start)| is_before(name_at(&self.bytes, start), value));
        self.items[first..].iter().map(resolve)
    }

    /// Sorts by the `key` of each value, and then by name.
    pub fn sort<K: Ord>(&mut self, key: impl Fn(T) -> K) {
        let name = |start| name_at(&self.bytes, start);
        self.items.sort_unstable_by(|a, b| key(a.0).cmp(&key(b.0)).then_with(|| name(a.1).cmp(name(b.1))));
    }

    /// Keeps the names that `keep` accepts. It gets them in order, and may change their values.
    pub fn retain(&mut self, mut keep: impl FnMut(&OsStr, &mut T) -> bool) {
        self.items.retain_mut(|(value, start)| keep(name_at(&self.bytes, *start), value));
    }

    /// The values, in order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.items.iter_mut().map(|(value, _)| value)
    }

    /// Hands over the names in no particular order, and shrinks as it goes, so that a copy takes no second room.
    pub fn drain(mut self, mut visit: impl FnMut(&OsStr, T)) {
        self.items.sort_unstable_by_key(|(_, start)| *start);
        while let Some((value, start)) = self.items.pop() {
            visit(name_at(&self.bytes, start), value);
            if self.items.len() % DRAIN_STEP == DRAIN_STEP - 1 {
                self.bytes.truncate(start);
                self.bytes.shrink_to_fit();
                self.items.shrink_to_fit();
            }
        }
    }
}
