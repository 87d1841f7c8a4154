//! The library against the model, written once: `tests/mlx4` and `tests/mlx5` each include this, and
//! supply a `family`. Every test also fails on any violation that the model saw.

mod addresses;
mod bad_card;
mod buffer_sizes;
mod cancellation;
mod closing;
mod concurrency;
pub mod counters;
mod cqs;
mod dropping;
mod foreign;
pub mod halving;
mod identity;
mod invalidation;
mod latency;
mod lifecycle;
mod link;
mod operations;
mod ownership;
mod posting;
mod recovery;
mod regions;
mod shared_receives;
mod sharing;
mod states;
mod transfers;
mod views;
