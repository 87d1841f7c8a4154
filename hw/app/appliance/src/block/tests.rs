use core::net::{Ipv4Addr, Ipv6Addr};

use bluebell::net::Subnet;

use super::*;
use crate::Static;

/// Every list and every text is at its longest.
fn unusual() -> Settings {
    fn text<const N: usize>(letter: usize) -> heapless::String<N> {
        core::iter::repeat_n(char::from(b'A' + letter as u8), N).collect()
    }
    let ssd = |place: usize| Ssd {
        serial: text(place),
        namespace: u32::MAX - place as u32,
        write_back: place.is_multiple_of(2),
    };
    let ipv6 = |last: u8| Ipv6Addr::new(0x2001, 0xdb8, 1, 2, 3, 4, 5, last.into());
    let subnet = |last, prefix: u8| match prefix.is_multiple_of(2) {
        true => Subnet::new([0, 0, 0, last].into(), prefix),
        false => Subnet::new(ipv6(last).into(), 4 * prefix),
    };
    Settings {
        cores: Some(26),
        budgeted_cores: Some(27),
        network: Network {
            ipv4: Ipv4::Static(Static {
                address: Ipv4Addr::new(0, 0, 0, 1),
                prefix: 2,
                gateway: Some(Ipv4Addr::BROADCAST),
            }),
            ipv6: Some(Static {
                address: ipv6(28),
                prefix: 29,
                gateway: Some(ipv6(30)),
            }),
            card_port: 3,
            vlan: Some(0),
            priority: 4,
            traffic_class: 5,
            mtu: 6,
            flow_control: FlowControl::Priorities(1),
            roce_version: Some(RoceVersion::V1),
        },
        disk: Some(Disk {
            bytes: 7 << 32,
            block_size: 8,
        }),
        ssds: (0..MOST_SSDS).map(ssd).collect(),
        nvme: Some(Nvme {
            port: 20,
            nqn: Some(text(40)),
            send_depth: 21,
            queue_depth: 22,
            connections: 23,
            connections_per_host: Some(24),
            io_queues: Some(25),
            allow: (0..MOST_ALLOWED as u8).map(|n| subnet(!n, n)).collect(),
            hosts: (0..MOST_ALLOWED).map(text).collect(),
        }),
        srp: Srp {
            port: 9,
            id_ext: u64::MAX,
            ioc_guid: 10,
            send_depth: 11,
            send_sge: 12,
            queue_depth: 13,
            connections: 14,
            connections_per_host: Some(19),
            allow: (0..MOST_ALLOWED as u8).map(|n| subnet(n, n)).collect(),
        },
        rping: Rping {
            serve: true,
            port: 15,
            messages: 16,
            connect: Some((Ipv4Addr::LOCALHOST, u16::MAX).into()),
            count: 17,
            size: 18,
        },
        log_host: Some((ipv6(31), 32).into()),
    }
}

#[test]
fn a_block_reads_back() {
    let ssds_alone = Settings {
        disk: None,
        nvme: Some(Nvme::default()),
        ..unusual()
    };
    let [leased, ipv6_alone] = [Ipv4::Dhcp, Ipv4::Off].map(|ipv4| {
        let mut settings = unusual();
        settings.network.ipv4 = ipv4;
        settings
    });
    for settings in [
        Settings::default(),
        unusual(),
        ssds_alone,
        leased,
        ipv6_alone,
    ] {
        assert_eq!(decode(&encode(&settings)), Ok(settings));
    }
}

#[test]
fn a_subnet_that_a_block_cannot_hold_is_refused_and_not_changed() {
    let mut settings = Settings::default();
    let mapped = Ipv4Addr::LOCALHOST.to_ipv6_mapped();
    settings.srp.allow = [Subnet::new(mapped.into(), 120)].into();
    assert_eq!(decode(&encode(&settings)), Err(BadBlock));
}

#[test]
fn a_blank_or_damaged_block_is_refused() {
    assert_eq!(decode(&BLANK), Err(BadBlock));
    for word in [0, 1, 3, WORDS - 1] {
        let mut block = encode(&Settings::default());
        block[word][7] ^= 1;
        assert_eq!(decode(&block), Err(BadBlock), "word {word}");
    }
}

#[test]
fn damage_to_any_word_is_refused_or_reads_as_other_settings() {
    let settings = unusual();
    let whole = encode(&settings);
    for word in 0..WORDS {
        let mut block = whole;
        block[word][word % 8] ^= 1 << (word / 8 % 8);
        assert_ne!(decode(&block).as_ref(), Ok(&settings), "word {word}");
    }
}
