//! The commands that a disk may have, and the bits of each CDB that may be set.

use super::{Cdb, LogicalUnit, ReplyData, Sense};
use crate::target::srp::bytes::get;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ScsiCommand {
    Blocks(BlockCommand),
    Unit(UnitCommand),
    Unmap,
    WriteSame,
}

/// A command that names a range of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BlockCommand {
    Read,
    Write,
    Verify,
    Synchronize,
}

/// A command about the logical unit as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum UnitCommand {
    /// There is nothing to do, and it succeeds.
    Nothing,
    RequestSense,
    StartStop,
    SendDiagnostic,
    Inquiry,
    ModeSense,
    ReadCapacity10,
    ReadCapacity16,
    ReportLuns,
    ReportOpcodes,
}

/// The opcodes whose second byte is a service action.
const WITH_ACTIONS: [u8; 2] = [0x9e, 0xa3];
const ACTION: u8 = 0x1f;
/// BYTCHK, in VERIFY's second byte.
pub(super) const BYTE_CHECK: u8 = 0x06;

/// Each command's CDB usage data: its opcode, any service action, and a mask of the other fields.
#[rustfmt::skip]
const COMMANDS: [(ScsiCommand, &[u8]); 27] = {
    use {BlockCommand::*, ScsiCommand::*, UnitCommand::*};
    const X: u8 = 0xff;
    [
        (Unit(Nothing), &[0x00, 0, 0, 0, 0, 0]), // TEST UNIT READY
        (Unit(RequestSense), &[0x03, 0x01, 0, 0, X, 0]),
        (Blocks(Read), &[0x08, 0x1f, X, X, X, 0]),
        (Blocks(Write), &[0x0a, 0x1f, X, X, X, 0]),
        (Unit(Inquiry), &[0x12, 0x01, X, X, X, 0]),
        (Unit(ModeSense), &[0x1a, 0x08, X, X, X, 0]),
        (Unit(StartStop), &[0x1b, 0x01, 0, 0, 0x05, 0]),
        (Unit(SendDiagnostic), &[0x1d, 0x17, 0, 0, 0, 0]),
        (Unit(Nothing), &[0x1e, 0, 0, 0, 0x01, 0]), // PREVENT ALLOW MEDIUM REMOVAL
        (Unit(ReadCapacity10), &[0x25, 0, X, X, X, X, 0, 0, 0x01, 0]),
        (Blocks(Read), &[0x28, 0x1e, X, X, X, X, 0x3f, X, X, 0]),
        (Blocks(Write), &[0x2a, 0x1a, X, X, X, X, 0x3f, X, X, 0]),
        (Blocks(Verify), &[0x2f, 0x16, X, X, X, X, 0x3f, X, X, 0]),
        (Blocks(Synchronize), &[0x35, 0x06, X, X, X, X, 0x3f, X, X, 0]),
        (WriteSame, &[0x41, 0x08, X, X, X, X, 0x3f, X, X, 0]),
        (Unmap, &[0x42, 0, 0, 0, 0, 0, 0x3f, X, X, 0]),
        (Unit(ModeSense), &[0x5a, 0x18, X, X, 0, 0, 0, X, X, 0]),
        (Blocks(Read), &[0x88, 0x1e, X, X, X, X, X, X, X, X, X, X, X, X, 0x3f, 0]),
        (Blocks(Write), &[0x8a, 0x1a, X, X, X, X, X, X, X, X, X, X, X, X, 0x3f, 0]),
        (Blocks(Verify), &[0x8f, 0x16, X, X, X, X, X, X, X, X, X, X, X, X, 0x3f, 0]),
        (Blocks(Synchronize), &[0x91, 0x06, X, X, X, X, X, X, X, X, X, X, X, X, 0x3f, 0]),
        (WriteSame, &[0x93, 0x09, X, X, X, X, X, X, X, X, X, X, X, X, 0x3f, 0]),
        (Unit(ReadCapacity16), &[0x9e, 0x10, X, X, X, X, X, X, X, X, X, X, X, X, 0x01, 0]),
        (Unit(ReportLuns), &[0xa0, 0, X, 0, 0, 0, X, X, X, X, 0, 0]),
        (Unit(ReportOpcodes), &[0xa3, 0x0c, 0x87, X, X, X, X, X, X, X, 0, 0]),
        (Blocks(Read), &[0xa8, 0x1e, X, X, X, X, X, X, X, X, 0x3f, 0]),
        (Blocks(Write), &[0xaa, 0x1a, X, X, X, X, X, X, X, X, 0x3f, 0]),
    ]
};

