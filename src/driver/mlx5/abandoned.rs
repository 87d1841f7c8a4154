//! Seeing the command of a dropped future to its end.

use core::time::Duration;

use super::Mlx5;
use super::opcodes::{Command, Effect};
use crate::driver::common::command::abandoned;
use crate::platform::Platform;
use crate::verbs::backend::Cancellation;
use crate::verbs::types::Error;

/// Something that the card has created.
#[derive(Clone, Copy)]
pub(super) struct Object {
    pub(super) destroy: &'static Command,
    pub(super) number: u32,
}

impl<P: Platform> Cancellation for Mlx5<P> {
    fn command_timeout(&self) -> Duration {
        self.commands().timeouts().command
    }

    async fn finish_abandoned(&self) -> Result<Result<(), Error>, Error> {
        let answer = abandoned(&self.attachment, &self.card.channel, |output| {
            (output.command.effect, self.created_by(output))
        });
        let Some(((effect, created), outcome)) = answer.await? else {
            return Ok(Ok(()));
        };
        match (outcome, created) {
            (Err(refusal), _) if effect == Effect::Destroys => return Err(refusal),
            (Ok(()), Some(object)) => self.destroy(object).await?,
            _ => {}
        }
        if (self.card.ethernet.lock().as_ref()).is_some_and(|parts| parts.is_changing) {
            self.destroy_ethernet().await?;
        }
        self.commands().restart_port(outcome.is_ok()).await?;
        Ok(outcome)
    }
}
