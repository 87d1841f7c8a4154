//! Ending a connection: its group closes it, the control core destroys its pair, and once neither
//! the card nor the disk has any of its requests, its memory is freed.

use core::time::Duration;

use super::{Control, GROUP_DROPPED, Location};
use crate::target::mailbox::{ConnectionStatus, ControlMessage, GroupReply};
use crate::target::protocol::{Disconnect, Protocol};
use crate::{Driver, Error, Refused, Region, cm, yield_now};

/// How long a notice may take to reach the host before its pair is destroyed.
const NOTICE_TIMEOUT: Duration = Duration::from_millis(20);
/// A card that refuses this often to destroy something is taken to have failed.
const DESTROY_ATTEMPTS: u32 = 3;

impl<D: Driver, P: Protocol> Control<'_, D, P> {
    pub(super) async fn close(&self, location: Location, how: Disconnect) -> Result<(), Error> {
        self.call(location, ControlMessage::Close(how))
            .await
            .map(drop)
    }

    /// Closes the connections whose hosts have left.
    pub(super) async fn close_disconnected(&self) -> Result<(), Error> {
        for connection in self.connections() {
            if self.is_open(connection) && connection.session_is(cm::State::Closed) {
                let how = Disconnect::without_notice("the initiator disconnected");
                self.close(connection.location, how).await?;
            }
        }
        Ok(())
    }

    /// Takes each connection that has closed as far towards its end as it can go now.
    pub(super) async fn tear_down_closed(&mut self) -> Result<(), Error> {
        self.close_disconnected().await?;
        for place in 0..self.connections.len() {
            let Some(connection) = &self.connections[place] else {
                continue;
            };
            let location = connection.location;
            if connection.has_pair && !self.is_open(connection) {
                self.disconnect(place, location).await?;
            }
            if self.status(location) == ConnectionStatus::Drained {
                self.connections[place] = None;
                let GroupReply::Buffers(region) =
                    self.call(location, ControlMessage::Remove).await?
                else {
                    continue;
                };
                self.free(region).await?;
            }
        }
        Ok(())
    }

    /// Closes every connection, and waits until all have ended. Those of a group that has been dropped
    /// are out of reach, so their hosts are only told.
    pub(super) async fn close_all(&mut self) -> Result<(), Error> {
        while self.connections().next().is_some() {
            self.forget_dropped_groups();
            match self.close_open().await {
                Ok(()) | Err(GROUP_DROPPED) => yield_now().await,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn close_open(&mut self) -> Result<(), Error> {
        for connection in self.connections().filter(|it| self.is_open(it)) {
            let how = Disconnect::without_notice("the target is stopping");
            self.close(connection.location, how).await?;
        }
        self.tear_down_closed().await
    }

    fn forget_dropped_groups(&mut self) {
        for place in 0..self.connections.len() {
            if let Some(connection) = &self.connections[place]
                && self.group(connection.location).mailbox.is_hung_up()
            {
                self.connections[place] = None;
            }
        }
    }

    /// Tells the host that the connection is over, and destroys its pair.
    async fn disconnect(&mut self, place: usize, location: Location) -> Result<(), Error> {
        let deadline = self.now() + NOTICE_TIMEOUT;
        while self.status(location) == ConnectionStatus::Notifying && self.now() < deadline {
            yield_now().await;
        }
        if let Some(connection) = &mut self.connections[place] {
            (connection.session, connection.has_pair) = (None, false);
        }
        if let GroupReply::Pair(pair) = self.call(location, ControlMessage::ReturnPair).await? {
            insist(pair, |pair| self.nic().destroy_pair(pair)).await?;
        }
        (self.call(location, ControlMessage::PairDestroyed).await).map(drop)
    }

    pub(super) async fn free(&self, region: Region) -> Result<(), Error> {
        insist(region, |region| self.nic().revoke(region))
            .await
            .map(drop)
    }
}

/// Has the card `destroy` an object, and asks again if it refuses.
async fn insist<T, U, F: Future<Output = Result<U, Refused<T>>>>(
    mut object: T,
    destroy: impl Fn(T) -> F,
) -> Result<U, Error> {
    let mut attempt = 1;
    loop {
        match destroy(object).await {
            Ok(outcome) => return Ok(outcome),
            Err(refused) if attempt == DESTROY_ATTEMPTS => return Err(refused.error),
            Err(refused) => (object, attempt) = (refused.value, attempt + 1),
        }
    }
}
