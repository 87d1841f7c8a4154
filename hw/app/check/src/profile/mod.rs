//! A card's profile, read from the replies that it gave.

mod mlx4;
mod mlx5;

use std::fmt::Display;
use std::time::Duration;

use bluebell::platform::Platform;
use bluebell::{
    ConnectX, Driver, Error, Family, Link, Memory, Nic, Rc, Request, race, sleep, yield_now,
};
use bluebell_model::{Figure, Origin, PciId, Profile, ProfileError};

use crate::check::unless;
use crate::interface::family_of;
use crate::record::Recorder;
use crate::report::{Dump, Entry, Opened, Options, Report};

/// How long the firmware is given to ask for more pages, once it has a queue pair.
const SETTLING: Duration = Duration::from_millis(200);

/// Why there is no profile.
#[derive(Debug, thiserror::Error)]
pub enum SurveyError {
    /// The card did not come up, or failed afterwards.
    #[error("{cause}")]
    Card {
        /// What failed, with the step of bring-up if it was one.
        cause: String,
        /// The library's own error.
        error: Error,
    },
    /// It was asked to stop.
    #[error("it was interrupted")]
    Interrupted,
    /// The report has no reply that gives the limits.
    #[error("the card did not get through bring-up, so its limits are not known")]
    NotOpened,
    /// The card gave a figure that a profile cannot hold.
    #[error("the card's limits do not fit a profile: {0}")]
    Figure(#[from] ProfileError),
}

impl SurveyError {
    fn card(cause: &impl Display, error: Error) -> Self {
        let cause = cause.to_string();
        Self::Card { cause, error }
    }
}

/// Opens the card, has it make one small queue pair, and closes it. It sends nothing.
/// [`Report::profile`] then gives the card's profile.
pub fn survey(
    board: impl Platform,
    memory: Memory,
    is_interrupted: impl Fn() -> bool,
) -> Result<Report, SurveyError> {
    let recorder = Recorder::default();
    let board = recorder.watch(board, memory, &Options::DEFAULT);
    let work = async {
        let nic = ConnectX::open(board, memory).await;
        let nic = nic.map_err(|refused| SurveyError::card(&refused, refused.error))?;
        recorder.add(Entry::Opened(Opened::of(&nic)));
        (draw_later_pages(&nic).await).map_err(|error| SurveyError::card(&error, error))?;
        let closed = nic.close().await;
        closed.map_err(|refused| SurveyError::card(&refused, refused.error))
    };
    unless(is_interrupted, work).ok_or(SurveyError::Interrupted)??;
    Ok(recorder.report().expect("it was given a card"))
}

/// An mlx5 card asks for more pages when objects are first made, and does not say so beforehand.
async fn draw_later_pages<D: Driver>(nic: &Nic<D>) -> Result<(), Error> {
    let domain = nic.create_domain().await?;
    let request = Request::new().depth(1).recv_depth(1);
    let (link, _): (Link<D, Rc, 64>, _) = nic.create_link(Rc, &domain, request).await?;
    let failure = async {
        while nic.health().is_ok() {
            yield_now().await;
        }
    };
    race(sleep(nic, SETTLING), failure).await;
    nic.health()?;
    nic.destroy_link(link, drop).await?;
    Ok(nic.destroy_domain(domain).await?)
}

impl Report {
    /// The profile of the card. A figure is sourced if a reply here gives it, and otherwise assumed.
    pub fn profile(&self) -> Result<Profile, SurveyError> {
        let card = self.opened().ok_or(SurveyError::NotOpened)?;
        let (vendor, device) = (Family::VENDOR_ID, self.header.device_id);
        let (family, read): (_, fn(&mut Reading<'_>) -> _) = match family_of(device) {
            Family::Mlx4 => (bluebell_model::Family::Mlx4, mlx4::read),
            _ => (bluebell_model::Family::Mlx5, mlx5::read),
        };
        let mut reading = Reading {
            report: self,
            card,
            profile: Profile::of_card(family, PciId { vendor, device }),
        };
        read(&mut reading)?;
        Ok(reading.profile)
    }
}

/// A figure, and the first bit and the width of the field that holds it.
type Field = (Figure, usize, usize);

struct Reading<'a> {
    report: &'a Report,
    card: &'a Opened,
    profile: Profile,
}

impl<'a> Reading<'a> {
    /// The output of the last such command that the card accepted.
    fn output(&self, opcode: u16, op_mod: u16) -> Option<&'a Dump> {
        self.report.exchanges().rev().find_map(|(command, reply)| {
            let is_wanted = (command.opcode, command.op_mod) == (opcode, op_mod);
            Some(&reply.filter(|reply| is_wanted && reply.status == 0)?.output)
        })
    }

    /// One of the limits that the driver worked out.
    fn limit(&self, name: &str) -> Result<u64, SurveyError> {
        self.card.limits[name]
            .as_u64()
            .ok_or(SurveyError::NotOpened)
    }

    fn found(
        &mut self,
        figure: Figure,
        value: impl Display,
        source: &str,
    ) -> Result<(), SurveyError> {
        let origin = Origin::Sourced(source.to_owned());
        Ok(self.profile.set_with_origin(figure, value, origin)?)
    }

    fn found_in(
        &mut self,
        output: &Dump,
        fields: &[Field],
        source: &str,
    ) -> Result<(), SurveyError> {
        (fields.iter()).try_for_each(|&(figure, bit, width)| {
            self.found(figure, output.field(bit, width), source)
        })
    }

    fn assume(&mut self, figure: Figure, value: impl Display) -> Result<(), SurveyError> {
        Ok((self.profile).set_with_origin(figure, value, Origin::Assumed)?)
    }
}
