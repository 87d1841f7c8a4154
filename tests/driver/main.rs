//! The library against the model. Every test also fails on any violation that the model saw.

mod addresses;
mod bad_card;
mod concurrency;
mod cqs;
mod halving;
mod lifecycle;
mod operations;
mod posting;
mod regions;
mod rig;
mod states;
