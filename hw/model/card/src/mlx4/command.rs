//! The table of commands, and the checks that all of them share.

use super::Stage::{self, *};
use super::layout::*;
use super::raw::steering;
use super::{Mlx4, caps, counters, cq, eq, memory, port, qp, qp_state, srq, tables};
use crate::common::buffer::PAGE_SIZE;
use crate::common::field::{Field, Part, check_reserved, names_set};
use crate::common::refusal::{Outcome, Refusal};
use crate::usage::{Setting, Subject};
use crate::violation::{Violation, require, violation};

/// What a command was given.
pub(super) struct Call {
    pub(super) param: u64,
    pub(super) modifier: u32,
    /// The mailbox that `param` points to, if it has one.
    pub(super) input: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Input {
    None,
    /// A mailbox of so many bytes.
    Bytes(usize, &'static [Field]),
    /// A table of the port: 128 entries of so many bytes.
    Table(usize, &'static [Field]),
    /// As many mappings as the modifier says.
    Mappings,
    /// An entry of the steering table.
    Group,
    /// A mask and a queue pair's context.
    Transition,
}

#[derive(Clone, Copy)]
enum Output {
    None,
    /// Eight bytes in `out_param` itself.
    Immediate,
    Bytes(usize),
    Group,
}

struct Command {
    name: &'static str,
    opcode: u16,
    op_mod: u32,
    stages: &'static [Stage],
    input: Input,
    output: Output,
    run: fn(&mut Mlx4, &Call, &mut [u8]) -> Outcome,
}

const BOOT: &[Stage] = &[Booted];
const SETUP: &[Stage] = &[Running];
const OFF: &[Stage] = &[Booted, Running];
const ON: &[Stage] = &[Running, Initialized];
const UP: &[Stage] = &[Initialized];
const ANY: &[Stage] = &[Booted, Running, Initialized];

const SET_PORT: u16 = 0x0c;
pub(super) const PORT_TABLE_LEN: usize = 128;
const MAPPING_LEN: usize = 16;
/// Where the context starts in a queue pair's mailbox.
pub(super) const QP_CONTEXT: usize = 8;

macro_rules! commands {
    ($($name:literal $opcode:literal $op_mod:literal $stages:ident $run:path,
        $input:ident $(($($in:expr),*))? -> $output:ident $(($out:literal))?;)*) => {
        &[$(Command {
            name: $name,
            opcode: $opcode,
            op_mod: $op_mod,
            stages: $stages,
            input: Input::$input $(($($in),*))?,
            output: Output::$output $(($out))?,
            run: $run,
        }),*]
    };
}

const COMMANDS: &[Command] = commands! {
    "QUERY_FW" 0x04 0 ANY caps::query_fw, None -> Bytes(0x100);
    "MAP_FA" 0xfff 0 BOOT memory::map_fa, Mappings -> None;
    "UNMAP_FA" 0xffe 0 OFF memory::unmap_fa, None -> None;
    "RUN_FW" 0xff6 0 BOOT memory::run_fw, None -> None;
    "MOD_STAT_CFG" 0x34 0 SETUP caps::configure, Bytes(0x100, mod_stat_cfg::FIELDS) -> None;
    "MOD_STAT_CFG" 0x34 2 ON caps::query_port_guid, None -> Bytes(0x100);
    "QUERY_DEV_CAP" 0x03 0 ON caps::query, None -> Bytes(0x100);
    "QUERY_ADAPTER" 0x06 0 ON caps::query_adapter, None -> Bytes(0x100);
    "SET_ICM_SIZE" 0xffd 0 SETUP memory::set_icm_size, None -> Immediate;
    "MAP_ICM_AUX" 0xffc 0 SETUP memory::map_aux, Mappings -> None;
    "UNMAP_ICM_AUX" 0xffb 0 SETUP memory::unmap_aux, None -> None;
    "MAP_ICM" 0xffa 0 ON memory::map_icm, Mappings -> None;
    "UNMAP_ICM" 0xff9 0 ON memory::unmap_icm, None -> None;
    "INIT_HCA" 0x07 0 SETUP tables::init, Bytes(0x200, init_hca::FIELDS) -> None;
    "CLOSE_HCA" 0x08 0 UP tables::close, None -> None;
    "QUERY_HCA" 0x0b 0 ON tables::query, None -> Bytes(0x200);
    "NOP" 0x31 0 ON nothing, None -> None;
    "HW_HEALTH_CHECK" 0x50 0 UP nothing, None -> None;
    "CONFIG_DEV" 0x3a 0 UP port::configure, Bytes(0x84, config_dev::FIELDS) -> None;
    "CONFIG_DEV" 0x3a 1 UP port::configuration, None -> Bytes(0x84);
    "QUERY_PORT" 0x43 0 ON port::query, None -> Bytes(0x100);
    "INIT_PORT" 0x09 0 UP port::open, None -> None;
    "CLOSE_PORT" 0x0a 0 UP port::close, None -> None;
    "SW2HW_MPT" 0x0d 0 UP super::mpt::create, Bytes(0x40, mpt::FIELDS) -> None;
    "HW2SW_MPT" 0x0f 1 UP super::mpt::destroy, None -> None;
    "SYNC_TPT" 0x2f 0 UP super::mpt::synchronise, None -> None;
    "MAP_EQ" 0x12 0 UP eq::map, None -> None;
    "SW2HW_EQ" 0x13 0 UP eq::create, Bytes(0x40, eqc::FIELDS) -> None;
    "HW2SW_EQ" 0x14 1 UP eq::destroy, None -> None;
    "SW2HW_CQ" 0x16 0 UP cq::create, Bytes(0x40, cqc::FIELDS) -> None;
    "HW2SW_CQ" 0x17 1 UP cq::destroy, None -> None;
    "QUERY_CQ" 0x18 0 UP cq::query, None -> Bytes(0x40);
    "MODIFY_CQ" 0x2c 0 UP cq::resize, Bytes(0x40, cqc::FIELDS) -> None;
    "MODIFY_CQ" 0x2c 1 UP cq::moderate, Bytes(0x40, cqc::FIELDS) -> None;
    "SW2HW_SRQ" 0x35 0 UP srq::create, Bytes(0x30, srqc::FIELDS) -> None;
    "HW2SW_SRQ" 0x36 1 UP srq::destroy, None -> None;
    "QUERY_SRQ" 0x37 0 UP srq::query, None -> Bytes(0x30);
    "ARM_SRQ" 0x40 0 UP srq::arm, None -> None;
    "RST2INIT_QP" 0x19 0 UP qp::create, Transition -> None;
    "INIT2INIT_QP" 0x2d 0 UP qp_state::init2init, Transition -> None;
    "INIT2RTR_QP" 0x1a 0 UP qp_state::init2rtr, Transition -> None;
    "RTR2RTS_QP" 0x1b 0 UP qp_state::rtr2rts, Transition -> None;
    "RTS2RTS_QP" 0x1c 0 UP qp_state::rts2rts, Transition -> None;
    "SQERR2RTS_QP" 0x1d 0 UP qp_state::sqerr2rts, Transition -> None;
    "2ERR_QP" 0x1e 0 UP qp_state::to_error, None -> None;
    "2RST_QP" 0x21 2 UP qp::destroy, None -> None;
    "QUERY_QP" 0x22 0 UP qp::query, None -> Bytes(0x100);
    "CONF_SPECIAL_QP" 0x23 0 UP qp::configure_special, None -> None;
    "READ_MCG" 0x25 0 UP steering::read, None -> Group;
    "WRITE_MCG" 0x26 0 UP steering::write, Group -> None;
    "WRITE_MCG" 0x26 1 UP steering::write_default, Group -> None;
    "MGID_HASH" 0x27 0 UP steering::hash, Bytes(0x10, gid_entry::FIELDS) -> Immediate;
    "MGID_HASH" 0x27 1 UP steering::hash, Bytes(0x10, gid_entry::FIELDS) -> Immediate;
    "SET_VLAN_FLTR" 0x47 0 UP port::ignore, Bytes(0x200, vlan_filter::FIELDS) -> None;
    "SET_MCAST_FLTR" 0x48 0 UP steering::list_multicast, None -> None;
    "SET_MCAST_FLTR" 0x48 1 UP steering::stop_filtering, None -> None;
    "SET_MCAST_FLTR" 0x48 2 UP steering::start_filtering, None -> None;
    "DUMP_ETH_STATS" 0x49 0 UP counters::dump, None -> Bytes(0xbac);
    "DIAG_RPRT" 0x30 2 UP counters::report, None -> Bytes(0x400);
    "MAD_IFC" 0x24 3 UP super::mad::answer, Bytes(0x100, mad::FIELDS) -> Bytes(0x100);
    "SET_NODE" 0x5a 0 UP nothing, Bytes(0x40, node::FIELDS) -> None;
};

/// The forms of SET_PORT. Here the opcode is the second byte of the modifier, which selects one.
const PORT_SETTINGS: &[Command] = commands! {
    "general" 0x0 1 UP port::set_general, Bytes(0x24, port_general::FIELDS) -> None;
    "RQP_CALC" 0x1 1 UP steering::set_calculation, Bytes(0x1c, rqp_calc::FIELDS) -> None;
    "MAC table" 0x2 1 UP port::set_macs, Table(8, mac_entry::FIELDS) -> None;
    "VLAN table" 0x3 1 UP port::set_vlans, Table(4, vlan_entry::FIELDS) -> None;
    "GID table" 0x5 1 UP port::set_gids, Table(16, gid_entry::FIELDS) -> None;
    "RoCE addresses" 0xd 1 UP port::set_roce_addresses, Table(32, roce_addr::FIELDS) -> None;
};

fn nothing(_: &mut Mlx4, _: &Call, _: &mut [u8]) -> Outcome {
    Ok(())
}

/// Each command's name and opcode.
pub(crate) fn opcodes() -> impl Iterator<Item = (&'static str, u16)> {
    let listed = COMMANDS.iter().map(|known| (known.name, known.opcode));
    listed.chain([("SET_PORT", SET_PORT)])
}

/// Runs the command in the register's `words`, and leaves an immediate result there.
pub(super) fn execute(card: &mut Mlx4, words: &mut [u8], call: Call, fenced: bool) -> Outcome {
    let (opcode, op_mod) = (hcr::OPCODE.get(words) as u16, hcr::OP_MODIFIER.get(words));
    let named = opcodes().find(|known| known.1 == opcode);
    let (name, _) = named.ok_or_else(|| violation!(Unimplemented, "command {opcode:#x}"))?;
    let (list, selector) = match opcode {
        SET_PORT => (PORT_SETTINGS, (call.modifier >> 8) as u16),
        _ => (COMMANDS, opcode),
    };
    let mut run = |mut call: Call| {
        let found = (list.iter()).find(|known| (known.opcode, known.op_mod) == (selector, op_mod));
        let modifier = call.modifier;
        let command = found.ok_or_else(|| {
            violation!(
                Unimplemented,
                "op_mod {op_mod:#x}, in_modifier {modifier:#x}"
            )
        })?;
        let (allowed, stage) = (command.stages.contains(&card.stage), card.stage);
        require!(
            allowed,
            OutOfOrder,
            "not allowed while the HCA is {stage:?}"
        );
        let set = command.fetch(card, &mut call, fenced)?;
        let variant = match opcode {
            SET_PORT => Some(command.name),
            _ => variant(card, name, &call),
        };
        let injected = Refusal::injected(&mut card.machine, opcode);
        injected.map_or_else(|| command.answer(card, &call, words), Err)?;
        (card.machine.usage).record(Subject::command(name, op_mod, variant), set);
        Ok(())
    };
    run(call).map_err(|refusal: Refusal| refusal.within(name))
}

/// The type of the object. Call before the command runs, while that still exists.
fn variant(card: &Mlx4, name: &str, call: &Call) -> Option<&'static str> {
    match name {
        "SW2HW_MPT" => Some(super::mpt::type_name(&call.input)),
        "RST2INIT_QP" => Some(qp::type_name(&call.input[QP_CONTEXT..])),
        "CONF_SPECIAL_QP" => None,
        _ if name.ends_with("_QP") => {
            (card.qps.get(call.modifier).ok()).map(|qp| qp::type_name(&qp.queues.context))
        }
        _ => None,
    }
}

fn check_mailbox(card: &Mlx4, address: u64) -> Result<(), Violation> {
    let aligned = address.is_multiple_of(PAGE_SIZE);
    require!(
        aligned,
        BadField,
        "mailbox {address:#x} is not aligned to 4096"
    );
    card.resources.memory.held.check_free(address)
}

impl Command {
    /// Reads the input mailbox, and returns the fields that it sets.
    fn fetch(
        &self,
        card: &mut Mlx4,
        call: &mut Call,
        fenced: bool,
    ) -> Result<Vec<Setting>, Violation> {
        let (len, count, fields) = match self.input {
            Input::None => return Ok(Vec::new()),
            Input::Bytes(len, fields) => (len, 1, fields),
            Input::Table(len, fields) => (len, PORT_TABLE_LEN, fields),
            Input::Mappings => (MAPPING_LEN, call.modifier as usize, mapping::FIELDS),
            Input::Group => (card.resources.tables.group_len(), 1, mgm::FIELDS),
            Input::Transition => (QP_CONTEXT + qp::CONTEXT_LEN, 1, modify_qp::FIELDS),
        };
        let fits = (1..=PAGE_SIZE as usize / len).contains(&count);
        require!(fits, BadField, "a mailbox cannot hold {count} entries");
        check_mailbox(card, call.param)?;
        call.input = vec![0; len * count];
        card.machine.read(call.param, &mut call.input)?;
        if card.machine.sees_barriers && !fenced {
            let detail = "no barrier came between its mailbox and the go bit";
            (card.machine).report(violation!(
                MissingDoorbellBarrier,
                "{}: {detail}",
                self.name
            ));
        }
        let mut parts: Vec<Part> = vec![(0, fields)];
        let mut checked = len;
        match self.input {
            Input::Transition => parts.extend(qp::parts(&call.input[QP_CONTEXT..])),
            Input::Group => checked = steering::MEMBERS,
            _ => {}
        }
        let mut set = Vec::new();
        for entry in call.input.chunks(len) {
            check_reserved(&entry[..checked], &parts)?;
            set.extend((parts.iter()).flat_map(|&(at, fields)| names_set(&entry[at..], fields)));
        }
        set.sort_by_key(|setting| setting.name);
        set.dedup_by_key(|setting| setting.name);
        Ok(set)
    }

    fn answer(&self, card: &mut Mlx4, call: &Call, words: &mut [u8]) -> Outcome {
        let len = match self.output {
            Output::None => return (self.run)(card, call, &mut []),
            Output::Immediate => {
                let result = &mut words[hcr::OUT_PARAM.span()];
                result.fill(0);
                return (self.run)(card, call, result);
            }
            Output::Bytes(len) => len,
            Output::Group => card.resources.tables.group_len(),
        };
        let (mailbox, mut output) = (hcr::OUT_PARAM.get64(words), vec![0; len]);
        check_mailbox(card, mailbox)?;
        (self.run)(card, call, &mut output)?;
        Ok(card.machine.write_guarded(mailbox, &output)?)
    }
}
