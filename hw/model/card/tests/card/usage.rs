//! The record of what a driver has used.

use bluebell_model::Usage;

use crate::rig::*;

#[test]
fn usage_counts_fields_by_object_type_across_resets() {
    let mut rig = Rig::up();
    let (mut a, _) = rig.pair(RC, LINK);
    rig.qp(UD);
    rig.post_all(&mut a, [Wqe::new(0), Wqe::new(0).flags(0)]);
    rig.status(simple(0x801, 0));
    rig.card.reset();

    let usage = rig.card.usage();
    let uses = |name| usage.get(name).map(|tally| tally.uses());
    assert_eq!(
        (
            uses("command CREATE_QP (RC)"),
            uses("command CREATE_QP (UD)")
        ),
        (Some(2), Some(1))
    );
    assert_eq!(uses("command QUERY_PAGES op_mod=0x2"), Some(1));
    assert_eq!(uses("register uar.send_doorbell (write)"), Some(1));
    assert_eq!(uses("command DEALLOC_PD"), None, "it was refused");
    let set = |name, field: &str| usage.get(name).unwrap().fields().get(field).copied();
    assert_eq!(set("command INIT2RTR_QP (RC)", "path.dscp"), Some(2));
    assert_eq!(set("command INIT2RTR_QP (RC)", "path.tclass"), None);
    assert_eq!(
        (
            uses("descriptor NOP (RC)"),
            set("descriptor NOP (RC)", "ctrl.ce")
        ),
        (Some(2), Some(1))
    );

    let mut twice: Usage = serde_json::from_str(&serde_json::to_string(&usage).unwrap()).unwrap();
    assert_eq!(twice, usage);
    twice.merge(&usage);
    let tally = twice.get("descriptor NOP (RC)").unwrap();
    assert_eq!((tally.uses(), tally.fields()["ctrl.ce"]), (4, 2));
    assert_eq!(tally.constant("ctrl.ce"), Some(2));
}

#[test]
fn a_field_is_constant_until_it_has_a_second_value() {
    let rings_of = |pairs: usize| {
        let mut rig = Rig::up();
        for _ in 0..pairs {
            rig.qp(UD);
        }
        rig.card.usage()
    };
    let constants = |usage: &Usage| {
        let tally = usage.get("command CREATE_QP (UD)").unwrap();
        ["qpc.pm_state", "qpc.dbr_addr"].map(|field| tally.constant(field).is_some())
    };
    let (mut one, two) = (rings_of(1), rings_of(2));
    assert_eq!(
        (constants(&one), constants(&two)),
        ([true; 2], [true, false])
    );
    one.merge(&two);
    assert_eq!(constants(&one), [true, false]);
}
