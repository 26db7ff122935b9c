//! A stored file that has been tampered with: it gives the bytes that were written or EIO, can be used
//! without a panic, and is whole after a repair, which keeps all that could be read.
#![no_main]

use std::sync::Arc;

use arbitrary::Arbitrary;
use plyfs_core::{Access, File, Inspect, Node, PAGE, Ply, Seek, Severity, is_zero, tree};
use plyfs_crypto::CIPHERS;
use plyfs_fuzz::mount;
use plyfs_testkit::MemoryStore;

/// Files stay below this, but for what a tampered length or a far write adds.
const SPAN: usize = 1 << 16;
const STEP: usize = 2032;

#[derive(Arbitrary, Debug)]
struct Input {
    cipher: u8,
    len: u16,
    hole: Option<(u16, u16)>,
    tampering: Vec<Tamper>,
    uses: Vec<Use>,
}

#[derive(Arbitrary, Debug)]
enum Tamper {
    Write { at: u16, bytes: Vec<u8> },
    Zero { page: u8 },
    Copy { from: u8, to: u8, foreign: bool },
    Len(u16),
    FarLen(u64),
}

#[derive(Arbitrary, Debug)]
enum Use {
    Read(u64, u16),
    Seek(u64, bool),
    Write(u16, u16),
    FarWrite(u64),
    SetLen(u16),
    Punch(u16, u16),
    Sync,
}

fn open(ply: &dyn Ply, name: &str) -> Arc<dyn File> {
    tree::open_or_create(&*ply.root(), name).unwrap()
}

fn node(store: &MemoryStore) -> Arc<dyn Node> {
    mount(store, 0, false).root().lookup("file".as_ref()).unwrap().node
}

/// The first bytes, piece by piece, with `None` for a piece that is damaged.
fn pieces(node: &dyn Node) -> Vec<Option<Vec<u8>>> {
    let file = node.open(Access::Read).unwrap();
    let read = |at: usize| {
        let mut piece = vec![0; STEP];
        let len = file.read_at(at as u64, &mut piece).inspect_err(|error| assert!(error.is_damage())).ok()?;
        Some(piece[..len].to_vec())
    };
    (0..SPAN).step_by(STEP).map(read).collect()
}

fn tamper(store: &MemoryStore, tampering: &Tamper) {
    let (file, mut page) = (open(store, "file"), [0; PAGE]);
    let offset = |page: &u8| u64::from(page % 20) * PAGE as u64;
    // The store refuses some lengths.
    let _ = match tampering {
        Tamper::Write { at, bytes } => file.write_at((*at).into(), bytes),
        Tamper::Zero { page: index } => file.write_at(offset(index), &page),
        Tamper::Copy { from, to, foreign } => {
            open(store, if *foreign { "other" } else { "file" }).read_at(offset(from), &mut page).unwrap();
            file.write_at(offset(to), &page)
        }
        Tamper::Len(len) => file.set_len((*len).into()),
        Tamper::FarLen(len) => file.set_len(*len),
    };
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let store = MemoryStore::default();
    let ply = mount(&store, input.cipher, false);
    let plain: Vec<u8> = (0..input.len).map(|at| (at % 251) as u8 + 1).collect();
    open(&*ply, "other").write_at(0, &[0xff; 3 * PAGE]).unwrap();
    let file = open(&*ply, "file");
    file.write_at(0, &plain).unwrap();
    if let Some((at, len)) = input.hole {
        file.punch_hole(at.into(), len.into()).unwrap();
    }
    drop(file);
    // Only what is durable is promised to show tampering.
    ply.settle().unwrap();
    let written = pieces(&*node(&store));

    input.tampering.iter().take(8).for_each(|tampering| tamper(&store, tampering));
    let file = node(&store);
    // A spoilt block 0 under a header with another version passes for a newer plyfs's.
    if file.open(Access::Read).is_err_and(|error| error.is(plyfs_core::Errno::PROTO)) {
        return;
    }
    // The stated limits: a file wholly replaced by another or by zeros, and more holes in one that has some.
    let replaced = input.tampering.iter().any(|step| matches!(step, Tamper::Copy { foreign: true, .. }));
    let deterministic = CIPHERS[usize::from(input.cipher) % CIPHERS.len()].deterministic;
    let emptied = file.open(Access::Read).unwrap().len().unwrap() == 0;
    let read = pieces(&*file);
    // A file that is damaged at its end may report too small a size, but no reader gets past the damage.
    let end = read.iter().rposition(|piece| piece.as_ref().is_none_or(|piece| !piece.is_empty()));
    let reached = end.filter(|&end| read[end].is_none()).unwrap_or(read.len());
    for (read, written) in read[..reached].iter().zip(written.iter().flatten()) {
        let Some(read) = read.as_ref().filter(|&read| read != written && !emptied) else { continue };
        let holed = input.hole.is_some()
            && read.len() == written.len()
            && read.iter().zip(written).all(|(read, written)| read == written || is_zero(&[*read]));
        // A deterministic cipher takes single blocks of another file too, and with them that file's length.
        let spliced = deterministic
            && read
                .iter()
                .enumerate()
                .all(|(at, byte)| [0, 0xff].contains(byte) || written.get(at) == Some(byte));
        assert!(holed || (replaced && (spliced || read.iter().all(|&byte| byte == 0xff))), "wrong bytes");
    }

    if let Ok(open) = file.open(Access::Write) {
        for step in input.uses.iter().take(8) {
            let _ = match *step {
                Use::Read(at, len) => open.read_at(at, &mut vec![0; len.into()]).map(drop),
                Use::Seek(at, data) => open.seek(at, if data { Seek::Data } else { Seek::Hole }).map(drop),
                Use::Write(at, len) => open.write_at(at.into(), &vec![9; len.into()]),
                Use::FarWrite(at) => open.write_at(at, b"far"),
                Use::SetLen(len) => open.set_len(len.into()),
                Use::Punch(at, len) => open.punch_hole(at.into(), len.into()),
                Use::Sync => open.sync(true),
            };
        }
    }

    let file = node(&store);
    let damaged =
        || file.inspect(Inspect::Look, None).unwrap().iter().any(|found| found.severity == Severity::Damage);
    let before = pieces(&*file);
    assert!(damaged() || before.iter().all(Option::is_some), "damage went unreported");
    file.inspect(Inspect::Repair, None).unwrap();
    assert!(!damaged(), "damage outlived its repair");
    for (before, after) in before.into_iter().zip(pieces(&*node(&store))) {
        assert!(
            after.is_some_and(|after| after.starts_with(&before.unwrap_or_default())),
            "the repair lost bytes"
        );
    }
});
