//! The reader of `bluebell check`'s report, on the sparse form in which that gives a command's bytes.

use bluebell_check::Report;
use bluebell_check::report::Entry;

use crate::Seen;
use crate::input::Input;

const STORED: &str = include_str!("../../../hw/app/check/tests/check/format-1.jsonl");

/// A sound record gives its bytes, one with a stretch past its end is refused, and no damage panics.
pub fn check(input: &[u8]) -> Seen {
    let mut input = Input(input);
    let (mut bytes, mut stretches) = (Vec::new(), String::new());
    for _ in 0..input.below(6) {
        bytes.resize(bytes.len() + input.below(40), 0);
        let offset = bytes.len();
        stretches += &format!(r#","{offset:#x}":{}"#, stretch(&mut input, &mut bytes));
    }
    let is_too_short = !bytes.is_empty() && input.one_in(6);
    let len = bytes.len() - usize::from(is_too_short);
    let mut record = format!(r#"{{"us":1,"health":{{"len":{len}{stretches}}}}}"#).into_bytes();
    let is_whole = input.damage(&mut record, usize::MAX, 4096);

    let header = STORED.split_inclusive('\n').next().expect("it has lines");
    let report = Report::parse(&[header.as_bytes(), &record].concat());
    Seen::from([match (report, is_whole) {
        (Ok(report), true) => {
            let entries = Vec::from_iter(report.entries());
            assert!(matches!(entries[..], [Entry::Health(read)] if read[..] == bytes));
            "a sound record was read"
        }
        (Err(error), true) => {
            assert!(is_too_short, "{error}");
            "a stretch past the end was refused"
        }
        (Ok(_), false) => "a damaged record was read or left out",
        (Err(_), false) => "a damaged record was refused",
    }])
}

/// Adds some bytes, and returns how a report gives them.
fn stretch(input: &mut Input, bytes: &mut Vec<u8>) -> String {
    let count = 1 + input.below(12);
    if input.one_in(2) {
        let added = Vec::from_iter((0..count).map(|_| input.byte()));
        bytes.extend(&added);
        let digits = String::from_iter(added.iter().map(|byte| format!("{byte:02x}")));
        return format!(r#""{digits}""#);
    }
    let first = u64::from_be_bytes([input.byte(); 8]);
    let step = input.pick(&[4096, -4096, 1, i64::MIN, i64::MAX]);
    let address = |nth| first.wrapping_add_signed(step.wrapping_mul(nth as i64));
    bytes.extend((0..count).flat_map(|nth| address(nth).to_be_bytes()));
    format!(r#"{{"first":"{first:#x}","step":{step},"count":{count}}}"#)
}
