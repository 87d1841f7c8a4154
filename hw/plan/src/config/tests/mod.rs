use std::fs;
use std::net::Ipv4Addr;

use bluebell::net::Subnet;
use bluebell::{FlowControl, RoceVersion};
use bluebell_appliance::{Disk, Ipv4, Network, Rping, Srp, Static};
use bluebell_handoff::Console;
use bluebell_model::Profile;

use super::*;

mod addresses;
mod cores;
mod ssds;

const EVERYTHING: &str = r#"format = 1
memory = "1.5 GiB"
cores = 3
[board]
card = "0001:af:00.1"
console = "io:0x2f8"
[network]
address = "198.51.100.7/25"
gateway = "198.51.100.1"
card_port = 2
vlan = 291
priority = 3
traffic_class = 0x68
mtu = 9000
flow_control = [3, 5]
roce_version = "v1"
[disk]
size = "1GiB"
block_size = "4k"
[srp]
port = 4420
id_ext = "0002:c903:00ab:cdef"
ioc_guid = 0xfedcba9876543210
send_depth = 16_384
send_sge = 16
queue_depth = 128
connections = 3
connections_per_host = 2
allow = ["198.51.100.9", "203.0.113.0/24"]
[rping]
serve = false
port = 7000
messages = 8
connect = "203.0.113.4"
count = 5
size = 65535
[log]
host = "203.0.113.5:514"
"#;

fn parse(text: &str) -> Config {
    Config::parse("a.toml", text).unwrap()
}

fn summary(text: &str) -> String {
    let mut summary = Vec::new();
    parse(text).summarise(&mut summary).unwrap();
    String::from_utf8(summary).unwrap()
}

fn subnet(address: [u8; 4], prefix: u8) -> Subnet {
    Subnet::new(address.into(), prefix)
}

fn memory(text: &str, device: &str) -> Result<u64, String> {
    let memory = parse(text).memory(&Profile::load(device).unwrap());
    memory.map_err(|error| error.to_string())
}

#[test]
fn every_key_sets_its_setting_however_the_file_is_saved() {
    let allow = [subnet([198, 51, 100, 9], 32), subnet([203, 0, 113, 0], 24)];
    let expected = Settings {
        cores: Some(3),
        budgeted_cores: None,
        network: Network {
            ipv4: Ipv4::Static(Static {
                address: [198, 51, 100, 7].into(),
                prefix: 25,
                gateway: Some(Ipv4Addr::new(198, 51, 100, 1)),
            }),
            ipv6: None,
            card_port: 2,
            vlan: Some(291),
            priority: 3,
            traffic_class: 104,
            mtu: 9000,
            flow_control: FlowControl::Priorities(0b10_1000),
            roce_version: Some(RoceVersion::V1),
        },
        disk: Some(Disk {
            bytes: 1 << 30,
            block_size: 4096,
        }),
        ssds: [].into(),
        nvme: None,
        srp: Srp {
            port: 4420,
            id_ext: 0x0002_c903_00ab_cdef,
            ioc_guid: 0xfedc_ba98_7654_3210,
            send_depth: 16384,
            send_sge: 16,
            queue_depth: 128,
            connections: 3,
            connections_per_host: Some(2),
            allow: allow.into_iter().collect(),
        },
        rping: Rping {
            serve: false,
            port: 7000,
            messages: 8,
            connect: "203.0.113.4:7174".parse().ok(),
            count: 5,
            size: 65535,
        },
        log_host: "203.0.113.5:514".parse().ok(),
    };
    // TOML itself has no `0X` and no `FALSE`.
    let shouted = (EVERYTHING.to_uppercase().replace("0X", "0x")).replace("FALSE", "\"FALSE\"");
    for text in [
        EVERYTHING.to_owned(),
        EVERYTHING.to_lowercase(),
        shouted,
        EVERYTHING.replace(" GiB", "\u{a0}GiB"),
        EVERYTHING.replace("\"0002", "\" 0X0002"),
        format!("\u{feff}{}", EVERYTHING.replace('\n', "\r\n")),
    ] {
        let config = parse(&text);
        assert_eq!(config.settings, expected, "{text}");
        assert_eq!(config.board.card.unwrap().to_string(), "0001:af:00.1");
        assert_eq!(config.board.console, Some(Console::Port(0x2f8)));
        assert_eq!(config.budget, Some(3 << 29));
        let mut keys = KEYS.iter().filter(|(key, _)| !key.starts_with("nvme."));
        assert!(keys.all(|(key, _)| config.lines.contains_key(*key)));
    }
}

