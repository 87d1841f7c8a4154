//! Sending frames that the driver has built: plain Ethernet, and those of QP1.

use etherparse::{EtherType, Ethernet2Header};

use crate::common::segment::{SEGMENT_LEN, take};
use crate::mlx4::datapath::Datapath;
use crate::mlx4::descriptor::LSO;
use crate::mlx4::layout::{ctrl, dev_cap, lso, qpc, vlan_insert};
use crate::mlx4::{port, qp};
use crate::transport::{Segments, Status};
use crate::violation::{Violation, require, violation};
use crate::wire::headers::TAG;
use crate::wire::{MIN_FRAME, offload, seal};

const SEND: u8 = 0x0a;
const LSO_PREFIX: usize = 4;

/// Takes what lies between the control segment and the data. `None` for an opcode that sends no
/// frame.
pub(in crate::mlx4) fn header<'a>(
    opcode: u8,
    rest: &mut &'a [u8],
) -> Result<Option<&'a [u8]>, Violation> {
    Ok(match opcode {
        SEND => Some(&[]),
        LSO => {
            require!(!rest.is_empty(), BadDescriptor, "it has no LSO segment");
            let len = LSO_PREFIX + lso::HEADER_SIZE.get(rest) as usize;
            Some(&take(rest, len.next_multiple_of(SEGMENT_LEN))?[..len])
        }
        _ => None,
    })
}

impl Datapath<'_> {
    /// `start` is the request's first segment: its control segment, and any LSO segment.
    pub(in crate::mlx4) fn send_frames(
        &mut self,
        start: &[u8],
        request: &Segments,
    ) -> Result<(), Status> {
        let len = request.len() - start.len() as u64;
        if len > 1 << self.resources.cap(dev_cap::LOG2_MAX_GSO_SZ) {
            return Err(Status::LocalLength);
        }
        let mut data = vec![0; len as usize];
        (request.gather(self, start.len() as u64, &mut data))
            .map_err(|_| Status::LocalProtection)?;
        let built = self.frames(start, data);
        let built =
            built.map_err(|v| v.within(format!("a descriptor of QP {:#x}", self.queues.qpn)));
        // The card's switch goes by the address in the control segment, not by the frame's.
        let dmac = [&start[ctrl::DMAC_HIGH.span()], &start[ctrl::IMM.span()]].concat();
        let port = self.queues.port();
        let loops =
            ctrl::FL.flag(start) || self.resources.addresses[port].index_of(&dmac).is_some();
        let now = self.machine.now;
        for frame in self.machine.note(built).ok_or(Status::LocalOperation)? {
            match loops {
                true => self.machine.ports[port].loop_back(now, frame),
                false => _ = self.machine.ports[port].transmit_raw(now, &frame),
            }
        }
        Ok(())
    }

    fn frames(&self, start: &[u8], data: Vec<u8>) -> Result<Vec<Vec<u8>>, Violation> {
        let mut frames = match &start[SEGMENT_LEN..] {
            [] => vec![data],
            large => offload::segment(&large[LSO_PREFIX..], &data, lso::MSS.get(large) as usize)
                .ok_or_else(|| violation!(BadDescriptor, "LSO needs an mss and a TCP header"))?,
        };
        for frame in &mut frames {
            let len = frame.len();
            require!(
                len >= Ethernet2Header::LEN,
                BadDescriptor,
                "a frame of {len} bytes"
            );
            offload::fill_checksums(
                frame,
                ctrl::IP_CSUM.flag(start),
                ctrl::TCP_UDP_CSUM.flag(start),
            );
            if !ctrl::SE.flag(start) {
                self.add_icrc(frame)?;
            }
            if qp::is_raw(&self.queues.context) && vlan_insert::INS_CVLAN.flag(start) {
                let kind = EtherType::VLAN_TAGGED_FRAME.0.to_be_bytes();
                frame.splice(
                    TAG..TAG,
                    [&kind, &start[vlan_insert::VLAN_TAG.span()]].concat(),
                );
            }
            frame.resize(frame.len().max(MIN_FRAME), 0);
        }
        Ok(frames)
    }

    /// The card computes it in the queue pair's `roce_mode`, whatever the frame is.
    fn add_icrc(&self, frame: &mut [u8]) -> Result<(), Violation> {
        let mode = port::version(&self.queues.context, qpc::ROCE_MODE)?;
        let version = seal(frame).ok_or_else(|| {
            violation!(
                BadDescriptor,
                "without se, a frame is RoCE and ends with room for its ICRC"
            )
        })?;
        require!(
            version == mode,
            BadDescriptor,
            "the frame is {version:?}, and roce_mode {mode:?}"
        );
        self.resources.addresses[self.queues.port()].check_speaks(version)
    }
}
