//! What the lab adds to a file, so that an appliance can be tried with none.

use std::net::IpAddr;
use std::path::Path;

use bluebell_appliance::{MOST_SSDS, Network, Nvme, Serial, Ssd};
use bluebell_handoff::BoardSettings;

use super::Config;
use super::value::one_host;
use crate::BadFlags;
use crate::lab::ssd_serial;

/// The SSDs that the lab attaches to an appliance.
#[derive(Clone, Copy, Debug)]
pub struct LabSsds {
    /// How many. They have the serial numbers that [`ssd_serial`] gives.
    pub count: usize,
    /// The addresses that the lab's guest takes on the appliance's network, or why it can have none.
    pub guest: fn(&Network) -> Result<Vec<IpAddr>, String>,
}

impl Config {
    /// As [`Self::find`], for an appliance that has these SSDs attached.
    ///
    /// A file that names no SSD gets them all. NVMe is turned on for the guest, unless the file has
    /// an `[nvme]` section, or names its SSDs and has `srp.allow`. With none of the three, SRP
    /// serves them to the guest too.
    pub fn find_with_ssds(named: Option<&Path>, ssds: LabSsds) -> Result<Self, BadFlags> {
        Self::find_unchecked(named)?.with_ssds(ssds)?.checked()
    }

    /// The same for `text`, which errors call `name`.
    pub fn parse_with_ssds(name: &str, text: &str, ssds: LabSsds) -> Result<Self, BadFlags> {
        Self::read(name, text)?.with_ssds(ssds)?.checked()
    }

    fn with_ssds(mut self, LabSsds { count, guest }: LabSsds) -> Result<Self, BadFlags> {
        if count == 0 {
            return Ok(self);
        }
        if count > MOST_SSDS {
            let cause = format!("{count} SSDs are too many: {MOST_SSDS} are the most");
            return Err(BadFlags(cause));
        }
        let settings = &mut self.settings;
        let is_complete = !settings.ssds.is_empty() && !settings.srp.allow.is_empty();
        if settings.nvme.is_none() && !is_complete {
            let guest = guest(&settings.network).map_err(BadFlags)?;
            let guest = || guest.iter().map(|&ip| one_host(ip));
            if settings.ssds.is_empty() && settings.srp.allow.is_empty() {
                settings.srp.allow = guest().collect();
            }
            settings.nvme = Some(Nvme {
                allow: guest().collect(),
                ..Nvme::default()
            });
        }
        if settings.ssds.is_empty() {
            settings.ssds.extend((0..count).map(|index| Ssd {
                serial: Serial::from_iter(ssd_serial(index).chars()),
                namespace: 1,
                write_back: false,
            }));
        }
        Ok(self)
    }

    /// In the lab rping is on, unless the file says otherwise, and the board is QEMU's.
    pub fn in_the_lab(mut self) -> Self {
        if !self.lines.contains_key("rping") {
            self.settings.rping.serve = true;
            self.settings.rping.serve = self.check_ports().is_ok();
        }
        self.board = BoardSettings::default();
        self
    }
}
