//! Seeing the command of a dropped future to its end.

use core::time::Duration;

use super::Mlx4;
use super::opcodes::{HW2SW_CQ, HW2SW_MPT, HW2SW_SRQ, QP_2RST, SW2HW_CQ, SW2HW_MPT, SW2HW_SRQ};
use crate::driver::common::command::abandoned;
use crate::platform::Platform;
use crate::verbs::backend::Cancellation;
use crate::verbs::types::Error;

impl<P: Platform> Cancellation for Mlx4<P> {
    fn command_timeout(&self) -> Duration {
        self.card.channel.health.timeouts.command
    }

    async fn finish_abandoned(&self) -> Result<Result<(), Error>, Error> {
        let answer = abandoned(&self.attachment, &self.card.channel, |hcr| {
            (hcr.command, hcr.in_modifier)
        });
        let Some(((command, number), outcome)) = answer.await? else {
            return Ok(Ok(()));
        };
        let objects = &self.card.objects;
        let kinds = [
            (SW2HW_MPT, HW2SW_MPT, &objects.keys),
            (SW2HW_CQ, HW2SW_CQ, &objects.cqs),
            (SW2HW_SRQ, HW2SW_SRQ, &objects.srqs),
        ];
        let kind = (kinds.into_iter()).find(|kind| command == kind.0 || command == kind.1);
        if let Some((_, destroy, numbers)) = kind {
            if command == destroy {
                outcome?;
            } else if outcome.is_ok() {
                self.commands().order(destroy, number).await?;
            }
            numbers.free(number);
        }
        let leaving = objects.rules.lock().leaving.take();
        if let Some(pair) = leaving {
            outcome?;
            self.detach(pair).await?;
            return Ok(self.commands().order(QP_2RST, pair.get()).await);
        }
        Ok(outcome)
    }
}
