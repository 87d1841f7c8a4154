//! What a family of cards supplies, as one small trait for each job.

mod blueflame;
mod commands;
mod counter;
mod events;
mod formats;
mod lifecycle;
mod specs;

pub(crate) use blueflame::{BlueFlame, BlueFlamePage, blueflame_buffer_bytes};
pub(crate) use commands::{
    CqCommands, DoorbellCommands, MemoryCommands, PairCommands, PortCommands, SrqCommands,
};
pub(crate) use counter::{AtomicRingCounter, Mask, Position, RingCounter};
pub(crate) use events::{DeviceEvent, EventListener, EventQueue, EventRing, SharedEvents};
pub(crate) use formats::{
    CqEntry, CqFormat, Decoded, Descriptor, Formats, PairTag, RecvRing, SendRing,
};
pub(crate) use lifecycle::{Cancellation, Lifecycle, Monitor};
pub(crate) use specs::{
    Atomics, DeviceAttributes, DoorbellPage, KeySpec, PairSpec, SrqSpec, TableIndex, Transition,
};

use crate::platform::Platform;
use crate::verbs::types::Error;

/// What drives a card: [`Mlx4`](crate::Mlx4) or [`Mlx5`](crate::Mlx5) for one family, or
/// [`ConnectX`](crate::ConnectX) for any. Code that is generic over it runs on each.
#[doc(alias = "provider")]
#[expect(private_bounds, reason = "sealed")]
pub trait Driver:
    Lifecycle<Board = <Self as Driver>::Platform>
    + Monitor
    + Cancellation
    + PortCommands
    + MemoryCommands
    + DoorbellCommands
    + CqCommands
    + SrqCommands
    + PairCommands
    + Formats
{
    /// The board that the card is on.
    type Platform: Platform;
}

/// A future that can fail. A function that only passes one on returns this, since an `async fn`
/// would add a state machine of its own.
pub(crate) trait Fallible<T = ()>: Future<Output = Result<T, Error>> {}

impl<T, F: Future<Output = Result<T, Error>>> Fallible<T> for F {}
