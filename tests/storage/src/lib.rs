//! The storage targets on a modelled card, and hosts that connect to them.
//!
//! The library's generic code is compiled here once, for all the tests that use these.

#![expect(missing_docs, reason = "its users are tests")]

pub mod connection;
pub mod invalidation;
mod io_thread;
pub mod lan;
pub mod panel;
pub mod staged_disk;
pub mod station;

/// A host and a target of NVMe over Fabrics.
pub mod nvmf {
    pub mod capsule;
    pub mod controller;
    pub mod program;
    pub mod queue;
    pub mod world;
}

/// An initiator and a target of SRP.
pub mod srp {
    pub mod initiator;
    pub mod iu;
    pub mod program;
    pub mod world;
}

/// The driver of every card.
pub type Card = bluebell::ConnectX<bluebell_sim::Board>;
