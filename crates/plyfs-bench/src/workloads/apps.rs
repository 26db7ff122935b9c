//! Other people's benchmarks: Samba's dbench and RocksDB's db_bench. The times are those that they report.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{WORKLOAD, Workload};
use crate::disk::Room;
use crate::process::output;
use crate::scene::{SECONDS, Scene};

const DB_BENCH: Workload = Workload { programs: &["db_bench"], wall_clock: false, ..WORKLOAD };

pub const DBENCH: Workload = Workload {
    name: "dbench",
    title: "dbench, 2 clients, per GB",
    programs: &["dbench"],
    room: |_| Room { mib: 100, inodes: 1000 },
    wall_clock: false,
    run: |scene| dbench(scene, 2),
    ..WORKLOAD
};

pub const DBENCH_16: Workload = Workload {
    name: "dbench-16",
    title: "dbench, 16 clients, per GB",
    room: |_| Room { mib: 500, inodes: 5000 },
    run: |scene| dbench(scene, 16),
    ..DBENCH
};

macro_rules! fill {
    ($workload:ident, $name:literal, $count:literal, $keys:literal) => {
        pub const $workload: Workload = Workload {
            name: $name,
            title: concat!("db_bench ", $name, ", {} writes"),
            count: |sizes| sizes.of($count),
            run: |scene| fill(scene, &$workload, $keys),
            verify: Some(|scene| verify_fill(scene, &$workload)),
            ..DB_BENCH
        };
    };
}

// db_bench divides the number of keys by 1,000 for the last two.
fill!(FILL_SEQ, "fillseq", 30_000, 1);
fill!(FILL_RANDOM, "fillrandom", 30_000, 1);
fill!(FILL_100K, "fill100K", 1000, 1000);
fill!(FILL_SYNC, "fillsync", 500, 1000);

/// Several times the size of db_bench's own cache, so that reads reach the file system.
const LOAD: Workload = Workload {
    name: "load",
    count: |sizes| sizes.of(400_000),
    run: |scene| {
        let keys = format!("--num={}", (LOAD.count)(&scene.data.sizes));
        scene.timed(|| db_bench(scene, LOAD.name, "fillseq,flush", &[&keys, "--disable_wal"]).map(drop))
    },
    ..DB_BENCH
};

pub const READ_RANDOM: Workload = Workload {
    name: "readrandom",
    title: "db_bench readrandom, {} reads",
    count: |sizes| sizes.of(100_000),
    needs: Some(&LOAD),
    run: read_random,
    ..DB_BENCH
};

pub const READ_SEQ: Workload = Workload {
    name: "readseq",
    title: "db_bench readseq, {} records",
    count: LOAD.count,
    run: |scene| on_loaded(scene, &READ_SEQ, "reads").map(drop),
    ..READ_RANDOM
};

pub const READ_REVERSE: Workload = Workload {
    name: "readreverse",
    title: "db_bench readreverse, {} records",
    run: |scene| on_loaded(scene, &READ_REVERSE, "reads").map(drop),
    ..READ_SEQ
};

pub const OVERWRITE: Workload = Workload {
    name: "overwrite",
    title: "db_bench overwrite, {} writes",
    count: FILL_RANDOM.count,
    run: |scene| on_loaded(scene, &OVERWRITE, "writes").map(drop),
    verify: Some(|scene| {
        let (found, keys) = (records(scene, LOAD.name)?, (LOAD.count)(&scene.data.sizes));
        ensure!(found == keys, "{found} records are left of {keys}");
        Ok(())
    }),
    ..READ_RANDOM
};

fn dbench(scene: &Scene, clients: usize) -> Result<()> {
    let (folder, seconds) = (scene.path(&format!("dbench-{clients}")), scene.data.sizes.of(5).max(2));
    // dbench warms up for this long first.
    let warmup = seconds / 5;
    fs::create_dir(&folder)?;
    let mut command = Command::new("dbench");
    command.args(["--skip-cleanup", "-t", &seconds.to_string(), "-D"]).arg(&folder).arg(clients.to_string());
    let printed = scene.timed(|| output(&mut command))?;
    // It compares the outcome of each call with the one that was recorded, and may go on after a difference.
    let complaint = printed.lines().find(|line| line.starts_with('[') || line.contains("ERROR"));
    ensure!(complaint.is_none(), "dbench says: {}", complaint.unwrap_or_default());
    let gb_a_second = before(line(&printed, "Throughput")?, "MB/sec")? / 1000.0;
    scene.note(SECONDS, 1.0 / gb_a_second);
    scene.divide_cpu(gb_a_second * (warmup + seconds) as f64);
    Ok(())
}

