//! SQLite as a writer. Transaction `n` sets a counter to `n` and replaces one of 20 rows, so the counter tells
//! what every row must hold.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rand::rngs::StdRng;

use super::{Round, Writer};

const BODY: &str = "printf('%.*c', 100 + n * 7919 % 15000, char(65 + n % 26))";

pub struct Database {
    path: PathBuf,
    journal_mode: &'static str,
    committed: u64,
}

impl Database {
    pub fn new(mount: &Path, journal_mode: &'static str) -> Self {
        let database = Self { path: mount.join(format!("{journal_mode}.db")), journal_mode, committed: 0 };
        // Vacuuming makes the file shrink as well as grow.
        let schema = format!(
            "pragma auto_vacuum = full; pragma journal_mode = {journal_mode};
            create table counter as select 0 as n; create table rows (slot integer primary key, n, body)"
        );
        assert_eq!(database.query(&schema).unwrap(), journal_mode);
        database
    }

    fn sqlite(&self) -> Command {
        let mut command = Command::new("sqlite3");
        command.args(["-batch", "-bail", "-init", "/dev/null"]).arg(&self.path);
        command
    }

    fn query(&self, sql: &str) -> Result<String, String> {
        let output = self.sqlite().arg(sql).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}

impl Writer for Database {
    fn write(&mut self, round: &Round, _: &mut StdRng) -> io::Error {
        let mut child = self
            .sqlite()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut input, mut answers) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        // Below `extra`, SQLite does not sync the deletion of its journal, and a power cut undoes the commit.
        let _ = writeln!(input, "pragma synchronous = extra; pragma wal_autocheckpoint = 30;");
        answers.next();
        let transaction = format!(
            "begin; update counter set n = n + 1; replace into rows select n % 20, n, {BODY} from counter; \
            commit; select n from counter;\n"
        );
        while let Some(answer) = input.write_all(transaction.as_bytes()).ok().and_then(|()| answers.next()) {
            self.committed = answer.unwrap().parse().unwrap();
            round.acknowledged(&format!("SQLite commit, journal mode {}", self.journal_mode));
        }
        let complaint = child.wait_with_output().unwrap().stderr;
        io::Error::other(String::from_utf8_lossy(&complaint).rsplit(": ").next().unwrap_or_default().trim())
    }

    fn verify(&mut self, round: &Round) {
        let audit = format!(
            "pragma integrity_check;
            select count(*) = min(20, (select n from counter)) from rows;
            select count(*) from rows where body != {BODY} or (select n from counter) - n not between 0 and 19;
            select n from counter"
        );
        let helpers = ["journal", "wal", "shm"]
            .map(|suffix| PathBuf::from(format!("{}-{suffix}", self.path.display())));
        let spoilt =
            |path: &PathBuf| std::fs::read(path).is_err_and(|error| error.kind() != io::ErrorKind::NotFound);
        let spoilt: Vec<_> = helpers.iter().filter(|path| spoilt(path)).collect();
        for path in &spoilt {
            // If it held a commit, the counter will show the loss.
            let _ = round.read_unsynced(path);
        }
        let answer = self.query(&audit).unwrap_or_else(|error| panic!("{:?}: {error}", self.path));
        let counter = answer
            .strip_prefix("ok\n1\n0\n")
            .unwrap_or_else(|| panic!("{:?} is corrupt: {answer}", self.path));
        assert!(
            counter.parse::<u64>().unwrap() >= self.committed,
            "{:?} has {counter} commits of {}",
            self.path,
            self.committed
        );
    }
}
