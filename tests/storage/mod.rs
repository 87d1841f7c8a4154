//! What the tests of the storage targets share, whatever their protocol.

#![allow(dead_code, reason = "each user takes a part")]

pub mod connection;
pub mod invalidation;
pub mod io_thread;
pub mod lan;
pub mod station;

/// The driver of a host's card.
pub type Host = bluebell::Mlx5<bluebell_sim::Board>;
