//! What RoCE needs to be reachable: IPv4 and IPv6 addresses that answer ARP, neighbour discovery and
//! ping. For a management plane there are also DHCP and UDP sockets.

#![forbid(unsafe_code)]

mod addresses;
mod dhcp;
mod groups;
mod holdings;
mod inbox;
mod interface;
pub(crate) mod message_queue;
mod neighbours;
mod receive;
mod remote_log;
mod resolve;
mod settings;
mod socket;
mod sources;
mod subnet;
mod wire;

pub use dhcp::Lease;
pub use interface::{Interface, static_memory};
pub use remote_log::send_log;
pub use settings::Settings;
pub use socket::{SOCKET_MEMORY, UdpSocket};
pub use subnet::Subnet;
