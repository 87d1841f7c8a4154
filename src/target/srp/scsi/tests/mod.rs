mod compound;

use std::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::target::srp::bytes::hex;

const FIRST: DiskIndex = DiskIndex(0);
const DISK: LogicalUnit = LogicalUnit {
    most_blocks: 2048,
    ..LogicalUnit::new(
        &DiskInfo::new(512, 0x2_0000),
        UnitIdentity::numbered(FIRST, 0xff_fe00_0001 << 64 | 0xff_fe00_0002),
    )
};

type Answer = Result<(Need, Vec<u8>), Sense>;

fn cdb_of(digits: &str) -> Cdb {
    let mut cdb = hex(digits);
    cdb.resize(16, 0xee);
    cdb.try_into().unwrap()
}

fn alone(disk: LogicalUnit) -> LogicalUnits {
    let mut units = LogicalUnits::new();
    units.add(FIRST, disk).unwrap();
    units
}

fn ask(units: &LogicalUnits, lun: u64, attentions: &mut Attentions, cdb: &str) -> Answer {
    let mut reply = ReplyData::new();
    let need = units.interpret(units.find(Lun(lun)), &cdb_of(cdb), attentions, &mut reply)?;
    Ok((need, reply.bytes().to_vec()))
}

fn run_on(disk: LogicalUnit, cdb: &str) -> Answer {
    ask(&alone(disk), 0, &mut Attentions::default(), cdb)
}

fn run(cdb: &str) -> Answer {
    run_on(DISK, cdb)
}

fn data(cdb: &str) -> Vec<u8> {
    let (need, data) = run(cdb).unwrap();
    assert_eq!(need, Need::Reply);
    data
}

#[test]
fn the_disk_describes_itself() {
    let inquiry = data("12 00 00 00ff 00");
    assert_eq!(inquiry[..8], hex("00 00 06 12 5b 00 00 02"));
    assert_eq!(&inquiry[8..36], b"BLUEBELLSRP disk        0001");
    assert_eq!((inquiry.len(), data("12 00 00 0024 00").len()), (96, 36));
    let serial = b"000000fffe000001000000fffe000002";
    assert_eq!(
        data("12 01 80 00ff 00"),
        [&hex("00800020"), &serial[..]].concat()
    );
    let names = hex("00830038 01030008 3a8823a61ed898df 02010028");
    assert_eq!(
        data("12 01 83 00ff 00"),
        [&names, &b"BLUEBELL"[..], serial].concat()
    );

    let caching = "08 12 04 0000000000000000000000000000000000";
    let control = "0a 0a 02 10 00 40 0000 ffff 0000";
    let all = std::format!("2b 00 10 08 00020000 00000200 {caching} {control}");
    let long = std::format!("0022 00 10 01 00 0010 0000000000020000 00000000 00000200 {control}");
    for (cdb, expected) in [
        ("00 00 00 00 00 00", ""),
        ("1e 00 00 00 01 00", ""),
        ("12 01 00 00ff 00", "00000006 00 80 83 b0 b1 b2"),
        ("12 01 b0 000c 00", "00b0003c 01000000 00000800"),
        ("12 01 b1 0006 00", "00b1003c 0001"),
        ("12 01 b2 00ff 00", "00b20004 00000000"),
        ("12 00 00 0000 00", ""),
        ("25 00 00000000 0000 00 00", "0001ffff 00000200"),
        (
            "9e 10 0000000000000000 0000000e 00 00",
            "000000000001ffff 00000200 0000",
        ),
        (
            "a0 00 00 000000 00001000 00 00",
            "00000008 00000000 0000000000000000",
        ),
        ("a0 00 01 000000 00001000 00 00", "00000000 00000000"),
        (
            "03 00 0000 fc 00",
            "70 00 00 00000000 0a 00000000 0000 00 000000",
        ),
        ("03 01 0000 fc 00", "72 00 0000 00000000"),
        ("1a 00 3f 00 ff 00", &all),
        ("1a 00 3f 00 04 00", "2b 00 10 08"),
        ("1a 08 08 00 ff 00", &std::format!("17 00 10 00 {caching}")),
        (
            "1a 08 4a 00 ff 00",
            "0f 00 10 00 0a 0a 00000000000000000000",
        ),
        ("5a 10 0a 00 000000 00ff 00", &long),
        (
            "a3 0c 01 2a 0000 00000200 00 00",
            "00 03 000a 2a 1a ffffffff 3f ffff 00",
        ),
        ("a3 0c 03 9e 0010 00000006 00 00", "00 03 0010 9e 10"),
        ("a3 0c 01 42 0000 00000200 00 00", "00 01 0000"),
        (
            "a3 0c 00 00 0000 0000000c 00 00",
            "000000d0 00 00 0000 00 00 0006",
        ),
    ] {
        assert_eq!(data(cdb), hex(expected), "{cdb}");
    }
    assert_eq!(data("a3 0c 80 00 0000 00001000 00 00").len(), 4 + 26 * 20);
}

