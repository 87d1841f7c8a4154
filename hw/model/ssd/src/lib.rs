//! A software NVMe SSD that is stricter than silicon.
//!
//! A [`Drive`] is built from a [`Spec`] and the [`HostMemory`] that it may reach. A driver talks to
//! it through registers and that memory alone, and each breach of the NVMe specification is recorded
//! as a [`Violation`]. Writes stay in a volatile cache until they are flushed, so a loss of power
//! shows a missing flush. The drive keeps no clock or thread of its own.

mod admin;
mod drive;
mod entry;
mod fault;
mod identify;
mod io;
mod medium;
mod prp;
mod queues;
mod registers;
mod spec;

pub use drive::{Counts, Drive, HostMemory, Violation};
pub use entry::Submission;
pub use fault::Fault;
pub use spec::{NamespaceSpec, Spec};
