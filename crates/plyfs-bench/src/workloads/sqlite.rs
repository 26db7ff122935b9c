//! Inserts into an indexed table, with SQLite's default journal and syncs.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{WORKLOAD, Workload};
use crate::data::Data;
use crate::process::output;
use crate::scene::Scene;

const ROWS_A_TRANSACTION: usize = 10;

pub const INSERTS: Workload = Workload {
    name: "sqlite",
    title: "SQLite, {} transactions of 10 inserts",
    count: |sizes| sizes.of(500),
    programs: &["sqlite3"],
    room: |sizes| sizes.room(10, 10),
    run: |scene| {
        let folder = scene.data.folder("sql", |to| Ok(fs::write(to.join("inserts"), script(scene.data))?))?;
        scene.timed(|| sqlite(scene, &format!(".read '{}/inserts'", folder.display())).map(drop))
    },
    verify: Some(|scene| {
        let found = sqlite(scene, "PRAGMA integrity_check; SELECT name, body FROM notes ORDER BY id;")?;
        let expected = rows(scene.data).into_iter().map(|[name, body]| format!("{name}|{body}"));
        let intact = found.lines().eq(["ok".into()].into_iter().chain::<Vec<String>>(expected.collect()));
        ensure!(intact, "the database does not hold what was inserted: {found:.200}");
        Ok(())
    }),
    ..WORKLOAD
};

pub fn sqlite(scene: &Scene, statements: &str) -> Result<String> {
    output(
        Command::new("sqlite3").args(["-bail", "-init", "/dev/null"]).arg(scene.path("db")).arg(statements),
    )
}

fn rows(data: &Data) -> Vec<[String; 2]> {
    let (mut rng, rows) = (data.rng("rows"), (INSERTS.count)(&data.sizes) * ROWS_A_TRANSACTION);
    (0..rows).map(|_| [16, 200].map(|length| (0..length).map(|_| rng.alphanumeric()).collect())).collect()
}

fn script(data: &Data) -> String {
    let mut script =
        String::from("CREATE TABLE notes (id INTEGER PRIMARY KEY, name TEXT UNIQUE, body TEXT);\n");
    for transaction in rows(data).chunks(ROWS_A_TRANSACTION) {
        script += "BEGIN;\n";
        for [name, body] in transaction {
            script += &format!("INSERT INTO notes (name, body) VALUES ('{name}', '{body}');\n");
        }
        script += "COMMIT;\n";
    }
    script
}
