//! The appliance's own addresses, and whether they reach the hosts that the file names.

use std::net::{IpAddr, SocketAddr};

use bluebell::net::Subnet;
use bluebell_appliance::{Ipv4, Network, Static};

use super::Config;
use super::value::Value;
use crate::BadFlags;

/// The log is sent from the port that it is sent to, and these are taken.
const OWN_PORTS: [(u16, &str); 2] = [(68, "DHCP"), (4791, "RoCE")];
const LOG_PORT: u16 = 5140;

/// `network`, with the addresses in `value` and no others.
pub(super) fn with_addresses(mut network: Network, value: Value) -> Result<Network, String> {
    (network.ipv4, network.ipv6) = (Ipv4::Off, None);
    for item in value.items() {
        let before = network;
        if item.text().eq_ignore_ascii_case("dhcp") {
            network.ipv4 = Ipv4::Dhcp;
        } else {
            let own = item.own_address()?;
            match own.address() {
                IpAddr::V4(ip) => network.ipv4 = Ipv4::Static(Static::new(ip, own.prefix())),
                IpAddr::V6(ip) => network.ipv6 = Some(Static::new(ip, own.prefix())),
            }
        }
        if families(&network) == families(&before) {
            return Err("it takes one IPv4 address or \"dhcp\", and one IPv6 address".into());
        }
    }
    match families(&network) {
        0 => Err("an empty list would leave the appliance with no address".into()),
        _ => Ok(network),
    }
}

fn families(network: &Network) -> u8 {
    u8::from(network.ipv4 != Ipv4::Off) + u8::from(network.ipv6.is_some())
}

/// `network`, with the gateways in `value`.
pub(super) fn with_gateways(mut network: Network, value: Value) -> Result<Network, String> {
    for item in value.items() {
        let gateway = item.address()?;
        let had_one = match (gateway, &mut network.ipv4, &mut network.ipv6) {
            (IpAddr::V4(ip), Ipv4::Static(own), _) => own.gateway.replace(ip).is_some(),
            (IpAddr::V6(ip), _, Some(own)) => own.gateway.replace(ip).is_some(),
            (IpAddr::V4(_), Ipv4::Dhcp, _) => {
                return Err("with \"dhcp\", the server names the IPv4 gateway".into());
            }
            _ => return Err(lacks_family_of(gateway)),
        };
        if had_one {
            return Err("it takes one IPv4 gateway, and one IPv6 gateway".into());
        }
    }
    Ok(network)
}

pub(super) fn log_host(value: Value) -> Result<SocketAddr, String> {
    let host = value.peer(LOG_PORT)?;
    let ip = host.ip();
    if ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || ip == IpAddr::from([255; 4])
    {
        return Err(format!("{ip} is not another host's address"));
    }
    match OWN_PORTS.iter().find(|(port, _)| *port == host.port()) {
        Some((port, owner)) => Err(format!("UDP port {port} is {owner}'s")),
        None => Ok(host),
    }
}

fn lacks_family_of(ip: IpAddr) -> String {
    let family = if ip.is_ipv4() { "IPv4" } else { "IPv6" };
    format!("{ip} is {family}, and network.address has no {family} address")
}

/// A DHCP server's subnet and gateway are not known yet, so any IPv4 peer passes with one.
fn check_route(network: &Network, peer: IpAddr) -> Result<(), String> {
    let is_reached = match (peer, network.ipv4, network.ipv6) {
        (IpAddr::V4(_), Ipv4::Dhcp, _) => true,
        (IpAddr::V4(_), Ipv4::Static(own), _) => {
            own.gateway.is_some() || own.subnet().contains(peer)
        }
        (IpAddr::V6(ip), _, Some(own)) => {
            own.gateway.is_some() || own.subnet().contains(peer) || ip.is_unicast_link_local()
        }
        _ => return Err(lacks_family_of(peer)),
    };
    match is_reached {
        true => Ok(()),
        false => Err(format!(
            "{peer} is on another subnet, and there is no gateway"
        )),
    }
}

fn check_log_host(network: &Network, host: IpAddr) -> Result<(), String> {
    let is_own = match (host, network.ipv4, network.ipv6) {
        (IpAddr::V4(_), Ipv4::Static(own), _) => own.subnet().address() == host,
        (IpAddr::V6(_), _, Some(own)) => own.subnet().address() == host,
        _ => false,
    };
    match is_own {
        true => Err(format!("{host} is not another host's address")),
        false => check_route(network, host),
    }
}

fn check_allow_list(network: &Network, allow: &[Subnet]) -> Result<(), String> {
    match allow.first() {
        Some(first) if !allow.iter().any(|it| network.has_family_of(it.address())) => Err(format!(
            "nobody could log in: {}",
            lacks_family_of(first.address())
        )),
        _ => Ok(()),
    }
}

impl Config {
    pub(super) fn check_hosts_are_reached(&self) -> Result<(), BadFlags> {
        let (settings, network) = (&self.settings, &self.settings.network);
        let check = |peer: Option<SocketAddr>, check: fn(&Network, IpAddr) -> _| {
            peer.map_or(Ok(()), |it| check(network, it.ip()))
        };
        let nvme_allow = settings.nvme.as_ref().map_or(&[][..], |nvme| &nvme.allow);
        [
            ("srp.allow", check_allow_list(network, &settings.srp.allow)),
            ("nvme.allow", check_allow_list(network, nvme_allow)),
            ("rping.connect", check(settings.rping.connect, check_route)),
            ("log.host", check(settings.log_host, check_log_host)),
        ]
        .into_iter()
        .try_for_each(|(key, outcome)| outcome.map_err(|cause| self.mistake(&[key], cause)))
    }
}
