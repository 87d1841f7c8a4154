//! A user's firmware at the far end of the guest's wire: where it is, and when it is ready.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use bluebell_plan::BadFlags;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use ipnet::{IpNet, Ipv4Net};

use super::console::Console;
use super::lab::{Lab, Side};
use crate::appliance::{Appliance, Service};

#[derive(Args)]
pub(super) struct ServiceFlags {
    /// The firmware's IPv4 address and prefix. The guest takes another in that subnet
    #[arg(long, value_name = "ADDRESS/PREFIX", default_value = "192.0.2.1/24")]
    address: Ipv4Net,
    /// Start the script once a line of the firmware's log contains this [default: once it answers ping]
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    ready: Option<String>,
}

impl ServiceFlags {
    pub(super) fn service(&self) -> Result<Service, BadFlags> {
        let (address, prefix) = (self.address.addr(), self.address.prefix_len());
        let guest = address_beside(address.into(), prefix).ok_or_else(|| {
            BadFlags(format!(
                "--address {} leaves no address for the guest",
                self.address
            ))
        })?;
        let sign = if self.ready.is_some() { "log" } else { "ping" };
        Ok(Service {
            name: "firmware",
            ready: self.ready.clone(),
            environment: format!("ADDRESS={guest} OTHER={address} PREFIX={prefix} READY_BY={sign}"),
            ..Service::default()
        })
    }

    /// Returns once the firmware answers ping, if that is what shows that it is ready.
    pub(super) fn await_ping(&self, lab: &mut Lab) -> Result<()> {
        lab.start(Side::Guest, b"await-ping")?;
        let mut console = Console::default();
        let is_in_vain =
            |lab: &Lab| self.ready.is_none() && lab.appliances().any(Appliance::has_passed);
        while lab.status(Side::Guest).is_none() && !is_in_vain(lab) {
            console.show_next(lab)?;
        }
        ensure!(
            lab.status(Side::Guest) == Some(0),
            "the firmware did not answer ping at {}. Give its --address, or with --ready a line \
             of its log to wait for",
            self.address.addr()
        );
        Ok(())
    }
}

/// The subnet's second address, or else the nearest to it that is not `taken`.
pub fn address_beside(taken: IpAddr, prefix: u8) -> Option<IpAddr> {
    let subnet = IpNet::new(taken, prefix).ok()?;
    let addresses = [2u8, 1, 0].map(|host| match subnet.network() {
        IpAddr::V4(first) => IpAddr::V4((first.to_bits() | u32::from(host)).into()),
        IpAddr::V6(first) => IpAddr::V6((first.to_bits() | u128::from(host)).into()),
    });
    (addresses.into_iter()).find(|guest| *guest != taken && subnet.contains(guest))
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
            let address = IpAddr::from([192, 0, 2, last]);
            let expected = expected.map(|last| IpAddr::from([192, 0, 2, last]));
            let guest = address_beside(address, prefix);
            assert_eq!(guest, expected, "{address}/{prefix}");
        }
    }
}
