//! What the two families have in common. Neither back end knows the other.

pub(crate) mod command;
pub(crate) mod context;
pub(crate) mod counters;
pub(crate) mod descriptor;
pub(crate) mod event;
pub(crate) mod field;
pub(crate) mod health;
pub(crate) mod recv;
pub(crate) mod registers;
pub(crate) mod status;
#[cfg(test)]
pub(crate) mod vectors;

use crate::log::log;
use crate::verbs::types::Error;

pub(crate) fn require(present: bool, otherwise: &'static str) -> Result<(), Error> {
    if present {
        Ok(())
    } else {
        Err(Error::Unsupported(otherwise))
    }
}

/// The outcome of a command that Linux also goes on without, if the card refuses it. The log says
/// what the refusal may mean.
pub(crate) fn unless_refused<T>(
    outcome: Result<T, Error>,
    meaning: &str,
) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Command(refusal)) => {
            log!(info, "{}: {}", meaning, refusal);
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