#[test]
fn a_large_disk_sends_the_initiator_to_the_longer_command() {
    let disk = LogicalUnit {
        blocks: 1 << 40,
        ..DISK
    };
    let data = |cdb| run_on(disk, cdb).unwrap().1;
    assert_eq!(data("25 00 00000000 0000 00 00"), hex("ffffffff 00000200"));
    assert_eq!(data("1a 00 08 00 0c 00")[4..], hex("ffffffff 00000200"));
    assert_eq!(
        data("9e 10 0000000000000000 00000008 00 00"),
        hex("000000ffffffffff")
    );
}

#[test]
fn commands_reach_the_device() {
    let read = |first, count, fua| Some((DiskOperation::Read { first, count, fua }, count * 512));
    let write = |first, count, fua| Some((DiskOperation::Write { first, count, fua }, count * 512));
    let verify = read(3, 4, true).map(|(operation, _)| (operation, 0));
    let flush = Some((DiskOperation::Flush, 0));
    for (cdb, expected) in [
        ("08 01 0203 00 00", read(0x1_0203, 256, false)),
        ("0a 00 0001 02 00", write(1, 2, false)),
        ("28 08 0001ffff 00 0001 00", read(0x1_ffff, 1, true)),
        ("2a 00 00000005 00 0800 00", write(5, 2048, false)),
        ("2a 00 00000005 00 0000 00", None),
        ("a8 10 00000006 00000007 00 00", read(6, 7, false)),
        ("aa 08 00000006 00000007 00 00", write(6, 7, true)),
        ("88 00 0000000000000008 00000009 00 00", read(8, 9, false)),
        ("8a 08 0000000000000008 00000009 00 00", write(8, 9, true)),
        ("2f 00 00000003 00 0004 00", verify),
        ("8f 00 0000000000000003 00000004 00 00", verify),
        ("35 00 00000000 00 0000 00", flush),
        ("91 02 0000000000000000 00020000 00 00", flush),
        ("1b 00 0000 00 00", flush),
        ("1b 00 0000 01 00", None),
        ("1d 04 00 0000 00", flush),
    ] {
        let (need, data) = run(cdb).unwrap();
        let access = match need {
            Need::Disk(access) => Some((access.operation(), access.bytes)),
            Need::Reply => None,
            Need::Steps => panic!("{cdb} is one operation at most"),
        };
        assert_eq!((access, data), (expected, Vec::new()), "{cdb}");
    }
}

#[test]
fn the_rest_get_their_sense() {
    let field = Sense::invalid_field;
    for (cdb, sense) in [
        ("48 00 00000000 00 0018 00", Sense::INVALID_OPCODE),
        ("9e 12 0000000000000000 00000020 00 00", field(1)),
        ("00 00 00 00 00 04", field(5)),
        ("12 00 80 00ff 00", field(2)),
        ("12 01 89 00ff 00", field(2)),
        ("1a 00 1c 00 ff 00", field(2)),
        ("1a 00 0a 05 ff 00", field(3)),
        ("1a 00 c8 00 ff 00", Sense::SAVING_NOT_SUPPORTED),
        ("28 20 00000000 00 0001 00", field(1)),
        ("28 00 00000000 00 0801 00", field(7)),
        ("2f 20 00000000 00 0001 00", field(1)),
        ("1b 00 0000 02 00", field(4)),
        ("1d 20 00 0000 00", field(1)),
        ("a3 0c 01 9e 0000 00000200 00 00", field(2)),
        ("28 00 0001ffff 00 0002 00", Sense::LBA_OUT_OF_RANGE),
        ("35 00 00020000 00 0000 00", Sense::LBA_OUT_OF_RANGE),
        (
            "8a 00 ffffffffffffffff 00000002 00 00",
            Sense::LBA_OUT_OF_RANGE,
        ),
    ] {
        assert_eq!(run(cdb), Err(sense), "{cdb}");
    }
    assert_eq!(
        field(7).fixed(),
        *hex("70 00 05 00000000 0a 00000000 2400 00 c00007")
    );
}

