//! The one way in which the library and the applications log.

#![expect(unsafe_code, reason = "the hook's pointer is null, or to a static")]

use core::sync::atomic::{AtomicPtr, Ordering};
use core::{fmt, ptr};

/// How much a line of the log matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    /// Something has failed.
    Error,
    /// Something is wrong, and the work goes on.
    Warn,
    /// A step of bring-up, a login or the like.
    Info,
    /// A detail, such as why a depth was refused.
    Debug,
}

/// Takes a line of the log: its level, the module that wrote it, and its text. Any core may call it.
/// It must not call the library.
pub type LogHook = fn(LogLevel, &'static str, fmt::Arguments<'_>);

/// The part of a firmware's log that is still to be sent to a host, as encoded frames. A board keeps
/// it, and `net::send_log` empties it.
pub trait LogBacklog {
    /// Copies the oldest whole frames that fit into `datagram`, and returns how many bytes that made.
    /// It returns 0 if there are none.
    fn peek(&self, datagram: &mut [u8]) -> usize;

    /// Forgets the frames that the last [`Self::peek`] gave, since they have been sent.
    fn consume(&self);
}

static HOOK: AtomicPtr<LogHook> = AtomicPtr::new(ptr::null_mut());

/// Sends the log to `hook` from now on, in a program that runs under an operating system. On bare
/// metal the log goes to defmt, and the hook is never called.
///
/// ```
/// use bluebell::LogHook;
///
/// static PRINT: LogHook = |level, _module, text| eprintln!("{level:?}: {text}");
/// bluebell::set_log_hook(&PRINT);
/// ```
pub fn set_log_hook(hook: &'static LogHook) {
    HOOK.store(ptr::from_ref(hook).cast_mut(), Ordering::Release);
}

#[doc(hidden)]
#[cold]
pub fn call_log_hook(level: LogLevel, module: &'static str, text: fmt::Arguments<'_>) {
    // SAFETY: only `set_log_hook` writes the pointer, from a static reference.
    if let Some(hook) = unsafe { HOOK.load(Ordering::Acquire).as_ref() } {
        hook(level, module, text);
    }
}

/// Logs at a level of defmt's, or with `println` at every level: `log!(warn, "{}", count)`.
///
/// defmt's macros link only on bare metal, so elsewhere the line goes to the hook. The format must
/// therefore be one that both defmt and `core::fmt` read.
/// This is exported for Bluebell's own crates, each of which depends on `defmt` too.
#[doc(hidden)]
#[macro_export]
macro_rules! log {
    (@error) => { $crate::LogLevel::Error };
    (@warn) => { $crate::LogLevel::Warn };
    (@info) => { $crate::LogLevel::Info };
    (@println) => { $crate::LogLevel::Info };
    (@debug) => { $crate::LogLevel::Debug };
    ($level:ident, $format:literal $(, $argument:expr)* $(,)?) => {{
        #[cfg(target_os = "none")]
        ::defmt::$level!($format $(, $argument)*);
        #[cfg(not(target_os = "none"))]
        $crate::call_log_hook(
            $crate::log!(@$level),
            module_path!(),
            format_args!($format $(, $argument)*),
        );
    }};
}
pub(crate) use log;
