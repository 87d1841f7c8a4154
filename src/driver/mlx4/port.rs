//! The Ethernet ports, and their tables of addresses.

use super::Mlx4;
use super::capabilities::{Capabilities, MOST_ADDRESSES};
use super::command::{Commands, Mailbox};
use super::headers::ROCE_V2_PORT;
use super::layout::{config_dev, port_general, query_port};
use super::opcodes::{CONFIG_DEV, INIT_PORT, QUERY_PORT, SET_PORT, SET_VLAN_FLTR};
use crate::driver::common::context::frame_bytes;
use crate::platform::Platform;
use crate::verbs::backend::Fallible;
use crate::verbs::types::{Address, DEFAULT_LINK_MTU, Error, FlowControl};

/// What a SET_PORT sets. Each table is written whole.
#[derive(Clone, Copy)]
enum Setting {
    General = 0x0,
    MacTable = 0x2,
    VlanTable = 0x3,
    GidTable = 0x5,
    /// Takes the place of the GID table on a card with RoCE v2.
    RoceAddresses = 0xd,
}

const ROCE_V1_AND_V2: u32 = 2;
/// As Linux has it, and as an mlx5 card starts.
pub(super) const FIRST_FLOW_CONTROL: FlowControl = FlowControl::Pause;

const VALID: u8 = 0x80;
/// The entries before it stand for no VLAN and for an unknown one.
const FIRST_VLAN: u8 = 2;

#[derive(Clone, Copy)]
struct Entry {
    address: Address,
    /// Its place in its port's VLAN table, if it has a VLAN.
    vlan_index: u8,
}

/// Our copy of the ports' tables. An address has the same index here and in its port's table.
pub(super) struct Addresses([Option<Entry>; MOST_ADDRESSES]);

impl Addresses {
    pub(super) const EMPTY: Self = Self([None; MOST_ADDRESSES]);

    pub(super) fn vlan_index(&self, index: u8) -> u8 {
        self.0[usize::from(index)].map_or(0, |entry| entry.vlan_index)
    }

    fn on(&self, port: u8) -> impl Iterator<Item = (usize, &Entry)> {
        let entries = self.0.iter().enumerate();
        entries.filter_map(move |(index, entry)| {
            Some((
                index,
                entry.as_ref().filter(|entry| entry.address.port == port)?,
            ))
        })
    }

    /// Addresses on one VLAN share its place.
    fn entry(&self, address: Address) -> Entry {
        let others = || self.on(address.port).map(|(_, other)| other);
        let shared = others().find(|other| other.address.vlan == address.vlan);
        let is_free = |index: &u8| others().all(|other| other.vlan_index != *index);
        let vlan_index = match (address.vlan, shared) {
            (None, _) => 0,
            (Some(_), Some(other)) => other.vlan_index,
            (Some(_), None) => (FIRST_VLAN..).find(is_free).unwrap_or(FIRST_VLAN),
        };
        Entry {
            address,
            vlan_index,
        }
    }

    /// The VLANs whose frames the port takes: one bit each, in one big-endian number.
    fn write_filter(&self, port: u8, into: &mut [u8]) {
        const LAST_BYTE: usize = 4096 / 8 - 1;
        for id in self.on(port).filter_map(|(_, entry)| entry.address.vlan) {
            into[LAST_BYTE - usize::from(id / 8)] |= 1 << (id % 8);
        }
    }

    fn write(&self, port: u8, table: Setting, into: &mut [u8]) {
        for (
            index,
            &Entry {
                address,
                vlan_index,
            },
        ) in self.on(port)
        {
            match (table, address.vlan.map(u16::to_be_bytes)) {
                (Setting::VlanTable, Some([high, low])) => {
                    into.as_chunks_mut().0[usize::from(vlan_index)] = [VALID, 0, high, low];
                }
                (Setting::GidTable, _) => into.as_chunks_mut().0[index] = address.gid.0,
                (Setting::RoceAddresses, _) => {
                    let entry: &mut [u8; 32] = &mut into.as_chunks_mut().0[index];
                    entry[..16].copy_from_slice(&address.gid.0);
                    if !address.is_v1() {
                        entry[26..28].copy_from_slice(&[address.gid.ip().is_ipv6().into(), 2]);
                    }
                }
                _ => {}
            }
        }
    }
}

