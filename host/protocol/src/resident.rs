//! The measure of a process's memory that a server and its processes go by.

/// Without the binary and other files.
pub fn resident_bytes(pid: u32) -> Option<u64> {
    let sizes = std::fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
    let pages = |index| sizes.split(' ').nth(index)?.parse::<u64>().ok();
    Some(pages(1)?.saturating_sub(pages(2)?) * rustix::param::page_size() as u64)
}
