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

/// The guest's address on the appliance's network.
pub(crate) fn address_beside(network: &Network) -> Option<Ipv4Addr> {
    bluebell_tool::linux::address_beside(network.address, network.prefix)
}