/// For each opcode, its place in [`COMMANDS`], or a place past the end. No opcode has two actions.
const PLACES: [u8; 256] = {
    let (mut places, mut place) = ([u8::MAX; 256], 0);
    while place < COMMANDS.len() {
        let opcode = COMMANDS[place].1[0] as usize;
        assert!(places[opcode] == u8::MAX);
        places[opcode] = place as u8;
        place += 1;
    }
    places
};

/// For each command, the bits of a little-endian CDB that must be clear.
const FORBIDDEN_BITS: [u128; COMMANDS.len()] = {
    let (mut all, mut place) = ([0; COMMANDS.len()], 0);
    while place < COMMANDS.len() {
        let (mut mask, usage) = ([0xff; 16], COMMANDS[place].1);
        mask.split_at_mut(usage.len()).0.copy_from_slice(usage);
        all[place] = !u128::from_le_bytes(mask);
        place += 1;
    }
    all
};

#[inline]
fn action_of(cdb: &[u8]) -> Option<u8> {
    match cdb {
        [opcode, action, ..] if WITH_ACTIONS.contains(opcode) => Some(action & ACTION),
        _ => None,
    }
}

/// The command's place in [`COMMANDS`].
#[inline]
fn find(opcode: u8, action: Option<u8>) -> Option<usize> {
    let place = usize::from(PLACES[usize::from(opcode)]);
    let (_, usage) = COMMANDS.get(place)?;
    (action.is_none() || action == action_of(usage)).then_some(place)
}

/// The CDB's command and length, if it sets no bit that the disk does not know.
#[inline(always)]
pub(super) fn identify(cdb: &Cdb) -> Result<(ScsiCommand, usize), Sense> {
    let action = action_of(cdb);
    let unknown = || action.map_or(Sense::INVALID_OPCODE, |_| Sense::invalid_field(1));
    let place = find(cdb[0], action).ok_or_else(unknown)?;
    match u128::from_le_bytes(*cdb) & FORBIDDEN_BITS[place] {
        0 => Ok((COMMANDS[place].0, COMMANDS[place].1.len())),
        set => Err(Sense::invalid_field(set.trailing_zeros() as usize / 8)),
    }
}

/// REPORT SUPPORTED OPERATION CODES.
pub(super) fn report(unit: &LogicalUnit, cdb: &Cdb, reply: &mut ReplyData) -> Result<(), Sense> {
    let wants_timeouts = cdb[2] & 0x80 != 0;
    // A timeouts descriptor, which specifies none.
    let timeouts = &[0, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0][..if wants_timeouts { 12 } else { 0 }];
    let (opcode, has_actions) = (cdb[3], WITH_ACTIONS.contains(&cdb[3]));
    // No action of ours is as high as this.
    let action = has_actions.then(|| get(cdb, 4..6).min(0xff) as u8);
    reply.resize(4);
    let named = find(opcode, action).map(|place| COMMANDS[place]);
    match (cdb[2] & 0b111, named.filter(|it| unit.has(it.0))) {
        (0, _) => {
            for (_, usage) in COMMANDS.iter().filter(|it| unit.has(it.0)) {
                let action = action_of(usage);
                let flags = u8::from(wants_timeouts) << 1 | u8::from(action.is_some());
                let (action, len) = (action.unwrap_or(0), usage.len() as u8);
                reply.push(&usage[..1]);
                reply.push(&[0, 0, action, 0, flags, 0, len]);
                reply.push(timeouts);
            }
            reply.set_length(0..4);
        }
        (1, _) if has_actions => return Err(Sense::invalid_field(2)),
        (2, Some(_)) if !has_actions => return Err(Sense::invalid_field(2)),
        (1..=3, Some((command, usage))) => {
            const SUPPORTED: u64 = 0b011;
            reply.set(1..2, u64::from(wants_timeouts) << 7 | SUPPORTED);
            reply.push(usage);
            if command == ScsiCommand::Blocks(BlockCommand::Verify) && !unit.can_hold_a_block() {
                reply.set(5..6, (usage[1] & !BYTE_CHECK).into());
            }
            reply.set_length(2..4);
            reply.push(timeouts);
        }
        (1..=3, None) => {
            const NOT_SUPPORTED: u64 = 0b001;
            reply.set(1..2, NOT_SUPPORTED);
        }
        _ => return Err(Sense::invalid_field(2)),
    }
    Ok(())
}
