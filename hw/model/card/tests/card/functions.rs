//! What differs from one kind of function to another, and what a newer card adds.

use bluebell_model::ViolationKind::{OutOfOrder, ReservedBit, Unimplemented};

use crate::rig::*;

const NEWER: &[(&str, &str)] = &[("cx6_features", "1")];
const VIRTUAL: &[(&str, &str)] = &[("virtual_function", "1")];

fn started(settings: &[(&str, &str)]) -> Rig {
    Rig::powered(settings).booted().started()
}

#[test]
fn a_virtual_function_has_no_address_no_l2_table_and_no_say_in_endianness() {
    let mut rig = started(VIRTUAL);
    assert_eq!(rig.ok(simple(0x754, 0))[0x106..0x10c], [0; 6]);
    assert_ne!(rig.status(Message::command(0x829, 0x40)), 0);
    rig.assert_only(Unimplemented, "eswitch_manager");

    let mut rig = Rig::powered(VIRTUAL).booted();
    assert_ne!(rig.status(Message::command(0x805, 0x20).word(8, 0x7004)), 0);
    rig.assert_only(Unimplemented, "physical function");
}

#[test]
fn a_newer_field_is_reserved_on_an_older_card() {
    let relaxed_key = |rig: &Rig| {
        let key = Message::command(0x200, 0x110).word(0x10, 1 << 18);
        key.word(0x14, 0xffff_ff00).word(0x1c, rig.pd)
    };
    let mut rig = started(NEWER);
    rig.ok(relaxed_key(&rig));
    let mut rig = Rig::up();
    assert_ne!(rig.status(relaxed_key(&rig)), 0);
    rig.assert_only(ReservedBit, "CREATE_MKEY");
}

#[test]
fn dc_can_be_asked_for_and_is_not_granted() {
    const DCT: (usize, u8) = (0x10 + 0x43, 0x20);
    let mut rig = Rig::powered(NEWER).booted();
    let [most, now] = [0, 1].map(|current| simple(0x100, 0).word(4, current));
    assert_eq!(rig.ok(most)[DCT.0] & DCT.1, DCT.1);
    let mut wanted = rig.ok(now.clone());
    wanted[DCT.0] |= DCT.1;
    rig.ok(Message::command(0x109, 0x10).bytes(0x10, &wanted[0x10..]));
    assert_eq!(rig.ok(now)[DCT.0] & DCT.1, 0);
}

#[test]
fn a_fast_teardown_is_prepared_and_then_ends_with_the_interface() {
    let disable = (COMMAND_QUEUE as u32 | 1 << 8).to_be_bytes();
    let mut rig = started(NEWER);
    rig.card.write_register(0, 0x14, &disable);
    rig.assert_only(OutOfOrder, "fast teardown");

    let mut rig = started(NEWER);
    rig.ok(simple(0x103, 2));
    assert_ne!(rig.card.counts().firmware_pages, 0);
    rig.card.write_register(0, 0x14, &disable);
    assert_eq!(rig.register(0x14) >> 8 & 7, 1);
    assert_eq!(rig.card.counts().firmware_pages, 0);
    rig.assert_clean();
}
