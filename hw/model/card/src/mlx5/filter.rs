//! The addresses and VLANs whose frames a driver asks its vport for.

use super::command::CONTEXT;
use super::layout::{modify_vport, nic_vport, query_vport};
use super::vport::MODIFIED_CONTEXT;
use crate::violation::{Violation, violation};

pub(super) const LOG_MAX_LIST: u32 = 10;

/// Where a list follows the `nic_vport_context`, and the bytes of an entry.
const LIST: usize = 0x100;
const ENTRY_LEN: usize = 8;
const PROMISC_UC: u32 = 0b100;
const PROMISC_MC: u32 = 0b010;
const PROMISC_ALL: u32 = 0b001;

/// The address lists and promiscuity are requests to the manager of the embedded switch.
#[derive(Default)]
pub(super) struct ReceiveFilter {
    /// Unicast, multicast and VLAN.
    lists: [Vec<u8>; 3],
    promiscuity: u32,
}

impl ReceiveFilter {
    /// Whether the driver has asked for the frames that are sent to this address.
    pub(super) fn asks_for(&self, mac: &[u8; 6]) -> bool {
        let kind = usize::from(mac[0] & 1);
        let mut listed = self.lists[kind].chunks(ENTRY_LEN);
        self.promiscuity & ([PROMISC_UC, PROMISC_MC][kind] | PROMISC_ALL) != 0
            || listed.any(|entry| entry.ends_with(mac))
    }

    pub(super) fn is_promiscuous(&self) -> bool {
        self.promiscuity & (PROMISC_UC | PROMISC_ALL) != 0
    }

    /// A driver lists its own address first.
    pub(super) fn first_unicast(&self) -> Option<[u8; 6]> {
        self.lists[0].get(..ENTRY_LEN)?.last_chunk().copied()
    }

    pub(super) fn modify(&mut self, input: &[u8]) -> Result<(), Violation> {
        let context = &input[MODIFIED_CONTEXT..];
        if modify_vport::ADDRESSES_LIST.flag(input) {
            let kind = nic_vport::ALLOWED_LIST_TYPE.at_most(context, 2)? as usize;
            let size = nic_vport::ALLOWED_LIST_SIZE.at_most(context, 1 << LOG_MAX_LIST)? as usize;
            let list = context[LIST..].get(..size * ENTRY_LEN);
            self.lists[kind] = list
                .ok_or_else(|| violation!(BadCommand, "the list is cut short"))?
                .to_vec();
        }
        if modify_vport::PROMISC.flag(input) {
            self.promiscuity = nic_vport::PROMISC.get(context);
        }
        Ok(())
    }

    pub(super) fn query(&self, input: &[u8], output: &mut [u8]) -> Result<(), Violation> {
        let kind = query_vport::ALLOWED_LIST_TYPE.at_most(input, 2)?;
        let (list, context) = (&self.lists[kind as usize], &mut output[CONTEXT..]);
        nic_vport::PROMISC.set(context, self.promiscuity);
        nic_vport::ALLOWED_LIST_TYPE.set(context, kind);
        nic_vport::ALLOWED_LIST_SIZE.set(context, (list.len() / ENTRY_LEN) as u32);
        context[LIST..]
            .iter_mut()
            .zip(list)
            .for_each(|(to, from)| *to = *from);
        Ok(())
    }
}
