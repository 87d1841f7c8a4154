//! Opening and closing a card, and watching it in between.

use core::time::Duration;

use super::{DeviceAttributes, Fallible, SharedEvents};
use crate::dma::{Attachment, Resetter};
use crate::platform::Platform;
use crate::sizing::{Family, Limits};
use crate::verbs::types::Error;

/// From a reset to an open card, and back.
pub(crate) trait Lifecycle: Sized {
    type Board: Platform;

    /// The driver's family, unless it drives both.
    const ONLY: Option<Family>;

    /// What stops all that a card of this family does, from whatever state it is in.
    fn resetter(family: Family) -> Resetter<Self::Board>;
    /// Takes a card that has just been reset to where its ports speak RoCE.
    async fn bring_up(
        attachment: Attachment<Self::Board>,
        family: Family,
    ) -> Result<Self, (Error, Attachment<Self::Board>)>;
    /// Undoes the bring-up, once every object has been destroyed.
    fn shut_down(&self) -> impl Fallible;

    fn attachment(&self) -> &Attachment<Self::Board>;
    fn attachment_mut(&mut self) -> &mut Attachment<Self::Board>;
}

/// What an open card reports.
pub(crate) trait Monitor {
    fn attributes(&self) -> &DeviceAttributes;
    /// The limits in the attributes, with the pages that the card has asked for since.
    fn limits(&self) -> Limits {
        self.attributes().limits
    }
    fn events(&self) -> SharedEvents;
    /// Does what the card has asked for through events, without waiting.
    fn serve(&self);
    /// Why the card has failed, if `serve` or a command has found that it has.
    fn health(&self) -> Result<(), Error>;
}

/// What becomes of a command whose future is dropped.
pub(crate) trait Cancellation {
    /// How long a command may take.
    fn command_timeout(&self) -> Duration;

    /// Ends the work of the back end's last future, if that was dropped while it was pending. Until
    /// this has ended, no other command is sent. It can itself be dropped and called again.
    ///
    /// A `create_` is undone. A `destroy_`, a resize, the clearing of an address, and a transition
    /// to the error or the reset state are carried out, and the inner result says how that went.
    /// Anything else may stop after any of its commands.
    ///
    /// After the outer error, the card may still have what that future named.
    fn finish_abandoned(&self) -> impl Fallible<Result<(), Error>>;
}
