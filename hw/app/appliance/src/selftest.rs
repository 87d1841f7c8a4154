//! The brief self-test, on the address that the appliance is about to serve on.

use core::net::{IpAddr, Ipv4Addr};

use bluebell::{Address, Driver, Nic};
pub use bluebell_selftest::Checked;
use bluebell_selftest::{Observer, run_brief};

use crate::{Network, Problem};

/// Stands in until a DHCP server has answered. The test's packets never leave the card, and RFC 3927
/// keeps every host from picking this address.
const STAND_IN: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 0, 1));

/// Runs [`run_brief`] on the configured port, address and version of RoCE.
pub async fn run<D: Driver>(nic: &Nic<D>, network: &Network) -> Result<Checked, Problem> {
    let address = Address::new(network.main_address().map_or(STAND_IN, |own| own.address()));
    let address = (network.roce_version).map_or(address, |version| address.version(version));
    let outcome = run_brief(nic, network.card_port, address, &mut Log).await;
    outcome.map_err(Problem::SelfTest)
}

struct Log;

impl Observer for Log {
    /// Printed at every log level, since a silent appliance is taken for a hung one.
    fn waiting_for_link(&mut self, seconds: u32, limit: u32) {
        log!(println, "waiting for the link: {} of {} s", seconds, limit);
    }
}
