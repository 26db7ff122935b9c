//! Where the bytes of an object lie among the members. It does no I/O.
//!
//! A code's data is cut into *bands*, each of which takes its shards from one of the [`SIZES`] to the next. Within a
//! band, each data shard has one stretch. So a small read touches one shard, and need not know the object's size.

use std::ops::Range;

use plyfs_core::{Errno, PAGE, Result, is_zero};

use super::Scheme;
use super::set::Set;
use crate::sizes::{LARGEST, SIZES, Sizes};
use crate::store::{clip, keep};

/// So many choices of members are tried on a damaged object.
const MOST_TRIALS: usize = 4096;

/// What each member holds of one object, where that is known.
pub type Shards = Vec<Option<Vec<u8>>>;

pub enum Shape {
    Member(usize),
    Coded(Scheme, Vec<Shape>),
}

/// The stretches that make up `range` of the data of `count` shards, in order: the shard, and the range in that.
fn stretches(count: usize, range: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let edges = if count == 1 { &SIZES[SIZES.len() - 1..] } else { &SIZES[..] };
    let bands = [0].iter().chain(edges).zip(edges).map(|(&start, &end)| start..end);
    let all = bands.flat_map(move |band| (0..count).map(move |shard| (shard, band.clone())));
    all.filter_map(move |(shard, band)| {
        let at = count * band.start + shard * band.len();
        let (start, end) = (range.start.max(at), range.end.min(at + band.len()));
        (start < end).then(|| (shard, start - at + band.start..end - at + band.start))
    })
}

fn hull(ranges: impl Iterator<Item = Range<usize>>) -> Option<Range<usize>> {
    ranges.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end))
}

fn shard_size(scheme: &Scheme, len: usize) -> usize {
    Sizes::PLAIN.fit(len.div_ceil(scheme.code.data())).unwrap_or(LARGEST)
}

/// The shards of `bytes`, which are padded with zeros if need be.
fn encode(scheme: &Scheme, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    let (code, size) = (&scheme.code, shard_size(scheme, bytes.len()));
    let mut shards: Vec<_> = (0..code.data()).map(|_| Vec::with_capacity(size)).collect();
    let mut rest = bytes;
    for (shard, range) in stretches(code.data(), 0..bytes.len()) {
        let (stretch, later) = rest.split_at(range.len());
        shards[shard].extend_from_slice(stretch);
        rest = later;
    }
    shards.iter_mut().for_each(|shard| shard.resize(size, 0));
    shards.resize_with(code.width(), || vec![0; size]);
    code.encode(&mut shards).map(|()| shards)
}

/// Where a split lacks a share, keeps those that are `found`, and computes the last from them. So two devices that do
/// that at once agree, and nothing is replaced.
fn complete_shares(
    scheme: &Scheme,
    (data, rows): (&[u8], &[Range<usize>]),
    found: Vec<Vec<u8>>,
    shards: &mut [Vec<u8>],
) -> Result<()> {
    let Some(last) = found.iter().rposition(Vec::is_empty) else { return Ok(()) };
    for row in rows {
        for (shard, found) in shards.iter_mut().zip(&found) {
            // Beside a share of zeros, the other would be the data itself.
            let page = found.get(row.clone()).filter(|page| !is_zero(page));
            page.into_iter().for_each(|page| shard[row.clone()].copy_from_slice(page));
        }
        let mut pages: Vec<_> = shards.iter().map(|shard| shard[row.clone()].to_vec()).collect();
        pages[last] = data[row.clone()].into();
        scheme.code.decode(&mut pages, &vec![true; shards.len()])?;
        shards[last][row.clone()].copy_from_slice(&pages[0]);
    }
    Ok(())
}

impl Shape {
    pub fn members(&self) -> Set {
        match self {
            Self::Member(member) => Set::from_iter([*member]),
            Self::Coded(_, children) => children.iter().fold(Set::default(), |set, it| set | it.members()),
        }
    }

    pub fn is_enough(&self, members: Set) -> bool {
        match self {
            Self::Member(member) => members.has(*member),
            Self::Coded(scheme, children) => {
                children.iter().filter(|child| child.is_enough(members)).count() >= scheme.code.needed()
            }
        }
    }

    fn any_scheme(&self, test: &impl Fn(&Scheme) -> bool) -> bool {
        matches!(self, Self::Coded(scheme, all) if test(scheme) || all.iter().any(|it| it.any_scheme(test)))
    }

    /// Whether the same object always gives the same shards.
    pub fn is_repeatable(&self) -> bool {
        !self.any_scheme(&|scheme| !scheme.is_systematic())
    }

    /// Whether a code below the top cuts what it is given, and so may pad it.
    pub fn pads(&self) -> bool {
        matches!(self, Self::Coded(_, all) if all.iter().any(|it| it.any_scheme(&|it| it.code.data() > 1)))
    }