impl<P: Platform> Commands<'_, P> {
    fn set_port(
        self,
        port: u8,
        setting: Setting,
        fill: impl FnMut(&mut Mailbox<P>) + Unpin,
    ) -> impl Fallible {
        self.run(SET_PORT, (setting as u32) << 8 | u32::from(port), fill)
    }

    pub(super) async fn start_ports(self, card: &Capabilities) -> Result<(), Error> {
        if card.has_roce_v2() {
            self.run(CONFIG_DEV, 0, |input| {
                input.set(&[
                    (config_dev::update_roce_v2_udp_dport, 1),
                    (config_dev::roce_v2_udp_dport, ROCE_V2_PORT.into()),
                ])
            })
            .await?;
        }
        for port in card.ethernet_ports() {
            // Every path names this first entry as its source.
            let mac = card.port(port)?.mac;
            self.set_port(port, Setting::MacTable, |input| {
                input.bytes_mut()[0] = VALID;
                input.bytes_mut()[2..8].copy_from_slice(&mac.0);
            })
            .await?;
            self.set_link_mtu(card, port, DEFAULT_LINK_MTU).await?;
            self.set_flow_control(port, FIRST_FLOW_CONTROL).await?;
            self.order(INIT_PORT, port.into()).await?;
        }
        Ok(())
    }

    fn set_flow_control(self, port: u8, flow: FlowControl) -> impl Fallible {
        self.set_port(port, Setting::General, move |input| {
            let (pause, priorities) = flow.fields();
            input.set(&[
                (port_general::v_pptx, 1),
                (port_general::pptx, pause),
                (port_general::pfctx, priorities),
                (port_general::v_pprx, 1),
                (port_general::pprx, pause),
                (port_general::pfcrx, priorities),
            ]);
        })
    }

    pub(super) async fn set_link_mtu(
        self,
        card: &Capabilities,
        port: u8,
        bytes: u32,
    ) -> Result<(), Error> {
        let frame = frame_bytes(bytes, card.port(port)?.most_frame)?;
        self.set_port(port, Setting::General, |input| {
            let has_v2 = u32::from(card.has_roce_v2());
            input.set(&[
                (port_general::v_mtu, 1),
                (port_general::mtu, frame),
                (port_general::v_roce_mode, has_v2),
                (port_general::roce_mode, has_v2 * ROCE_V1_AND_V2),
            ]);
        })
        .await
    }

    pub(super) fn is_up(self, port: u8) -> impl Fallible<bool> {
        self.order(QUERY_PORT, port.into())
            .read(|output| output.get(query_port::link_up) == 1)
    }
}

impl<P: Platform> Mlx4<P> {
    pub(super) async fn change_flow_control(
        &self,
        port: u8,
        flow: FlowControl,
    ) -> Result<(), Error> {
        self.card.capabilities.port(port)?;
        let (given, index) = (&self.card.objects.flow_control, usize::from(port - 1));
        let wanted = Some(FlowControl::of(flow.fields()));
        if given.lock()[index] != wanted {
            given.lock()[index] = None;
            self.commands().set_flow_control(port, flow).await?;
            given.lock()[index] = wanted;
        }
        Ok(())
    }

    pub(super) async fn set_address(
        &self,
        index: u8,
        address: &Address,
        present: bool,
    ) -> Result<(), Error> {
        let (card, copy) = (&self.card.capabilities, &self.card.objects.addresses);
        let before = {
            let mut addresses = copy.lock();
            let entry = present.then(|| addresses.entry(*address));
            core::mem::replace(&mut addresses.0[usize::from(index)], entry)
        };
        let gids = if card.has_roce_v2() {
            Setting::RoceAddresses
        } else {
            Setting::GidTable
        };
        // A failure midway leaves at worst a VLAN that nothing uses.
        let vlans = address.vlan.filter(|_| present).map(|_| Setting::VlanTable);
        let (commands, port) = (self.commands(), address.port);
        let written = async {
            if vlans.is_some() {
                commands
                    .run(SET_VLAN_FLTR, port.into(), |input| {
                        copy.lock().write_filter(port, input.bytes_mut())
                    })
                    .await?;
            }
            for table in vlans.into_iter().chain([gids]) {
                // Copied only once it is our turn, so that no older table can follow it.
                commands
                    .set_port(port, table, |input| {
                        copy.lock().write(port, table, input.bytes_mut())
                    })
                    .await?;
            }
            Ok(())
        };
        written
            .await
            .inspect_err(|_| copy.lock().0[usize::from(index)] = before)
    }
}
