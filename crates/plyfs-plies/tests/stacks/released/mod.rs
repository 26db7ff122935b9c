//! Erasure and split of the released format: read whole, and drained.
//!
//! The stores are written here by the format's page, in any state that a test needs. Those that the release itself
//! wrote are among the samples of the `plyfs` crate.

mod draining;
mod reading;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Access, Kind, NewNode, Node, PAGE, Ply, Rename, SetXattr, is_zero, tree};
use plyfs_plies::tower::{Plan, Shape};
use plyfs_plies::v1::Code;
use plyfs_testkit::{Machine, MemoryStore, noise};
use xxhash_rust::xxh3::xxh3_64;

use crate::rig::{Rig, Running};
use crate::shapes;

fn numbers(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

fn string(bytes: &[u8]) -> Vec<u8> {
    [&numbers(&[bytes.len() as u64]), bytes].concat()
}

fn frame(magic: &str, body: &[Vec<u8>]) -> Vec<u8> {
    let body = body.concat();
    let frame = [magic.as_bytes(), &(body.len() as u32).to_le_bytes(), &body].concat();
    [&frame[..], &xxh3_64(&frame).to_le_bytes()].concat()
}

fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
    bytes
}

/// Each of the `absences` is a member that has missed changes.
fn put_record(store: &dyn Ply, level: u8, member: u64, flags: u64, absences: &[u64]) {
    let absences: Vec<_> = absences.iter().flat_map(|&member| [member, 4]).collect();
    let fields = numbers(&[member, flags, 0, absences.len() as u64 / 2]);
    let record = frame("pgr1", &[numbers(&[2]), string(&[9; 16]), fields, numbers(&absences)]);
    let private = store.private(Access::Write).unwrap();
    tree::write_durably(&*private, format!("state-{level}"), &padded(record)).unwrap();
}

fn found(store: &dyn Ply, path: &str) -> Arc<dyn Node> {
    path.split('/').fold(store.root(), |node, name| node.lookup(name.as_ref()).unwrap().node)
}

/// The entry of a journal that gives a file a hole, then a page, then a length.
pub fn change(store: &dyn Ply, path: &str, hole: Range<u64>, page: (u64, &[u8]), len: u64) -> Vec<u8> {
    let mut id = [0; 8];
    found(store, path).open(Access::Read).unwrap().read_at(8, &mut id).unwrap();
    let id = u64::from_le_bytes(id);
    let header = frame("pgp1", &[numbers(&[id, 0, len])]);
    [numbers(&[1, id, 0, hole.start, hole.end, page.0]), string(&header), string(page.1)].concat()
}

/// The entry of a journal that announces a rename.
pub fn rename(store: &dyn Ply, from: &str, to: &str, how: Rename) -> Vec<u8> {
    let how = [Rename::Replace, Rename::NoReplace, Rename::Exchange].iter().position(|one| *one == how);
    let start = numbers(&[2, how.unwrap() as u64, found(store, from).attr().unwrap().serial, 0]);
    [start, string(from.as_bytes()), numbers(&[0]), string(to.as_bytes())].concat()
}

/// Marks a member of the top ply dirty, and gives it a journal.
pub fn crash(store: &dyn Ply, entries: &[Vec<u8>]) {
    let mut journal = padded(frame("pgj1", &[numbers(&[100])]));
    for (tag, entry) in (100..).zip(entries) {
        journal.extend(frame("pge1", &[numbers(&[tag, tag + 1]), entry.clone()]));
    }
    let private = store.private(Access::Write).unwrap();
    tree::write_durably(&*private, "journal-0", &journal).unwrap();
    let record = tree::read_small(&*private, "state-0", PAGE).unwrap();
    put_record(store, 0, record[40].into(), 1, &[]);
}

/// Every member's page of a stripe.
fn encode(code: Code, width: usize, stripe: &[u8]) -> Vec<Vec<u8>> {
    let mut pages: Vec<_> = stripe.chunks(PAGE).map(<[u8]>::to_vec).collect();
    let xor =
        |pages: &[Vec<u8>]| (0..PAGE).map(|at| pages.iter().fold(0, |sum, page| sum ^ page[at])).collect();
    match code {
        Code::Erasure { parity: 1 } => pages.push(xor(&pages)),
        Code::Erasure { parity } => {
            pages.extend(reed_solomon_simd::encode(width - parity, parity, &pages).unwrap())
        }
        Code::Split => {
            pages.extend((1..width).map(|share| noise(xxh3_64(stripe) ^ share as u64, PAGE)));
            pages[0] = xor(&pages);
        }
    }
    pages
}

