//! Opens UEFI's protocols.

use uefi::Handle;
use uefi::boot::{self, OpenProtocolAttributes, OpenProtocolParams, ScopedProtocol};
use uefi::proto::Protocol;

/// Leaves the drivers that use it running, which opening it for ourselves alone would stop.
pub(crate) fn share<P: Protocol>(handle: Handle) -> uefi::Result<ScopedProtocol<P>> {
    let parameters = OpenProtocolParams {
        handle,
        agent: boot::image_handle(),
        controller: None,
    };
    // SAFETY: the loader removes no protocol, and opens only those of fixed parts of the machine.
    unsafe { boot::open_protocol(parameters, OpenProtocolAttributes::GetProtocol) }
}
