//! The sizing rules, which need no card.

mod properties;
mod vectors;
