//! Writing a report to a file, and reading one as people send it.

use std::fs;
use std::io::Write;

use bluebell_check::Report;
use bluebell_check::replay::Reproduced;
use bluebell_check::report::ReportFile;

/// From the model, as the first release wrote it.
const SAMPLE: &str = include_str!("format-1.jsonl");

fn error_of(text: impl AsRef<[u8]>) -> String {
    Report::parse(text.as_ref()).unwrap_err().to_string()
}

#[test]
fn a_report_of_format_1_replays() {
    let replayed = Report::parse(SAMPLE.as_bytes()).unwrap().replay().unwrap();
    assert!(matches!(replayed, Reproduced::Failure(cause) if cause.contains("refused INIT_HCA")));
}

#[test]
fn a_report_reads_the_same_however_it_was_saved() {
    let pretty = |line: &str| format!("{:#}\n", line.parse::<serde_json::Value>().unwrap());
    for saved in [
        format!("\u{feff}{SAMPLE}"),
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace('\n', " \n\n"),
        SAMPLE.trim_end().to_owned(),
        SAMPLE.lines().map(pretty).collect(),
        format!("{SAMPLE}\0\0\0\0"),
    ] {
        assert_eq!(
            Report::parse(saved.as_bytes()).unwrap(),
            Report::parse(SAMPLE.as_bytes()).unwrap()
        );
    }
}

#[test]
fn a_report_that_is_cut_at_any_byte_keeps_its_whole_lines() {
    let whole = Report::parse(SAMPLE.as_bytes()).unwrap();
    for end in SAMPLE.find('\n').unwrap()..SAMPLE.len() {
        let report = Report::parse(&SAMPLE.as_bytes()[..end]).unwrap();
        let lines = SAMPLE[..=end].matches('\n').count();
        assert_eq!(report.records, whole.records[..lines - 1], "{end}");
    }
}

#[test]
fn a_bad_file_is_refused_with_the_cause() {
    let header = SAMPLE.lines().next().unwrap();
    let utf_16 = Vec::from_iter(SAMPLE.encode_utf16().flat_map(u16::to_le_bytes));
    for text in [
        &b""[..],
        b"Bring-up",
        &utf_16,
        &SAMPLE.as_bytes()[header.len()..],
    ] {
        assert!(error_of(text).starts_with("this is not a report"));
    }
    assert!(
        error_of(r#"{"bluebell_report":2}"#).contains("format 2, and this release reads format 1")
    );
    assert!(error_of(header.replace(r#""rc""#, r#""xrc""#)).contains("not one of rc, uc, ud"));

    for (line, cause) in [
        (r#"{"us":1,"mapped":"4096"}"#, "hexadecimal number"),
        (r#"{"us":1,"reply":{"status":"0x100"}}"#, "of 8 bits"),
        (
            r#"{"us":1,"event":{"len":2,"0x0":"112233"}}"#,
            "past the end",
        ),
        (r#"{"us":1,"event":{"len":8,"0x9":"11"}}"#, "past the end"),
        (
            r#"{"us":1,"event":{"len":8,"0x0":"1x"}}"#,
            "Invalid character",
        ),
        (
            r#"{"us":1,"event":{"len":8,"0x0":{"first":"0x0","step":1,"count":2}}}"#,
            "past the end",
        ),
        (r#"{"us":1,"event":{"len":99999999999}}"#, "no command has"),
        (r#"{"us":1,"weather":"fine"}"#, "Entry"),
    ] {
        let error = error_of(format!("{header}\n{line}\n{{\"us\":2,\"log\":\"\"}}\n"));
        assert!(error.contains(cause) && error.contains("line 2"), "{error}");
    }
    let large = r#"{"us":1,"event":{"len":100000000}}"#.repeat(6);
    assert!(error_of(format!("{header}{large}")).contains("more than 512 MiB"));
}

#[test]
fn a_damaged_report_is_refused_or_replayed_without_a_panic() {
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(1), [0; 3]);
    for _ in 0..300 {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.choice(*b"0123456789f").unwrap();
        }
        outcomes[match Report::parse(&bytes).map(|report| report.replay()) {
            Err(_) => 0,
            Ok(Err(divergence)) => {
                assert!(!divergence.to_string().contains("panicked"), "{divergence}");
                1
            }
            Ok(Ok(_)) => 2,
        }] += 1;
    }
    assert!(!outcomes.contains(&0), "{outcomes:?}");
}

#[test]
fn a_file_is_left_as_it_was_until_the_first_write() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new] = ["old", "new"].map(|name| folder.path().join(name));
    fs::write(&old, "an earlier report").unwrap();
    for path in [&old, &new] {
        drop(ReportFile::open(path).unwrap());
    }
    assert_eq!(fs::read_to_string(&old).unwrap(), "an earlier report");
    assert!(!new.exists());

    for path in [&old, &new] {
        let mut file = ReportFile::open(path).unwrap();
        for part in ["one", "two"] {
            file.write_all(part.as_bytes())
                .and_then(|()| file.flush())
                .unwrap();
        }
        drop(file);
        assert_eq!(fs::read_to_string(path).unwrap(), "onetwo");
    }
}

#[test]
fn a_path_that_cannot_be_written_is_refused_and_a_device_is_not() {
    let folder = tempfile::tempdir().unwrap();
    assert!(ReportFile::open(folder.path()).is_err());
    assert!(ReportFile::open(folder.path().join("absent/report")).is_err());
    let mut device = ReportFile::open("/dev/null").unwrap();
    device
        .write_all(b"line")
        .and_then(|()| device.flush())
        .unwrap();
}
