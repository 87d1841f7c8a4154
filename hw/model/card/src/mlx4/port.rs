//! The ports: each one's link, and its tables of MAC addresses, VLANs and GIDs.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use super::command::{Call, PORT_TABLE_LEN};
use super::layout::{
    config_dev, dev_cap, gid_entry, mac_entry, port_general, query_port, roce_addr, vlan_entry,
};
use super::{Mlx4, Resources};
use crate::common::eq::Event;
use crate::common::field::Field;
use crate::common::refusal::Outcome;
use crate::machine::Health;
use crate::violation::{Violation, require, violation};
use crate::wire::{Port, PortId, ROCE_PORT, Route, Version};

const MAX_MTU: u32 = 9600;
/// The Ethernet header, two VLAN tags and the FCS, which SET_PORT's `mtu` counts.
const FRAME_OVERHEAD: u32 = 26;
const SPEED_40G: u8 = 0x40;
const IB_MTU_4096: u8 = 5;
/// In SET_PORT, this turns v2 on beside v1. In a GID or a queue pair, it chooses v2.
const ROCE_V2: u32 = 2;

/// Where a queue pair's path or a datagram's address vector keeps each part of a route.
pub(super) struct PathFields {
    pub(super) gid_index: Field,
    pub(super) dmac: Field,
    pub(super) dgid: Field,
    pub(super) tclass: Field,
    pub(super) flow_label: Field,
    pub(super) hop_limit: Field,
}

#[derive(Default)]
pub(super) struct Addresses {
    macs: BTreeMap<u32, [u8; 6]>,
    vlans: BTreeMap<u32, u16>,
    gids: BTreeMap<u32, (Ipv6Addr, Version)>,
    /// RoCE v2 needs both: SET_PORT's mode, and CONFIG_DEV's UDP port, which is the whole card's.
    v2_mode: bool,
    v2_port: bool,
}

pub(super) fn version(context: &[u8], field: Field) -> Result<Version, Violation> {
    let known = |mode| matches!(mode, 0 | ROCE_V2);
    Ok(match field.checked(context, "0 (v1) or 2 (v2)", known)? {
        ROCE_V2 => Version::V2,
        _ => Version::V1,
    })
}

fn entry<T: Copy>(table: &BTreeMap<u32, T>, name: &str, index: u32) -> Result<T, Violation> {
    let found = table.get(&index).copied();
    found.ok_or_else(|| violation!(NoSuchObject, "entry {index} of the {name} table is not set"))
}

impl Addresses {
    pub(super) fn count(&self) -> usize {
        self.gids.len()
    }

    pub(super) fn mac(&self, index: u32) -> Result<[u8; 6], Violation> {
        entry(&self.macs, "MAC", index)
    }

    pub(super) fn vlan(&self, index: u32) -> Result<u16, Violation> {
        entry(&self.vlans, "VLAN", index)
    }

    pub(super) fn index_of(&self, mac: &[u8]) -> Option<u32> {
        let found = self.macs.iter().find(|(_, own)| *own == mac);
        found.map(|(&index, _)| index)
    }

    pub(super) fn speaks(&self, version: Version) -> bool {
        version == Version::V1 || (self.v2_mode && self.v2_port)
    }

    pub(super) fn check_speaks(&self, version: Version) -> Result<(), Violation> {
        require!(
            self.speaks(version),
            OutOfOrder,
            "RoCE v2 needs SET_PORT's roce_mode and CONFIG_DEV's UDP port first"
        );
        Ok(())
    }

    pub(super) fn accepts(&self, route: &Route) -> bool {
        self.index_of(&route.dest_mac).is_some()
            && (self.gids.values()).any(|&gid| gid == (route.dest_gid, route.version))
    }

    /// A route without a VLAN tag or a UDP source port. Its version is that of its GID.
    pub(super) fn route(
        &self,
        fields: &PathFields,
        path: &[u8],
        mac_index: u32,
    ) -> Result<Route, Violation> {
        let (source_gid, version) = entry(&self.gids, "GID", fields.gid_index.get(path))?;
        self.check_speaks(version)?;
        let dest_gid = Ipv6Addr::from(fields.dgid.array::<16>(path));
        let is_ipv4 = |gid: Ipv6Addr| gid.to_ipv4_mapped().is_some();
        require!(
            version == Version::V1 || is_ipv4(source_gid) == is_ipv4(dest_gid),
            BadField,
            "{source_gid} and {dest_gid} are of different IP versions"
        );
        Ok(Route {
            version,
            source_mac: self.mac(mac_index)?,
            dest_mac: fields.dmac.array(path),
            vlan: None,
            priority: 0,
            source_gid,
            dest_gid,
            traffic_class: fields.tclass.get(path) as u8,
            flow_label: fields.flow_label.get(path),
            hop_limit: fields.hop_limit.get(path) as u8,
            source_port: 0,
        })
    }
}

impl Resources {
    pub(super) fn ports(&self) -> impl Iterator<Item = PortId> + use<> {
        PortId::all(self.profile.port_count())
    }

    /// The port whose number is the low byte of `modifier`.
    pub(super) fn port(&self, modifier: u32) -> Result<PortId, Violation> {
        let number = modifier as u8;
        let found = self.ports().find(|port| port.number() == number);
        found.ok_or_else(|| violation!(NoSuchObject, "there is no port {number}"))
    }
}

impl Mlx4 {
    /// Changes a port, and tells the driver if the link went up or down.
    pub(crate) fn change_port(&mut self, port: PortId, change: impl FnOnce(&mut Port)) {
        if let Some(up) = self.machine.ports[port].change(change)
            && self.health == Health::Good
        {
            (self.resources).raise(&mut self.machine, Event::PortChange { port, up });
        }
    }
}

