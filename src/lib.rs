//! A `no_std`, heap-free, poll-mode RDMA datapath for ConnectX cards.

#![no_std]

#[cfg(test)]
extern crate std;

pub mod platform;
pub mod sizing;