#[test]
fn the_defaults_never_change() {
    let first_release = r#"
        network = { address = "192.0.2.1/24", card_port = 1, priority = 0, traffic_class = 0 }
        disk = { size = 67108864, block_size = 512 }
        rping = { serve = false, port = 7174, messages = 512, count = 10, size = 64 }
        [srp]
        port = 5555
        id_ext = "000000fffe000001"
        ioc_guid = "000000fffe000001"
        send_depth = 4096
        send_sge = 1
        queue_depth = 64
        connections = 16"#;
    let defaults = parse("").settings;
    assert_eq!(parse(first_release).settings, defaults);
    let Network {
        ipv4: Ipv4::Static(Static { gateway: None, .. }),
        ipv6: None,
        vlan: None,
        mtu: 1500,
        flow_control: FlowControl::Pause,
        roce_version: None,
        ..
    } = defaults.network
    else {
        panic!("{defaults:?}")
    };
    assert!(defaults.srp.allow.is_empty() && defaults.rping.connect.is_none());
    assert_eq!(defaults.log_host, None);
}

#[test]
fn the_first_releases_example_still_gives_the_defaults() {
    let example = parse(include_str!("../format-1.toml"));
    assert_eq!(example.settings, Settings::default());
}

#[test]
fn the_summary_says_who_may_log_in() {
    for (text, hosts, share) in [
        ("", "only the first address", "16 of 16"),
        ("srp.allow = '192.0.2.9'", " 192.0.2.9/32\n", "16 of 16"),
        ("srp.allow = ['0.0.0.0/0']", " anyone", "4 of 16"),
        (EVERYTHING, " 198.51.100.9/32, 203.0.113.0/24\n", "2 of 3"),
    ] {
        let summary = summary(text);
        for words in ["read from a.toml", hosts, share] {
            assert!(summary.contains(words), "{words:?} is not in {summary}");
        }
    }
}

#[test]
fn the_manual_has_every_key() {
    let manual = fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/appliance.md"
    ))
    .unwrap();
    for (key, _) in KEYS {
        assert!(manual.contains(&format!("| `{key}` |")), "{key}");
    }
}

#[test]
fn rping_is_off_unless_configured_but_on_in_the_lab() {
    for (text, in_an_image, in_the_lab) in [
        ("", false, true),
        ("srp.port = 7174", false, false),
        ("[rping]", true, true),
        ("[RPING]\nport = 1", true, true),
        ("rping.serve = false", false, false),
    ] {
        assert_eq!(parse(text).settings.rping.serve, in_an_image, "{text}");
        let lab = parse(text).in_the_lab();
        assert_eq!(lab.settings.rping.serve, in_the_lab, "{text}");
    }
}

#[test]
fn a_mistake_is_reported_with_its_line_and_cause() {
    let too_many = format!("srp.allow = [{}]", "'192.0.2.2',".repeat(33));
    for (text, line, cause) in [
        ("[disk]\nsize = 64 MiB", 2, "in `size = 64 MiB`"),
        ("new = 1\nformat = 2", 2, "reads `format = 1`"),
        ("[srp]\n\nprot = 1", 3, "`prot`: [srp] takes port, id_ext"),
        ("[srp.extra]", 1, "unknown key `extra`"),
        ("\n[iscsi]\nport = 1", 2, "unknown section [iscsi]"),
        ("rping = true", 1, "write [rping]"),
        ("mtu = 1500", 1, "such as [network]"),
        ("colour = 1", 1, "unknown key `colour`"),
        ("[disk]\nmemory = '1G'", 2, "at the top of the file"),
        ("[disk]\ncores = 2", 2, "at the top of the file"),
        ("cores = 0", 1, "\"all\", or a whole number from 1 to 128"),
        ("cores = '0-3'", 1, "not `0-3`"),
        ("[srp]\nport = 1\nPORT = 2", 3, "srp.port is given twice"),
        ("board.card = 'eth0'", 1, "lspci"),
        ("srp.port = 65536", 1, "from 1 to 65535, not `65536`"),
        ("srp.port = -1", 1, "from 1 to 65535, not `-1`"),
        ("srp.id_ext = 10", 1, "hexadecimal digits in quotes"),
        ("srp.id_ext = '1ffffffffffffffff'", 1, "up to 16"),
        ("srp.connections_per_host = 0", 1, "from 1 to 256"),
        ("srp.allow = []", 1, "nobody"),
        ("srp.allow = ['192.0.2.0/33']", 1, "not `192.0.2.0/33`"),
        ("srp.allow = '2001:db8::1'", 1, "no IPv6 address"),
        (&too_many, 1, "33 entries"),
        ("network.address = '192.0.2.1'", 1, "prefix length"),
        ("network.address = '224.0.0.1/24'", 1, "network.address"),
        ("\nnetwork.gateway = '198.51.100.1'", 2, "subnet"),
        ("network.flow_control = 'on'", 1, "\"pause\""),
        ("network.flow_control = [8]", 1, "from 0 to 7"),
        (
            "network.roce_version = 1.5",
            1,
            "expected 1, 2, or \"auto\"",
        ),
        ("network.roce_version = ''", 1, "expected 1, 2, or \"auto\""),
        ("disk.size = '1,5 GiB'", 1, "expected a size"),
        ("disk.size = '1 TiB'", 1, "to 32.0 GiB"),
        ("disk.size = 1000", 1, "512-byte blocks"),
        ("disk.block_size = 520", 1, "512, 1024, 2048 or 4096"),
        ("[rping]\nport = 5555", 2, "both be on port 5555"),
        ("rping.connect = '203.0.113.4'", 1, "no gateway"),
    ] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for text in [text, &windows] {
            let message = Config::parse("a.toml", text).expect_err(text).0;
            let place = format!("a.toml, line {line}: ");
            assert!(
                message.starts_with(&place) && message.contains(cause),
                "{text}: {message}"
            );
        }
    }
}

