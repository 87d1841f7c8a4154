//! A send descriptor that holds several frames, each in a data segment of its own.

use super::layout::eth;
use crate::common::field::check_reserved;
use crate::common::segment::{SEGMENT_LEN, gather_list};
use crate::transport::Segment;
use crate::violation::{Violation, require, violation};

pub(super) const ENHANCED_MPSW: u32 = 0x29;

/// Its Ethernet segment, and its frames.
pub(super) fn split(descriptor: &[u8]) -> Result<(&[u8], Vec<Segment>), Violation> {
    let (segment, list) = descriptor[SEGMENT_LEN..]
        .split_at_checked(SEGMENT_LEN)
        .ok_or_else(|| violation!(BadDescriptor, "ds ends it inside the Ethernet segment"))?;
    check_reserved(segment, &[(0, &[eth::L3_CSUM, eth::L4_CSUM])])?;
    let frames = gather_list(list)?.0;
    require!(!frames.is_empty(), BadDescriptor, "it has no frame");
    Ok((segment, frames))
}