/// Gives the member at `index` its pieces of all that `whole` holds.
fn spread(whole: &dyn Ply, member: &dyn Ply, code: Code, width: usize, index: usize) {
    let stripe_len = PAGE * if let Code::Erasure { parity } = code { width - parity } else { 1 };
    let private = |ply: &dyn Ply| ply.private(Access::Write).unwrap();
    let mut pending = vec![(whole.root(), member.root()), (private(whole), private(member))];
    let mut made = HashMap::<u64, Arc<dyn Node>>::new();
    while let Some((from, to)) = pending.pop() {
        for name in from.list().unwrap().into_iter().map(|entry| entry.name) {
            let plyfs_core::Found { node, attr } = from.lookup(&name).unwrap();
            if let Some(earlier) = made.get(&attr.serial) {
                to.link(&name, &**earlier).unwrap();
                continue;
            }
            let target = if attr.kind == Kind::Symlink { node.read_link().unwrap() } else { "".into() };
            let part = to.create(&name, &NewNode::like(&attr, &target)).unwrap().node;
            for name in node.list_xattrs().unwrap() {
                part.set_xattr(&name, &node.xattr(&name).unwrap(), SetXattr::Any).unwrap();
            }
            if attr.kind == Kind::File && attr.size > 0 {
                let mut content = tree::read_small(&*from, &name, attr.size as usize).unwrap();
                content.resize(content.len().next_multiple_of(stripe_len), 0);
                let piece = part.open(Access::Write).unwrap();
                piece.write_at(0, &frame("pgp1", &[numbers(&[attr.serial, 0, attr.size])])).unwrap();
                for (at, stripe) in (1..).zip(content.chunks(stripe_len)).filter(|(_, it)| !is_zero(it)) {
                    piece.write_at(at * PAGE as u64, &encode(code, width, stripe)[index]).unwrap();
                }
                piece.set_len(((1 + content.len() / stripe_len) * PAGE) as u64).unwrap();
            }
            made.insert(attr.serial, part.clone());
            pending.extend((attr.kind == Kind::Directory).then_some((node, part)));
        }
    }
}

/// A released ply, its level, and the whole tree that it is to hold.
type Pending = (Plan, u8, MemoryStore);

/// Puts a store in memory in the place of each of the topmost released plies.
fn cut_off(plan: &Plan, level: u8, is_encrypted: bool, pending: &mut Vec<Pending>) -> Plan {
    let is_encrypt = matches!(plan.shape, Shape::Encrypt(_));
    let released = match plan.shape {
        Shape::Released(_) => plan.clone(),
        _ if is_encrypt && is_encrypted => {
            Plan { name: plan.name.clone(), shape: Shape::Released(Code::Split), over: vec![plan.clone()] }
        }
        _ => {
            let level = level + u8::from(matches!(plan.shape, Shape::Mirror));
            let over =
                plan.over.iter().map(|child| cut_off(child, level, is_encrypted || is_encrypt, pending));
            return Plan { over: over.collect(), ..plan.clone() };
        }
    };
    let whole = MemoryStore::default();
    pending.push((released, level, whole.clone()));
    let shape = Shape::Store(Arc::new(move |_| Ok(Arc::new(whole.clone()))));
    Plan { name: plan.name.clone(), shape, over: Vec::new() }
}

/// Fills the stores of a plan at `level` as the release would have, for the tree that `fill` makes.
fn write(plan: &Plan, level: u8, fill: &dyn Fn(&Running)) {
    let mut pending = Vec::new();
    // A mirror of one stores nothing, and counts as a level.
    let upper = (0..level).fold(cut_off(plan, level, false, &mut pending), |plan, level| Plan {
        name: format!("level-{level}"),
        shape: Shape::Mirror,
        over: vec![plan],
    });
    shapes::tower(upper.clone(), Access::Write, false).create(&upper.name).unwrap();
    let tower = shapes::tower(upper, Access::Write, false);
    fill(&Running { top: tower.open().unwrap(), tower });
    for (released, level, whole) in pending {
        let Shape::Released(code) = released.shape else { unreachable!() };
        for (index, child) in released.over.iter().enumerate() {
            write(child, level + 1, &|member| {
                spread(&whole, &*member.top, code, released.over.len(), index);
                put_record(&*member.top, level, index as u64, 0, &[]);
            });
        }
    }
}

fn plan_on(machine: &Machine, text: &str) -> Plan {
    let stores = machine.stores();
    shapes::plan(text, Arc::new(move |index, _| Ok(stores[index].clone())))
}

/// Stores in memory that hold a released stack.
pub fn machine(text: &str, fill: impl Fn(&Running)) -> Machine {
    let machine = Machine::new(shapes::stores(text), 0);
    write(&plan_on(&machine, text), 0, &fill);
    machine
}

/// The same in folders.
fn rig(text: &str, fill: impl Fn(&Running)) -> Rig {
    let rig = Rig::empty(text);
    write(&rig.plan(text), 0, &fill);
    rig
}

/// What `fill` makes in a store with no ply on top.
fn contents(fill: impl Fn(&Running)) -> std::collections::BTreeMap<String, String> {
    let running = Running::on(&Machine::new(1, 0), ".", Access::Write, true).unwrap();
    fill(&running);
    running.contents()
}

/// `d/a` and `e/b`, with a kill after the first `done` of the members have made a rename of the one to the other.
fn killed_in_rename(text: &str, how: Rename, done: usize) -> (Machine, impl Fn(&Running)) {
    let fill = move |running: &Running| {
        running.write("d/a", 0, &noise(1, 20_000));
        running.write(if how == Rename::NoReplace { "e/c" } else { "e/b" }, 0, &noise(2, 30_000));
    };
    let machine = machine(text, fill);
    let open = |child: Plan| match &child.shape {
        Shape::Store(open) => open(Access::Write).unwrap(),
        _ => shapes::tower(child, Access::Write, false).open().unwrap(),
    };
    let members: Vec<_> = plan_on(&machine, text).over.into_iter().map(open).collect();
    for (index, member) in members.iter().enumerate() {
        crash(&**member, &[rename(&**member, "d/a", "e/b", how)]);
        if index < done {
            found(&**member, "d").rename("a".as_ref(), &*found(&**member, "e"), "b".as_ref(), how).unwrap();
        }
        member.settle().unwrap();
    }
    (machine, move |running: &Running| {
        fill(running);
        running.rename("d/a", "e/b", how).unwrap();
    })
}
