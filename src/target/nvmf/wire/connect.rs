//! The data of a Connect command, and the ways to say which of its parameters is wrong.

use super::get;
use crate::target::nvmf::nqn::{self, Nqn};

pub(in crate::target::nvmf) struct ConnectData {
    pub(in crate::target::nvmf) host_id: [u8; 16],
    pub(in crate::target::nvmf) controller: u16,
    pub(in crate::target::nvmf) subsystem: Nqn,
    pub(in crate::target::nvmf) host: Nqn,
}

impl ConnectData {
    pub(in crate::target::nvmf) const BYTES: usize = 1024;
    /// What an admin queue gives as its controller, to have one made.
    pub(in crate::target::nvmf) const ANY_CONTROLLER: u16 = 0xffff;

    pub(in crate::target::nvmf) fn parse(
        data: &[u8; Self::BYTES],
    ) -> Result<Self, ConnectParameter> {
        Ok(Self {
            host_id: core::array::from_fn(|at| data[at]),
            controller: get(data, 16..18) as u16,
            subsystem: nqn::parse(&data[256..512]).ok_or(ConnectParameter::Subsystem)?,
            host: nqn::parse(&data[512..768]).ok_or(ConnectParameter::Host)?,
        })
    }
}

const IN_DATA: u32 = 1 << 16;

/// A parameter of Connect, as a completion points to it: by its offset in the entry or in the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(in crate::target::nvmf) enum ConnectParameter {
    QueueId = 42,
    QueueSize = 44,
    HostId = IN_DATA,
    Controller = IN_DATA | 16,
    Subsystem = IN_DATA | 256,
    Host = IN_DATA | 512,
}
