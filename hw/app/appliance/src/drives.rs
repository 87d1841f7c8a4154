//! The machine's NVMe drives: picking out those that the settings name, and shutting them down.

use core::fmt;
use core::time::Duration;

use bluebell::Memory;
use bluebell::block::ssd::{self, Ssd, SsdError};
use bluebell::platform::{PciAddress, Platform};
use heapless::Vec;

use crate::{MOST_SSDS, Settings};

/// Less than the 30 s after which Linux gives a whole controller up, with its other namespaces.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(15);

/// What the drive with this serial number is asked for, when SRP and NVMe have so many poll `groups`.
pub(crate) fn drive_settings(settings: &Settings, serial: &str, groups: [u32; 2]) -> ssd::Settings {
    ssd::Settings::new()
        .namespaces(namespaces(settings, serial).count() as u32)
        .write_back(namespaces(settings, serial).all(|ssd| ssd.write_back))
        .queues(settings.ssd_groups(groups).max(1))
        .timeout(COMMAND_TIMEOUT)
}

/// The I/O queues that this takes: each group that serves the SSDs has one on each namespace.
pub(crate) fn queues_on(settings: &Settings, serial: &str, groups: [u32; 2]) -> u32 {
    namespaces(settings, serial).count() as u32 * settings.ssd_groups(groups)
}

fn namespaces<'a>(settings: &'a Settings, serial: &str) -> impl Iterator<Item = &'a crate::Ssd> {
    settings.ssds.iter().filter(move |ssd| ssd.serial == serial)
}

/// A drive that the settings name.
struct Named<'s, P: Platform> {
    serial: &'s str,
    state: State<P>,
}

enum State<P: Platform> {
    NotFound,
    Open(Ssd<P>),
    /// It is not served, and the log has said why.
    Refused,
}

/// They outlive every reset of the card.
pub(crate) struct Drives<'s, P: Platform>(Vec<Named<'s, P>, MOST_SSDS>);

impl<'s, P: Platform> Drives<'s, P> {
    pub(crate) fn named_in(settings: &'s Settings) -> Self {
        let state = |serial| Named {
            serial,
            state: State::NotFound,
        };
        Self(settings.serials().map(state).collect())
    }

    /// Asks each function who it is, keeps it if it is named, and shuts it down if not. With no
    /// drive named, it takes nothing from `functions`.
    pub(crate) async fn find(&mut self, functions: impl Iterator<Item = P>, memory: Memory) {
        if self.0.is_empty() {
            return;
        }
        for function in functions {
            let place = Place(function.pci_address());
            match Ssd::open(function, memory).await {
                Ok(drive) => self.consider(drive).await,
                Err(failure) => {
                    let error = failure.error;
                    log!(warn, "the SSD at {} cannot be opened: {}", place, error);
                }
            }
        }
    }

    async fn consider(&mut self, drive: Ssd<P>) {
        let (place, identity) = (Place::of(&drive), *drive.identity());
        log!(info, "found an SSD at {}: {}", place, identity);
        let serial = identity.serial();
        let Some(named) = self.0.iter_mut().find(|named| named.serial == serial) else {
            log!(
                info,
                "ssd {}: not named in the settings, so not used",
                serial
            );
            shut_down(drive).await;
            return;
        };
        match &named.state {
            State::NotFound => return named.state = State::Open(drive),
            State::Open(first) => log!(
                error,
                "ssd {}: the drives at {} and {} both have this serial number, so neither is served",
                serial,
                Place::of(first),
                place
            ),
            State::Refused => log!(error, "ssd {}: nor is the one at {}", serial, place),
        }
        named.refuse().await;
        shut_down(drive).await;
    }

    /// The serial number of each drive that was found and can be used, and the I/O queues that it offers.
    pub(crate) async fn count_queues(&mut self) -> Vec<(&'s str, u32), MOST_SSDS> {
        let mut counts = Vec::new();
        for named in &mut self.0 {
            let serial = named.serial;
            match &mut named.state {
                State::Open(drive) => match drive.most_queues().await {
                    Ok(queues) => counts.extend([(serial, queues)]),
                    Err(error) => named.fail_to_start(error).await,
                },
                State::NotFound => log!(
                    error,
                    "ssd {}: no drive that could be opened has this serial number",
                    serial
                ),
                State::Refused => {}
            }
        }
        counts
    }

    /// Gives each of them its I/O queues, for SRP's and NVMe's poll `groups`.
    pub(crate) async fn start(&mut self, settings: &Settings, groups: [u32; 2]) {
        for named in &mut self.0 {
            let wanted = drive_settings(settings, named.serial, groups);
            if let State::Open(drive) = &mut named.state
                && let Err(error) = drive.start(wanted).await
            {
                named.fail_to_start(error).await;
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Ssd<P>> {
        self.0.iter().filter_map(|named| match &named.state {
            State::Open(drive) => Some(drive),
            _ => None,
        })
    }

    /// Keeps their deadlines and their resets going.
    pub(crate) fn poll(&self) {
        self.iter().for_each(Ssd::poll);
    }

    /// Returns whether each drive is known to have saved its cache.
    pub(crate) async fn shut_down(&mut self) -> bool {
        let mut are_all_down = true;
        for named in &mut self.0 {
            if let State::Open(drive) = core::mem::replace(&mut named.state, State::Refused) {
                let is_down = shut_down(drive).await;
                if is_down {
                    log!(info, "ssd {}: it is shut down", named.serial);
                }
                are_all_down &= is_down;
            }
        }
        are_all_down
    }
}

impl<P: Platform> Named<'_, P> {
    async fn fail_to_start(&mut self, error: SsdError) {
        log!(
            error,
            "ssd {}: it cannot be started: {}",
            self.serial,
            error
        );
        self.refuse().await;
    }

    async fn refuse(&mut self) {
        if let State::Open(drive) = core::mem::replace(&mut self.state, State::Refused) {
            shut_down(drive).await;
        }
    }
}

/// Returns whether it did.
async fn shut_down<P: Platform>(drive: Ssd<P>) -> bool {
    let identity = *drive.identity();
    let Err(failure) = drive.close().await else {
        return true;
    };
    let (serial, error) = (identity.serial(), failure.error);
    log!(warn, "ssd {}: it did not shut down: {}", serial, error);
    false
}

/// Where a drive is, for the log.
#[derive(Clone, Copy)]
struct Place(Option<PciAddress>);

impl Place {
    fn of(drive: &Ssd<impl Platform>) -> Self {
        Self(drive.platform().pci_address())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(address) => address.fmt(f),
            None => f.write_str("an unknown address"),
        }
    }
}

impl defmt::Format for Place {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::Display2Format(self).format(f);
    }
}
