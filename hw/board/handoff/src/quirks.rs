//! The files by which the host tells `hw/board/quirks` what to do to an emulated machine.

/// ACPI's tables, end to end, that take the place of the machine's DSDT, SSDTs, IORT and consoles.
pub const TABLES: &str = "TABLES";

/// If it is there, PCI's buses have no numbers until a program connects the root bridge.
pub const LAZY_PCI: &str = "LAZYPCI";

/// If it is there, memory that a program gets for code cannot be run until it says so.
pub const NO_EXECUTE: &str = "NX";

/// Starts the line in which it says why it gave up.
pub const FAILED: &str = "the machine cannot have its quirks: ";
