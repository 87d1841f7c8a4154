//! The Ethernet port, and its table of RoCE addresses.

use super::capabilities::{Capabilities, ROCE_V2};
use super::command::{Call, Commands};
use super::command_entry::CommandEntry;
use super::layout::{
    access_register, header, modify_nic_vport, nic_vport_select, paos, pfcc, pmtu, query_nic_vport,
    roce_addr, set_roce_address, vport_state,
};
use super::opcodes::{
    ACCESS_REG, MODIFY_NIC_VPORT_CONTEXT, QUERY_NIC_VPORT_CONTEXT, QUERY_VPORT_STATE,
    SET_ROCE_ADDRESS,
};
use crate::driver::common::command::Fill;
use crate::driver::common::context::{FRAMING, frame_bytes};
use crate::driver::common::field::Field;
use crate::driver::common::unless_refused;
use crate::log::log;
use crate::platform::Platform;
use crate::verbs::backend::Fallible;
use crate::verbs::types::{Address, Error, FlowControl, Mac};

#[derive(Clone, Copy)]
pub(super) enum Register {
    Pmtu = 0x5003,
    Paos = 0x5006,
    Pfcc = 0x5007,
    Ppcnt = 0x5008,
    Pcam = 0x507f,
    HostEndianness = 0x7004,
    Dtor = 0xc00e,
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Write = 0,
    Read = 1,
}

/// A function has one port.
pub(super) const PORT: u32 = 1;
const UP: u32 = 1;
const DOWN: u32 = 2;

/// The port may be another function's, as a virtual function's is, and no capability says so. Like
/// Linux, we ask, and carry on if the card refuses.
fn if_allowed<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    unless_refused(outcome, "the port may be another function's")
}

