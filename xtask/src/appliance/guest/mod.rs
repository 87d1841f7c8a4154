//! What a Linux guest needs in order to use the appliance.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use bluebell::nvmf;
use bluebell_appliance::{Network, Nvme, Reach, Settings};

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

pub(crate) const PROGRAMS: [(&str, &str); 5] = [
    (
        "usr/bin/appliance-restart",
        include_str!("appliance-restart"),
    ),
    ("usr/bin/nvme-login", include_str!("nvme-login")),
    ("usr/bin/nvme-logout", include_str!("nvme-logout")),
    ("usr/bin/srp-login", include_str!("srp-login")),
    ("usr/bin/srp-logout", include_str!("srp-logout")),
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

/// The variables that put the guest on the appliance's network, and name its targets.
pub(crate) fn environment(settings: &Settings) -> Result<String> {
    let network = &settings.network;
    let (address, prefix) = (network.address, network.prefix);
    let guest = address_beside(network)
        .with_context(|| format!("{address}/{prefix} leaves no address for the guest"))?;
    let vlan = network.vlan.map(|id| id.to_string()).unwrap_or_default();
    Ok(format!(
        "ADDRESS={guest} OTHER={address} PREFIX={prefix} MTU={} VLAN={vlan} {}",
        network.mtu,
        targets(settings)
    ))
}

/// The variables by which `srp-login` and `nvme-login` know the targets, as a shell reads them.
pub(crate) fn targets(settings: &Settings) -> String {
    let Settings { network, srp, .. } = settings;
    let mut variables = format!(
        "SRP_TARGET=id_ext={:016x},ioc_guid={:016x},dest={}:{}",
        srp.id_ext, srp.ioc_guid, network.address, srp.port
    );
    if let Some(nvme) = settings.running_nvme() {
        let nqn = subsystem(network, nvme).replace('\'', r"'\''");
        variables += &format!(" NVME_PORT={} NVME_NQN='{nqn}'", nvme.port);
    }
    variables
}

fn subsystem(network: &Network, nvme: &Nvme) -> String {
    match &nvme.nqn {
        Some(nqn) => nqn.to_string(),
        None => nvmf::default_nqn((network.address, nvme.port).into()).to_string(),
    }
}

/// The subnet's second address, or else the nearest to it that is not the appliance's.
pub(crate) fn address_beside(network: &Network) -> Option<Ipv4Addr> {
    let host_bits = u32::MAX.checked_shr(network.prefix.into()).unwrap_or(0);
    let first = network.address.to_bits() & !host_bits;
    let addresses = [2, 1, 0].map(|host| Ipv4Addr::from(first | host));
    (addresses.into_iter())
        .find(|&guest| guest != network.address && network.subnet().contains(guest.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guest_gets_another_address_of_the_subnet() {
        for (last, prefix, expected) in [
            (1, 24, Some(2)),
            (2, 24, Some(1)),
            (200, 25, Some(130)),
            (6, 30, Some(5)),
            (5, 31, Some(4)),
            (6, 31, Some(7)),
            (7, 31, Some(6)),
            (7, 32, None),
        ] {
            let mut network = Settings::default().network;
            let address = Ipv4Addr::new(192, 0, 2, last);
            (network.address, network.prefix) = (address, prefix);
            let guest = address_beside(&network).map(|guest| guest.octets()[3]);
            assert_eq!(guest, expected, "{address}/{prefix}");
        }
    }
}
