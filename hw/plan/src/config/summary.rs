//! What a user must know of the settings before an appliance is put on a network.

use std::io::{self, Write};

use bluebell::net::Subnet;
use bluebell_appliance::{Ipv4, Network, Nvme, Reach, Settings, Srp};
use bytesize::ByteSize;

use super::{Config, USUAL_FILE};
use crate::answer::{count, row};

impl Config {
    /// Says which file was read, where the appliance is, what it serves, and to whom.
    pub fn summarise(&self, out: &mut dyn Write) -> io::Result<()> {
        let settings = &self.settings;
        let source = match self.file.as_str() {
            "" => format!("the defaults: there is no {USUAL_FILE}, and no --config"),
            file => format!("read from {file}"),
        };
        row(out, "Settings", source)?;
        let (srp, nvme) = (settings.running_srp(), settings.running_nvme());
        let ports = [
            srp.map(|srp| format!("SRP on port {}", srp.port)),
            nvme.map(|nvme| format!("NVMe on port {}", nvme.port)),
        ];
        let ports = Vec::from_iter(ports.into_iter().flatten()).join(" and ");
        let address = own_addresses(&settings.network);
        row(out, "Address", format!("{address}, with {ports}"))?;
        if let Some(host) = settings.log_host {
            row(out, "Log", format!("sent to {host} by UDP"))?;
        }

        for (place, ssd) in settings.ssds.iter().enumerate() {
            let (serial, namespace) = (&ssd.serial, ssd.namespace);
            let label = format!("SSD {}", place + 1);
            let cache = match ssd.write_back {
                true => ", write-back: a power cut may lose writes that were answered",
                false => "",
            };
            row(
                out,
                &label,
                format!("{serial}, its namespace {namespace}{cache}"),
            )?;
        }
        if let Some(disk) = settings.disk {
            row(out, "RAM disk", ByteSize(disk.bytes))?;
        }
        match srp {
            Some(srp) => write_srp(out, settings, srp)?,
            None => row(
                out,
                "SRP",
                "off: srp.allow is not set, and there is no RAM disk",
            )?,
        }
        nvme.map_or(Ok(()), |nvme| write_nvme(out, settings, nvme))
    }
}

fn own_addresses(network: &Network) -> String {
    let ipv4 = match network.ipv4 {
        Ipv4::Off => None,
        Ipv4::Static(own) => Some(own.subnet().to_string()),
        Ipv4::Dhcp => Some("one by DHCP".into()),
    };
    let ipv6 = network.ipv6.map(|own| own.subnet().to_string());
    Vec::from_iter(ipv4.into_iter().chain(ipv6)).join(" and ")
}

fn write_srp(out: &mut dyn Write, settings: &Settings, srp: &Srp) -> io::Result<()> {
    row(out, "SRP", serves(settings, settings.srp_reach()))?;
    let hosts = addresses(&srp.allow).unwrap_or_else(|| {
        "only the first address that logs in after each boot (srp.allow is not set)".into()
    });
    row(out, "May log in", hosts)?;
    write_share(out, srp.target().host_share(), srp.connections)
}

fn write_nvme(out: &mut dyn Write, settings: &Settings, nvme: &Nvme) -> io::Result<()> {
    row(out, "NVMe", serves(settings, settings.nvme_reach()))?;
    let (network, by_mac) = (
        &settings.network,
        "made from the card's MAC: `nvme discover` shows it",
    );
    row(
        out,
        "NQN",
        nvme.subsystem(network).as_deref().unwrap_or(by_mac),
    )?;
    let hosts = match (addresses(&nvme.allow), nvme.hosts.join(", ").as_str()) {
        (None, "") => "only the first address that connects after each boot (nvme.allow and \
                       nvme.hosts are not set)"
            .into(),
        (None, names) if network.ipv4 != Ipv4::Off && network.ipv6.is_some() => {
            format!("{names}, from any IPv4 address (for IPv6, set nvme.allow)")
        }
        (None, names) => format!("{names}, from any address"),
        (Some(addresses), "") => addresses,
        (Some(addresses), names) => format!("{names}, from {addresses}"),
    };
    row(out, "May connect", hosts)?;
    let share = nvme.target(&nvme.host_names()).host_share();
    write_share(out, share, nvme.connections)
}

fn serves(settings: &Settings, reach: Reach) -> &'static str {
    match (reach, settings.disk) {
        _ if settings.ssds.is_empty() => "serves the RAM disk",
        (Reach::Everything, None) => "serves each SSD",
        (Reach::Everything, Some(_)) => "serves each SSD and the RAM disk",
        _ => "serves the RAM disk, and no SSD",
    }
}

fn addresses(allow: &[Subnet]) -> Option<String> {
    let listed = Vec::from_iter(allow.iter().map(Subnet::to_string)).join(", ");
    Some(match allow.iter().map(Subnet::prefix).min()? {
        0 => format!("anyone ({listed})"),
        _ => listed,
    })
}

fn write_share(out: &mut dyn Write, share: u32, connections: u32) -> io::Result<()> {
    let all = count(connections, "connection");
    row(out, "Each host", format!("may hold {share} of {all}"))
}