fn db_bench(scene: &Scene, database: &str, benchmarks: &str, flags: &[&str]) -> Result<String> {
    let mut command = Command::new("db_bench");
    command
        .current_dir(&scene.mount.path)
        .args([format!("--db={database}"), format!("--benchmarks={benchmarks}")]);
    output(command.arg("--seed=1").args(flags))
}

fn note_time(scene: &Scene, line: &str, count: usize) -> Result<()> {
    ensure!(before(line, "operations;")? == count as f64, "db_bench did not do {count} operations: {line}");
    scene.note(SECONDS, before(line, "micros/op")? * count as f64 / 1e6);
    Ok(())
}

fn fill(scene: &Scene, workload: &Workload, keys: usize) -> Result<()> {
    let (name, count) = (workload.name, (workload.count)(&scene.data.sizes));
    let flags = [&format!("--num={}", count * keys)[..], &format!("--writes={count}")];
    let printed = scene.timed(|| db_bench(scene, name, name, &flags))?;
    note_time(scene, line(&printed, name)?, count)
}

/// Reads every record, which checks its checksum, and counts them.
fn records(scene: &Scene, database: &str) -> Result<usize> {
    let flags = ["--use_existing_db", "--readonly", "--reads=1000000000"];
    Ok(before(line(&db_bench(scene, database, "readseq", &flags)?, "readseq")?, "operations;")? as usize)
}

/// Random keys repeat, so about 63 % are distinct. The margin is five standard deviations.
fn verify_fill(scene: &Scene, workload: &Workload) -> Result<()> {
    let (found, written) = (records(scene, workload.name)?, (workload.count)(&scene.data.sizes));
    let distinct = (0.632 * written as f64 - 1.56 * (written as f64).sqrt()) as usize;
    let least = if workload.name == FILL_SEQ.name { written } else { distinct };
    ensure!((least..=written).contains(&found), "{found} records are left of {written} writes");
    Ok(())
}

/// Runs on the loaded database, and returns db_bench's line of results. `counted` is the flag for the count.
fn on_loaded(scene: &Scene, workload: &Workload, counted: &str) -> Result<String> {
    let (keys, count) = ((LOAD.count)(&scene.data.sizes), (workload.count)(&scene.data.sizes));
    let flags = ["--use_existing_db", &format!("--num={keys}"), &format!("--{counted}={count}")];
    let printed = scene.timed(|| db_bench(scene, LOAD.name, workload.name, &flags))?;
    let line = line(&printed, workload.name)?;
    note_time(scene, line, count)?;
    Ok(line.into())
}

fn read_random(scene: &Scene) -> Result<()> {
    let (line, count) = (on_loaded(scene, &READ_RANDOM, "reads")?, (READ_RANDOM.count)(&scene.data.sizes));
    ensure!(line.contains(&format!("({count} of {count} found)")), "keys are missing: {line}");
    Ok(())
}

fn line<'a>(printed: &'a str, first_word: &str) -> Result<&'a str> {
    let line = printed.lines().find(|line| line.split_whitespace().next() == Some(first_word));
    line.with_context(|| format!("no line starts with {first_word} in: {printed}"))
}

/// The positive number before `unit`.
fn before(line: &str, unit: &str) -> Result<f64> {
    let number =
        line.split_whitespace().take_while(|word| *word != unit).last().filter(|_| line.contains(unit));
    let number = number.and_then(|number| number.parse().ok()).filter(|number| *number > 0.0);
    number.with_context(|| format!("no figure for {unit} in: {line}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_that_is_absent_or_zero_is_refused() {
        let printed = "fillseqx : 9 micros/op\nfillseq  :  2.5 micros/op 0 ops/sec 300 operations;  44.2";
        let found = line(printed, "fillseq").unwrap();
        assert_eq!(
            (before(found, "micros/op").unwrap(), before(found, "operations;").unwrap()),
            (2.5, 300.0)
        );
        assert!(before(found, "ops/sec").is_err() && before(found, "MB/s").is_err());
        assert!(line(printed, "fill").is_err());
    }
}
