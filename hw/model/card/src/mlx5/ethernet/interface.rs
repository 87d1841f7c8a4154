//! Transport domains, their send and receive interfaces (TIS, TIR), and receive-side scaling.

use super::layout::{modify_rqt, modify_tir, rqtc, tirc, tisc};
use super::steering::Destination;
use super::{Ethernet, LOG_MAX_OBJECTS, LOG_MAX_RQT_SIZE};
use crate::mlx5::Mlx5;
use crate::mlx5::command::{Outcome, PAGE_LIST};
use crate::mlx5::layout::object;
use crate::mlx5::work_queue::QUEUE_CONTEXT;
use crate::violation::{Violation, require, violation};
use crate::wire::headers::Headers;
use crate::wire::offload::toeplitz;

const LIMIT: u32 = 1 << LOG_MAX_OBJECTS;
const INVERTED_XOR8: u32 = 1;
const TOEPLITZ: u32 = 2;

pub(super) struct Rqt {
    max_size: u32,
    pub(super) rqns: Vec<u32>,
}

/// A `tirc`.
pub(super) struct Tir([u8; 0xf0]);

#[derive(Clone, Copy, Default)]
pub(super) struct Hash {
    pub(super) value: u32,
    pub(super) of_addresses: bool,
    pub(super) of_ports: bool,
}

impl Tir {
    pub(super) fn direct_rqn(&self) -> Option<u32> {
        (!tirc::DISP_TYPE.flag(&self.0)).then(|| tirc::INLINE_RQN.get(&self.0))
    }

    fn rqt(&self) -> Option<u32> {
        (tirc::DISP_TYPE.flag(&self.0)).then(|| tirc::INDIRECT_TABLE.get(&self.0))
    }

    /// Whether it takes a frame that a queue of `domain` sent. Despite its name, a bit of
    /// `self_lb_block` lets the domain's own frames in.
    pub(super) fn hears(&self, domain: u32, multicast: bool) -> bool {
        domain != tirc::TRANSPORT_DOMAIN.get(&self.0)
            || tirc::SELF_LB_BLOCK.get(&self.0) >> u32::from(multicast) & 1 == 1
    }

    pub(super) fn hash(&self, headers: &Headers<'_>) -> Hash {
        let selected = tirc::SELECTED_FIELDS.get(&self.0);
        let mut pairs = [headers.addresses(), headers.ports()].map(Option::unwrap_or_default);
        if tirc::RX_HASH_SYMMETRIC.flag(&self.0) {
            pairs.iter_mut().for_each(|pair| pair.sort());
        }
        let fields = pairs.as_flattened().iter().enumerate();
        let chosen = fields.filter(|(bit, _)| selected >> bit & 1 == 1);
        let input: Vec<u8> = chosen.flat_map(|(_, field)| *field).copied().collect();
        let value = match tirc::RX_HASH_FN.get(&self.0) {
            TOEPLITZ => toeplitz(&self.0[tirc::RX_HASH_TOEPLITZ_KEY.span()], &input),
            INVERTED_XOR8 => input
                .iter()
                .fold(0, |sum, byte| sum ^ byte)
                .reverse_bits()
                .into(),
            _ => return Hash::default(),
        };
        Hash {
            value,
            of_addresses: selected & 0b11 != 0 && headers.addresses().is_some(),
            of_ports: selected & 0b1100 != 0 && headers.ports().is_some(),
        }
    }
}

impl Ethernet {
    pub(super) fn pick_queue(&self, tir: &Tir, hash: Hash) -> Option<u32> {
        let Some(rqt) = tir.rqt() else {
            return tir.direct_rqn();
        };
        let rqns = &self.rqts.get(rqt).ok()?.rqns;
        Some(rqns[hash.value as usize % rqns.len()])
    }

    fn rqn_list(&self, input: &[u8], max_size: u32) -> Result<Vec<u32>, Violation> {
        let context = &input[QUEUE_CONTEXT..];
        rqtc::RQT_ACTUAL_SIZE.checked(context, "a power of two", u32::is_power_of_two)?;
        let size = rqtc::RQT_ACTUAL_SIZE.at_most(context, max_size)? as usize;
        let list = input[PAGE_LIST..].as_chunks().0.get(..size);
        let list = list.ok_or_else(|| violation!(BadCommand, "the list of RQs is cut short"))?;
        let rqns = list.iter().copied().map(u32::from_be_bytes);
        rqns.map(|rqn| self.rqs.get(rqn).map(|_| rqn)).collect()
    }
}

