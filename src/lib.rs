//! A `no_std`, heap-free, poll-mode RDMA datapath for ConnectX cards.
//!
//! Bluebell drives the card itself, with no operating system and no libibverbs. Search these pages
//! for a verbs name, such as `ibv_post_send`, to find ours.
//!
//! # A first look
//!
//! A post takes its [`Buffer`], and the [`Completion`] gives it back, so the compiler keeps a program
//! from touching memory that the card is using:
//!
//! ```
//! use bluebell::{Buffer, Driver, Error, Link, Rc, Remote, Work};
//!
//! /// Writes a buffer into a peer's memory, and waits until the peer has it.
//! fn write<D: Driver>(
//!     link: &mut Link<D, Rc, 4096>,
//!     buffer: Buffer<4096>,
//!     to: Remote,
//! ) -> Result<Buffer<4096>, Error> {
//!     link.pair.post([Work::write(buffer, to)])?;
//!     let mut ended = None;
//!     loop {
//!         link.cq.poll(|done| ended = Some(done))?;
//!         if let Some(done) = ended {
//!             done.check()?;
//!             return Ok(done.into_buffer().expect("it was posted with one"));
//!         }
//!     }
//! }
//! ```
//!
//! # The layers
//!
//! Each layer uses only those before it, and a program can stop at any of them.
//!
//! ## The board
//!
//! A board implements [`platform::Platform`] for each PCI function: its registers, its reset, and the
//! addresses at which it sees memory. The crate `bluebell-firmware` does that for UEFI machines, and
//! `bluebell-sim` for a software card in host tests.
//!
//! ## Memory and sizing
//!
//! There is no heap. A program sets aside one [`Dma`] in a static, and takes a [`Memory`] from it.
//! Rings, [`Pool`]s of [`Buffer`]s, [`Block`]s and the pages that a card's firmware demands all come
//! from there. [`sizing`] works out each queue's depth and stride from the limits that the card
//! reports, and how much memory that takes.
//!
//! ## Verbs
//!
//! The control path is [`Nic`]. [`Nic::open`] brings a card up, and its other methods create
//! protection domains ([`Domain`]), memory regions ([`Region`]), completion queues ([`Cq`]), queue
//! pairs ([`Pair`]) and shared receive queues ([`Srq`]). They are futures that need no executor: use
//! [`block_on`] at boot, and [`poll_once`] beside a running datapath. [`timeout`], [`join`] and
//! [`select`] combine them, and one that is dropped gives back what it took.
//!
//! The datapath is [`Pair::post`], [`Pair::post_recv`] and [`Cq::poll`]. They never wait for the card,
//! and take a lock only to clear up after a reset, a resize or a fault. A work request is a [`Work`] or a [`Recv`].
//! A batch that has to be gathered before it is posted is cheapest in [`Transfers`].
//!
//! ## Drivers
//!
//! The types above are generic over a [`Driver`]: [`Mlx5`] for ConnectX-4 and later, [`Mlx4`] for
//! ConnectX-3, or [`ConnectX`], which picks one when the card is opened.
//!
//! ## Services
//!
//! [`net`] gives a port IPv4 and IPv6 addresses, DHCP and UDP sockets. [`cm`] listens and connects as
//! Linux's `rdma_cm` does. [`block`] says what a disk is, and drives NVMe SSDs. [`nvmf`] serves disks
//! over NVMe over Fabrics, and [`srp`] over the SCSI RDMA Protocol.
//!
//! # Cargo features
//!
//! All are on by default. Turn the defaults off to pay only for what you name.
//!
//! | Feature | Adds |
//! |---|---|
//! | `mlx4`, `mlx5` | That family's driver. [`ConnectX`] picks among those that are on |
//! | `net` | [`net`] |
//! | `cm` | [`cm`], and `net` |
//! | `block` | [`block`] |
//! | `ssd` | The driver of NVMe SSDs, and `block` |
//! | `srp` | [`srp`], and `block` and `cm` |
//! | `nvmf` | [`nvmf`], and `block` and `cm` |

#![no_std]
// A file that needs `unsafe` says so at its top, with the invariant that it keeps.
#![deny(unsafe_code)]
// The lower layers have code for each family and service, which a build without one leaves unused.
#![cfg_attr(
    not(all(
        feature = "mlx4",
        feature = "mlx5",
        feature = "nvmf",
        feature = "srp",
        feature = "ssd"
    )),
    allow(dead_code, unused_imports, unused_macros)
)]

#[cfg(test)]
extern crate std;

#[cfg(feature = "block")]
pub mod block;
#[cfg(feature = "cm")]
pub mod cm;
mod counters;
mod dma;
mod driver;
mod ip;
mod locals;
mod log;
#[cfg(doctest)]
mod misuse;
#[cfg(feature = "net")]
pub mod net;
pub mod platform;
pub mod sizing;
#[cfg(any(feature = "nvmf", feature = "srp"))]
mod target;
mod task;
mod verbs;

pub use counters::Counters;
pub use dma::{Array, Block, Buffer, Dma, KIB, LocalPool, MIB, Memory, MemoryError, Pool, Pooled};
pub use driver::*;
#[doc(hidden)]
pub use log::call_log_hook;
pub use log::{LogBacklog, LogHook, LogLevel, set_log_hook};
pub use sizing::{CqRequest, EntrySize, Family, Grant, Ops, Request};
#[cfg(feature = "nvmf")]
pub use target::nvmf;
#[cfg(feature = "srp")]
pub use target::srp;
pub use task::{
    Clock, Either, Elapsed, block_on, join, join_array, poll_once, race, select, sleep, timeout,
    yield_now,
};
pub use verbs::*;
