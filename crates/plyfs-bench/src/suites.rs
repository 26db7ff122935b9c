//! The table of suites: what runs on what and how often, what is compared, and the targets.

use std::time::Duration;

use crate::charts::{self, Chart};
use crate::data::{Sizes, USUAL};
use crate::disk::Room;
use crate::scene::{CPU, LONGEST_CALL, LONGEST_PROBE, PEAK, SECONDS, SYSTEM, USER};
use crate::targets::Target::{self, Below, Each, Growth, Least, LessCpu, Mean, Wait};
use crate::workloads::{
    Workload, apps, far, file, floor, git, million, offline, patterns, rsync, servers, sqlite, stored,
    stream, sweep, tree, wide,
};

pub type Names = &'static [&'static str];

/// The name of a figure, and the words for it.
pub type Figure = (&'static str, &'static str);

pub struct Suite {
    pub name: &'static str,
    pub title: &'static str,
    /// Each with its number of rounds.
    pub systems: &'static [(&'static str, usize)],
    pub workloads: &'static [&'static Workload],
    /// The programs that it needs besides those of its systems and workloads.
    pub programs: Names,
    pub sizes: Sizes,
    /// Seconds, for one workload on one system.
    pub limit: u64,
    /// For each store.
    pub room: Room,
    /// Whether the speed of the disk bears on its targets.
    pub disk_bound: bool,
    /// What a proxy adds to each round trip to the server.
    pub round_trip: Option<Duration>,
    /// Whether busy loops run beside the workloads.
    pub busy: bool,
    /// Whether times are also given for one item.
    pub per_item: bool,
    /// Tables of the speed of the first systems over the fastest of the second.
    pub speeds: &'static [(Names, Names)],
    /// Tables of a figure other than time.
    pub figures: &'static [Figure],
    pub chart: Option<Chart>,
    pub targets: &'static [Target],
}

pub const WEED: &str = "weed";

const PEERS: Names = &["gocryptfs", "securefs"];
const GOCRYPTFS: Names = &["gocryptfs"];
const PLAIN: Names = &["plain"];
const PLYFS: Names = &["plyfs"];
const S3: Names = &["plyfs-s3"];
/// Every workload, or every system, of the suite.
const ALL: Names = &[];

const PEAK_TABLE: Figure = (PEAK, "Daemon's peak memory, MiB");
const CPU_TABLE: Figure = (CPU, "Daemon's CPU seconds");
const CALLS: Figure = (LONGEST_CALL, "Longest read or write call, ms");
const PROBES: Figure = (LONGEST_PROBE, "Longest wait of the probe, ms");
const DOWNLOADED: Figure = (far::DOWNLOADED, "MiB downloaded");
const ROUND_TRIPS: Figure = (far::ROUND_TRIPS, "Round trips for each");
const REQUESTS_EACH: Figure = (far::REQUESTS_EACH, "Requests for each");

const RIVALS: &[(&str, usize)] = &[("plyfs", 3), ("gocryptfs", 3), ("securefs", 3)];
const CHACHA_ALONE: Names = &["plyfs-chacha-1-thread"];
const TENFOLD: Target = Growth("plyfs-10x", PLYFS, (SECONDS, "time"), 1.5);

/// What `speed` stands for: suites, each with the systems and the workloads that are kept of it.
pub const SPEED: &[(&str, Names, Names)] = &[
    ("main", &["plyfs", "gocryptfs", "securefs"], ALL),
    ("busy", ALL, ALL),
    ("threads", &["plyfs-chacha", "plyfs-chacha-1-thread"], &["write", "read"]),
    ("work", ALL, ALL),
    ("apps", ALL, ALL),
    ("sweep", ALL, ALL),
    ("scale-wide", ALL, ALL),
];

const SUITE: Suite = Suite {
    name: "",
    title: "",
    systems: &[],
    workloads: &[
        &file::WRITE,
        &file::READ,
        &file::RANDOM_READ,
        &file::RANDOM_WRITE,
        &file::APPEND,
        &tree::UNTAR,
        &tree::LIST,
        &tree::REMOVE,
    ],
    programs: &[],
    sizes: USUAL,
    limit: 30,
    // With some to spare: a nearly full ext4 allocates slowly.
    room: Room { mib: 420, inodes: 20_000 },
    disk_bound: true,
    round_trip: None,
    busy: false,
    per_item: false,
    speeds: &[(PLYFS, GOCRYPTFS)],
    figures: &[],
    chart: None,
    targets: &[],
};

