//! What a user must know of the settings before an appliance is put on a network.

use std::io::{self, Write};

use bluebell::net::Subnet;
use bluebell_appliance::Settings;

use super::{Config, USUAL_FILE};
use crate::answer::{count, row};

impl Config {
    /// Says which file was read, where the appliance is, and who may log in.
    pub fn summarise(&self, out: &mut dyn Write) -> io::Result<()> {
        let Settings { network, srp, .. } = &self.settings;
        let source = match self.file.as_str() {
            "" => format!("the defaults: there is no {USUAL_FILE}, and no --config"),
            file => format!("read from {file}"),
        };
        row(out, "Settings", source)?;
        let address = network.subnet();
        row(
            out,
            "Address",
            format!("{address}, with SRP on port {}", srp.port),
        )?;

        let listed = Vec::from_iter(srp.allow.iter().map(Subnet::to_string)).join(", ");
        let hosts = match srp.allow.iter().map(Subnet::prefix).min() {
            None => {
                "only the first address that logs in after each boot (srp.allow is not set)".into()
            }
            Some(0) => format!("anyone ({listed})"),
            Some(_) => listed,
        };
        row(out, "May log in", hosts)?;
        let share = srp.target().host_share();
        let all = count(srp.connections, "connection");
        row(out, "Each host", format!("may hold {share} of {all}"))
    }
}
