//! Plays filebench's file, mail and web servers, for a fixed number of loops.

mod flows;

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, ensure};

use self::flows::{Action, POOL, Server};
use super::{WORKLOAD, Workload, expect_content, touched_buffer};
use crate::data::MIB;
use crate::scene::Scene;

macro_rules! server {
    ($workload:ident, $server:expr, $title:literal, $mib:literal) => {
        pub const $workload: Workload = Workload {
            name: $server.name,
            title: $title,
            count: |sizes| $server.threads * sizes.of($server.loops),
            needs: Some(&Workload {
                name: concat!("files of ", $title),
                run: |scene| prepare(scene, &$server),
                ..WORKLOAD
            }),
            room: |sizes| sizes.room($mib, 4000),
            run: |scene| play(scene, &$server),
            verify: Some(|scene| verify(scene, &$server)),
            ..WORKLOAD
        };
    };
}

server!(FILE, flows::FILE, "File server, 50 threads, {} loops", 360);
server!(MAIL, flows::MAIL, "Mail server, 16 threads, {} loops", 40);
server!(WEB, flows::WEB, "Web server, 100 threads, {} loops", 60);

fn log_path(scene: &Scene, server: &Server) -> PathBuf {
    scene.path(server.name).with_extension("log")
}

fn prepare(scene: &Scene, server: &Server) -> Result<()> {
    let pool = scene.data.bytes("pool", POOL);
    for (file, content) in server.script(scene.data).before.into_iter().enumerate() {
        let path = scene.path(&server.path(file));
        fs::create_dir_all(path.with_file_name(""))?;
        content.map_or(Ok(()), |content| fs::write(path, &pool[content]))?;
    }
    Ok(fs::write(log_path(scene, server), "")?)
}

fn play(scene: &Scene, server: &Server) -> Result<()> {
    let (script, pool) = (server.script(scene.data), &scene.data.bytes("pool", POOL));
    let paths: &Vec<_> = &(0..script.before.len()).map(|file| scene.path(&server.path(file))).collect();
    let log = &log_path(scene, server);
    let player = |number| Player { number, paths, log, pool, buffer: touched_buffer(MIB) };
    let mut players: Vec<_> = (0..server.threads as u8).map(player).collect();
    scene.timed(|| {
        thread::scope(|scope| {
            let parts = players.iter_mut().zip(&script.threads);
            let threads: Vec<_> =
                parts.map(|(player, actions)| scope.spawn(|| player.play(actions))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("playing does not panic"))
        })
    })
}

/// One thread.
struct Player<'a> {
    /// Also the byte that it fills its part of the log with.
    number: u8,
    paths: &'a [PathBuf],
    log: &'a Path,
    pool: &'a [u8],
    buffer: Vec<u8>,
}

impl Player<'_> {
    fn play(&mut self, actions: &[Action]) -> Result<()> {
        let (paths, pool, mut log) = (self.paths, self.pool, None);
        for action in actions {
            match action {
                Action::Create { file, content, sync } => {
                    write(&File::create_new(&paths[*file])?, &pool[content.clone()], *sync)?;
                }
                Action::Update { file, read, append, sync } => {
                    let mut opened = File::options().read(true).write(true).open(&paths[*file])?;
                    if let Some(content) = read {
                        self.read(&opened, *file, &pool[content.clone()])?;
                    }
                    if let Some(content) = append {
                        opened.seek(SeekFrom::End(0))?;
                        write(&opened, &pool[content.clone()], *sync)?;
                    }
                }
                Action::Serve(file, content) => {
                    self.read(&File::open(&paths[*file])?, *file, &pool[content.clone()])?;
                }
                Action::Delete(file) => fs::remove_file(&paths[*file])?,
                Action::Stat(file, size) => {
                    let path = &paths[*file];
                    ensure!(path.metadata()?.len() == *size as u64, "{path:?} is not {size} bytes long");
                }
                Action::Log(size) => {
                    let opened = log.map_or_else(|| File::options().append(true).open(self.log), Ok)?;
                    self.buffer[..*size].fill(self.number);
                    write(&opened, &self.buffer[..*size], false)?;
                    log = Some(opened);
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, mut opened: &File, file: usize, mut expected: &[u8]) -> Result<()> {
        loop {
            let length = opened.read(&mut self.buffer)?;
            let rest = expected.strip_prefix(&self.buffer[..length]).filter(|it| length > 0 || it.is_empty());
            expected =
                rest.with_context(|| format!("{:?} does not hold what was written", self.paths[file]))?;
            if length == 0 {
                return Ok(());
            }
        }
    }
}

fn write(mut file: &File, content: &[u8], sync: bool) -> Result<()> {
    content.chunks(MIB).try_for_each(|chunk| file.write_all(chunk))?;
    Ok(if sync { file.sync_all() } else { Ok(()) }?)
}

fn verify(scene: &Scene, server: &Server) -> Result<()> {
    let (script, pool) = (server.script(scene.data), scene.data.bytes("pool", POOL));
    for (file, content) in script.after.into_iter().enumerate() {
        let path = scene.path(&server.path(file));
        match content {
            Some(content) => expect_content(&path, &pool[content])?,
            None => ensure!(!path.try_exists()?, "{path:?} is there, and should not be"),
        }
    }
    let (mut found, mut logged) = ([0; 256], [0; 256]);
    fs::read(log_path(scene, server))?.into_iter().for_each(|byte| found[usize::from(byte)] += 1);
    for (logged, actions) in logged.iter_mut().zip(&script.threads) {
        *logged = actions.iter().map(|action| if let Action::Log(size) = action { *size } else { 0 }).sum();
    }
    ensure!(found == logged, "the log does not hold what the threads appended");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_short_long_or_changed_fails_its_reader() {
        let folder = tempfile::tempdir().unwrap();
        let paths = [folder.path().join("file")];
        let mut player =
            Player { number: 0, paths: &paths, log: &paths[0], pool: b"abcdefg", buffer: vec![0; 2] };
        for stored in ["bcdef", "bcde", "bcdefg", "bcdeX", ""] {
            fs::write(&paths[0], stored).unwrap();
            assert_eq!(player.play(&[Action::Serve(0, 1..6)]).is_ok(), stored == "bcdef", "{stored}");
        }
    }
}
