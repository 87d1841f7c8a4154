//! `[[ssd]]` and `[nvme]`.

use bluebell_appliance::{Reach, Ssd, block};

use super::*;

const FLASH: &str = r#"[[ssd]]
serial = "S4ew  nX0"
[nvme]
port = 4421
nqn = "nqn.2026-01.com.example:Box"
send_depth = 1024
queue_depth = 64
connections = 12
connections_per_host = 6
io_queues = 4
allow = ["192.0.2.2", "192.0.2.128/25"]
hosts = ["nqn.2026-01.com.example:A", "nqn.2026-01.com.example:a"]
[[ssd]]
serial = "S4ew  nX0"
namespace = 2
"#;
const ONE: &str = "[[ssd]]\nserial = 'A'\n";

fn ssd(serial: &str, namespace: u32) -> Ssd {
    let serial = serial.try_into().unwrap();
    Ssd {
        serial,
        namespace,
        write_back: false,
    }
}

#[test]
fn every_key_sets_its_setting_and_names_keep_their_case() {
    let nqn = |name| format!("nqn.2026-01.com.example:{name}").parse().unwrap();
    let expected = Settings {
        disk: None,
        ssds: [ssd("S4ew  nX0", 1), ssd("S4ew  nX0", 2)].into(),
        nvme: Some(Nvme {
            port: 4421,
            nqn: Some(nqn("Box")),
            send_depth: 1024,
            queue_depth: 64,
            connections: 12,
            connections_per_host: Some(6),
            io_queues: Some(4),
            allow: [subnet([192, 0, 2, 2], 32), subnet([192, 0, 2, 128], 25)].into(),
            hosts: [nqn("A"), nqn("a")].into(),
        }),
        ..Settings::default()
    };
    for text in [
        FLASH.to_owned(),
        FLASH.replace("ssd", "SSD").replace("serial", "Serial"),
        FLASH
            .replace("X0\"", "X0   \"")
            .replace("\"S4", "\"\u{a0}S4"),
        FLASH.replace("\"nqn", "\" nqn").replace(":A\"", ":A\\n\""),
        format!("\u{feff}{}", FLASH.replace('\n', "\r\n")),
    ] {
        let config = parse(&text);
        assert_eq!(config.settings, expected, "{text}");
        let mut keys = KEYS.iter().filter(|(key, _)| key.starts_with("nvme."));
        assert!(keys.all(|(key, _)| config.lines.contains_key(*key)));
    }
    assert_eq!(block::decode(&block::encode(&expected)), Ok(expected));
}

#[test]
fn one_ssd_may_be_written_in_any_of_tomls_ways() {
    for text in [ONE, "[ssd]\nserial = 'A'", "ssd = [{ serial = 'A' }]"] {
        let settings = parse(&format!("nvme.allow = '192.0.2.2'\n{text}")).settings;
        assert_eq!(settings.ssds, [ssd("A", 1)], "{text}");
    }
}

#[test]
fn a_protocol_serves_ssds_only_to_its_own_list() {
    use Reach::*;
    let (srp, nvme) = ("srp.allow = '192.0.2.2'\n", "nvme.allow = '192.0.2.2'\n");
    let hosts = "nvme.hosts = 'nqn.2026-01.com.example:a'\n";
    for (text, has_ram_disk, reach) in [
        (String::new(), true, [RamDisk, Nothing]),
        ("[nvme]".into(), true, [RamDisk, RamDisk]),
        (format!("{srp}{ONE}"), false, [Everything, Nothing]),
        (format!("{srp}{ONE}[nvme]"), false, [Everything, Nothing]),
        (format!("{nvme}{ONE}"), false, [Nothing, Everything]),
        (format!("{hosts}{ONE}[disk]"), true, [RamDisk, Everything]),
        (
            format!("{srp}{ONE}[nvme]\n[DISK]"),
            true,
            [Everything, RamDisk],
        ),
        (
            format!("{srp}{nvme}disk.size = 512\n{ONE}"),
            true,
            [Everything; 2],
        ),
    ] {
        let settings = parse(&text).settings;
        assert_eq!(settings.disk.is_some(), has_ram_disk, "{text}");
        assert_eq!(
            [settings.srp_reach(), settings.nvme_reach()],
            reach,
            "{text}"
        );
    }
}

