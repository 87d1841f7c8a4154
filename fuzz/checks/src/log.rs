//! The tool's decoder of a firmware's log, which shares its serial port with plain text.

use std::sync::LazyLock;

use bluebell_tool::log::serial::{Decoder, Line, datagram};
use defmt_decoder::Table;
use serde_json::{Map, json};

use crate::Seen;
use crate::input::Input;

const LINE_END: &str = "\r\n";
/// A frame starts with its string's index, less any zero byte, and then its time.
const INDICES: [u16; 4] = [b'\r' as u16, b'A' as u16, 0x0a0d, 0x0101];
const WORDS: [&str; 5] = [LINE_END, "\n", " ", "HTTP/1.1 200 OK", "\u{e9}\0"];
const PLAIN_LINES: [&str; 3] = ["BdsDxe: loading Boot0001", "Press ESC to skip", "UEFI 2.70"];

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let entry = |tag, string| json!({"string": {"tag": tag, "string": string}, "raw_symbol": ""});
    let entries = INDICES.map(|index| (index.to_string(), entry("Info", "{=str}")));
    let table = json!({
        "timestamp": entry("Timestamp", "{=u64:us}"),
        "entries": Map::from_iter(entries),
        "bitflags": {},
        "encoding": "Rzcobs",
    });
    serde_json::from_value(table).expect("defmt's form of a table")
});

/// Every sound frame and line comes out in order, however the bytes arrive, and no damage panics.
pub fn check(input: &[u8]) -> Seen {
    let (mut input, mut seen) = (Input(input), Seen::new());
    let mut decoder = Decoder::new(&TABLE);
    decoder.feed(&[0]);
    while !input.is_empty() {
        let piece = 1 + input.below(64);
        let mut feed = |bytes: &[u8]| {
            Vec::from_iter(bytes.chunks(piece).flat_map(|bytes| decoder.feed(bytes)))
        };
        seen.insert(match input.one_in(4) {
            true => reads_plain_text(&mut input, &mut feed),
            false => reads_a_frame(&mut input, &mut feed),
        });
    }
    seen
}

/// A restart: UEFI writes some lines, and the firmware then starts its log with a zero.
fn reads_plain_text(input: &mut Input, feed: &mut impl FnMut(&[u8]) -> Vec<Line>) -> &'static str {
    for _ in 0..=input.below(4) {
        let text = input.pick(&PLAIN_LINES);
        let lines = feed(format!("{text}{LINE_END}").as_bytes());
        assert_eq!(lines, [Line::Console(text.into())]);
    }
    assert_eq!(feed(&[0]), []);
    "plain text was read"
}

fn reads_a_frame(input: &mut Input, feed: &mut impl FnMut(&[u8]) -> Vec<Line>) -> &'static str {
    let index = input.pick(&INDICES);
    let time = [(); 8].map(|()| {
        let any = input.byte();
        input.pick(&[0, 0, b'\r', b'\n', b'A', any])
    });
    let message = String::from_iter((0..input.below(6)).map(|_| input.pick(&WORDS)));
    let len = (message.len() as u32).to_le_bytes();
    let fields = [&index.to_le_bytes()[..], &time, &len, message.as_bytes()];
    let mut frame = rzcobs::encode(&fields.concat());
    let is_sound = input.damage(&mut frame, usize::MAX, 256);
    frame.push(0);

    let (by_serial, by_udp) = (feed(&frame), datagram(&TABLE, &frame));
    if !is_sound {
        return "a frame was damaged";
    }
    assert!(
        matches!(&by_udp[..], [Line::Log { message: read, .. }] if *read == message),
        "{by_udp:?} for {message:?}"
    );
    // A line of the message may have been shown before its frame ended.
    let rest = (by_serial.iter()).skip_while(|line| matches!(line, Line::Console(_)));
    assert!(rest.eq(&by_udp), "{by_serial:?} for {message:?}");
    match (frame.windows(2)).position(|pair| pair == LINE_END.as_bytes()) {
        None => "a frame was read",
        Some(0) => "a frame that starts with a line's end was read",
        Some(_) => "a frame with a line's end inside was read",
    }
}
