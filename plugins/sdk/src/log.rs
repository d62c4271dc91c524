//! The host's log. In a plugin, `println!`, `eprintln!` and `dbg!` print nothing.

pub use crate::host::log::write;
#[doc(inline)]
pub use crate::{wharfinger_log_info as info, wharfinger_log_warn as warn};

/// Writes a line, formatted as by `println!`.
#[doc(hidden)]
#[macro_export]
macro_rules! wharfinger_log_info {
    ($($text:tt)+) => {
        $crate::log::write(&::std::format!($($text)+))
    };
}

/// Like `info!`, with `warning: ` before the line. The host logs that as a warning.
#[doc(hidden)]
#[macro_export]
macro_rules! wharfinger_log_warn {
    ($($text:tt)+) => {
        $crate::log::write(&::std::format!("warning: {}", ::std::format_args!($($text)+)))
    };
}
