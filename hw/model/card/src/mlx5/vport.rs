//! The function's own port: its context and its table of RoCE addresses.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use super::caps::Caps;
use super::command::{CONTEXT, Outcome};
use super::cx6;
use super::eq::Event;
use super::layout::{
    hca_cap, modify_vport, nic_vport, query_vport_state, roce_addr, roce_address, roce_cap,
};
use super::{Mlx5, PORT};
use crate::common::field::Field;
use crate::violation::{Violation, require, violation};
use crate::wire::{Port, PortId, Route, Version, guid};

/// Where the context starts in MODIFY_NIC_VPORT_CONTEXT.
pub(super) const MODIFIED_CONTEXT: usize = 0x100;
pub(super) const MIN_SOURCE_PORT: u32 = 0xc000;

const INLINE_MODE_L2: u8 = 1;
const ROCE_V1: u32 = 0;
const ROCE_V2: u32 = 2;
const L3_IPV4: u32 = 0;
const L3_IPV6: u32 = 1;

/// A `roce_addr_layout`.
struct Address([u8; 32]);

impl Address {
    fn gid(&self) -> Ipv6Addr {
        roce_addr::SOURCE_L3_ADDRESS.array::<16>(&self.0).into()
    }

    fn mac(&self) -> [u8; 6] {
        roce_addr::SOURCE_MAC.array(&self.0)
    }

    fn vlan(&self) -> Option<u16> {
        let id = roce_addr::VLAN_ID.get(&self.0) as u16;
        roce_addr::VLAN_VALID.flag(&self.0).then_some(id)
    }

    fn version(&self) -> Version {
        match roce_addr::ROCE_VERSION.get(&self.0) {
            ROCE_V2 => Version::V2,
            _ => Version::V1,
        }
    }
}

/// Where a queue pair's path or a datagram's address vector keeps each part of a route.
pub(super) struct PathFields {
    pub(super) src_addr_index: Field,
    pub(super) rmac: Field,
    pub(super) rgid: Field,
    pub(super) eth_prio: Field,
    pub(super) tclass: Field,
    pub(super) flow_label: Field,
    pub(super) hop_limit: Field,
    pub(super) udp_sport: Field,
}

pub(super) struct Vport {
    pub(super) roce_enabled: bool,
    mtu: u16,
    /// The port's own MTU. The smaller of the two holds.
    pub(super) port_mtu: u16,
    addresses: BTreeMap<u32, Address>,
    table_size: u32,
    has_v1: bool,
    /// The card offers to take the UDP source port from the driver, which has not asked for that.
    picks_source_port: bool,
}

impl Vport {
    pub(super) fn behind(port_mtu: u16) -> Self {
        Self {
            roce_enabled: false,
            mtu: Port::DEFAULT_MTU,
            port_mtu,
            addresses: BTreeMap::new(),
            table_size: 0,
            has_v1: false,
            picks_source_port: false,
        }
    }

    /// Takes up the capabilities, once they are settled.
    pub(super) fn adopt(&mut self, caps: &Caps) {
        self.table_size = caps.roce(roce_cap::ROCE_ADDRESS_TABLE_SIZE);
        self.has_v1 = caps.roce(roce_cap::ROCE_VERSION) & 1 << ROCE_V1 != 0;
        self.picks_source_port =
            caps.has_cx6_features && caps.roce(cx6::layout::roce_cap::SW_R_ROCE_SRC_UDP_PORT) == 0;
    }

    pub(super) fn speaks(&self, version: Version) -> bool {
        self.roce_enabled && (version == Version::V2 || self.has_v1)
    }

    pub(super) fn address_count(&self) -> usize {
        self.addresses.len()
    }

    pub(super) fn apply_mtu(&self, port: &mut Port) {
        port.mtu = self.mtu.min(self.port_mtu);
    }

    /// Whether a frame is for one of the addresses. A tag of VLAN 0 carries only a priority.
    pub(super) fn accepts(&self, route: &Route) -> bool {
        *route == Route::FORCED_LOOPBACK
            || self.roce_enabled
                && self.addresses.values().any(|address| {
                    (address.version(), address.gid()) == (route.version, route.dest_gid)
                        && address.mac() == route.dest_mac
                        && address.vlan().unwrap_or(0) == route.vlan.unwrap_or(0)
                })
    }

