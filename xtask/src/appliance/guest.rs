//! What a Linux guest needs in order to use the appliance.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Error, Result};
use bluebell::net::Subnet;
use bluebell::nvmf;
use bluebell_appliance::{Ipv4, Network, Reach, Settings, Static};
use bluebell_tool::linux::address_beside;

pub(crate) const PACKAGES: [&str; 1] = ["nvme-cli"];

/// ext4 asks for its checksum by the algorithm's name, so modprobe does not count it as needed.
pub(crate) const MODULES: [&str; 6] = [
    "crc32c_generic",
    "ext4",
    "ib_srp",
    "nvme_rdma",
    "sd_mod",
    "sg",
];

/// A script that logs in, and tells the shell or script that comes next where the disks are.
pub(crate) fn log_in(settings: &Settings) -> String {
    // NVMe, unless SRP serves more.
    let protocol = match (settings.nvme_reach(), settings.srp_reach()) {
        (Reach::Nothing, _) | (Reach::RamDisk, Reach::Everything) => "srp",
        _ => "nvme",
    };
    format!(
        r#"disks=$({protocol}-login)
        set -- $disks
        echo "export DISK=$1 DISKS='$*'" >>/run/environment
        [ $# = 1 ] && what="disk is" || what="disks are"
        echo "The appliance's $what $*" >&2"#
    )
}

/// When Soft-RoCE sends again it also repeats the memory registrations in its queue, which then fail
/// and break the connection. So on a wire that loses frames, `ib_srp` must do without them.
pub(crate) const WITHOUT_REGISTRATION: &str = "never_register=Y cmd_sg_entries=255";

/// What the guest's DHCP server gives the appliance.
const LEASED: Static<Ipv4Addr> = Static::new(Ipv4Addr::new(192, 0, 2, 100), 24);
/// That of the lab's first appliance, whose MAC is 02:00:00:00:00:01.
const LINK_LOCAL: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0xff, 0xfe00, 1);

/// The appliance's addresses in the lab, with IPv4 first.
fn own_addresses(network: &Network) -> impl Iterator<Item = Subnet> {
    let ipv4 = match network.ipv4 {
        Ipv4::Off => None,
        Ipv4::Static(own) => Some(own.subnet()),
        Ipv4::Dhcp => Some(LEASED.subnet()),
    };
    ipv4.into_iter().chain(network.ipv6.map(|own| own.subnet()))
}

/// The guest's address beside each of those.
pub(crate) fn addresses_beside(network: &Network) -> Result<Vec<IpAddr>, String> {
    let beside = |own: Subnet| {
        address_beside(own.address(), own.prefix())
            .ok_or_else(|| format!("{own} leaves no address for the guest"))
    };
    own_addresses(network).map(beside).collect()
}

/// The variables that put the guest on the appliance's network, and name its targets.
pub(crate) fn environment(settings: &Settings) -> Result<String> {
    let network = &settings.network;
    let vlan = network.vlan.map(|id| id.to_string()).unwrap_or_default();
    let mut variables = format!("MTU={} VLAN={vlan} {}", network.mtu, targets(settings));
    let guests = addresses_beside(network).map_err(Error::msg)?;
    for (place, (own, guest)) in own_addresses(network).zip(guests).enumerate() {
        let (other, prefix) = (own.address(), own.prefix());
        if place == 0 {
            variables += &format!(" ADDRESS={guest} OTHER={other} PREFIX={prefix}");
        }
        if other.is_ipv6() {
            variables += &format!(" ADDRESS6={guest} OTHER6={other} PREFIX6={prefix}");
        }
    }
    if network.ipv4 == Ipv4::Dhcp {
        variables += " SERVE_DHCP=yes";
    }
    Ok(variables)
}

/// The variables by which `srp-login` and `nvme-login` know the targets, as a shell reads them.
pub(crate) fn targets(settings: &Settings) -> String {
    let Settings { network, srp, .. } = settings;
    let own = own_addresses(network).next();
    let address = own.expect("a file gives at least one").address();
    let mut variables = format!(
        "SRP_TARGET='id_ext={:016x},ioc_guid={:016x},dest={}'",
        srp.id_ext,
        srp.ioc_guid,
        SocketAddr::new(address, srp.port)
    );
    if let Some(nvme) = settings.running_nvme() {
        let nqn = match nvme.subsystem(network) {
            Some(nqn) => nqn.replace('\'', r"'\''"),
            None => nvmf::default_nqn((LINK_LOCAL, nvme.port).into()).to_string(),
        };
        variables += &format!(" NVME_PORT={} NVME_NQN='{nqn}'", nvme.port);
    }
    variables
}
