//! SRP's information units (IUs), as bytes. Nothing here touches a card.

mod login;
mod request;
mod response;
#[cfg(test)]
mod tests;

pub(super) use login::{Login, LoginRefusal, OlderChannels, PortId};
pub(super) use request::{
    DESCRIPTOR_BYTES, DataDirection, Iu, ManagementFunction, Placement, SrpCommand, TaskManagement,
    emit_descriptor, parse_descriptor,
};
pub(super) use response::{Logout, ManagementCode, Residual, Response, ResponseStatus};

/// The longest IU that an initiator may send.
const MOST_IU_BYTES: usize = crate::target::buffers::MESSAGE_BYTES;

/// The initiator's name for a request, which the answer repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tag(pub(super) u64);

/// Every IU but the login request has its tag here.
const TAG: core::ops::Range<usize> = 8..16;

mod opcode {
    pub(super) const LOGIN_REQ: u8 = 0x00;
    pub(super) const TSK_MGMT: u8 = 0x01;
    pub(super) const CMD: u8 = 0x02;
    pub(super) const I_LOGOUT: u8 = 0x03;
    pub(super) const CRED_RSP: u8 = 0x41;
    pub(super) const AER_RSP: u8 = 0x42;
    pub(super) const T_LOGOUT: u8 = 0x80;
    pub(super) const LOGIN_RSP: u8 = 0xc0;
    pub(super) const RSP: u8 = 0xc1;
    pub(super) const LOGIN_REJ: u8 = 0xc2;
}