impl<'a, P: Platform> Commands<'a, P> {
    pub(super) fn access<const FIELDS: usize>(
        self,
        direction: Direction,
        register: Register,
        fields: [(Field, u32); FIELDS],
    ) -> Call<'a, P, impl Fill<CommandEntry>> {
        // The register's words of 8 bytes, beyond the two that every one has.
        let more = match register {
            Register::Pmtu | Register::Paos | Register::HostEndianness => 0,
            Register::Pfcc => 2,
            Register::Dtor => 6,
            Register::Pcam => 8,
            Register::Ppcnt => 30,
        };
        self.run(ACCESS_REG.listing(more).returning(more), move |input| {
            input.set(&fields);
            input.set(&[
                (header::op_mod, direction as u32),
                (access_register::register_id, register as u32),
            ]);
        })
    }

    /// Tells the card how to read the words that peers' atomics change. All zeros is little-endian.
    pub(super) fn set_host_endianness(self) -> impl Fallible {
        const { assert!(cfg!(target_endian = "little")) };
        self.access(Direction::Write, Register::HostEndianness, [])
    }

    pub(super) fn read_mac(self) -> impl Fallible<Mac> {
        self.order(QUERY_NIC_VPORT_CONTEXT, &[])
            .read(|vport| Mac(vport.get_bytes(query_nic_vport::permanent_address)))
    }

    pub(super) fn set_roce(self, enabled: bool) -> impl Fallible {
        self.run(MODIFY_NIC_VPORT_CONTEXT, move |input| {
            input.set(&[
                (nic_vport_select::roce_en, 1),
                (modify_nic_vport::roce_en, enabled.into()),
            ])
        })
    }

    /// Returns the MTU that holds, which is no more than `bytes`.
    pub(super) async fn set_link_mtu(self, bytes: u32) -> Result<u32, Error> {
        let port = (pmtu::local_port, PORT);
        let read = |field| (self.access(Direction::Read, Register::Pmtu, [port])).get(field);
        let most = if_allowed(read(pmtu::max_mtu).await)?;
        let frame = frame_bytes(bytes, most.unwrap_or(u16::MAX.into()))?;
        let fields = [port, (pmtu::admin_mtu, frame)];
        if_allowed(self.access(Direction::Write, Register::Pmtu, fields).await)?;
        let fields = [(nic_vport_select::mtu, 1), (modify_nic_vport::mtu, frame)];
        if_allowed(self.order(MODIFY_NIC_VPORT_CONTEXT, &fields).await)?;

        // A card may also take a write and ignore it. A frame must pass both limits, and 0 is none.
        let of_port = if_allowed(read(pmtu::oper_mtu).await)?;
        let vport = self.order(QUERY_NIC_VPORT_CONTEXT, &[]);
        let of_vport = if_allowed(vport.get(query_nic_vport::mtu).await)?;
        let limits = [of_port, of_vport].into_iter().flatten();
        let holds = limits
            .filter(|&limit| limit > FRAMING)
            .fold(frame, u32::min)
            - FRAMING;
        if holds != bytes {
            log!(
                warn,
                "this function may not set the port's MTU to {}: it is {}",
                bytes,
                holds
            );
        }
        Ok(holds)
    }

    /// Whether the whole link pauses, and which priorities do: for sending, and for receiving.
    pub(super) fn read_flow_control(self) -> impl Fallible<[(u32, u32); 2]> {
        let call = self.access(Direction::Read, Register::Pfcc, [(pfcc::local_port, PORT)]);
        call.read(|port| {
            [(pfcc::pptx, pfcc::pfctx), (pfcc::pprx, pfcc::pfcrx)]
                .map(|(pause, priorities)| (port.get(pause), port.get(priorities)))
        })
    }

    pub(super) async fn flow_control(self) -> Result<Option<FlowControl>, Error> {
        let ways = if_allowed(self.read_flow_control().await)?;
        Ok((ways.filter(|[send, receive]| send == receive)).map(|[way, _]| FlowControl::of(way)))
    }

    pub(super) async fn set_flow_control(self, flow: FlowControl) -> Result<(), Error> {
        let (pause, priorities) = flow.fields();
        let before = if_allowed(self.read_flow_control().await)?;
        if before == Some([flow.fields(); 2]) {
            return Ok(());
        }
        let fields = [
            (pfcc::local_port, PORT),
            (pfcc::pptx, pause),
            (pfcc::pprx, pause),
            (pfcc::prio_mask_tx, 0xff),
            (pfcc::prio_mask_rx, 0xff),
            (pfcc::pfctx, priorities),
            (pfcc::pfcrx, priorities),
        ];
        // The port takes up new priorities as it comes up, so Linux takes it down for those alone.
        if before.is_none_or(|ways| ways.map(|way| way.1) != [priorities; 2]) {
            *self.channel.port_states.lock() = &[DOWN, UP];
        }
        let written = self.access(Direction::Write, Register::Pfcc, fields).await;
        self.restart_port(written.is_ok()).await?;
        if_allowed(written).map(drop)
    }

    /// Puts the port through the states that it is owed, unless the last step towards them failed.
    pub(super) async fn restart_port(self, has_succeeded: bool) -> Result<(), Error> {
        let states = &self.channel.port_states;
        if !has_succeeded {
            *states.lock() = &[];
        }
        let next = || states.lock().split_off_first().copied();
        while let Some(state) = next() {
            if_allowed(self.set_port_state(state).await)?;
        }
        Ok(())
    }

    pub(super) async fn enable_port(self) -> Result<(), Error> {
        if_allowed(self.set_port_state(UP).await).map(drop)
    }

    fn set_port_state(self, state: u32) -> impl Fallible {
        let fields = [
            (paos::local_port, PORT),
            (paos::admin_status, state),
            (paos::ase, 1),
        ];
        self.access(Direction::Write, Register::Paos, fields)
    }

    pub(super) fn is_up(self) -> impl Fallible<bool> {
        self.order(QUERY_VPORT_STATE, &[])
            .read(|vport| vport.get(vport_state::state) == UP)
    }

    /// An entry whose addresses are zeros is an empty one.
    pub(super) fn set_address(
        self,
        capabilities: &Capabilities,
        index: u8,
        entry: Option<(&Address, Mac)>,
    ) -> impl Fallible {
        self.run(SET_ROCE_ADDRESS, move |input| {
            let is_ipv6 = entry.is_none_or(|(address, _)| address.gid.ip().is_ipv6());
            let port = if capabilities.has_vhca_ports { PORT } else { 0 };
            input.set(&[
                (set_roce_address::roce_address_index, index.into()),
                // Linux states these even for an empty entry.
                (roce_addr::roce_version, ROCE_V2),
                (roce_addr::roce_l3_type, is_ipv6.into()),
                (set_roce_address::vhca_port_num, port),
            ]);
            if let Some((address, mac)) = entry {
                input.set_bytes(roce_addr::source_l3_address, &address.gid.0);
                input.set_bytes(roce_addr::source_mac, &mac.0);
                input.set(&[
                    (roce_addr::vlan_valid, address.vlan.is_some().into()),
                    (roce_addr::vlan_id, address.vlan.unwrap_or(0).into()),
                ]);
            }
        })
    }
}
