//! The embedded-CPU function: its flag, its host, and the switch in front of it.

use bluebell_model::ViolationKind::{self, *};
use bluebell_model::{Fault, HostState};

use crate::rig::*;

const ECPF: u32 = 1 << 31;
const HOST: u32 = 0;
const ENABLE: u32 = 0x104;
const DISABLE: u32 = 0x105;
const DPU: &[(&str, &str)] = &[("embedded_cpu", "1"), ("host_pages", "5")];
const SEPARATED: &[(&str, &str)] = &[("embedded_cpu", "1"), ("ecpf_eswitch_manager", "0")];

fn up(settings: &[(&str, &str)]) -> Rig {
    Rig::powered(settings).booted().started()
}

fn with_host() -> Rig {
    let mut rig = up(DPU);
    rig.ok(simple(ENABLE, HOST));
    rig
}

#[track_caller]
fn refuses(mut rig: Rig, command: impl Fn(&mut Rig) -> Message, kind: ViolationKind, why: &str) {
    let command = command(&mut rig);
    assert_ne!(rig.status(command), 0);
    rig.assert_only(kind, why);
}

fn give(rig: &mut Rig, function: u32, count: u32) -> Message {
    rig.give(count).word(8, function)
}

fn vport_state(op_mod: u32, other_vport: u32, state: u32) -> Message {
    (simple(0x751, other_vport << 31).word(4, op_mod)).word(12, state << 4)
}

/// The function and the count of the event at this index.
fn page_request(rig: &Rig, index: u64) -> (u32, i32) {
    let event = rig.ram.get(rig.events + 64 * index, 64);
    assert_eq!(event[1], 0x0b);
    (word(&event, 32), word(&event, 36).cast_signed())
}

#[test]
fn the_flag_must_be_that_of_the_initialisation_segment() {
    assert_eq!(Rig::powered(DPU).register(0x1fc), 1 << 23);
    assert_eq!(Rig::powered(&[]).register(0x1fc), 0);
    let booted = || Rig::powered(DPU).booted();
    let missing = "without embedded_cpu_function";
    refuses(
        Rig::powered(DPU),
        |_| simple(ENABLE, 0),
        OutOfOrder,
        missing,
    );
    refuses(booted(), |_| simple(DISABLE, 0), OutOfOrder, missing);
    refuses(booted(), |_| simple(0x107, 0).word(4, 2), BadField, missing);
    refuses(booted(), |rig| give(rig, 0, 1), BadField, missing);
    refuses(
        booted(),
        |rig| give(rig, ECPF | 1, 1),
        NoSuchObject,
        "no function 1",
    );
    refuses(
        Rig::powered(&[]),
        |_| simple(ENABLE, ECPF),
        BadField,
        "no embedded CPU",
    );
}

#[test]
fn the_host_asks_for_pages_when_enabled_and_offers_them_back_when_disabled() {
    let mut rig = up(DPU);
    assert_eq!(rig.card.host_state(), HostState::Waiting);
    rig.ok(simple(ENABLE, HOST));
    assert_eq!(rig.card.host_state(), HostState::Running);
    rig.card.inject(Fault::PageRequest(2));
    rig.card.inject("host-page-request=3:7".parse().unwrap());
    for (index, (function, count)) in (0..).zip([(HOST, 5), (ECPF, 2), (7, 3)]) {
        assert_eq!(page_request(&rig, index), (function, count));
        let pages = give(&mut rig, function, count as u32);
        rig.ok(pages);
    }
    assert_eq!(rig.card.counts().host_pages, 8);

    let take = |rig: &mut Rig, function| rig.create(simple(0x108, function).word(4, 2).word(12, 9));
    assert_eq!(take(&mut rig, HOST), 0);
    rig.ok(simple(DISABLE, HOST));
    assert_eq!(
        [3, 4].map(|at| page_request(&rig, at)),
        [(HOST, -5), (7, -3)]
    );
    assert_eq!(
        [ECPF, HOST, 7].map(|whose| take(&mut rig, whose)),
        [0, 5, 3]
    );
    rig.assert_clean();
}

