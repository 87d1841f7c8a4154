//! Multicast groups of UD queue pairs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;

use super::layout::mcg;
use crate::mlx5::Mlx5;
use crate::mlx5::command::{Outcome, Refusal, Status};
use crate::mlx5::layout::object;
use crate::mlx5::qp::type_name;
use crate::violation::{Violation, require, violation};
use crate::wire::is_multicast;

/// As a ConnectX-6 Dx has them.
pub(super) const LOG_MAX_GROUPS: u32 = 21;
pub(super) const MAX_MEMBERS: u32 = 240;

#[derive(Default)]
pub(in crate::mlx5) struct Groups(BTreeMap<Ipv6Addr, BTreeSet<u32>>);

impl Groups {
    pub(in crate::mlx5) fn members(&self, group: Ipv6Addr) -> Vec<u32> {
        Vec::from_iter(self.0.get(&group).into_iter().flatten().copied())
    }

    pub(in crate::mlx5) fn check_detached(&self, qpn: u32) -> Result<(), Violation> {
        match self.0.iter().find(|(_, members)| members.contains(&qpn)) {
            Some((group, _)) => Err(violation!(ObjectInUse, "QP {qpn:#x} is in group {group}")),
            None => Ok(()),
        }
    }
}

fn named(input: &[u8]) -> (Ipv6Addr, u32) {
    let group = mcg::MULTICAST_GID.array::<16>(input).into();
    (group, object::NUMBER.get(input))
}

pub(super) fn attach(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let (group, qpn) = named(input);
    let kind = type_name(card.qps.get(qpn)?.queues.service_type);
    require!(kind == "UD", BadField, "QP {qpn:#x} is {kind}, not UD");
    require!(is_multicast(group), BadField, "{group} is no group");
    let groups = &mut card.resources.groups.0;
    let is_full = match groups.get(&group) {
        Some(members) => members.len() >= MAX_MEMBERS as usize && !members.contains(&qpn),
        None => groups.len() >= 1 << LOG_MAX_GROUPS,
    };
    if is_full {
        return Err(Refusal::status(Status::LimitsExceeded));
    }
    groups.entry(group).or_default().insert(qpn);
    Ok(())
}

pub(super) fn detach(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let ((group, qpn), groups) = (named(input), &mut card.resources.groups.0);
    let members = groups.get_mut(&group).filter(|found| found.contains(&qpn));
    let members =
        members.ok_or_else(|| violation!(NoSuchObject, "QP {qpn:#x} is not in {group}"))?;
    members.remove(&qpn);
    if members.is_empty() {
        groups.remove(&group);
    }
    Ok(())
}
