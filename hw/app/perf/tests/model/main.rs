//! The tests of bandwidth and latency, on modelled cards.

mod lan;
mod loopback;
mod other_peers;
mod settings;
mod two_bluebells;
