//! The one way in which the library and the applications log.

/// Logs at a level of defmt's, or with `println` at every level: `log!(warn, "{=u32}", count)`.
///
/// defmt's macros link only on bare metal, so elsewhere the arguments are evaluated and dropped.
/// This is exported for Bluebell's own crates, each of which depends on `defmt` too.
#[doc(hidden)]
#[macro_export]
macro_rules! log {
    ($level:ident, $format:literal $(, $argument:expr)* $(,)?) => {{
        #[cfg(target_os = "none")]
        ::defmt::$level!($format $(, $argument)*);
        #[cfg(not(target_os = "none"))]
        let _ = ($(&$argument,)*);
    }};
}
pub(crate) use log;