#[test]
fn a_mistake_is_reported_with_its_line_and_cause() {
    let too_many = String::from_iter((0..32).map(|n| format!("[[ssd]]\nserial = 'S{n}'\n")));
    let long_nqn = format!("nvme.nqn = 'nqn.2026-01.com.example:{}'", "x".repeat(200));
    for (text, line, cause) in [
        (ONE, 1, "nobody could reach A"),
        (ONE, 1, "Add an [nvme] section with allow"),
        (&format!("[nvme]\n[disk]\n{ONE}"), 3, "Add to [nvme] allow"),
        (&format!("{ONE}{ONE}"), 3, "1 of A is given twice"),
        (
            &format!("{ONE}{ONE}namespace = 2\nwrite_back = true"),
            3,
            "the same in every section of A",
        ),
        (
            &format!("{ONE}write_back = 1"),
            3,
            "ssd.write_back: expected true or false",
        ),
        (&too_many, 63, "31 SSDs are the most"),
        (
            &format!("{ONE}[[ssd]]\nnamespace = 2"),
            3,
            "needs the drive's serial",
        ),
        (
            &format!("{ONE}SERIAL = 'B'"),
            3,
            "ssd.serial is given twice",
        ),
        (&format!("{ONE}nsid = 1"), 3, "takes serial, namespace"),
        (&format!("{ONE}namespace = 0"), 3, "from 1 to 4294967294"),
        (&format!("{ONE}memory = '1G'"), 3, "at the top of the file"),
        ("[[ssd]]\nserial = ' '", 2, "1 to 20 ASCII"),
        ("[[ssd]]\nserial = 1234", 2, "in quotes"),
        ("[[ssd]]\nserial = 'é'", 2, "ASCII"),
        ("[[ssd]]\nserial = '123456789012345678901'", 2, "1 to 20"),
        ("ssd = ['A']", 1, "write [[ssd]]"),
        (
            "[[ssds]]",
            1,
            "there are [board], [network], [disk], [[ssd]]",
        ),
        ("[disk]\nserial = 'A'", 2, "belongs in an [[ssd]] section"),
        ("[[nvme]]", 1, "write [nvme]"),
        ("nvme.nqn = 'box'", 1, "expected an NQN"),
        (&long_nqn, 1, "223 bytes"),
        (
            "nvme.nqn = 'nqn.2014-08.org.nvmexpress.discovery'",
            1,
            "discovery",
        ),
        ("nvme.hosts = ['192.0.2.2']", 1, "expected an NQN"),
        ("nvme.hosts = []", 1, "nobody"),
        ("nvme.allow = []", 1, "nobody"),
        ("nvme.hosts = 'nqn.a, nqn.b'", 1, "no space, comma"),
        (
            "[nvme]\nconnections = 4\nio_queues = 4",
            3,
            "may hold 4 of 4",
        ),
        (
            "[nvme]\nconnections = 4\nallow = '0.0.0.0/0'",
            2,
            "may hold 1 of 4",
        ),
        ("nvme.connections = 1", 1, "from 2 to 256"),
        ("[nvme]\nport = 5555", 2, "SRP and NVMe cannot both"),
        (
            "[nvme]\n[rping]\nport = 4420",
            3,
            "NVMe and rping cannot both",
        ),
    ] {
        let message = Config::parse("a.toml", text).expect_err(text).0;
        let place = format!("a.toml, line {line}: ");
        assert!(
            message.starts_with(&place) && message.contains(cause),
            "{text}: {message}"
        );
    }
}

