use std::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::target::policy::Denial;
use crate::target::protocol::HostMemory;
use crate::target::srp::bytes::hex;
use crate::target::srp::scsi::{Lun, Sense};
use crate::{Remote, RemoteKey};

const TAG: Tag = Tag(0x0102_0304_0506_0708);
const READ: &str = "28 00 00000010 00 0008 00 000000000000";

/// What Linux asks for.
fn login() -> [u8; 56] {
    let text = "0102030405060708 0006 80 00 00002044 0000000000000000 000000fffe000002
                000000fffe000001 000000fffe000003 0044 000000000000";
    hex(text).try_into().unwrap()
}

/// `formats` is bytes 5 to 7, and `rest` follows the CDB.
fn command(formats: &str, additional: u8, rest: &str) -> Vec<u8> {
    hex(&std::format!(
        "02 00 000000 {formats} 0102030405060708 00000000 0000000000000000 00 00 00
         {additional:02x} {READ} {rest}"
    ))
}

/// What it is, and the command if it is one. That never depends on what its buffer held before.
fn parse(iu: &[u8], immediate_offset: Option<u16>) -> Parsed {
    let [first, second] = [0, 0xff].map(|stale| {
        let buffer = [iu, &[stale; Iu::HEAD_BYTES]].concat();
        parse_in(&buffer, iu.len(), immediate_offset)
    });
    assert_eq!(first, second);
    first
}

type Parsed = Result<(Iu, Option<SrpCommand>), Logout>;

fn parse_in(buffer: &[u8], len: usize, immediate_offset: Option<u16>) -> Parsed {
    let head = buffer.first_chunk().unwrap();
    let kind = Iu::parse(head, len)?;
    let command = || SrpCommand::parse(head, len, immediate_offset);
    Ok((
        kind,
        matches!(kind, Iu::Command(..)).then(command).transpose()?,
    ))
}

fn buffer(iu: &[u8]) -> (DataDirection, u32, Placement) {
    let Ok((Iu::Command(TAG, Lun(0)), Some(command))) = parse(iu, Some(68)) else {
        panic!("{:?}", parse(iu, Some(68)))
    };
    assert_eq!(command.cdb[..], hex(READ));
    let buffer = command.buffer;
    (buffer.direction, buffer.len, buffer.placement)
}

#[test]
fn a_login_and_its_answers() {
    let parsed = Login::parse(&login()).unwrap();
    let port = |extension, guid| PortId { extension, guid };
    let expected = Login {
        tag: TAG,
        initiator: port(0, 0xff_fe00_0002),
        target: port(0xff_fe00_0001, 0xff_fe00_0003),
        is_multi_channel: false,
        immediate_offset: Some(68),
    };
    assert_eq!(parsed, expected);
    let mut accepted = hex("c0 000000 00000041 0102030405060708 00002080 00000040 0006 81");
    accepted.resize(52, 0);
    assert_eq!(parsed.acceptance(65, OlderChannels::Terminated), *accepted);
    assert_eq!(
        LoginRefusal::Denied(Denial::ConnectionLimit).answer_to(&login()),
        *hex("c2 000000 00010006 0102030405060708 0000000000000000 0006 000000000000")
    );
}

#[test]
fn a_bad_login_names_its_fault() {
    for (at, byte, refusal) in [
        (11, 0x02, LoginRefusal::Malformed),
        (10, 0x02, LoginRefusal::Malformed),
        (14, 0x21, LoginRefusal::IuTooLarge),
        (9, 0x0e, LoginRefusal::UnsupportedFormat),
    ] {
        let mut request = login();
        request[at] = byte;
        assert_eq!(Login::parse(&request), Err(refusal));
    }
    assert_eq!(Login::parse(&[0; 56]), Err(LoginRefusal::Malformed));
}

