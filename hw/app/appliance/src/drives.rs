//! The machine's NVMe drives: picking out those that the settings name, and shutting them down.

use core::fmt;
use core::time::Duration;

use bluebell::block::ssd::{self, Ssd};
use bluebell::platform::{PciAddress, Platform};
use bluebell::{Memory, yield_now};
use heapless::Vec;

use crate::{MOST_SSDS, Settings};

/// Less than the 30 s after which Linux gives a whole controller up, with its other namespaces.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(15);

/// What the drive with this serial number is asked for: each target has a queue on each namespace.
pub(crate) fn drive_settings(settings: &Settings, serial: &str) -> ssd::Settings {
    let namespaces = || settings.ssds.iter().filter(|ssd| ssd.serial == serial);
    ssd::Settings::new()
        .namespaces(namespaces().count() as u32)
        .write_back(namespaces().all(|ssd| ssd.write_back))
        .queues(settings.ssd_targets().max(1))
        .timeout(COMMAND_TIMEOUT)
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

    /// Gives each drive that was found its I/O queues.
    pub(crate) async fn start(&mut self, settings: &Settings) {
        for named in &mut self.0 {
            let serial = named.serial;
            match &mut named.state {
                State::Open(drive) => {
                    if let Err(error) = drive.start(drive_settings(settings, serial)).await {
                        log!(error, "ssd {}: it cannot be started: {}", serial, error);
                        named.refuse().await;
                    }
                }
                State::NotFound => log!(
                    error,
                    "ssd {}: no drive that could be opened has this serial number",
                    serial
                ),
                State::Refused => {}
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Ssd<P>> {
        self.0.iter().filter_map(|named| match &named.state {
            State::Open(drive) => Some(drive),
            _ => None,
        })
    }

    /// Keeps their deadlines and their resets going, whatever the card is doing. It never ends.
    pub(crate) async fn watch<T>(&self) -> T {
        loop {
            self.iter().for_each(Ssd::poll);
            yield_now().await;
        }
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