pub const SUITES: &[Suite] = &[
    Suite {
        name: "main",
        title: "The eight workloads",
        systems: &[
            ("plyfs", 5),
            ("plain", 5),
            ("gocryptfs", 5),
            ("securefs", 5),
            ("cryfs", 1),
            ("encfs", 1),
            ("plyfs-packed", 3),
            ("plyfs-album", 3),
            ("plyfs-mirror", 2),
            ("plyfs-erasure", 3),
            ("plyfs-split", 3),
            ("plyfs-kernel", 3),
            ("plain-cold", 3),
        ],
        speeds: &[
            (&["plyfs", "plyfs-packed", "plyfs-album"], PEERS),
            (&["plyfs", "plyfs-mirror", "plyfs-erasure", "plyfs-split"], GOCRYPTFS),
            (&["plyfs", "plyfs-kernel"], PLAIN),
            (&["plyfs-kernel"], &["plain-cold"]),
        ],
        figures: &[CPU_TABLE, (USER, "Daemon's CPU seconds, user"), (SYSTEM, "Daemon's CPU seconds, kernel")],
        chart: Some(("chart.svg", charts::bars::draw)),
        targets: &[
            Mean("plyfs", PEERS, 2.4),
            Least("plyfs", PEERS, 1.6),
            LessCpu("plyfs", PEERS),
            Each("plyfs", PLAIN, &["write"], 0.8),
            Mean("plyfs-packed", PEERS, 2.4),
            Each("plyfs-album", &["plyfs-packed"], &["write", "read"], 0.5),
            Mean("plyfs-mirror", GOCRYPTFS, 1.3),
            Mean("plyfs-erasure", GOCRYPTFS, 2.0),
            Least("plyfs-erasure", GOCRYPTFS, 1.0),
            Mean("plyfs-split", GOCRYPTFS, 1.5),
            Mean("plyfs-kernel", &["plain-cold"], 0.7),
        ],
        ..SUITE
    },
    Suite {
        name: "busy",
        title: "The eight workloads on a busy machine",
        systems: RIVALS,
        limit: 60,
        busy: true,
        speeds: &[(PLYFS, PEERS)],
        figures: &[CPU_TABLE, CALLS, PROBES],
        targets: &[
            Mean("plyfs", PEERS, 1.2),
            Least("plyfs", PEERS, 0.9),
            Wait("plyfs", GOCRYPTFS, CALLS),
            Wait("plyfs", GOCRYPTFS, PROBES),
        ],
        ..SUITE
    },
    Suite {
        name: "stacks",
        title: "SafeFS's seven stacks",
        systems: &[
            ("plain", 3),
            ("stack-plain", 2),
            ("stack-identity", 2),
            ("stack-randomized", 2),
            ("stack-deterministic", 2),
            ("stack-replicated", 2),
            ("stack-erasure", 2),
            ("stack-xor", 2),
        ],
        speeds: &[(
            &[
                "stack-plain",
                "stack-identity",
                "stack-randomized",
                "stack-deterministic",
                "stack-replicated",
                "stack-erasure",
                "stack-xor",
            ],
            PLAIN,
        )],
        ..SUITE
    },
    Suite {
        name: "threads",
        title: "Threads and ciphers",
        systems: &[("plyfs", 2), ("plyfs-1-thread", 2), ("plyfs-chacha", 5), ("plyfs-chacha-1-thread", 5)],
        workloads: &[&offline::IMPORT, &offline::EXPORT, &offline::CHECK, &file::WRITE, &file::READ],
        room: Room { mib: 900, inodes: 20_000 },
        speeds: &[(PLYFS, &["plyfs-1-thread"]), (&["plyfs-chacha"], CHACHA_ALONE)],
        figures: &[CPU_TABLE],
        targets: &[
            Each("plyfs-chacha", CHACHA_ALONE, &["write"], 1.3),
            Each("plyfs-chacha", CHACHA_ALONE, &["read"], 1.2),
        ],
        ..SUITE
    },
    Suite {
        name: "patterns",
        title: "Other patterns",
        systems: &[("plyfs", 3), ("gocryptfs", 3)],
        workloads: &[
            &patterns::SMALL_READS,
            &patterns::TINY_READS,
            &patterns::REREAD,
            &patterns::MAP_READ,
            &patterns::MAP_WRITE,
        ],
        targets: &[Each("plyfs", GOCRYPTFS, ALL, 1.0)],
        ..SUITE
    },
    Suite {
        name: "work",
        title: "Real work",
        systems: RIVALS,
        workloads: &[
            &git::CLONE,
            &git::STATUS,
            &git::CHECKOUT,
            &sqlite::INSERTS,
            &file::SMALL_WRITES,
            &servers::FILE,
            &servers::MAIL,
            &servers::WEB,
            &rsync::RSYNC,
        ],
        limit: 180,
        room: Room { mib: 50, inodes: 1000 },
        speeds: &[(PLYFS, PEERS)],
        figures: &[CPU_TABLE],
        targets: &[Each("plyfs", PEERS, ALL, 1.5), LessCpu("plyfs", PEERS)],
        ..SUITE
    },
    Suite {
        name: "apps",
        title: "dbench and db_bench",
        systems: RIVALS,
        workloads: &[
            &apps::DBENCH,
            &apps::DBENCH_16,
            &apps::FILL_SEQ,
            &apps::FILL_RANDOM,
            &apps::FILL_100K,
            &apps::FILL_SYNC,
            &apps::READ_RANDOM,
            &apps::READ_SEQ,
            &apps::READ_REVERSE,
            &apps::OVERWRITE,
        ],
        room: Room { mib: 500, inodes: 20_000 },
        speeds: &[(PLYFS, PEERS)],
        figures: &[CPU_TABLE],
        targets: &[
            Each("plyfs", PEERS, &["dbench", "dbench-16"], 1.5),
            Each("plyfs", PEERS, &["fillseq", "fillrandom", "fill100K", "fillsync", "overwrite"], 1.0),
            Each("plyfs", PEERS, &["readrandom", "readseq", "readreverse"], 1.0),
            LessCpu("plyfs", PEERS),
        ],
        ..SUITE
    },
    Suite {
        name: "sweep",
        title: "File sizes and request sizes",
        systems: RIVALS,
        workloads: &[&sweep::WRITE, &sweep::READ, &sweep::REWRITE],
        room: Room { mib: 950, inodes: 3000 },
        speeds: &[(PLYFS, PEERS)],
        chart: Some(("sweep.svg", charts::sweep::draw)),
        ..SUITE
    },
    Suite {
        name: "wide",
        title: "One wide directory",
        systems: &[("plyfs", 1), ("gocryptfs", 1)],
        workloads: &[&wide::CREATE, &wide::LIST, &wide::REST],
        limit: 60,
        room: Room { mib: 100, inodes: 110_000 },
        targets: &[
            Each("plyfs", GOCRYPTFS, &["create"], 2.0),
            Each("plyfs", GOCRYPTFS, &["list"], 4.0),
            Below("plyfs", &["rest"], (wide::IDLE_MIB, "MiB before"), 30.0),
            Below("plyfs", &["rest"], (wide::LISTED_MIB, "MiB after"), 100.0),
            Below("plyfs", &["rest"], (wide::IDLE_CPU, "ms of CPU in 3 idle seconds"), 10.0),
        ],
        ..SUITE
    },
    Suite {
        name: "floor",
        title: "A bare round trip",
        systems: &[("bare", 3), ("plyfs", 3), ("gocryptfs", 3), ("plain", 3)],
        workloads: &[&floor::ROUND_TRIP],
        room: Room { mib: 1, inodes: 100 },
        per_item: true,
        speeds: &[],
        ..SUITE
    },
    Suite {
        name: "scale",
        title: "Ten times the size",
        systems: &[("plyfs", 3), ("plyfs-10x", 1)],
        workloads: &[&stream::WRITE, &stream::READ, &tree::UNTAR, &tree::LIST, &tree::REMOVE],
        limit: 60,
        room: Room { mib: 540, inodes: 10_000 },
        per_item: true,
        speeds: &[],
        figures: &[PEAK_TABLE],
        targets: &[TENFOLD, Below("plyfs-10x", ALL, (PEAK, "peak MiB"), 100.0)],
        ..SUITE
    },
    Suite {
        name: "s3",
        title: "S3 on loopback",
        systems: &[("plyfs-s3", 3), ("rclone", 2), ("rclone-stream", 2)],
        workloads: &[&stored::UPLOAD, &stored::DOWNLOAD, &stored::UNTAR, &stored::COUNT],
        programs: &[WEED],
        limit: 90,
        room: Room { mib: 900, inodes: 20_000 },
        disk_bound: false,
        speeds: &[(&["plyfs-s3"], &["rclone"]), (&["plyfs-s3"], &["rclone-stream"])],
        targets: &[
            Each("plyfs-s3", &["rclone", "rclone-stream"], &["upload", "download"], 1.2),
            Each("plyfs-s3", &["rclone"], &["untar-stored"], 10.0),
            Below("plyfs-s3", &["requests"], (stored::REQUESTS, "requests"), 50.0),
        ],
        ..SUITE
    },
    Suite {
        name: "far",
        title: "S3, 50 ms away",
        systems: &[("plyfs-s3", 3), ("rclone", 1), ("rclone-stream", 1)],
        workloads: &[
            &stored::UPLOAD,
            &stored::DOWNLOAD,
            &far::RANDOM_READ,
            &far::FSYNC,
            &far::COMMITS,
            &stored::UNTAR,
            &far::LIST,
            &far::READ_TREE,
        ],
        programs: &[WEED],
        sizes: Sizes { files: 1000, ..USUAL },
        limit: 70,
        room: Room { mib: 900, inodes: 20_000 },
        disk_bound: false,
        round_trip: Some(far::ROUND_TRIP),
        speeds: &[(S3, &["rclone"]), (S3, &["rclone-stream"])],
        figures: &[DOWNLOADED, ROUND_TRIPS, REQUESTS_EACH],
        targets: &[
            Each("plyfs-s3", &["rclone", "rclone-stream"], &["upload", "download"], 1.5),
            Each("plyfs-s3", &["rclone"], &["untar-stored"], 20.0),
            Each("plyfs-s3", &["rclone"], &["cold-reads", "ls-stored", "read-tree"], 1.0),
            Below("plyfs-s3", &["cold-reads"], DOWNLOADED, 20.0),
            Below("plyfs-s3", &["fsync"], ROUND_TRIPS, 1.5),
            Below("plyfs-s3", &["commits"], REQUESTS_EACH, 14.0),
        ],
        ..SUITE
    },
    Suite {
        name: "far-scale",
        title: "A large, old volume, 50 ms away",
        systems: &[("plyfs-s3", 1)],
        workloads: &[&far::AGE, &far::MOUNT, &far::IDLE],
        programs: &[WEED],
        limit: 120,
        room: Room { mib: 3000, inodes: 130_000 },
        disk_bound: false,
        round_trip: Some(far::ROUND_TRIP),
        speeds: &[],
        targets: &[
            Below("plyfs-s3", &["mount-aged"], (SECONDS, "seconds"), 5.0),
            Below("plyfs-s3", &["mount-aged"], (million::MOUNTED_MIB, "peak MiB"), 400.0),
            Below("plyfs-s3", &["idle"], (far::DAILY, "requests a day"), 3000.0),
            Below("plyfs-s3", &["idle"], (far::WRITES, "writes"), 1.0),
        ],
        ..SUITE
    },
    Suite {
        name: "objects-scale",
        title: "A large object store",
        systems: &[("plyfs-packed", 1)],
        workloads: &[&million::FILL, &million::MOUNT],
        limit: 120,
        room: Room { mib: 3000, inodes: 130_000 },
        disk_bound: false,
        speeds: &[],
        targets: &[
            Below("plyfs-packed", &["mount"], (SECONDS, "seconds"), 5.0),
            Below("plyfs-packed", &["mount"], (million::MOUNTED_MIB, "peak MiB"), 400.0),
        ],
        ..SUITE
    },
    Suite {
        name: "objects-stream",
        title: "A long file in an object store",
        systems: &[("plyfs-packed", 1)],
        workloads: &[&stream::WRITE, &stream::READ],
        sizes: Sizes { stream_mib: 10 << 10, ..USUAL },
        limit: 180,
        room: Room { mib: 14 << 10, inodes: 50_000 },
        disk_bound: false,
        speeds: &[],
        targets: &[Below("plyfs-packed", ALL, (PEAK, "peak MiB"), 400.0)],
        ..SUITE
    },
    Suite {
        name: "scale-wide",
        title: "A million entries in one directory",
        systems: &[("plyfs", 1), ("plyfs-10x", 1)],
        workloads: &[&wide::CREATE, &wide::LIST, &wide::FIND],
        limit: 180,
        room: Room { mib: 100, inodes: 110_000 },
        per_item: true,
        speeds: &[],
        figures: &[CPU_TABLE, PEAK_TABLE],
        targets: &[
            TENFOLD,
            Growth("plyfs-10x", PLYFS, (CPU, "CPU time"), 1.5),
            Below("plyfs-10x", ALL, (PEAK, "peak MiB"), 150.0),
        ],
        ..SUITE
    },
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::systems::System;

    /// A target with a wrong name would be left out of the report, like one whose system was not chosen.
    #[test]
    fn a_suite_compares_only_what_it_runs() {
        for suite in SUITES {
            let systems: Vec<_> = suite.systems.iter().map(|(name, _)| System::named(name).name).collect();
            let mut named: Vec<_> =
                suite.speeds.iter().flat_map(|(own, over)| [*own, *over].concat()).collect();
            for (system, over, workloads) in suite.targets.iter().map(|target| target.names()) {
                named.extend([system].iter().chain(over));
                for name in workloads {
                    assert!(suite.workloads.iter().any(|it| it.name == *name), "{} lacks {name}", suite.name);
                }
            }
            for (_, kept, workloads) in SPEED.iter().filter(|(name, ..)| *name == suite.name) {
                named.extend(*kept);
                assert!(workloads.iter().all(|name| suite.workloads.iter().any(|it| it.name == *name)));
            }
            for name in named {
                assert!(systems.contains(&name), "{} lacks {name}", suite.name);
            }
        }
    }
}
