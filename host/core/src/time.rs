//! The wall clock.

/// In milliseconds since the epoch.
pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}
