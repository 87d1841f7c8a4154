//! What the card's prefetch and its ownership bit demand of a send ring.

use bluebell_model::{Barrier, Fault, ViolationKind::*};

use super::driver::*;
use super::queues::*;
use crate::rig::{Message, READ, SEND, Wqe};

/// It fills so many 64-byte slots, and has no completion even if it fails.
fn nop(slots: usize) -> Wqe {
    let pad = 1 << 31 | (64 * slots as u32 - 20);
    Wqe(Message::new(64 * slots).word(0, 1 << 29).word(16, pad))
}

/// Posts requests of up to four slots, with a NOP wherever the next might not fit.
fn shrink(driver: &mut Driver, qp: &mut Qp, count: u64, pads: bool) {
    for n in 0..count {
        let left = qp.shape.0 - qp.head % qp.shape.0;
        if pads && left < 4 {
            driver.post(qp, &nop(left as usize));
        }
        let wqe = driver.gather([14, 1, 7, 10, 3][n as usize % 5]);
        driver.post(qp, &wqe);
        if driver.syndromes() != [0] {
            return;
        }
    }
}

#[test]
fn both_forms_of_ring_pass_when_they_are_kept_as_linux_keeps_them() {
    for (shape, pads) in [(FIXED, false), (SHRINKING, true)] {
        let mut driver = Driver::up();
        let mut qp = driver.qp(RC, shape);
        shrink(&mut driver, &mut qp, 300, pads);
        driver.assert_clean();
        assert_eq!(driver.consumed, 300);
        assert_eq!(
            driver.card.usage().get("descriptor NOP (RC)").is_some(),
            pads
        );
    }
}

#[test]
fn a_chunk_left_from_the_last_pass_is_a_missing_stamp() {
    for shape in [FIXED, SHRINKING] {
        let mut driver = Driver::up();
        let (mut qp, wqe) = (driver.qp(RC, shape), driver.gather(6));
        // The prefetch is clean until it wraps round to the first descriptor.
        while (qp.head * shape.1 + 2048 + 128) <= shape.0 * shape.1 {
            driver.post_unstamped(&mut qp, &wqe);
            driver.assert_clean();
        }
        driver.post_unstamped(&mut qp, &wqe);
        driver.assert_caught(MissingStamp, &format!("of slot {}", shape.0));
    }
}

#[test]
fn a_ring_that_was_never_stamped_is_caught_at_the_first_post() {
    let mut driver = Driver::up();
    let (mut qp, wqe) = (driver.qp(RC, FIXED), driver.gather(1));
    driver.ram.put(qp.slot(1), &[0; 4096]);
    driver.post_unstamped(&mut qp, &wqe);
    driver.assert_caught(MissingStamp, "slot 1 holds no descriptor");
    assert_eq!(driver.syndromes(), [0]);
}

#[test]
fn the_last_2_kib_of_a_full_ring_are_headroom_unless_prefetch_is_off() {
    for prefetch in [true, false] {
        let mut driver = Driver::up();
        let (qp, wqe) = (driver.prepare(0x48, RC, FIXED), driver.gather(1));
        let sizes = qp.context.0[0xa] | u8::from(!prefetch) << 7;
        let mut qp = driver.start(qp, &[(0xa, sizes)]);
        driver.card.inject(Fault::LinkDown);
        for _ in 0..if prefetch { 24 } else { 32 } {
            driver.post_unstamped(&mut qp, &wqe);
        }
        driver.assert_clean();
        driver.post_unstamped(&mut qp, &wqe);
        match prefetch {
            true => driver.assert_caught(MissingHeadroom, "only 1792 bytes"),
            false => driver.assert_caught(RingOverrun, "reach 33"),
        }
    }
}

#[test]
fn a_descriptor_over_the_rings_end_is_a_missing_nop() {
    let mut driver = Driver::up();
    let mut qp = driver.qp(RC, SHRINKING);
    shrink(&mut driver, &mut qp, 300, false);
    driver.assert_caught(MissingNop, "the ring ends after");
}

