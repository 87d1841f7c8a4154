//! Descriptors for whole frames: a raw pair's, and QP1's with the headers that we build.

#![expect(
    unsafe_code,
    reason = "the encoder relies on the pair that owns its ring"
)]

use core::ptr::NonNull;

use super::headers;
use super::send::{SendRing, descriptor_units, put};
use crate::driver::common::descriptor::{FLAGS_BYTE, INLINE, frame_header, words};
use crate::platform::Registers;
use crate::verbs::backend::{Descriptor, Position};
use crate::verbs::types::{Destination, Flags, Mac, Payload, Psn, Segment, WorkHeader};

const FORCE_LOOPBACK: u8 = 0x01;
/// The card computes the ICRC into an inline segment of this many bytes.
const ICRC_BYTES: u32 = 4;

/// The card looks here for the destination's address, to know whether a frame loops back.
///
/// # Safety
///
/// `start` is a descriptor that the card does not own.
unsafe fn name_destination(start: NonNull<u8>, Mac([a, b, c, d, e, f]): Mac) {
    // SAFETY: the caller's promise.
    unsafe {
        start.add(8).cast().write([a, b]);
        start.add(12).cast().write([c, d, e, f]);
    }
}

impl SendRing {
    /// # Safety
    ///
    /// As for [`Self::encode`], and for [`frame_header`].
    pub(super) unsafe fn encode_frame(
        &self,
        doorbells: &impl Registers,
        at: Position,
        work: &WorkHeader<'_>,
        frame: &Segment,
    ) -> Descriptor {
        // On a raw pair this flag says that the frame gets no ICRC.
        let work = WorkHeader {
            flags: work.flags.with(Flags::SOLICITED),
            ..*work
        };
        // SAFETY: the caller's promise.
        unsafe {
            let (descriptor, _) =
                self.encode(doorbells, at, &work, None, Payload::Segments(&[*frame]));
            name_destination(descriptor.start, Mac(frame_header(frame)));
            descriptor
        }
    }

    /// # Safety
    ///
    /// As for [`Self::encode`], on a ring sized for QP1.
    pub(super) unsafe fn encode_management(
        &self,
        doorbells: &impl Registers,
        at: Position,
        (work, to): (&WorkHeader<'_>, &Destination),
        datagram: &Segment,
    ) -> Descriptor {
        let headers = headers::of(
            to,
            Psn::new(self.counter(at).low_bits().into()),
            datagram.len as u16,
        );
        let (start, data) = (
            self.entry(at),
            descriptor_units(1, Payload::Inline(&headers)),
        );
        let loopback = if to.route.next_hop == to.route.source_mac {
            FORCE_LOOPBACK
        } else {
            0
        };
        // SAFETY: the longest headers and two more units fit the entry. They go in from the back, as
        // in `encode`.
        unsafe {
            put(
                doorbells,
                start,
                data + 1,
                [words(INLINE | ICRC_BYTES, 0), 0],
            );
            put(doorbells, start, data, self.key.data_segment(datagram));
            let (descriptor, _) = self.encode(doorbells, at, work, None, Payload::Inline(&headers));
            start
                .add(4)
                .cast()
                .write([to.route.local.priority << 5, 0, 0, data as u8 + 2]);
            *start.add(FLAGS_BYTE).as_mut() |= loopback;
            name_destination(start, to.route.next_hop);
            descriptor
        }
    }
}