#[test]
fn mistakes_about_the_host_are_violations() {
    refuses(
        with_host(),
        |rig| give(rig, ECPF, 5),
        BadField,
        "the host that asked",
    );
    refuses(
        with_host(),
        |rig| give(rig, HOST, 6),
        BadField,
        "asked for 5",
    );
    refuses(
        with_host(),
        |rig| give(rig, 1, 5),
        BadField,
        "asked for nothing",
    );
    refuses(
        with_host(),
        |_| simple(ENABLE, HOST),
        OutOfOrder,
        "already enabled",
    );
    refuses(
        with_host(),
        |_| simple(0x103, 0),
        OutOfOrder,
        "still enabled",
    );
    refuses(
        up(DPU),
        |_| simple(DISABLE, HOST),
        OutOfOrder,
        "already disabled",
    );
    let alone = up(&[DPU[0], ("host_pf", "0")]);
    refuses(
        alone,
        |_| simple(ENABLE, HOST),
        NoSuchObject,
        "no function 0",
    );

    let mut deaf = Rig::powered(DPU).booted();
    let pages = deaf.give(INIT_PAGES);
    deaf.ok(pages);
    deaf.ok(simple(0x102, 0));
    refuses(deaf, |_| simple(ENABLE, HOST), OutOfOrder, "no event queue");

    let mut leaky = with_host();
    let pages = give(&mut leaky, HOST, 5);
    for command in [pages, simple(DISABLE, HOST), simple(0x103, 0)] {
        leaky.ok(command);
    }
    assert_eq!(leaky.take(200), BOOT_PAGES + INIT_PAGES);
    refuses(leaky, |_| simple(DISABLE, ECPF), OutOfOrder, "5 pages");
}

#[test]
fn only_the_manager_commands_the_switch() {
    for command in [
        simple(0x740, 0),
        simple(0x100, 0).word(4, 9 << 1),
        vport_state(2, 0, 2),
        Message::command(0x829, 0x40),
    ] {
        refuses(
            up(SEPARATED),
            |_| command.clone(),
            Unimplemented,
            "eswitch_manager",
        );
    }
    refuses(up(DPU), |_| vport_state(1, 0, 0), BadField, "host's vport");
    refuses(
        up(DPU),
        |_| Message::command(0x82b, 0x40),
        NoSuchObject,
        "no entry",
    );
    let mut rig = with_host();
    rig.ok(vport_state(1, 1, 0));
    assert_eq!(rig.card.host_state(), HostState::CutOff);
}

/// How many of a unicast and a broadcast frame the vport's counters then show.
fn arrivals(rig: &mut Rig) -> [u32; 2] {
    let count = |rig: &mut Rig| {
        let counters = rig.ok(Message::command(0x770, 0x20));
        [0x94, 0x74].map(|at| word(&counters, at))
    };
    let before = count(rig);
    for to in [rig.card.mac(), [0xff; 6]] {
        let frame = Message::new(60).bytes(0, &to).bytes(12, &[0x88, 0xb5]);
        rig.card.receive(&frame.0);
    }
    let after = count(rig);
    [0, 1].map(|kind| after[kind] - before[kind])
}

#[test]
fn in_dpu_mode_frames_need_the_uplink_and_the_l2_table() {
    let mut rig = up(DPU);
    assert_eq!(arrivals(&mut rig), [0, 0]);
    rig.ok(vport_state(2, 0, 2));
    assert_eq!(arrivals(&mut rig), [0, 1]);
    rig.ok(Message::command(0x829, 0x40).bytes(0x22, &rig.card.mac()));
    assert_eq!(arrivals(&mut rig), [1, 1]);
    rig.ok(vport_state(2, 0, 0));
    assert_eq!(arrivals(&mut rig), [0, 0]);
}

#[test]
fn in_separated_mode_frames_need_the_vports_lists() {
    let mut rig = up(SEPARATED);
    assert_eq!(arrivals(&mut rig), [0, 0]);
    for (list, mac, arrived) in [(0, rig.card.mac(), [1, 0]), (1, [0xff; 6], [1, 1])] {
        let command = Message::command(0x755, 0x208).word(12, 1 << 2);
        rig.ok(command.word(0x1f0, list << 24 | 1).bytes(0x202, &mac));
        assert_eq!(arrivals(&mut rig), arrived);
    }
}
