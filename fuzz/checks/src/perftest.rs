//! The messages that `bluebell perf` reads from its peer.

use std::net::Ipv4Addr;
use std::time::Duration;

use bluebell_perf::perftest::VERSION;
use bluebell_perf::perftest::wire::{self, Destination, Hello, Report};
use bluebell_perf::{Amount, Failure, Measurement, Operation, Path, Test};

use crate::Seen;
use crate::input::Input;

/// A sound message reads as what it was made from. A damaged one is read as something that makes
/// sense, or refused in words that are safe to print.
pub fn check(bytes: &[u8]) -> Seen {
    let input = &mut Input(bytes);
    let parsers = [version, page_size, destination, report, hello, farewell];
    let outcome = input.pick(&parsers)(input);
    if let Err(failure) = &outcome {
        assert_printable(&failure.to_string());
    }
    Seen::from([outcome.unwrap_or("a message was refused")])
}

type Outcome = Result<&'static str, Failure>;

fn assert_printable(text: &str) {
    assert!(text.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
}

/// The message with some bytes changed, and whether none were. Its length is checked before it is parsed.
fn damaged<const N: usize>(input: &mut Input, sound: [u8; N]) -> ([u8; N], bool) {
    let mut message = sound.to_vec();
    input.damage(&mut message, N, N);
    message.resize(N, 0);
    let message = message.try_into().unwrap();
    (message, message == sound)
}

fn word(input: &mut Input) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|_| input.byte()))
}

fn test(input: &mut Input) -> Test {
    let count = word(input);
    Test {
        operation: input.pick(&[Operation::Write, Operation::Read, Operation::Send]),
        size: word(input),
        depth: 1,
        pairs: word(input),
        batch: 1,
        amount: input.pick(&[Amount::Iterations(count), Amount::Seconds(count)]),
    }
}

fn version(input: &mut Input) -> Outcome {
    let (message, _) = damaged(input, wire::version(VERSION));
    let checked = wire::check_version(&message);
    assert_eq!(checked.is_ok(), message.starts_with(b"6.24\0"));
    checked.map(|()| "a version was read")
}

fn page_size(input: &mut Input) -> Outcome {
    let sound = input.pick(&[4096u32, 16384, 65536]);
    let (message, is_sound) = damaged(input, sound.to_be_bytes());
    let page = wire::page_size(message);
    assert!(!is_sound || page == Ok(sound as usize));
    // The peer must not choose how much memory we expose.
    assert!(page? <= 65536);
    Ok("a page size was read")
}

fn destination(input: &mut Input) -> Outcome {
    let message = std::array::from_fn(|_| input.byte());
    let mut understood = message;
    for unused in [0..4, 20..24, 48..56] {
        understood[unused].fill(0);
    }
    assert_eq!(Destination::parse(&message).emit(), understood);
    Ok("a destination was read")
}

fn report(input: &mut Input) -> Outcome {
    let sound = Measurement {
        test: test(input),
        path: Path::Perftest(Ipv4Addr::UNSPECIFIED),
        messages: u64::from(word(input)) + 1,
        elapsed: Duration::from_nanos(u64::from(word(input)) + 1),
        latency: None,
    };
    let figures = Report::emit(&sound).map(|figure| damaged(input, figure));
    let report = Report::parse(figures.map(|(figure, _)| figure));
    if [0, 1, 4].iter().all(|&used| figures[used].1) {
        let Report {
            size,
            messages,
            elapsed,
        } = report.clone().unwrap();
        assert_eq!(size, u64::from(sound.test.size));
        assert_eq!((messages, elapsed), (sound.messages, sound.elapsed));
    }
    let Report {
        messages, elapsed, ..
    } = report?;
    let shown = Measurement {
        messages,
        elapsed,
        ..sound
    };
    assert!(shown.messages_per_second() > 0.0 && shown.bytes_per_second().is_finite());
    Ok("a report was read")
}

fn hello(input: &mut Input) -> Outcome {
    let ours = Hello::of(&test(input));
    let mut message = ours.emit();
    let is_sound = input.damage(&mut message, usize::MAX, 196);
    let theirs = Hello::parse(&message);
    assert!(!is_sound || theirs == Ok(Some(ours)));
    let Some(theirs) = theirs? else {
        assert!(!message.starts_with(b"bluebell"));
        return Ok("the peer was no Bluebell");
    };
    let compared = ours.compare(theirs);
    assert_eq!(compared.is_ok(), ours == theirs);
    compared.map(|()| "a hello was read")
}

fn farewell(input: &mut Input) -> Outcome {
    let reason = "it was interrupted. ".repeat(input.below(20));
    let (message, is_sound) = damaged(input, wire::farewell(&reason));
    let read = wire::parse_farewell(&message);
    let kept = &reason[..reason.len().min(wire::MOST_BYTES - "bluebell".len())];
    assert!(!is_sound || read.as_deref() == Some(kept));
    // No message of perftest's can be taken for one.
    assert_eq!(wire::parse_farewell(&message[..Destination::BYTES]), None);
    assert_printable(&read.unwrap_or_default());
    Ok("a farewell was read")
}
