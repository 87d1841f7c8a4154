//! Steering by destination address: the hashed table of groups that the driver keeps (B0), or a
//! queue pair calculated from the MAC table (A0).

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;

use crate::common::refusal::Outcome;
use crate::mlx4::command::Call;
use crate::mlx4::layout::{init_hca, mgm, rqp_calc};
use crate::mlx4::{Mlx4, Resources};
use crate::violation::{Violation, require};
use crate::wire::headers::Headers;
use crate::wire::{PerPort, PortId};

/// Where a group's queue pairs start.
pub(in crate::mlx4) const MEMBERS: usize = 0x20;
/// The protocols of a group.
const RDMA: u32 = 0;
const ETHERNET: u32 = 1;
/// In the eighth byte of a group's GID, and in the modifier of a default group.
const UNICAST: u8 = 2;
const QPN_MASK: u32 = 0xff_ffff;

#[derive(Default)]
pub(in crate::mlx4) struct Steering {
    /// The ports share this table. An Ethernet group has its port in its GID.
    groups: BTreeMap<u32, Vec<u8>>,
    /// For multicast frames, and for unicast frames, that match no group.
    defaults: PerPort<[Option<Vec<u8>>; 2]>,
    calculation: PerPort<Option<Vec<u8>>>,
    filters: PerPort<MulticastFilter>,
}

/// While it is on, only multicast frames for a listed address reach the steering.
#[derive(Default)]
struct MulticastFilter {
    is_on: bool,
    listed: BTreeSet<[u8; 6]>,
}

fn members(group: &[u8]) -> Vec<u32> {
    let all = group[MEMBERS..].as_chunks().0.iter();
    let listed = all.take(mgm::MEMBERS_COUNT.get(group) as usize);
    listed
        .map(|&qpn| u32::from_be_bytes(qpn) & QPN_MASK)
        .collect()
}

impl Resources {
    /// The card's own function is not published. A driver asks for each hash.
    fn hash(&self, gid: &[u8]) -> u32 {
        crc32fast::hash(gid) % (1 << self.tables.get(init_hca::LOG_MC_HASH_SZ))
    }

    /// The queue pairs that a frame goes to.
    pub(super) fn steer(&self, port: PortId, headers: &Headers<'_>) -> Vec<u32> {
        let (steering, unicast) = (&self.steering, !headers.is_multicast());
        let filter = &steering.filters[port];
        if !unicast && filter.is_on && !filter.listed.contains(&headers.frame[..6]) {
            return Vec::new();
        }
        if self.tables.get(init_hca::UC_STEERING) == 0 {
            return Vec::from_iter(self.calculate(port, headers));
        }
        let mut gid = [0; 16];
        (gid[5], gid[7]) = (port.number(), UNICAST * u8::from(unicast));
        gid[10..].copy_from_slice(&headers.frame[..6]);
        let default = steering.defaults[port][usize::from(unicast)].as_ref();
        let group = self.find_group(gid, ETHERNET).or(default);
        group.map(|group| members(group)).unwrap_or_default()
    }

    /// The queue pairs in a RoCE multicast group.
    pub(in crate::mlx4) fn members_of(&self, group: Ipv6Addr) -> Vec<u32> {
        let group = self.find_group(group.octets(), RDMA);
        group.map(|group| members(group)).unwrap_or_default()
    }

    fn find_group(&self, gid: [u8; 16], protocol: u32) -> Option<&Vec<u8>> {
        let groups = &self.steering.groups;
        let chain = std::iter::successors(groups.get(&self.hash(&gid)), |group| {
            let next = mgm::NEXT_GID_INDEX.get(group);
            groups.get(&next).filter(|_| next != 0)
        });
        chain.take(groups.len()).find(|group| {
            (mgm::GID.array(group), mgm::PROTOCOL.get(group)) == (gid, protocol)
                && mgm::MEMBERS_COUNT.flag(group)
        })
    }

    fn calculate(&self, port: PortId, headers: &Headers<'_>) -> Option<u32> {
        let rule = self.steering.calculation[port].as_ref()?;
        let index = self.addresses[port].index_of(&headers.frame[..6]);
        match index.filter(|index| index >> rqp_calc::N_MAC.get(rule) == 0) {
            _ if headers.is_multicast() => Some(rqp_calc::MCAST_QPN.get(rule)),
            Some(index) => Some(rqp_calc::BASE_QPN.get(rule) + index),
            None => (rqp_calc::PROMISC.flag(rule)).then(|| rqp_calc::PROMISC_QPN.get(rule)),
        }
    }

    fn check_group(&self, index: u32) -> Result<(), Violation> {
        let count = 1 << self.tables.get(init_hca::LOG_MC_TABLE_SZ);
        require!(
            index < count,
            OverLimit,
            "group {index} is past the {count} of INIT_HCA"
        );
        let range = self.tables.groups(index.into()..u64::from(index) + 1);
        self.memory.check_mapped("its MCG entry", &range)
    }
}

fn checked(group: &[u8]) -> Result<Vec<u8>, Violation> {
    if mgm::MEMBERS_COUNT.at_most(group, (group.len() - MEMBERS) as u32 / 4)? > 0 {
        let known = |protocol| matches!(protocol, RDMA | ETHERNET);
        mgm::PROTOCOL.checked(group, "0 (RDMA) or 1 (Ethernet)", known)?;
    }
    Ok(group.to_vec())
}

pub(in crate::mlx4) fn hash(card: &mut Mlx4, call: &Call, output: &mut [u8]) -> Outcome {
    output.copy_from_slice(&u64::from(card.resources.hash(&call.input)).to_be_bytes());
    Ok(())
}

pub(in crate::mlx4) fn read(card: &mut Mlx4, call: &Call, output: &mut [u8]) -> Outcome {
    card.resources.check_group(call.modifier)?;
    if let Some(group) = card.resources.steering.groups.get(&call.modifier) {
        output.copy_from_slice(group);
    }
    Ok(())
}

pub(in crate::mlx4) fn write(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    card.resources.check_group(call.modifier)?;
    (card.resources.steering.groups).insert(call.modifier, checked(&call.input)?);
    Ok(())
}

pub(in crate::mlx4) fn write_default(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let port = card.resources.port(call.modifier >> 16)?;
    let unicast = call.modifier as u8 & UNICAST != 0;
    card.resources.steering.defaults[port][usize::from(unicast)] = Some(checked(&call.input)?);
    Ok(())
}

pub(in crate::mlx4) fn set_calculation(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let port = card.resources.port(call.modifier)?;
    card.resources.steering.calculation[port] = Some(call.input.clone());
    Ok(())
}

/// The parameter is an address, and its top bit empties the list first.
pub(in crate::mlx4) fn list_multicast(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let port = card.resources.port(call.modifier)?;
    let listed = &mut card.resources.steering.filters[port].listed;
    let [top, _, mac @ ..] = call.param.to_be_bytes();
    if top & 0x80 != 0 {
        listed.clear();
    }
    listed.insert(mac);
    Ok(())
}

pub(in crate::mlx4) fn start_filtering(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    switch_filter(card, call, true)
}

pub(in crate::mlx4) fn stop_filtering(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    switch_filter(card, call, false)
}

fn switch_filter(card: &mut Mlx4, call: &Call, is_on: bool) -> Outcome {
    let port = card.resources.port(call.modifier)?;
    card.resources.steering.filters[port].is_on = is_on;
    Ok(())
}
