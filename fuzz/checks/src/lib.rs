//! What must hold on any input. Each check turns its bytes into sound messages and the damage done
//! to them, gives those to the library on a modelled card, and panics if something is wrong.

mod acpi;
mod arp_icmp;
mod card;
mod cm;
mod devinfo;
mod dhcp;
mod frames;
mod host;
mod input;
mod ipv6;
mod loans;
mod log;
mod madt;
mod nvmf;
mod origin;
mod perftest;
mod report;
mod roce;
mod srp;
mod ssd;
#[cfg(test)]
mod tests;
mod udp;

#[doc(hidden)]
#[path = "../../../tests/network/foreign.rs"]
pub mod foreign;

pub use acpi::check as acpi;
pub use arp_icmp::check as arp_icmp;
pub use card::{completions, replies};
pub use cm::check as cm;
pub use devinfo::check as devinfo;
pub use dhcp::check as dhcp;
pub use ipv6::check as ipv6;
pub use log::check as log;
pub use madt::check as madt;
pub use nvmf::check as nvmf;
pub use origin::check as origin;
pub use perftest::check as perftest;
pub use report::check as report;
pub use roce::check as roce;
pub use srp::check as srp;
pub use ssd::check as ssd;
pub use udp::check as udp;

/// What an input led to, so that a test can tell that its inputs get past the first refusal.
pub type Seen = std::collections::BTreeSet<&'static str>;
