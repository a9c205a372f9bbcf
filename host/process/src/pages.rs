//! Huge pages speed a large job up, and would be most of a small one's memory. So a server's processes start without.

use std::thread;
use std::time::Duration;

use penstock_protocol::resident_bytes;
use rustix::thread::disable_transparent_huge_pages;

const LARGE: u64 = 24 << 20;

/// Processes that this one starts inherit it.
pub fn use_small_pages() {
    _ = disable_transparent_huge_pages(true);
}

pub(crate) fn use_huge_pages_once_large() {
    thread::spawn(|| {
        let mut pause = Duration::from_millis(10);
        while resident_bytes(std::process::id()).is_some_and(|bytes| bytes < LARGE) {
            thread::sleep(pause);
            pause = Duration::from_secs(1).min(pause * 5 / 4);
        }
        _ = disable_transparent_huge_pages(false);
    });
}
