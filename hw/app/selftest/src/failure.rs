//! What went wrong, and in which check.

use core::fmt;
use core::time::Duration;

use bluebell::{Error, Event, Status};

/// The first check that failed.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    check: &'static str,
    request: Option<u32>,
    problem: Problem,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Problem {
    Library(Error),
    Event(Event),
    Status {
        status: Status,
        vendor_syndrome: u8,
    },
    Payload {
        at: usize,
        len: usize,
        found: u8,
        expected: u8,
    },
    Differs {
        what: &'static str,
        found: u64,
        expected: u64,
    },
    Stalled(Duration),
    Other(&'static str),
}

/// A problem with one request, or with none in particular.
pub(crate) struct RequestProblem(Option<u32>, Problem);

impl Failure {
    /// Whether a request went unanswered, as it does when packets are not looped back.
    pub(crate) fn is_unanswered(&self) -> bool {
        matches!(
            self.problem,
            Problem::Stalled(_)
                | Problem::Status {
                    status: Status::RetriesExceeded,
                    ..
                }
        )
    }

    /// The same failure, with `cause` as its explanation.
    pub(crate) fn because(self, cause: &'static str) -> Self {
        let problem = Problem::Other(cause);
        Self { problem, ..self }
    }
}

impl Problem {
    pub(crate) fn in_request(self, number: u32) -> RequestProblem {
        RequestProblem(Some(number), self)
    }
}

impl<E: Into<Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self::Library(error.into())
    }
}

impl<P: Into<Problem>> From<P> for RequestProblem {
    fn from(problem: P) -> Self {
        Self(None, problem.into())
    }
}

/// Says which check a result belongs to.
pub(crate) trait During<T> {
    fn during(self, check: &'static str) -> Result<T, Failure>;
}

impl<T, E: Into<RequestProblem>> During<T> for Result<T, E> {
    fn during(self, check: &'static str) -> Result<T, Failure> {
        self.map_err(|error| {
            let RequestProblem(request, problem) = error.into();
            Failure {
                check,
                request,
                problem,
            }
        })
    }
}

pub(crate) fn same<T: Into<u64>>(what: &'static str, found: T, expected: T) -> Result<(), Problem> {
    match (found.into(), expected.into()) {
        (found, expected) if found == expected => Ok(()),
        (found, expected) => Err(Problem::Differs {
            what,
            found,
            expected,
        }),
    }
}

pub(crate) fn ensure(holds: bool, otherwise: &'static str) -> Result<(), Problem> {
    holds.then_some(()).ok_or(Problem::Other(otherwise))
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "check \"{}\"", self.check)?;
        if let Some(number) = self.request {
            write!(f, ", request {number}")?;
        }
        f.write_str(": ")?;
        match self.problem {
            Problem::Library(error) => error.fmt(f),
            Problem::Event(event) => write!(f, "the card reported {event:?}"),
            Problem::Status {
                status,
                vendor_syndrome,
            } => {
                write!(
                    f,
                    "it ended with {status} (vendor syndrome {vendor_syndrome:#04x})"
                )
            }
            Problem::Payload {
                at,
                len,
                found,
                expected,
            } => {
                write!(
                    f,
                    "payload byte {at} of {len} is {found:#04x}, not {expected:#04x}: the data arrived wrong"
                )
            }
            Problem::Differs {
                what,
                found,
                expected,
            } => {
                write!(f, "{what} is {found}, not {expected}")
            }
            Problem::Stalled(time) => write!(f, "it did not complete in {} s", time.as_secs()),
            Problem::Other(text) => f.write_str(text),
        }
    }
}

impl core::error::Error for Failure {}