/// For the VLAN filter, which passes everything here.
pub(super) fn ignore(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    card.resources.port(call.modifier)?;
    Ok(())
}

pub(super) fn query(card: &mut Mlx4, call: &Call, output: &mut [u8]) -> Outcome {
    use query_port::*;
    let id = card.resources.port(call.modifier)?;
    LINK_UP.set(output, card.machine.ports[id].is_up());
    ETH.set(
        output,
        card.resources.figure(crate::profile::Figure::Ethernet),
    );
    SUGGESTED_TYPE.set(output, true);
    IB_MTU.set(output, IB_MTU_4096);
    ETH_MTU.set(output, MAX_MTU);
    LINK_SPEED.set(output, SPEED_40G);
    MAX_TC_ETH.set(output, 1u8);
    for table in [LOG_MAX_GID, LOG_MAX_PKEY, LOG_MAX_VLAN, LOG_MAX_MAC] {
        table.set(output, PORT_TABLE_LEN.ilog2());
    }
    output[MAC.span()].copy_from_slice(&card.machine.ports[id].mac);
    Ok(())
}

pub(super) fn open(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let id = card.resources.port(call.modifier)?;
    card.change_port(id, |port| port.enabled = true);
    Ok(())
}

pub(super) fn close(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let id = card.resources.port(call.modifier)?;
    card.change_port(id, |port| port.enabled = false);
    Ok(())
}

fn check_v2_offered(card: &Mlx4) -> Result<(), Violation> {
    let offered = card.resources.cap(dev_cap::ROCE_V1_V2) == 1;
    require!(offered, Unimplemented, "this card has no RoCE v2");
    Ok(())
}

pub(super) fn set_general(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let id = card.resources.port(call.modifier)?;
    let (input, mut flow) = (&call.input, card.machine.ports[id].flow_control());
    if port_general::V_PPTX.flag(input) {
        flow.pause_tx = port_general::PPTX.flag(input);
        flow.pfc_tx = port_general::PFCTX.get(input) as u8;
    }
    if port_general::V_PPRX.flag(input) {
        flow.pause_rx = port_general::PPRX.flag(input);
        flow.pfc_rx = port_general::PFCRX.get(input) as u8;
    }
    let mut outcome = Ok(());
    card.change_port(id, |port| outcome = port.set_flow_control(flow));
    outcome?;
    if port_general::V_MTU.flag(&call.input) {
        let most = MAX_MTU + FRAME_OVERHEAD;
        card.machine.ports[id].mtu = port_general::MTU.at_most(&call.input, most)? as u16;
    }
    if port_general::V_ROCE_MODE.flag(&call.input) {
        check_v2_offered(card)?;
        card.resources.addresses[id].v2_mode =
            version(&call.input, port_general::ROCE_MODE)? == Version::V2;
    }
    Ok(())
}

/// The entries of a port's table that have `valid` set, each with its index.
fn entries(call: &Call, valid: Field) -> impl Iterator<Item = (u32, &[u8])> {
    let all = (0..).zip(call.input.chunks(call.input.len() / PORT_TABLE_LEN));
    all.filter(move |(_, entry)| valid.is_set(entry))
}

pub(super) fn set_macs(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let id = card.resources.port(call.modifier)?;
    let read = |(index, entry)| (index, mac_entry::MAC.array(entry));
    card.resources.addresses[id].macs = entries(call, mac_entry::VALID).map(read).collect();
    Ok(())
}

pub(super) fn set_vlans(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let id = card.resources.port(call.modifier)?;
    let read = |(index, entry)| (index, vlan_entry::VLAN_ID.get(entry) as u16);
    card.resources.addresses[id].vlans = entries(call, vlan_entry::VALID).map(read).collect();
    Ok(())
}

pub(super) fn set_gids(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let id = card.resources.port(call.modifier)?;
    let read = |(index, entry)| {
        (
            index,
            (gid_entry::GID.array::<16>(entry).into(), Version::V1),
        )
    };
    card.resources.addresses[id].gids = entries(call, gid_entry::GID).map(read).collect();
    Ok(())
}

pub(super) fn set_roce_addresses(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let id = card.resources.port(call.modifier)?;
    check_v2_offered(card)?;
    let read = |(index, entry)| {
        let gid = Ipv6Addr::from(roce_addr::GID.array::<16>(entry));
        let version = version(entry, roce_addr::VERSION)?;
        let ipv6 = u32::from(version == Version::V2 && gid.to_ipv4_mapped().is_none());
        roce_addr::TYPE.checked(entry, "1 for v2 over IPv6, else 0", |found| found == ipv6)?;
        Ok((index, (gid, version)))
    };
    let gids: Result<_, Violation> = entries(call, roce_addr::GID).map(read).collect();
    card.resources.addresses[id].gids = gids?;
    Ok(())
}

pub(super) fn configure(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    if config_dev::UPDATE_ROCE_V2_UDP_DPORT.flag(&call.input) {
        check_v2_offered(card)?;
        let usual = |port| port == u32::from(ROCE_PORT);
        config_dev::ROCE_V2_UDP_DPORT.checked(&call.input, "4791", usual)?;
        for addresses in &mut card.resources.addresses.0 {
            addresses.v2_port = true;
        }
    }
    Ok(())
}

pub(super) fn configuration(card: &mut Mlx4, _: &Call, output: &mut [u8]) -> Outcome {
    let port = ROCE_PORT * u16::from(card.resources.addresses[PortId::First].v2_port);
    config_dev::ROCE_V2_UDP_DPORT.set(output, port);
    Ok(())
}
