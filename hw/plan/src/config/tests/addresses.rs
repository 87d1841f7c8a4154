use super::*;

const DUAL: &str = r#"[network]
address = ["dhcp", "2001:db8::a/64"]
gateway = "fe80::1"
[nvme]
allow = ["192.0.2.2", "2001:db8::2", "2001:db8:f::/48"]
[rping]
connect = "[2001:db8:f::2]:7000"
[log]
host = "[2001:db8::b]"
"#;

#[test]
fn dhcp_and_ipv6_are_read_in_any_case() {
    for text in [DUAL.to_owned(), DUAL.to_uppercase()] {
        let settings = parse(&text).settings;
        let ipv6 = Static {
            gateway: "fe80::1".parse().ok(),
            ..Static::new("2001:db8::a".parse().unwrap(), 64)
        };
        assert_eq!(settings.network.ipv4, Ipv4::Dhcp);
        assert_eq!(settings.network.ipv6, Some(ipv6));
        let allow = Vec::from_iter(settings.nvme.unwrap().allow.iter().map(Subnet::to_string));
        assert_eq!(
            allow,
            ["192.0.2.2/32", "2001:db8::2/128", "2001:db8:f::/48"]
        );
        assert_eq!(settings.rping.connect, "[2001:db8:f::2]:7000".parse().ok());
        assert_eq!(settings.log_host, "[2001:db8::b]:5140".parse().ok());
    }
}

#[test]
fn an_ipv6_address_alone_leaves_no_ipv4_one() {
    let network = parse("network.address = '2001:db8::a/64'").settings.network;
    assert_eq!(network.ipv4, Ipv4::Off);
    assert_eq!(
        network.main_address().unwrap().to_string(),
        "2001:db8::a/64"
    );
}

#[test]
fn adding_ipv6_changes_no_name_and_admits_no_new_host() {
    let with = |address| {
        let hosts = "nvme.hosts = 'nqn.2026-01.com.example:host'";
        summary(&format!("network.address = {address}\n{hosts}"))
    };
    let nqn = |summary: &str| {
        summary
            .lines()
            .find(|it| it.contains("NQN"))
            .unwrap()
            .to_owned()
    };
    let (old, dual) = (
        with("'192.0.2.1/24'"),
        with("['2001:db8::a/64', '192.0.2.1/24']"),
    );
    assert_eq!(nqn(&old), nqn(&dual));
    assert!(dual.contains("from any IPv4 address"), "{dual}");
    assert!(nqn(&with("'dhcp'")).contains("MAC"));
}

#[test]
fn an_address_that_cannot_work_is_refused_with_its_cause() {
    const IPV6: &str = "'2001:db8::a/64'";
    for (address, rest, key, cause) in [
        ("[]", "", "network.address", "no address"),
        (
            "'auto'",
            "",
            "network.address",
            "\"dhcp\", or an IP address",
        ),
        ("'2001:db8::a'", "", "network.address", "prefix length"),
        (
            "'2001:db8::a/129'",
            "",
            "network.address",
            "not `2001:db8::a/129`",
        ),
        ("'ff02::1/64'", "", "network.address", "address"),
        (
            "['dhcp', '192.0.2.1/24']",
            "",
            "network.address",
            "one IPv4",
        ),
        (
            "['2001:db8::a/64', '2001:db8::b/64']",
            "",
            "network.address",
            "one IPv6",
        ),
        (
            "'dhcp'",
            "network.gateway = '192.0.2.9'",
            "network.gateway",
            "the server names",
        ),
        (
            "'dhcp'",
            "network.gateway = 'fe80::1'",
            "network.gateway",
            "no IPv6 address",
        ),
        (
            IPV6,
            "network.gateway = '192.0.2.9'",
            "network.gateway",
            "no IPv4 address",
        ),
        (
            IPV6,
            "network.gateway = '2001:db8:f::1'",
            "network.gateway",
            "subnet",
        ),
        (
            IPV6,
            "network.gateway = ['fe80::1', 'fe80::2']",
            "network.gateway",
            "one IPv6 gateway",
        ),
        (IPV6, "network.mtu = 1000", "network.mtu", "1280"),
        (
            IPV6,
            "nvme.allow = '0.0.0.0/0'",
            "nvme.allow",
            "nobody could log in",
        ),
        (
            IPV6,
            "srp.allow = '::ffff:192.0.2.0/120'",
            "srp.allow",
            "such as \"192.0.2.0/24\"",
        ),
        (
            IPV6,
            "rping.connect = '192.0.2.2'",
            "rping.connect",
            "no IPv4 address",
        ),
        (IPV6, "log.host = '2001:db8:f::2'", "log.host", "no gateway"),
        (
            "'dhcp'",
            "log.host = 'logs.example.com'",
            "log.host",
            "an IP address",
        ),
        (
            "'dhcp'",
            "log.host = '127.0.0.1'",
            "log.host",
            "not another host's",
        ),
        (
            "'192.0.2.1/24'",
            "log.host = '192.0.2.1'",
            "log.host",
            "not another host's",
        ),
        (
            "'dhcp'",
            "log.host = '192.0.2.2:4791'",
            "log.host",
            "RoCE's",
        ),
    ] {
        let text = format!("network.address = {address}\n{rest}");
        let message = Config::parse("a.toml", &text).expect_err(&text).0;
        let place = format!("a.toml, line {}: {key}: ", text.lines().count());
        assert!(
            message.starts_with(&place) && message.contains(cause),
            "{text}: {message}"
        );
    }
}