#[test]
fn the_lab_fills_in_only_what_the_file_leaves_out() {
    let lab = |text: &str, count| {
        let guest = |_: &Network| Ok(vec![[192, 0, 2, 2].into()]);
        let config = Config::parse_with_ssds("a.toml", text, LabSsds { count, guest });
        config.map(|config| config.settings).map_err(|it| it.0)
    };
    assert_eq!(lab("", 0), Ok(Settings::default()));
    let both = "[[ssd]]\nserial = 'SSD0'\n[[ssd]]\nserial = 'SSD1'\n";
    let (srp, nvme) = ("srp.allow = '192.0.2.9'\n", "nvme.allow = '192.0.2.2'\n");
    let other = "nvme.allow = '192.0.2.9'\n";
    let guest = "srp.allow = '192.0.2.2'\n";
    for (text, means) in [
        ("", format!("{guest}{nvme}{both}")),
        ("[disk]", format!("{guest}{nvme}{both}[disk]")),
        (srp, format!("{srp}{nvme}{both}")),
        (other, format!("{other}{both}")),
        (ONE, format!("{nvme}{ONE}")),
        (&format!("{srp}{ONE}"), format!("{srp}{ONE}")),
    ] {
        assert_eq!(lab(text, 2), Ok(parse(&means).settings), "{text}");
    }
    assert!(lab("[nvme]", 1).unwrap_err().contains("nobody could reach"));
    assert!(lab("", 32).unwrap_err().contains("31 are the most"));
}

#[test]
fn the_summary_names_the_ssds_the_nqn_and_who_may_connect() {
    let default_nqn = bluebell::nvmf::default_nqn("192.0.2.1:4420".parse().unwrap()).to_string();
    let by_name = format!("nvme.hosts = 'nqn.a'\n{ONE}write_back = true\n[disk]");
    for (text, expected) in [
        (
            FLASH,
            &[
                "with NVMe on port 4421\n",
                "SSD 2          S4ew  nX0, its namespace 2\n",
                "SRP            off",
                "nqn.2026-01.com.example:Box\n",
                "com.example:a, from 192.0.2.2/32, 192.0.2.128/25\n",
                "6 of 12",
            ][..],
        ),
        (
            &by_name,
            &[
                &default_nqn,
                "A, its namespace 1, write-back",
                "SRP            serves the RAM disk, and no SSD",
                "NVMe           serves each SSD and the RAM disk",
                "nqn.a, from any address",
            ],
        ),
    ] {
        let mut summary = Vec::new();
        parse(text).summarise(&mut summary).unwrap();
        let summary = String::from_utf8(summary).unwrap();
        for words in expected {
            assert!(summary.contains(words), "{words:?} is not in {summary}");
        }
    }
}

#[test]
fn the_budget_counts_what_runs_and_an_idle_nvme_section_is_warned_of() {
    let profile = Profile::load("connectx5").unwrap();
    let [least, _] = parse(FLASH).budgets(&profile).unwrap();
    assert_eq!((least.disk, least.srp), (0, 0));
    let refusal = memory(&format!("memory = '1 MiB'\n{FLASH}"), "connectx5").unwrap_err();
    assert!(refusal.contains("the SSDs' queues") && refusal.contains("12 NVMe connections"));
    assert!(!refusal.contains("SRP"), "{refusal}");

    let idle = parse(&format!("srp.allow = '192.0.2.2'\n{ONE}[nvme]"));
    let warning = &idle.warnings(&profile).unwrap()[0];
    assert!(warning.contains("line 4: nvme: it stays off"), "{warning}");
}

#[test]
fn the_example_shows_the_defaults_and_works_with_every_line_in_force() {
    let example = include_str!("../../../../../appliance.toml");
    assert_eq!(parse(example).settings, Settings::default());
    let is_setting = |line: &&str| line.starts_with('[') || line.contains(" = ");
    let lines = example.lines().map(|line| line.trim_start_matches("# "));
    let settings = parse(&Vec::from_iter(lines.filter(is_setting)).join("\n")).settings;
    assert_eq!((settings.ssds.len(), settings.ssd_targets()), (1, 2));
    assert_eq!(settings.disk, Some(Disk::default()));
}