    pub fn sizes(&self) -> Sizes {
        if let Self::Coded(scheme, _) = self { Sizes::of_shards(scheme.code.data()) } else { Sizes::PLAIN }
    }

    /// How much `member` holds of an object of `len` bytes.
    pub fn shard_len(&self, member: usize, len: usize) -> usize {
        let Self::Coded(scheme, children) = self else { return len };
        let child = children.iter().find(|child| child.members().has(member));
        child.map_or(0, |child| child.shard_len(member, shard_size(scheme, len)))
    }

    /// Sets `out` to what each member should hold of `bytes`. Where shares are drawn at random, it keeps those of
    /// `held` that are right, and leaves out a split that would have to be drawn anew without all of its members.
    pub fn spread(&self, bytes: &[u8], (held, there): (&Shards, Set), out: &mut Shards) -> Result<()> {
        let (scheme, children) = match self {
            Self::Member(member) => {
                out[*member] = Some(bytes.into());
                return Ok(());
            }
            Self::Coded(scheme, children) => (scheme, children),
        };
        let mut shards = encode(scheme, bytes)?;
        if !scheme.is_systematic() && self.members().iter().any(|member| held[member].is_some()) {
            let is_kept = self.keep_shares(bytes, held, &mut shards)?;
            if !is_kept && !(self.members() - there).is_empty() {
                return Ok(());
            }
        }
        children.iter().zip(shards).try_for_each(|(child, shard)| match child {
            Self::Member(member) => {
                out[*member] = Some(shard);
                Ok(())
            }
            _ => child.spread(&shard, (held, there), out),
        })
    }

    /// Replaces each row of pages of `shards` by one that is held and gives the same data. Says whether all have been.
    fn keep_shares(&self, bytes: &[u8], held: &Shards, shards: &mut [Vec<u8>]) -> Result<bool> {
        let Self::Coded(scheme, children) = self else { return Ok(false) };
        let (code, size) = (&scheme.code, shard_size(scheme, bytes.len()));
        let (all, mut data) = (vec![true; code.width()], shards.to_vec());
        code.decode(&mut data, &all)?;
        let mut rows: Vec<_> = (0..size).step_by(PAGE).map(|start| start..start + PAGE).collect();
        for members in self.trials(self.members().iter().filter(|&member| held[member].is_some()).collect()) {
            let read = |child: &Self| child.read(0..size, members, held);
            let mut found = children.iter().map(read).collect::<Result<Vec<_>>>()?;
            found.iter_mut().for_each(|shard| shard.resize(size, 0));
            let mut decoded = found.clone();
            code.decode(&mut decoded, &all)?;
            rows.retain(|row| {
                let is_right = (0..code.data()).all(|it| decoded[it][row.clone()] == data[it][row.clone()]);
                for (shard, found) in shards.iter_mut().zip(&found).filter(|_| is_right) {
                    shard[row.clone()].copy_from_slice(&found[row.clone()]);
                }
                !is_right
            });
            if rows.is_empty() {
                break;
            }
        }
        if scheme.is_split && !rows.is_empty() {
            let holders = self.members().iter().filter(|&member| held[member].is_some()).collect();
            let found = children.iter().map(|child| child.read(0..size, holders, held));
            complete_shares(scheme, (&data[0], &rows), found.collect::<Result<_>>()?, shards)?;
        }
        Ok(rows.is_empty())
    }

    /// The subsets of `members` to decode from, each of which leaves out a member that an earlier one has used. So
    /// one of them avoids any set of bad members that can be avoided.
    pub fn trials(&self, members: Set) -> impl Iterator<Item = Set> {
        let (mut queue, mut next) = (vec![members], 0);
        std::iter::from_fn(move || {
            loop {
                let members = *queue.get(next)?;
                next += 1;
                let Some(route) = self.route(0..usize::MAX, members, &|_| 0) else { continue };
                for fewer in route.requests().into_iter().map(|(member, _)| members.without(member)) {
                    if queue.len() < MOST_TRIALS && self.is_enough(fewer) && !queue.contains(&fewer) {
                        queue.push(fewer);
                    }
                }
                return Some(members);
            }
        })
    }

    /// As much of a range as whole shards of these members give.
    pub fn read(&self, range: Range<usize>, members: Set, held: &Shards) -> Result<Vec<u8>> {
        let mut part = |member: usize, range: &Range<usize>| {
            held[member].as_ref().map_or_else(Vec::new, |all| all[clip(range.clone(), all.len())].into())
        };
        self.route(range, members, &|_| 0).map_or(Ok(Vec::new()), |route| route.assemble(&mut part))
    }

