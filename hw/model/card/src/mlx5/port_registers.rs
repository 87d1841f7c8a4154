//! The registers behind ACCESS_REG.

use super::command::{CONTEXT, Outcome, Refusal, Status, check_output, unknown_mode};
use super::layout::{access_register, header, host_endianness, paos, pfcc, pmtu};
use super::{Mlx5, PORT};
use crate::common::field::{Field, check_reserved, names_set};
use crate::profile::{Figure, Profile};
use crate::usage::Subject;
use crate::violation::{Violation, require, violation};
use crate::wire::{FlowControl, Port};

pub(super) const MAX_MTU: u32 = 10000;
/// What a virtual function finds: its physical function has allowed packets of 9000 bytes.
const JUMBO_MTU: u16 = 9022;

const PMTU: u32 = 0x5003;
const PAOS: u32 = 0x5006;
const PFCC: u32 = 0x5007;

const WRITE: u32 = 0;
const READ: u32 = 1;
const UP: u32 = 1;
const DOWN: u32 = 2;

pub(super) struct Register {
    pub(super) name: &'static str,
    pub(super) id: u32,
    pub(super) len: usize,
    pub(super) fields: &'static [Field],
    /// Takes the register as given and whether to write it, and leaves it as it now reads.
    pub(super) access: fn(&mut Mlx5, &mut [u8], bool) -> Result<(), Violation>,
}

const REGISTERS: &[Register] = &[
    super::port_counters::PPCNT,
    Register {
        name: "PMTU",
        id: PMTU,
        len: 0x10,
        fields: pmtu::FIELDS,
        access: mtu,
    },
    Register {
        name: "PAOS",
        id: PAOS,
        len: 0x10,
        fields: paos::FIELDS,
        access: status,
    },
    Register {
        name: "PFCC",
        id: PFCC,
        len: 0x20,
        fields: pfcc::FIELDS,
        access: flow_control,
    },
    Register {
        name: "HOST_ENDIANNESS",
        id: 0x7004,
        len: 0x10,
        fields: host_endianness::FIELDS,
        access: endianness,
    },
];

pub(super) fn access(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    card.pages.check_booted()?;
    let write = match header::OP_MOD.get(input) {
        WRITE => true,
        READ => false,
        _ => return Err(unknown_mode(input)),
    };
    let id = access_register::REGISTER_ID.get(input);
    let newer = match card.resources.caps.has_cx6_features {
        true => super::cx6::REGISTERS,
        false => &[],
    };
    let known = REGISTERS.iter().chain(super::linux::registers::REGISTERS);
    let mut known = known.chain(newer);
    let register = known.find(|register| register.id == id);
    let register = register.ok_or_else(|| violation!(Unimplemented, "register {id:#x}"))?;
    let (name, len) = (register.name, register.len);
    require!(
        input.len() >= CONTEXT + len,
        BadCommand,
        "{name} has {len} bytes"
    );
    check_output(output, CONTEXT + len)?;
    let value = &mut output[CONTEXT..][..len];
    value.copy_from_slice(&input[CONTEXT..][..len]);
    let within = |violation: Violation| violation.within(name);
    check_reserved(value, &[(0, register.fields)]).map_err(within)?;
    let takes_effect = write && heeds_write(&card.profile, id)?;
    (register.access)(card, value, takes_effect).map_err(within)?;
    let set = names_set(&input[CONTEXT..], register.fields);
    card.machine
        .usage
        .record(Subject::register(name, write), set);
    Ok(())
}

/// Whether a write takes effect. A function cannot know that it may not set the port, so trying is
/// no violation.
fn heeds_write(profile: &Profile, id: u32) -> Result<bool, Refusal> {
    match id {
        _ if profile.get(Figure::PortSettings) == Some(1) => Ok(true),
        // Linux writes both on a virtual function too, and could not change its MTU if that failed.
        PMTU | PAOS if is_virtual(profile) => Ok(false),
        PMTU | PAOS | PFCC => Err(Refusal::status(Status::BadParameter)),
        _ => Ok(true),
    }
}

fn is_virtual(profile: &Profile) -> bool {
    profile.get(Figure::VirtualFunction) == Some(1)
}

/// The port's MTU as a function finds it.
pub(super) fn first_mtu(profile: &Profile) -> u16 {
    match is_virtual(profile) {
        true => JUMBO_MTU,
        false => Port::DEFAULT_MTU,
    }
}

fn mtu(card: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    pmtu::LOCAL_PORT.checked(value, "1", |port| port == 1)?;
    let vport = &mut card.resources.vport;
    if write {
        vport.port_mtu = pmtu::ADMIN_MTU.at_most(value, MAX_MTU)? as u16;
        vport.apply_mtu(&mut card.machine.ports[PORT]);
    }
    pmtu::MAX_MTU.set(value, MAX_MTU);
    pmtu::ADMIN_MTU.set(value, vport.port_mtu);
    pmtu::OPER_MTU.set(value, vport.port_mtu);
    Ok(())
}

fn status(card: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    paos::LOCAL_PORT.checked(value, "1", |port| port == 1)?;
    if write && paos::ASE.flag(value) {
        let wanted = paos::ADMIN_STATUS.checked(value, "1 or 2", |s| matches!(s, UP | DOWN))?;
        card.change_port(PORT, |port| port.enabled = wanted == UP);
    }
    let code = |up| if up { UP } else { DOWN };
    paos::ADMIN_STATUS.set(value, code(card.machine.ports[PORT].enabled));
    paos::OPER_STATUS.set(value, code(card.machine.ports[PORT].is_up()));
    Ok(())
}

/// A write always sets both pause bits, and changes only the priorities that its masks name.
fn flow_control(card: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    pfcc::LOCAL_PORT.checked(value, "1", |port| port == 1)?;
    let (old, mut flow) = (
        card.machine.ports[PORT].flow_control(),
        FlowControl::default(),
    );
    if write {
        let merge = |old: u8, new: u32, mask: u32| old & !mask as u8 | (new & mask) as u8;
        (flow.pause_tx, flow.pause_rx) = (pfcc::PPTX.flag(value), pfcc::PPRX.flag(value));
        flow.pfc_tx = merge(
            old.pfc_tx,
            pfcc::PFCTX.get(value),
            pfcc::PRIO_MASK_TX.get(value),
        );
        flow.pfc_rx = merge(
            old.pfc_rx,
            pfcc::PFCRX.get(value),
            pfcc::PRIO_MASK_RX.get(value),
        );
        let mut outcome = Ok(());
        card.change_port(PORT, |port| outcome = port.set_flow_control(flow));
        outcome?;
    }
    let now = card.machine.ports[PORT].flow_control();
    pfcc::PPTX.set(value, now.pause_tx);
    pfcc::PPRX.set(value, now.pause_rx);
    pfcc::PFCTX.set(value, now.pfc_tx);
    pfcc::PFCRX.set(value, now.pfc_rx);
    Ok(())
}

fn endianness(card: &mut Mlx5, value: &mut [u8], _: bool) -> Result<(), Violation> {
    let is_virtual = card.mode == super::function::Mode::Virtual;
    require!(!is_virtual, Unimplemented, "it is the physical function's");
    let big = host_endianness::HE.flag(value);
    require!(!big, Unimplemented, "only little-endian hosts are modelled");
    Ok(())
}
