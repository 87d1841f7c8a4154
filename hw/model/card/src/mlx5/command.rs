//! The table of commands, and the checks that all of them share.

use super::layout::*;
use super::lifecycle::Stage::{self, *};
use super::linux::{CQ_UMEM, QP_UMEM, umem};
use super::{Mlx5, caps, cq, doorbell, eq, lifecycle, mkey, pages, qp, qp_state, srq, vport};
use crate::common::field::{Part, check_reserved};
pub(super) use crate::common::refusal::{Outcome, Refusal, Status};
use crate::violation::{require, violation};

/// The bytes of a command or reply that travel in the queue's own entry.
pub(super) const INLINE_LEN: usize = 0x10;
/// Where a context starts in a command or reply.
pub(super) const CONTEXT: usize = 0x10;
pub(super) const QP_CONTEXT: usize = 0x18;
/// Where a list of pages follows a context.
pub(super) const PAGE_LIST: usize = 0x110;
pub(super) const CREATE_QP: u16 = 0x500;

pub(super) struct Command {
    pub(super) name: &'static str,
    pub(super) opcode: u16,
    pub(super) stages: &'static [Stage],
    /// The least lengths. Lists may follow.
    pub(super) input_len: usize,
    pub(super) output_len: usize,
    /// The fields that the input may set, beside the header.
    pub(super) fields: &'static [Part],
    /// Whether `run` looks at `op_mod`; otherwise it must be zero.
    pub(super) modes: bool,
    pub(super) run: fn(&mut Mlx5, &[u8], &mut [u8]) -> Outcome,
}

/// The command checks the stage itself, since that depends on the function that it names.
const ANY: &[Stage] = &[Disabled, Enabled, Initialized];
const SETUP: &[Stage] = &[Enabled];
const ON: &[Stage] = &[Enabled, Initialized];
pub(super) const UP: &[Stage] = &[Initialized];

const OBJECT: Part = (0, object::FIELDS);
const FUNCTION: Part = (0, function::FIELDS);
const QPC: Part = (QP_CONTEXT, qpc::FIELDS);
const CQC: Part = (CONTEXT, cqc::FIELDS);
const ADDRESS: Part = (0, roce_address::FIELDS);
const TRANSITION: &[Part] = &[
    OBJECT,
    (0, modify_qp::FIELDS),
    QPC,
    (QP_CONTEXT, path::FIELDS),
];

macro_rules! commands {
    ($($name:literal $opcode:expr, $stages:ident $input:literal $output:literal $modes:literal
        $run:path, $fields:expr;)*) => {
        &[$($crate::mlx5::command::Command {
            name: $name,
            opcode: $opcode,
            stages: $stages,
            input_len: $input,
            output_len: $output,
            fields: $fields,
            modes: $modes,
            run: $run,
        }),*]
    };
}

pub(super) use commands;