    /// A way to read `range` from `members`, if there is one. Of equal choices it takes the least `cost`.
    pub fn route(&self, range: Range<usize>, members: Set, cost: &dyn Fn(usize) -> u8) -> Option<Route<'_>> {
        let (scheme, children) = match self {
            Self::Member(member) => return members.has(*member).then_some(Route::Member(*member, range)),
            Self::Coded(scheme, children) => (scheme, children),
        };
        let (code, route) = (&scheme.code, |child: usize, range| children[child].route(range, members, cost));
        let cheapest = |range: &Range<usize>| {
            let routes = (0..children.len()).filter_map(|child| Some((child, route(child, range.clone())?)));
            let mut routes: Vec<_> = routes.collect();
            routes.sort_by_cached_key(|(_, route)| route.requests().iter().map(|it| cost(it.0)).max());
            routes.truncate(code.needed());
            Some(routes).filter(|routes| routes.len() == code.needed())
        };
        if scheme.is_mirror {
            return Some(cheapest(&range)?.pop()?.1);
        }
        let stretches: Vec<_> = stretches(code.data(), range).collect();
        let of = |child| hull(stretches.iter().filter(|it| it.0 == child).map(|it| it.1.clone()));
        if scheme.is_systematic() {
            let wanted = (0..code.data()).filter_map(|child| Some((child, of(child)?)));
            let direct = wanted.map(|(child, range)| Some((child, range.start, route(child, range)?)));
            if let Some(parts) = direct.collect() {
                return Some(Route::Coded { decoder: None, parts, stretches });
            }
        }
        let rows = hull(stretches.iter().map(|it| it.1.clone())).unwrap_or(0..0);
        let rows = rows.start / PAGE * PAGE..rows.end.next_multiple_of(PAGE);
        let parts = cheapest(&rows)?.into_iter().map(|(child, route)| (child, rows.start, route)).collect();
        Some(Route::Coded { decoder: Some(scheme), parts, stretches })
    }
}

/// One way to read a range. It asks no member twice.
pub enum Route<'a> {
    Member(usize, Range<usize>),
    Coded {
        /// Unless the parts are the data itself.
        decoder: Option<&'a Scheme>,
        /// The child, where in its shard the part starts, and the way to that.
        parts: Vec<(usize, usize, Route<'a>)>,
        stretches: Vec<(usize, Range<usize>)>,
    },
}

impl Route<'_> {
    pub fn requests(&self) -> Vec<(usize, Range<usize>)> {
        match self {
            Self::Member(member, range) => vec![(*member, range.clone())],
            Self::Coded { parts, .. } => parts.iter().flat_map(|(.., route)| route.requests()).collect(),
        }
    }

    /// The range, up to where the first shard that it needs ends. `answer` gives the bytes of each request.
    pub fn assemble(&self, answer: &mut dyn FnMut(usize, &Range<usize>) -> Vec<u8>) -> Result<Vec<u8>> {
        let (decoder, parts, stretches) = match self {
            Self::Member(member, range) => return Ok(answer(*member, range)),
            Self::Coded { decoder, parts, stretches } => (decoder, parts, stretches),
        };
        let read = parts.iter().map(|(child, start, route)| Ok((*child, *start, route.assemble(answer)?)));
        let mut parts = read.collect::<Result<Vec<_>>>()?;
        if let Some(scheme) = decoder {
            parts = decode(scheme, parts)?;
        }
        let mut bytes = Vec::new();
        for (shard, range) in stretches {
            let (_, start, part) = parts.iter_mut().find(|part| part.0 == *shard).ok_or(Errno::INVAL)?;
            let within = range.start - *start..range.end - *start;
            if stretches.len() == 1 {
                return Ok(keep(std::mem::take(part), within));
            }
            bytes.extend_from_slice(&part[clip(within.clone(), part.len())]);
            if part.len() < within.end {
                break;
            }
        }
        Ok(bytes)
    }
}

/// The same rows of the data shards, as far as all the parts reach.
fn decode(scheme: &Scheme, parts: Vec<(usize, usize, Vec<u8>)>) -> Result<Vec<(usize, usize, Vec<u8>)>> {
    let len = parts.iter().map(|(.., bytes)| bytes.len()).min().unwrap_or(0) / PAGE * PAGE;
    let (start, width) = (parts.first().map_or(0, |part| part.1), scheme.code.width());
    let (mut shards, mut present) = (vec![Vec::new(); width], vec![false; width]);
    parts.into_iter().for_each(|(child, _, bytes)| (shards[child], present[child]) = (bytes, true));
    shards.iter_mut().for_each(|shard| shard.resize(len, 0));
    if len > 0 {
        scheme.code.decode(&mut shards, &present)?;
    }
    Ok(shards
        .into_iter()
        .take(scheme.code.data())
        .enumerate()
        .map(|(child, it)| (child, start, it))
        .collect())
}