#[test]
fn each_form_of_data_is_found() {
    use DataDirection::{In, Out};
    let listed = |at, count, address, len| Placement::Listed {
        at,
        count,
        rest: HostMemory {
            at: Remote {
                address,
                key: RemoteKey(if address == 0 { 0 } else { 7 }),
            },
            len,
        },
    };
    let one = "1122334455667788 00000009 00001000";
    assert_eq!(
        buffer(&command("00 00 00", 0, "")),
        (In, 0, listed(48, 0, 0, 0))
    );
    assert_eq!(
        buffer(&command("01 00 00", 0, one)),
        (In, 4096, listed(48, 1, 0, 0))
    );
    assert_eq!(
        buffer(&command("10 00 00", 4, &std::format!("00000000 {one}"))),
        (Out, 4096, listed(52, 1, 0, 0))
    );
    let table = std::format!("0000000000005000 00000007 00000050 00005000 {one} {one}");
    assert_eq!(
        buffer(&command("02 00 02", 0, &table)),
        (In, 0x5000, listed(68, 2, 0x5020, 0x30))
    );
    assert_eq!(
        buffer(&command("20 00 02", 0, &table)),
        (Out, 0x5000, listed(68, 0, 0x5000, 0x50))
    );
    let mut immediate = command("30 00 00", 0, "00000200");
    immediate.resize(68 + 512, 0);
    assert_eq!(buffer(&immediate), (Out, 512, Placement::Immediate(68)));

    assert_eq!(parse(&immediate, None), Err(Logout::UnsupportedOutFormat));
    assert_eq!(parse(&immediate, Some(51)), Err(Logout::InvalidLength));
    assert_eq!(parse(&immediate, Some(69)), Err(Logout::InvalidLength));
    for (iu, reason) in [
        (command("03 00 00", 0, one), Logout::UnsupportedInFormat),
        (command("40 00 00", 0, one), Logout::UnsupportedOutFormat),
        (command("01 00 00", 4, one), Logout::InvalidLength),
        (command("02 00 03", 0, &table), Logout::InvalidLength),
        (command("02 00 00", 0, one), Logout::InvalidLength),
        (hex("02 00"), Logout::InvalidLength),
        (hex(""), Logout::InvalidLength),
        (hex("41"), Logout::UnexpectedResponse),
        (hex("c1"), Logout::InvalidType),
    ] {
        assert_eq!(parse(&iu, Some(68)), Err(reason), "{iu:02x?}");
    }
}

#[test]
fn task_management_and_logout() {
    let iu = hex(
        "01 00 000000000000 0102030405060708 00000000 0001000000000000 0000 01 00
         00000000000000aa 0000000000000000",
    );
    let management = TaskManagement {
        lun: Lun(1 << 48),
        function: Some(ManagementFunction::AbortTask(Tag(0xaa))),
    };
    assert_eq!(
        parse(&iu, None),
        Ok((Iu::Management(TAG, management), None))
    );
    let logout = hex("03 00000000000000 0102030405060708");
    assert_eq!(parse(&logout, None), Ok((Iu::Logout, None)));
    assert_eq!(
        Logout::NewLogin.emit(),
        *hex("80 00 0000 00000004 0000000000000000")
    );
}

#[test]
fn responses() {
    use DataDirection::{In, Out};
    let check = |status, offered, wanted, rest: &str| {
        let response = Response {
            tag: TAG,
            credits: 2,
            status,
            residual: Residual { offered, wanted },
        };
        let mut iu = [0xff; 64];
        let len = response.emit(|at, bytes| iu[at..][..bytes.len()].copy_from_slice(bytes));
        let expected = std::format!("c1 00 0000 00000002 0102030405060708 0000 {rest}");
        assert_eq!(iu[..len], hex(&expected));
    };
    let good = |offered, wanted, rest: &str| {
        let rest = std::format!("{rest} 00000000 00000000");
        check(ResponseStatus::Good, offered, wanted, &rest);
    };
    good((In, 8), (In, 8), "00 00 00000000 00000000");
    good((In, 9), (In, 8), "20 00 00000000 00000001");
    good((In, 6), (In, 8), "10 00 00000000 00000002");
    good((Out, 9), (Out, 8), "08 00 00000001 00000000");
    good((In, 3), (Out, 8), "24 00 00000008 00000003");
    check(
        ResponseStatus::CheckCondition(Sense::LUN_WAS_RESET),
        (In, 512),
        (In, 0),
        "22 02 00000000 00000200 00000012 00000000 70 00 06 00000000 0a 00000000 2903 00 000000",
    );
    check(
        ResponseStatus::Managed(ManagementCode::NotSupported),
        (In, 0),
        (In, 0),
        "01 00 00000000 00000000 00000000 00000004 00000004",
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_iu_names_bytes_outside_itself(
        mut iu in prop::collection::vec(prop_oneof![Just(0), 0..4u8, any::<u8>()], 0..400),
        formats in prop::sample::select(&[0x01, 0x02, 0x10, 0x20, 0x30, 0x21, 0xff][..]),
        offset in prop::option::of(0..400u16),
    ) {
        let _ = parse(&iu, offset);
        let _ = iu.first_chunk().map(Login::parse);
        if let [opcode, _, _, _, _, format, ..] = &mut iu[..] {
            (*opcode, *format) = (2, formats);
        }
        if let Ok((_, Some(SrpCommand { buffer, .. }))) = parse(&iu, offset) {
            let end = match buffer.placement {
                Placement::Immediate(at) => usize::from(at) + buffer.len as usize,
                Placement::Listed { at, count, .. } => usize::from(at) + 16 * usize::from(count),
            };
            prop_assert!(end <= iu.len());
        }
    }
}