#[test]
fn a_budget_that_is_too_small_names_one_that_is_enough() {
    for (device, name, later_mib) in [
        ("connectx5", "ConnectX-5", 13),
        ("connectx3-pro", "3 Pro", 0),
    ] {
        let message = memory("\nmemory = '64m'", device).unwrap_err();
        assert!(message.starts_with("a.toml, line 2: memory: 64.0 MiB"));
        assert!(message.contains(name), "{message}");
        let (_, rest) = message.split_once("at least ").unwrap();
        let least: u64 = rest.split(' ').next().unwrap().parse().unwrap();
        let with = |mib: u64| memory(&format!("memory = '{mib} MiB'"), device);
        assert_eq!(with(least), Ok((least + later_mib) << 20));
        assert!(with(least - 1).is_err());
        assert!(memory("", device).unwrap() > least << 20);
    }
}

#[test]
fn a_stored_file_that_no_longer_fits_opens_with_a_warning() {
    let warnings = |text: &str| {
        parse(text)
            .warnings(&Profile::load("connectx5").unwrap())
            .unwrap()
    };
    assert_eq!(memory("memory = '129 MiB'", "connectx5"), Ok(141 << 20));
    let [warning] = &warnings("memory = '140 MiB'")[..] else {
        panic!("there is not one warning")
    };
    assert!(warning.starts_with("a.toml, line 1: memory: "), "{warning}");
    assert!(
        warning.contains("later_pages") && warning.ends_with("141 MiB"),
        "{warning}"
    );
    for text in ["memory = '141 MiB'", "", "srp.send_sge = 61"] {
        assert_eq!(warnings(text), [""; 0]);
    }

    assert_eq!(parse("srp.send_sge = 62").settings.srp.send_sge, 61);
    assert!(warnings("srp.send_sge = 62")[0].contains("srp.send_sge: 61 are used"));
}

#[test]
fn what_the_card_or_the_image_cannot_have_is_refused() {
    let refused = memory("\nsrp.send_sge = 200", "connectx5").unwrap_err();
    assert!(refused.starts_with("a.toml, line 2: srp.send_sge: a ConnectX-5 refuses"));
    let refused = memory("disk.size = '32G'", "connectx5").unwrap_err();
    assert!(refused.starts_with("a.toml, line 1: disk.size: 32.0 GiB of memory is too little"));
}

#[test]
fn a_version_of_roce_is_read_as_people_write_it_and_must_be_the_cards() {
    let text = |value| format!("[network]\nroce_version = {value}");
    for (value, version) in [
        ("1", Some(RoceVersion::V1)),
        ("'RoCE v1'", Some(RoceVersion::V1)),
        ("2.0", Some(RoceVersion::V2)),
        ("' RoCEv2 '", Some(RoceVersion::V2)),
        ("'Auto'", None),
    ] {
        assert_eq!(parse(&text(value)).settings.network.roce_version, version);
        assert!(memory(&text(value), "connectx3-pro").is_ok(), "{value}");
    }
    for (value, device, cause) in [
        ("1", "connectx5", "a ConnectX-5 cannot use RoCE v1"),
        ("2", "connectx3", "a ConnectX-3 cannot use RoCE v2"),
    ] {
        let message = memory(&text(value), device).unwrap_err();
        let expected = format!("a.toml, line 2: network.roce_version: {cause}");
        assert!(message.starts_with(&expected), "{message}");
    }
}

#[test]
fn a_file_that_is_missing_or_endless_is_refused() {
    for (path, cause) in [("/no/such.toml", "No such"), ("/dev/zero", "1 MiB")] {
        let message = Config::load(path.as_ref()).unwrap_err().0;
        assert!(message.contains(path) && message.contains(cause));
    }
}
