//! The storage engine: everything that a target does, except for its protocol.
//!
//! ```text
//! control core (Control)         each I/O core (IoGroup)
//! listen, admit, size     --->   one CQ for all its connections, and its own queue on each disk
//! the pair; tear down     <---   a turn: poll the CQ and the disks, move on the requests that
//!                 (GroupMailbox) they name, and ring each connection's doorbell once
//! ```
//!
//! A protocol implements [`protocol::Protocol`] to decode commands and encode answers, and
//! [`control::Service`] to parse logins.

#![forbid(unsafe_code)]

mod abort_board;
mod buffers;
mod connection;
mod control;
mod disks;
mod footprint;
mod group;
mod identity;
mod mailbox;
#[cfg(feature = "nvmf")]
pub mod nvmf;
mod policy;
mod protocol;
mod schedule;
#[cfg(feature = "srp")]
pub mod srp;
mod turn;

/// The most connections that one target holds, which is all that its manager does.
const MOST_CONNECTIONS: u32 = crate::cm::MOST_CONNECTIONS as u32;
/// The most poll groups that it has. Their list fills a page.
const MOST_POLL_GROUPS: u32 = 128;
