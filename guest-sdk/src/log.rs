//! Log lines, which the host writes to standard error with the operator's name.

use std::fmt::Arguments;

use crate::host::{self, Level};

pub fn log(level: Level, message: Arguments<'_>) {
    host::log(level, &message.to_string());
}

/// Logs detail that is shown only with `--verbose`. It takes the arguments of `format!`.
#[macro_export]
macro_rules! debug {
    ($($message:tt)*) => { $crate::__private::log($crate::__private::Level::Debug, format_args!($($message)*)) };
}

/// Logs a message. It takes the arguments of `format!`.
#[macro_export]
macro_rules! info {
    ($($message:tt)*) => { $crate::__private::log($crate::__private::Level::Info, format_args!($($message)*)) };
}

/// Logs a warning. It takes the arguments of `format!`.
#[macro_export]
macro_rules! warn {
    ($($message:tt)*) => { $crate::__private::log($crate::__private::Level::Warn, format_args!($($message)*)) };
}

/// Logs an error, and carries on. It takes the arguments of `format!`.
#[macro_export]
macro_rules! error {
    ($($message:tt)*) => { $crate::__private::log($crate::__private::Level::Error, format_args!($($message)*)) };
}
