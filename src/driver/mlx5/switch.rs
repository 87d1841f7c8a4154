//! Having the embedded switch pass our frames.
//!
//! We make no forwarding table, as Linux makes none until it has virtual functions or is put in
//! switchdev mode. The switch then sends what a function sends to the uplink, and what arrives to
//! its manager.

use super::command::Commands;
use super::layout::{header, l2_table, modify_nic_vport, nic_vport_select, vport_state};
use super::opcodes::{MODIFY_NIC_VPORT_CONTEXT, MODIFY_VPORT_STATE, SET_L2_TABLE_ENTRY};
use crate::driver::common::unless_refused;
use crate::platform::Platform;
use crate::verbs::backend::Fallible;
use crate::verbs::types::{Error, Mac};

const UNICAST_LIST: u32 = 0;
const MULTICAST_LIST: u32 = 1;
const UPLINK: u32 = 2;
/// Up whenever the port is.
const AUTO: u32 = 2;

#[derive(Clone, Copy)]
pub(super) struct Switch {
    /// A physical function manages it, unless it is one side of a BlueField and the other does.
    pub(super) is_ours: bool,
    /// Whether the port has a table of the unicast addresses that it leads to this switch.
    pub(super) has_l2_table: bool,
    /// Whether the uplink has a state of its own, beside the port's.
    pub(super) uplink_follows: bool,
}

impl<P: Platform> Commands<'_, P> {
    /// Returns whether we now have an entry in the L2 table.
    pub(super) async fn join_switch(self, switch: Switch, mac: Mac) -> Result<bool, Error> {
        was_accepted(self.ask_for(UNICAST_LIST, &[mac]).await)?;
        self.ask_for_groups(&[Mac::BROADCAST]).await?;
        let entry = self.run(SET_L2_TABLE_ENTRY, |input| {
            input.set_bytes(l2_table::mac_address, &mac.0)
        });
        let has_l2_entry = switch.is_ours && switch.has_l2_table && was_accepted(entry.await)?;
        if switch.uplink_follows {
            let fields = [(header::op_mod, UPLINK), (vport_state::admin_state, AUTO)];
            was_accepted(self.order(MODIFY_VPORT_STATE, &fields).await)?;
        }
        Ok(has_l2_entry)
    }

    /// They take the place of those that were asked for before. An untrusted virtual function is
    /// given no multicast but by this list.
    pub(super) async fn ask_for_groups(self, groups: &[Mac]) -> Result<(), Error> {
        was_accepted(self.ask_for(MULTICAST_LIST, groups).await).map(drop)
    }

    /// Tells whoever manages the switch that frames to these addresses are ours.
    fn ask_for(self, list: u32, macs: &[Mac]) -> impl Fallible {
        self.run(MODIFY_NIC_VPORT_CONTEXT.listing(macs.len()), move |input| {
            input.set(&[
                (nic_vport_select::addresses_list, 1),
                (modify_nic_vport::allowed_list_type, list),
                (modify_nic_vport::allowed_list_size, macs.len() as u32),
            ]);
            for (index, &Mac([a, b, c, d, e, f])) in macs.iter().enumerate() {
                let entry = u64::from_be_bytes([0, 0, a, b, c, d, e, f]);
                input.set_wide(modify_nic_vport::current_uc_mac_address, index, entry);
            }
        })
    }
}

/// Linux goes on when any of these is refused, since the switch may pass the frames anyway.
fn was_accepted(outcome: Result<(), Error>) -> Result<bool, Error> {
    Ok(unless_refused(outcome, "the switch may not pass our frames")?.is_some())
}
