//! The errors of building and serving a card.

use std::io;
use std::path::PathBuf;

use crate::fault::Fault;
use crate::profile::Family;

/// Why a card could not be built or served.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// A fault was given that the card's family cannot have.
    #[error("{fault:x?} cannot strike an {family} card, which has no such command or feature")]
    ForeignFault {
        /// The fault.
        fault: Fault,
        /// The card's family.
        family: Family,
    },
    /// The capture file could not be written.
    #[error("cannot write the capture {}: {cause}", path.display())]
    Capture {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The vfio-user socket, or that of the wire, failed.
    #[error("cannot serve the card on {}: {cause}", path.display())]
    Socket {
        /// The socket.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
}
