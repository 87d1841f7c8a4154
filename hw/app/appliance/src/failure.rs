//! Why the appliance, or one of its connections, gave up.

use core::fmt;

use bluebell::{Error, cm};

/// What went wrong.
#[derive(Clone, Copy, Debug)]
pub enum Problem {
    /// A call to the library failed.
    Library(Error),
    /// No connection was made.
    Connection(u16),
    /// The card failed a check of the self-test.
    SelfTest(bluebell_selftest::Failure),
    /// As described.
    Other(&'static str),
}

impl<E: Into<Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self::Library(error.into())
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(error) => error.fmt(f),
            Self::Connection(reason) => write!(f, "the peer rejected it, with reason {reason}"),
            Self::SelfTest(failure) => failure.fmt(f),
            Self::Other(text) => f.write_str(text),
        }
    }
}

impl Problem {
    pub(crate) fn of_connection(failure: cm::Failure) -> Self {
        match failure {
            cm::Failure::Local(error) => Self::Library(error),
            cm::Failure::Rejected(rejection) => Self::Connection(rejection.reason()),
            cm::Failure::TimedOut => Self::Other("the peer did not answer"),
            _ => Self::Other("the peer left"),
        }
    }
}

impl defmt::Format for Problem {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::Display2Format(self).format(f);
    }
}

/// Why the appliance stopped.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    /// What it set out to do.
    pub step: &'static str,
    /// What went wrong.
    pub problem: Problem,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.step, self.problem)
    }
}

impl defmt::Format for Failure {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::Display2Format(self).format(f);
    }
}

impl core::error::Error for Failure {}

pub(crate) trait During<T> {
    fn during(self, step: &'static str) -> Result<T, Failure>;
}

impl<T, E: Into<Problem>> During<T> for Result<T, E> {
    fn during(self, step: &'static str) -> Result<T, Failure> {
        self.map_err(|error| Failure {
            step,
            problem: error.into(),
        })
    }
}
