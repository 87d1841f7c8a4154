//! What RoCE needs to be reachable: an IPv4 address that answers ARP and ICMP echo.

#![forbid(unsafe_code)]

mod interface;
pub(crate) mod message_queue;
mod neighbours;
mod settings;
mod subnet;
mod wire;

pub(crate) use interface::ipv4;
pub use interface::{Interface, static_memory};
pub use settings::Settings;
pub use subnet::Subnet;