pub(super) fn alloc_domain(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    object::NUMBER.set(output, card.ethernet.domains.insert(LIMIT, |_| ())?);
    Ok(())
}

pub(super) fn dealloc_domain(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let (ethernet, domain) = (&mut card.ethernet, object::NUMBER.get(input));
    let user = (ethernet.tises.user(|&own| own == domain))
        .or_else(|| (ethernet.tirs).user(|tir| tirc::TRANSPORT_DOMAIN.get(&tir.0) == domain));
    Ok(ethernet.domains.remove(domain, user)?)
}

pub(super) fn create_tis(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let domain = tisc::TRANSPORT_DOMAIN.get(&input[QUEUE_CONTEXT..]);
    card.ethernet.domains.get(domain)?;
    object::NUMBER.set(output, card.ethernet.tises.insert(LIMIT, |_| domain)?);
    Ok(())
}

pub(super) fn destroy_tis(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let tis = object::NUMBER.get(input);
    let user = card.ethernet.sqs.user(|sq| sq.tis() == Some(tis));
    Ok(card.ethernet.tises.remove(tis, user)?)
}

pub(super) fn create_tir(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let (ethernet, tir) = (
        &mut card.ethernet,
        Tir(std::array::from_fn(|at| input[QUEUE_CONTEXT + at])),
    );
    tirc::DISP_TYPE.at_most(&tir.0, 1)?;
    tirc::RX_HASH_FN.at_most(&tir.0, TOEPLITZ)?;
    ethernet.domains.get(tirc::TRANSPORT_DOMAIN.get(&tir.0))?;
    tir.rqt().map(|rqt| ethernet.rqts.get(rqt)).transpose()?;
    tir.direct_rqn()
        .map(|rqn| ethernet.rqs.get(rqn))
        .transpose()?;
    object::NUMBER.set(output, ethernet.tirs.insert(LIMIT, |_| tir)?);
    Ok(())
}

pub(super) fn modify_tir(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let (Tir(context), given) = (
        card.ethernet.tirs.get_mut(object::NUMBER.get(input))?,
        &input[QUEUE_CONTEXT..],
    );
    if modify_tir::HASH.flag(input) {
        tirc::RX_HASH_FN.at_most(given, TOEPLITZ)?;
        for field in [
            tirc::RX_HASH_FN,
            tirc::RX_HASH_SYMMETRIC,
            tirc::RX_HASH_TOEPLITZ_KEY,
            tirc::SELECTED_FIELDS,
        ] {
            field.copy(given, context);
        }
    }
    if modify_tir::SELF_LB_EN.flag(input) {
        tirc::SELF_LB_BLOCK.copy(given, context);
    }
    Ok(())
}

pub(super) fn destroy_tir(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let tir = object::NUMBER.get(input);
    let user = (card.ethernet.tables).user(|table| table.leads_to(Destination::Tir(tir)));
    Ok(card.ethernet.tirs.remove(tir, user)?)
}

pub(super) fn create_rqt(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let max_size = rqtc::RQT_MAX_SIZE.at_most(&input[QUEUE_CONTEXT..], 1 << LOG_MAX_RQT_SIZE)?;
    let rqns = card.ethernet.rqn_list(input, max_size)?;
    object::NUMBER.set(
        output,
        card.ethernet
            .rqts
            .insert(LIMIT, |_| Rqt { max_size, rqns })?,
    );
    Ok(())
}

pub(super) fn modify_rqt(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let (ethernet, rqt) = (&mut card.ethernet, object::NUMBER.get(input));
    require!(
        modify_rqt::RQN_LIST.flag(input),
        BadField,
        "the bitmask names nothing"
    );
    ethernet.rqts.get_mut(rqt)?.rqns =
        ethernet.rqn_list(input, ethernet.rqts.get(rqt)?.max_size)?;
    Ok(())
}

pub(super) fn destroy_rqt(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let rqt = object::NUMBER.get(input);
    let user = card.ethernet.tirs.user(|tir| tir.rqt() == Some(rqt));
    Ok(card.ethernet.rqts.remove(rqt, user)?)
}