#[test]
fn a_descriptor_may_be_as_long_as_max_sq_desc_sz_and_no_longer() {
    for (limit, fits, detail) in [("1008", 61, "0x40: 1024 bytes"), ("512", 30, "528 bytes")] {
        let mut driver = Driver::with(&[("max_sq_desc_sz", limit)]);
        let mut qp = driver.qp(RC, Shape(16, 1024));
        for (sges, syndrome) in [(fits, 0), (fits + 1, 2)] {
            driver.assert_clean();
            let wqe = driver.gather(sges);
            driver.post(&mut qp, &wqe);
            assert_eq!(driver.syndromes(), [syndrome]);
        }
        driver.assert_caught(OverLimit, detail);
    }
}

#[test]
fn a_misshapen_descriptor_fails_and_is_named() {
    let read = (0..31).fold(signalled(READ).remote(0, KEY), |wqe, n| wqe.data(n, 1, KEY));
    for (wqe, detail) in [
        (read, "at most 30 SGEs"),
        (signalled(SEND).inline(&[7; 45]), "crosses a 64-byte line"),
    ] {
        let mut driver = Driver::up();
        let mut qp = driver.qp(RC, Shape(16, 1024));
        driver.post(&mut qp, &wqe);
        driver.assert_caught(BadDescriptor, detail);
        assert_eq!(driver.syndromes(), [2]);
    }
}

#[test]
fn a_flushed_nop_is_silent_from_the_firmware_that_knows_the_bit() {
    for version in ["2.2.232", "2.2.231"] {
        let mut driver = Driver::with(&[("fw_ver", version)]);
        let (mut qp, wqe) = (driver.qp(RC, SHRINKING), driver.gather(1));
        assert_eq!(driver.plain(0x1e, 0, qp.qpn, 0), 0);
        driver.post(&mut qp, &nop(2));
        driver.post(&mut qp, &wqe);
        assert_eq!(driver.syndromes(), [5]);
        match version {
            "2.2.232" => driver.assert_clean(),
            _ => driver.assert_caught(ReservedBit, "no nec bit"),
        }
    }
}

#[test]
fn each_of_the_three_barriers_is_missed() {
    for (missing, kind, detail) in [
        (0, MissingWriteBarrier, "the stamp at byte 64"),
        (1, MissingWriteBarrier, "before its ownership bit"),
        (2, MissingDoorbellBarrier, "an ownership bit"),
    ] {
        let mut driver = Driver::up();
        let (qp, wqe) = (driver.qp(RC, FIXED), driver.gather(4));
        driver.card.barrier(Barrier::Write);
        let first = driver.write_body(&qp, &wqe, missing != 0);
        if missing != 1 {
            driver.card.barrier(Barrier::Write);
        }
        driver.ram.put(qp.slot(0), &first.to_be_bytes());
        if missing != 2 {
            driver.card.barrier(Barrier::Doorbell);
        }
        driver.doorbell_now(&qp);
        driver.assert_caught(kind, detail);
    }
}

#[test]
fn a_blueflame_copy_is_its_own_doorbell_and_must_be_the_rings() {
    let mut driver = Driver::up();
    let (mut qp, wqe) = (driver.qp(RC, FIXED), driver.gather(2));
    for (buffer, wrong) in [(0, 0), (256, 1)] {
        driver.assert_clean();
        let index = driver.publish(&mut qp, &wqe);
        driver.card.barrier(Barrier::Doorbell);
        let mut copy = Message(driver.ram.get(qp.slot(index), 64))
            .word(4, qp.qpn << 8 | 4)
            .0;
        (copy[2], copy[40]) = (index as u8, copy[40] ^ wrong);
        let register = (4 << 20) + u64::from(UAR) * 4096 + buffer;
        for (at, bytes) in (register..).step_by(8).zip(copy.chunks(8)) {
            driver.card.write_register(2, at, bytes);
        }
    }
    assert_eq!(driver.syndromes(), [0]);
    driver.assert_caught(BadDoorbell, "not descriptor 1");
}