#[test]
fn a_missing_unit_answers_only_what_finds_units() {
    let units = alone(DISK);
    let ask = |cdb| ask(&units, 1 << 48, &mut Attentions::default(), cdb).map(|(_, data)| data);
    assert_eq!(ask("12 00 00 0001 00"), Ok(hex("7f")));
    assert_eq!(ask("a0 00 00 000000 00000004 00 00"), Ok(hex("00000008")));
    assert_eq!(ask("03 01 0000 04 00"), Ok(hex("72 05 2500")));
    assert_eq!(ask("00 00 00 00 00 00"), Err(Sense::LUN_NOT_SUPPORTED));
    assert_eq!(ask("12 01 80 00ff 00"), Err(Sense::LUN_NOT_SUPPORTED));
}

fn at_place(place: u8) -> LogicalUnit {
    let identity = UnitIdentity::numbered(DiskIndex(place), place.into());
    LogicalUnit { identity, ..DISK }
}

#[test]
fn a_full_list_is_reported_and_each_unit_found_at_its_lun_alone() {
    let (mut units, mut luns) = (LogicalUnits::new(), Vec::new());
    for place in 0..32 {
        let mut unit = at_place(place);
        if place % 5 == 0 {
            unit.identity = UnitIdentity::volatile(place.into());
        }
        units.add(DiskIndex(place), unit).unwrap();
        luns.push(unit.identity.lun.0);
    }
    assert_eq!(luns[31], 0x001f_0000_0000_0000);
    for (place, &lun) in (0..).zip(&luns) {
        assert_eq!(units.find(Lun(lun)), DiskIndex(place));
        assert_eq!(units.find(Lun(lun | 1)), DiskIndex::NONE);
    }
    for lun in [0, 5 << 48, 32 << 48, 0x4001 << 48] {
        assert_eq!(units.find(Lun(lun)), DiskIndex::NONE);
    }
    let report = "a0 00 00 000000 00001000 00 00";
    let (_, list) = ask(&units, 0, &mut Attentions::default(), report).unwrap();
    let listed = [256 << 32].iter().chain(&luns);
    assert_eq!(list, Vec::from_iter(listed.flat_map(|it| it.to_be_bytes())));
}

#[test]
fn two_units_never_have_one_name() {
    let mut twin = at_place(1);
    twin.identity.serial_number = DISK.identity.serial_number;
    let error = alone(DISK).add(DiskIndex(1), twin).unwrap_err();
    assert!(std::format!("{error}").contains("the same serial number"));
}

#[test]
fn a_unit_attention_is_reported_once_by_its_own_unit() {
    let (mut units, mut attentions) = (alone(DISK), Attentions::default());
    units.add(DiskIndex(1), at_place(1)).unwrap();
    attentions.note_reset(FIRST);
    assert!(ask(&units, 0, &mut attentions, "12 00 00 0024 00").is_ok());
    let mut ready = |lun| ask(&units, lun, &mut attentions, "00 00 00 00 00 00").err();
    assert_eq!(ready(1 << 48), None);
    assert_eq!(ready(0), Some(Sense::LUN_WAS_RESET));
    assert_eq!(ready(0), None);

    attentions.note_reset(FIRST);
    let sensed = ask(&units, 0, &mut attentions, "03 01 0000 04 00");
    assert_eq!(sensed.unwrap().1, hex("72 06 2903"));
    assert_eq!(attentions, Attentions::default());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 50_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_command_leaves_the_disk(
        cdb in prop::array::uniform16(prop_oneof![4 => Just(0), 1 => 0..17u8, 1 => any::<u8>()]),
        opcode in any::<u8>(),
    ) {
        let mut cdb = cdb;
        cdb[0] = opcode;
        let (attentions, reply) = (&mut Attentions::default(), &mut ReplyData::new());
        if let Ok(Need::Disk(access)) = alone(DISK).interpret(FIRST, &cdb, attentions, reply)
            && let DiskOperation::Read { first, count, .. } | DiskOperation::Write { first, count, .. } =
                access.operation()
        {
            prop_assert!((1..=DISK.most_blocks).contains(&count) && access.bytes <= count * 512);
            prop_assert!(first + u64::from(count) <= DISK.blocks);
        }
    }
}
