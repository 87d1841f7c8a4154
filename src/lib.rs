//! A `no_std`, heap-free, poll-mode RDMA datapath for ConnectX cards.
//!
//! A board implements [`platform::Platform`] and sets aside a [`Dma`]. [`Nic::open`] brings the
//! card up, and the [`Nic`] creates everything else. Its methods are futures that need
//! no executor: use [`block_on`] at boot, and [`poll_once`] beside a running datapath.
//!
//! The datapath is [`Pair::post`], [`Pair::post_recv`] and [`Cq::poll`]. A post takes its
//! [`Buffer`], and the [`Completion`] gives it back.
//!
//! ```
//! use bluebell::{Buffer, Driver, Error, Link, Rc, Remote, Work};
//!
//! fn write<D: Driver>(
//!     link: &mut Link<D, Rc, 4096>,
//!     buffer: Buffer<4096>,
//!     to: Remote,
//! ) -> Result<Buffer<4096>, Error> {
//!     link.pair.post([Work::write(buffer, to)])?;
//!     let mut back = None;
//!     loop {
//!         link.cq.poll(|done| back = done.into_buffer())?;
//!         if let Some(buffer) = back {
//!             return Ok(buffer);
//!         }
//!     }
//! }
//! ```

#![no_std]

#[cfg(test)]
extern crate std;

pub mod cm;
mod counters;
mod dma;
mod driver;
mod ip;
mod locals;
mod log;
#[cfg(doctest)]
mod misuse;
pub mod net;
pub mod platform;
pub mod sizing;
#[cfg(feature = "srp")]
pub mod srp;
mod task;
mod verbs;

pub use counters::Counters;
pub use dma::{Array, Block, Buffer, Dma, KIB, LocalPool, MIB, Memory, MemoryError, Pool, Pooled};
pub use driver::{ConnectX, Mlx4, Mlx5};
pub use sizing::{CqRequest, EntrySize, Family, Grant, Ops, Request};
pub use task::{block_on, poll_once, race, yield_now};
pub use verbs::public::*;