const COMMANDS: &[Command] = commands! {
    "QUERY_HCA_CAP" 0x100, ON 0x10 0x810 true caps::query, &[(0, query_hca_cap::FIELDS)];
    "INIT_HCA" 0x102, SETUP 0x10 0x10 false lifecycle::init, &[];
    "TEARDOWN_HCA" 0x103, UP 0x10 0x10 false lifecycle::teardown, &[];
    "ENABLE_HCA" 0x104, ANY 0x10 0xc false lifecycle::enable, &[FUNCTION];
    "DISABLE_HCA" 0x105, ANY 0x10 0xc false lifecycle::disable, &[FUNCTION];
    "QUERY_PAGES" 0x107, ON 0x10 0x10 true pages::query, &[FUNCTION];
    "MANAGE_PAGES" 0x108, ON 0x10 0x10 true pages::manage, &[FUNCTION, (0, page_count::FIELDS)];
    "SET_HCA_CAP" 0x109, SETUP 0x1010 0x10 true caps::set, &[(0, set_hca_cap::FIELDS)];
    "QUERY_ISSI" 0x10a, ON 0x10 0x70 false lifecycle::query_issi, &[];
    "SET_ISSI" 0x10b, SETUP 0x10 0x10 false lifecycle::set_issi, &[(0, issi::FIELDS)];
    "CREATE_MKEY" 0x200, UP 0x110 0x10 false mkey::create,
        &[(0, create_mkey::FIELDS), (CONTEXT, mkc::FIELDS)];
    "DESTROY_MKEY" 0x202, UP 0x10 0x10 false mkey::destroy, &[OBJECT];
    "QUERY_SPECIAL_CONTEXTS" 0x203, UP 0x10 0x10 false mkey::query_special, &[];
    "CREATE_EQ" 0x301, UP 0x110 0x10 false eq::create,
        &[(0, create_eq::FIELDS), (CONTEXT, eqc::FIELDS)];
    "DESTROY_EQ" 0x302, UP 0x10 0x10 false eq::destroy, &[OBJECT];
    "CREATE_CQ" 0x400, UP 0x110 0x10 false umem::create_cq, &[CQC, CQ_UMEM];
    "DESTROY_CQ" 0x401, UP 0x10 0x10 false umem::destroy_cq, &[OBJECT];
    "QUERY_CQ" 0x402, UP 0x10 0x110 false cq::query, &[OBJECT];
    "MODIFY_CQ" 0x403, UP 0x110 0x10 true cq::modify, &[OBJECT, (0, modify_cq::FIELDS), CQC];
    "CREATE_QP" CREATE_QP, UP 0x110 0x10 false umem::create_qp, &[QPC, QP_UMEM];
    "DESTROY_QP" 0x501, UP 0x10 0x10 false umem::destroy_qp, &[OBJECT];
    "RST2INIT_QP" 0x502, UP 0x110 0x10 false qp_state::rst2init, TRANSITION;
    "INIT2RTR_QP" 0x503, UP 0x110 0x10 false qp_state::init2rtr, TRANSITION;
    "RTR2RTS_QP" 0x504, UP 0x110 0x10 false qp_state::rtr2rts, TRANSITION;
    "RTS2RTS_QP" 0x505, UP 0x110 0x10 false qp_state::rts2rts, TRANSITION;
    "SQERR2RTS_QP" 0x506, UP 0x110 0x10 false qp_state::sqerr2rts, TRANSITION;
    "2ERR_QP" 0x507, UP 0x10 0x10 false qp_state::to_error, &[OBJECT];
    "2RST_QP" 0x50a, UP 0x10 0x10 false qp_state::to_reset, &[OBJECT];
    "QUERY_QP" 0x50b, UP 0x10 0x110 false qp::query, &[OBJECT];
    "INIT2INIT_QP" 0x50e, UP 0x110 0x10 false qp_state::init2init, TRANSITION;
    "QUERY_VPORT_STATE" 0x750, UP 0x10 0x10 false vport::query_state, &[];
    "QUERY_NIC_VPORT_CONTEXT" 0x754, UP 0x10 0x110 false vport::query, &[(0, query_vport::FIELDS)];
    "MODIFY_NIC_VPORT_CONTEXT" 0x755, UP 0x200 0x10 false vport::modify,
        &[(0, modify_vport::FIELDS), (vport::MODIFIED_CONTEXT, nic_vport::FIELDS)];
    "QUERY_ROCE_ADDRESS" 0x760, UP 0x10 0x30 false vport::query_address, &[ADDRESS];
    "SET_ROCE_ADDRESS" 0x761, UP 0x30 0x10 false vport::set_address,
        &[ADDRESS, (CONTEXT, roce_addr::FIELDS)];
    "ALLOC_PD" 0x800, UP 0x10 0x10 false mkey::alloc_pd, &[];
    "DEALLOC_PD" 0x801, UP 0x10 0x10 false mkey::dealloc_pd, &[OBJECT];
    "ALLOC_UAR" 0x802, UP 0x10 0x10 false doorbell::alloc_uar, &[];
    "DEALLOC_UAR" 0x803, UP 0x10 0x10 false doorbell::dealloc_uar, &[OBJECT];
    "ACCESS_REG" 0x805, ON 0x10 0x10 true super::port_registers::access,
        &[(0, access_register::FIELDS)];
    "NOP" 0x80d, ON 0x10 0x10 false lifecycle::nop, &[];
    "CREATE_RMP" 0x90c, UP 0x110 0x10 false srq::create, &[srq::RMPC, srq::RING];
    "DESTROY_RMP" 0x90e, UP 0x10 0x10 false srq::destroy, &[OBJECT];
};

fn all() -> impl Iterator<Item = &'static Command> {
    [
        COMMANDS,
        super::counters::COMMANDS,
        super::ethernet::COMMANDS,
        super::linux::COMMANDS,
        super::switch::COMMANDS,
        super::cx6::COMMANDS,
    ]
    .into_iter()
    .flatten()
}

/// Each command's name and opcode.
pub(crate) fn opcodes() -> impl Iterator<Item = (&'static str, u16)> {
    all().map(|command| (command.name, command.opcode))
}

pub(super) fn execute(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let asked = header::OPCODE.get(input) as u16;
    let command = all().find(|command| command.opcode == asked);
    let command = command.ok_or_else(|| violation!(Unimplemented, "command {asked:#x}"))?;
    let subject = card.command_subject(command.name, input);
    let mut parts = command.fields.to_vec();
    if card.resources.caps.has_cx6_features {
        // An older driver's command may end before a newer field.
        let newer = super::cx6::parts(command.name).iter();
        parts.extend(newer.filter(|part| end(part) <= input.len()));
    }
    let outcome = command
        .check(card.stage, &parts, input, output)
        .and_then(|()| {
            let injected = Refusal::injected(&mut card.machine, asked);
            injected.map_or_else(|| (command.run)(card, input, output), Err)
        });
    if outcome.is_ok() {
        card.machine
            .usage
            .record(subject, super::usage::command_fields(input, &parts));
    }
    outcome.map_err(|refusal| refusal.within(command.name))
}

fn end(&(base, fields): &Part) -> usize {
    let ends = fields.iter().map(|field| base + field.span().end);
    ends.max().unwrap_or(base)
}

impl Command {
    fn check(&self, stage: Stage, parts: &[Part], input: &[u8], output: &[u8]) -> Outcome {
        stage.check(self.stages)?;
        let (len, least) = (input.len(), self.input_len);
        require!(len >= least, BadCommand, "inlen is {len}, under {least}");
        check_output(output, self.output_len)?;
        let parts = [&[(0, header::FIELDS)], parts].concat();
        let known = parts.iter().map(end).fold(least, usize::max);
        check_reserved(&input[..known], &parts)?;
        if !self.modes && header::OP_MOD.flag(input) {
            return Err(unknown_mode(input));
        }
        Ok(())
    }
}

pub(super) fn check_output(output: &[u8], least: usize) -> Outcome {
    let len = output.len();
    if len < least {
        let violation = violation!(BadCommand, "outlen is {len}, under {least}");
        return Err(Refusal::blaming(Status::BadOutputLength, violation));
    }
    Ok(())
}

pub(super) fn unknown_mode(input: &[u8]) -> Refusal {
    violation!(Unimplemented, "op_mod {:#x}", header::OP_MOD.get(input)).into()
}
