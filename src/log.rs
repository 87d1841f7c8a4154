//! Logging through defmt, whose macros link only on bare metal.

macro_rules! log {
    ($level:ident, $format:literal $(, $argument:expr)* $(,)?) => {{
        #[cfg(target_os = "none")]
        defmt::$level!($format $(, $argument)*);
        #[cfg(not(target_os = "none"))]
        let _ = ($(&$argument,)*);
    }};
}
pub(crate) use log;
