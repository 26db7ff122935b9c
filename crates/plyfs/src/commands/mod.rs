//! The commands. Each is its arguments, and a `run` that takes them.

mod adopt;
mod cat;
mod chaff;
mod chain;
mod check;
pub mod deniable;
mod device;
mod export;
mod generate;
mod import;
mod init;
mod kernel;
mod key;
mod login;
mod ls;
mod mount;
mod offline;
mod pam;
mod passwd;
mod place;
mod recover;
mod remount;
mod rewrite;
mod ring;
mod share;
mod slot;
mod stats;
mod status;
mod store;
mod sync;
mod unmount;

use crate::failure::Result;
use crate::logger;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make an encrypted volume, and print its recovery key
    Init(init::Init),
    /// Show a volume's files in a folder
    Mount(mount::Mount),
    /// Store everything, and close a mount
    #[command(alias = "umount")]
    Unmount(unmount::Unmount),
    /// Open a folder that the kernel encrypts
    Unlock(kernel::Unlock),
    /// Close a folder that the kernel encrypts
    Lock(kernel::Lock),
    /// Show mounts, their stacks and the health of their stores
    Status(status::Status),
    /// Show the calls, bytes and own time of each ply of a mount
    Stats(stats::Stats),
    /// Read everything in a volume, and name what is damaged
    Check(check::Check),
    /// List a volume's files, with no mount
    Ls(ls::Ls),
    /// Write one file to standard output, with no mount
    Cat(cat::Cat),
    /// Copy all files out of a volume, with no mount
    Export(export::Export),
    /// Copy a folder's files into a volume, with no mount
    Import(import::Import),
    /// Encrypt the plain files of a transparent volume where they are
    Adopt(adopt::Adopt),
    /// Mirror a volume; move, rebuild, drop or settle its stores
    #[command(subcommand)]
    Store(store::Store),
    /// Send what waits on this device, and fetch what is new
    Sync(sync::Sync),
    /// Keep files of a mount for when its store is away
    #[command(subcommand)]
    Offline(offline::Offline),
    /// Show the devices that write to a volume, or forget one
    #[command(subcommand)]
    Device(device::Device),
    /// Show or change whether a volume leaves nothing on the local disk
    Deniable(deniable::Deniable),
    /// Add objects that belong to no volume to an object store
    Chaff(chaff::Chaff),
    /// Make keys, and change those of a mount
    #[command(subcommand)]
    Key(key::Key),
    /// Let one key open another
    #[command(subcommand)]
    Chain(chain::Chain),
    /// Change a volume's passphrase
    Passwd(passwd::Passwd),
    /// Encrypt everything again under a new key, so that no old passphrase opens it
    Rekey(rewrite::Rekey),
    /// Rewrite a volume whose old format can only be read
    Upgrade(rewrite::Upgrade),
    /// List, add or remove the passphrases and public keys of a volume
    #[command(subcommand)]
    Slot(slot::Slot),
    /// Let the holders of public keys read one file
    Share(share::Share),
    /// Write a shared file to standard output
    Receive(share::Receive),
    /// Replace a forgotten passphrase or a lost plyfs.toml
    Recover(recover::Recover),
    /// Let plyfs keep volumes in your account at a photo service
    Login(login::Login),
    /// Print the script that completes these commands in a shell
    Completions(generate::Completions),
    /// Write the man pages into a folder
    Man(generate::Man),
    /// For pam_plyfs.so alone
    #[command(hide = true)]
    Pam(pam::Pam),
}

impl Command {
    pub fn run(self) -> Result {
        logger::install(log::LevelFilter::Warn);
        match self {
            Self::Init(command) => command.run(),
            Self::Mount(command) => command.run(),
            Self::Unmount(command) => command.run(),
            Self::Unlock(command) => command.run(),
            Self::Lock(command) => command.run(),
            Self::Status(command) => command.run(),
            Self::Stats(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Ls(command) => command.run(),
            Self::Cat(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Import(command) => command.run(),
            Self::Adopt(command) => command.run(),
            Self::Store(command) => command.run(),
            Self::Sync(command) => command.run(),
            Self::Offline(command) => command.run(),
            Self::Device(command) => command.run(),
            Self::Deniable(command) => command.run(),
            Self::Chaff(command) => command.run(),
            Self::Key(command) => command.run(),
            Self::Chain(command) => command.run(),
            Self::Passwd(command) => command.run(),
            Self::Rekey(command) => command.run(),
            Self::Upgrade(command) => command.run(),
            Self::Login(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
            Self::Pam(command) => command.run(),
            Self::Slot(command) => command.run(),
            Self::Share(command) => command.run(),
            Self::Receive(command) => command.run(),
            Self::Recover(command) => command.run(),
        }
    }
}
