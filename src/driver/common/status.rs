//! What a command's status means. Both families use the same codes.

use crate::verbs::types::{CommandError, Error};

const INTERNAL_ERROR: u8 = 0x01;
const BAD_SYSTEM_STATE: u8 = 0x04;

/// The error for a status that is not zero.
pub(crate) fn refusal(
    command: &'static str,
    status: u8,
    syndrome: u32,
    creates_queue: bool,
) -> Error {
    let meaning = match status {
        INTERNAL_ERROR => "internal error",
        0x02 => "no such operation",
        0x03 => "bad parameter",
        BAD_SYSTEM_STATE => "bad system state",
        0x05 => "no such resource",
        0x06 => "resource busy",
        0x08 => "a limit of the card's is exceeded",
        0x09 => "bad resource state",
        0x0a => "bad index",
        0x0b => "the firmware image is corrupt",
        0x0c => "context memory is not mapped",
        0x0f => "the card has run out of resources",
        0x10 => "bad queue pair state",
        0x20 => "bad address or size",
        0x40 => "the CQ holds more entries than its new size",
        0x50 => "bad input length, or on mlx4 not the primary function",
        0x51 => "bad output length",
        _ => "unknown status",
    };
    let is_healthy = !matches!(status, INTERNAL_ERROR | BAD_SYSTEM_STATE);
    Error::Command(CommandError {
        command,
        status,
        meaning,
        syndrome,
        refuses_queue: creates_queue && is_healthy,
    })
}
