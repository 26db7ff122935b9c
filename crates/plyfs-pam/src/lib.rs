//! `pam_plyfs.so`: opens a user's volume at login, closes it at the last logout, and follows `passwd`.
//!
//! It lives in another program's process, usually as root. So it only keeps the password and counts sessions, and
//! leaves all work on the user's files to `plyfs pam`, run as the user. It never grants or refuses anything.

#![expect(unsafe_code)]

mod helper;
mod process;
mod scope;
mod sessions;
mod settings;

use std::ffi::{CStr, CString};
use std::io::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use pam::constants::{PAM_ERROR_MSG, PAM_SILENT, PamFlag, PamResultCode};
use pam::conv::Conv;
use pam::items::{AuthTok, OldAuthTok, Service};
use pam::module::{PamHandle, PamHooks};
use zeroize::Zeroizing;

use sessions::Sessions;
use settings::{Settings, user_name};

/// From `security/pam_modules.h`.
const PAM_UPDATE_AUTHTOK: PamFlag = 0x2000;
const KEPT: &str = "pam_plyfs";

/// What passes from one call to the next. PAM drops it when it is replaced, and at the end.
enum Kept {
    Nothing,
    Password { user: String, password: Zeroizing<Vec<u8>> },
    Session(PathBuf),
}

struct Module;

#[expect(missing_docs)]
mod exported {
    use super::Module;
    pam::pam_hooks!(Module);
}
pub use exported::*;

impl PamHooks for Module {
    fn sm_authenticate(pam: &mut PamHandle, _: Vec<&CStr>, _: PamFlag) -> PamResultCode {
        guarded("keep the password", || keep_password(pam));
        PamResultCode::PAM_IGNORE
    }

    fn sm_open_session(pam: &mut PamHandle, arguments: Vec<&CStr>, flags: PamFlag) -> PamResultCode {
        if !guarded("open the volume", || open(pam, &arguments)) {
            warn(pam, flags, "plyfs: your volume could not be opened; the system log says why");
        }
        // The password is wiped, whatever happened.
        if matches!(kept(pam), Kept::Password { .. }) {
            keep(pam, Kept::Nothing);
        }
        PamResultCode::PAM_SUCCESS
    }

    fn sm_close_session(pam: &mut PamHandle, arguments: Vec<&CStr>, _: PamFlag) -> PamResultCode {
        guarded("close the volume", || close(pam, &arguments));
        PamResultCode::PAM_SUCCESS
    }

    fn sm_chauthtok(pam: &mut PamHandle, arguments: Vec<&CStr>, flags: PamFlag) -> PamResultCode {
        if flags & PAM_UPDATE_AUTHTOK != 0 && !guarded("change the passphrase", || rewrap(pam, &arguments)) {
            warn(pam, flags, "plyfs: the volume keeps its old passphrase; change it with `plyfs passwd`");
        }
        PamResultCode::PAM_IGNORE
    }
}

fn open(pam: &mut PamHandle, arguments: &[&CStr]) -> Result<()> {
    // The user's service manager outlives their logins, and ends its session without root.
    if matches!(pam.get_item::<Service>(), Ok(Some(service)) if service.0 == c"systemd-user") {
        return Ok(());
    }
    let settings = Settings::read(pam, arguments)?;
    let sessions = Sessions::of(settings.user.uid())?;
    // Recorded first, so that it counts even if the rest fails.
    let record = sessions.record(std::ptr::from_ref(pam).addr())?;
    let opened = match kept(pam) {
        // `sudo` authenticates one user, and opens a session for another, whose processes must not get the password.
        Kept::Password { user, password } if settings.is_for(user) => {
            sessions.lock(settings.timeout).and_then(|_turn| helper::run(&settings, "open", &[password]))
        }
        _ => Ok(()),
    };
    keep(pam, Kept::Session(record));
    opened
}

fn close(pam: &mut PamHandle, arguments: &[&CStr]) -> Result<()> {
    let Kept::Session(record) = kept(pam) else { return Ok(()) };
    std::fs::remove_file(record)?;
    keep(pam, Kept::Nothing);
    let settings = Settings::read(pam, arguments)?;
    let sessions = Sessions::of(settings.user.uid())?;
    let _turn = sessions.lock(settings.timeout)?;
    if sessions.any_alive()? { Ok(()) } else { helper::run(&settings, "close", &[]) }
}

fn rewrap(pam: &mut PamHandle, arguments: &[&CStr]) -> Result<()> {
    // A password that has expired is changed between authentication and the session.
    if matches!(kept(pam), Kept::Password { .. }) {
        keep_password(pam)?;
    }
    let settings = Settings::read(pam, arguments)?;
    let (old, new) = (pam.get_item::<OldAuthTok>().ok().flatten(), pam.get_item::<AuthTok>().ok().flatten());
    // Root is not asked for the old one. Then the helper fails, if there is a volume.
    let old = old.as_ref().map_or(&[][..], OldAuthTok::as_bytes);
    helper::run(&settings, "passwd", &[old, new.as_ref().map_or(&[], AuthTok::as_bytes)])
}

fn keep_password(pam: &mut PamHandle) -> Result<()> {
    let password = pam.get_item::<AuthTok>().map_err(|code| Error::other(format!("{code:?}")))?;
    if let Some(password) = password.map(|password| Zeroizing::new(password.as_bytes().to_vec())) {
        // A further authentication within a session must not make it forget that.
        if !matches!(kept(pam), Kept::Session(_)) {
            let user = user_name(pam)?;
            keep(pam, Kept::Password { user, password });
        }
    }
    Ok(())
}

fn kept(pam: &PamHandle) -> &Kept {
    // SAFETY: only `keep` stores under this name, and it cannot be called while `pam` is borrowed.
    unsafe { pam.get_data(KEPT) }.unwrap_or(&Kept::Nothing)
}

fn keep(pam: &mut PamHandle, kept: Kept) {
    let _ = pam.set_data(KEPT, Box::new(kept));
}

/// Says whether `work` succeeded. A failure, even a panic, goes to the system log and no further.
fn guarded(verb: &str, work: impl FnOnce() -> Result<()>) -> bool {
    let outcome =
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::other("a bug in the module")));
    let Err(error) = outcome else { return true };
    let line = format!("pam_plyfs: cannot {verb}: {}", error.to_string().escape_debug());
    let line = CString::new(line).unwrap_or_default();
    // SAFETY: the format takes one string.
    unsafe { libc::syslog(libc::LOG_AUTHPRIV | libc::LOG_ERR, c"%s".as_ptr(), line.as_ptr()) };
    false
}

fn warn(pam: &PamHandle, flags: PamFlag, text: &str) {
    if let (0, Ok(Some(conversation))) = (flags & PAM_SILENT, pam.get_item::<Conv>()) {
        let _ = conversation.send(PAM_ERROR_MSG, text);
    }
}
