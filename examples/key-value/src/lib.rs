//! A key-value service whose gets never reach the server's processor.
//!
//! The server exposes a hash table, read-only, and says where it is in the private data of its
//! reply. A [`Client`] gets a value by READing the table, and puts one by SENDing it to the server,
//! which is the table's only writer. A READ may meet a put halfway, so each [`Entry`] has a checksum.

#![no_std]

mod client;
pub mod demo;
mod entry;
mod error;
mod protocol;
mod server;
mod store;

pub use client::Client;
pub use entry::Entry;
pub use error::Error;
pub use protocol::{HELLO, Layout, PORT};
pub use server::serve;
pub use store::{CORES, MOST_CLIENTS, Store};