    pub(super) fn route(
        &self,
        fields: &PathFields,
        path: &[u8],
        traffic_class: u32,
    ) -> Result<Route, Violation> {
        require!(self.roce_enabled, OutOfOrder, "the vport's roce_en is off");
        let index = fields.src_addr_index.get(path);
        let source = (self.addresses.get(&index))
            .ok_or_else(|| violation!(NoSuchObject, "there is no RoCE address {index}"))?;
        let version = source.version();
        require!(
            self.speaks(version),
            Unimplemented,
            "address {index} is RoCE v1"
        );
        let (source_gid, dest_gid) = (source.gid(), Ipv6Addr::from(fields.rgid.array::<16>(path)));
        require!(
            source_gid.to_ipv4_mapped().is_some() == dest_gid.to_ipv4_mapped().is_some(),
            BadField,
            "{source_gid} and {dest_gid} are of different IP versions"
        );
        let in_range = |port| port >= MIN_SOURCE_PORT;
        let (traffic_class, source_port) = match version {
            Version::V1 => (fields.tclass.get(path), 0),
            Version::V2 if self.picks_source_port => (traffic_class, MIN_SOURCE_PORT),
            Version::V2 => {
                let given = fields.udp_sport.checked(path, "49152 or more", in_range)?;
                (traffic_class, given)
            }
        };
        Ok(Route {
            version,
            source_mac: source.mac(),
            dest_mac: fields.rmac.array(path),
            vlan: source.vlan(),
            priority: fields.eth_prio.get(path) as u8,
            source_gid,
            dest_gid,
            traffic_class: traffic_class as u8,
            flow_label: fields.flow_label.get(path),
            hop_limit: fields.hop_limit.get(path) as u8,
            source_port: source_port as u16,
        })
    }
}

impl Mlx5 {
    /// Changes the port, and tells the driver if the link went up or down.
    pub(crate) fn change_port(&mut self, port: PortId, change: impl FnOnce(&mut Port)) {
        if let Some(up) = self.machine.ports[port].change(change)
            && self.health == super::Health::Good
        {
            (self.resources).raise(&mut self.machine, Event::PortChange { port, up });
        }
    }
}

pub(super) fn query_state(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    query_vport_state::ADMIN_STATE.set(output, true);
    query_vport_state::STATE.set(output, card.machine.ports[PORT].is_up());
    Ok(())
}

pub(super) fn query(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let (vport, context) = (&card.resources.vport, &mut output[CONTEXT..]);
    nic_vport::ROCE_EN.set(context, vport.roce_enabled);
    nic_vport::MTU.set(context, vport.mtu);
    let mac = match card.has_drivers_mac {
        true => [0; 6],
        false => card.machine.ports[PORT].mac,
    };
    context[nic_vport::PERMANENT_ADDRESS.span()].copy_from_slice(&mac);
    let guid = u64::from_be_bytes(guid(mac));
    for field in [
        nic_vport::SYSTEM_IMAGE_GUID,
        nic_vport::PORT_GUID,
        nic_vport::NODE_GUID,
    ] {
        field.set(context, guid);
    }
    nic_vport::MIN_WQE_INLINE_MODE.set(context, INLINE_MODE_L2);
    Ok(card.resources.filter.query(input, output)?)
}

pub(super) fn modify(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let (vport, context) = (&mut card.resources.vport, &input[MODIFIED_CONTEXT..]);
    if modify_vport::ROCE_EN.flag(input) {
        let offered = card.resources.caps.get(hca_cap::ROCE);
        vport.roce_enabled = nic_vport::ROCE_EN.at_most(context, offered)? == 1;
    }
    if modify_vport::MTU.flag(input) {
        vport.mtu = nic_vport::MTU.at_most(context, super::port_registers::MAX_MTU)? as u16;
        vport.apply_mtu(&mut card.machine.ports[PORT]);
    }
    if modify_vport::PERMANENT_ADDRESS.flag(input) {
        card.machine.ports[PORT].mac = nic_vport::PERMANENT_ADDRESS.array(context);
    }
    card.resources.filter.modify(input)?;
    if (card.has_drivers_mac || card.machine.ports[PORT].mac == [0; 6])
        && let Some(mac) = card.resources.filter.first_unicast()
    {
        (card.machine.ports[PORT].mac, card.has_drivers_mac) = (mac, true);
    }
    Ok(())
}

fn address_index(vport: &Vport, input: &[u8]) -> Result<u32, Violation> {
    roce_address::VHCA_PORT_NUM.at_most(input, 1)?;
    roce_address::ROCE_ADDRESS_INDEX.at_most(input, vport.table_size - 1)
}

pub(super) fn query_address(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let vport = &card.resources.vport;
    if let Some(Address(bytes)) = vport.addresses.get(&address_index(vport, input)?) {
        output[CONTEXT..][..bytes.len()].copy_from_slice(bytes);
    }
    Ok(())
}

/// A GID of zeros clears the entry.
pub(super) fn set_address(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let index = address_index(&card.resources.vport, input)?;
    let address = Address(std::array::from_fn(|at| input[CONTEXT + at]));
    let addresses = &mut card.resources.vport.addresses;
    if address.gid().is_unspecified() {
        addresses.remove(&index);
        return Ok(());
    }
    let known = |version| matches!(version, ROCE_V1 | ROCE_V2);
    roce_addr::ROCE_VERSION.checked(&address.0, "0 or 2", known)?;
    if address.version() == Version::V2 {
        let l3_type = address.gid().to_ipv4_mapped().map_or(L3_IPV6, |_| L3_IPV4);
        roce_addr::ROCE_L3_TYPE.checked(&address.0, "the GID's own", |found| found == l3_type)?;
    }
    addresses.insert(index, address);
    Ok(())
}
