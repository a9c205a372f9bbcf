//! How a client finds the token of a server that the same user runs on this machine.

use std::fs::{self, File, TryLockError};
use std::io;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use reqwest::Url;

/// It holds the path of the server's data.
fn note(port: u16) -> Option<PathBuf> {
    Some(dirs::state_dir()?.join("penstock/servers").join(port.to_string()))
}

pub fn announce(port: u16, data_dir: &Path) -> io::Result<()> {
    let note = note(port).ok_or_else(|| io::Error::other("there is no home folder"))?;
    fs::create_dir_all(note.with_file_name(""))?;
    fs::write(note, data_dir.as_os_str().as_bytes())
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// A server that a script has just started needs a moment.
pub fn await_token(url: &Url) -> Option<String> {
    let (started, patience) = (Instant::now(), Duration::from_secs(if is_loopback(url) { 2 } else { 0 }));
    loop {
        match token(url) {
            None if started.elapsed() < patience => thread::sleep(Duration::from_millis(20)),
            found => return found,
        }
    }
}

/// Only while that server still has the port, so that the token goes to nobody else.
fn token(url: &Url) -> Option<String> {
    let port = url.port_or_known_default().filter(|_| is_loopback(url))?;
    let data_dir = PathBuf::from(fs::read_to_string(note(port)?).ok()?);
    let lock = File::open(data_dir.join("lock")).ok()?;
    let is_held = matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock));
    (is_held && io::read_to_string(lock).ok()? == port.to_string())
        .then(|| fs::read_to_string(data_dir.join("token")).ok())?
}
