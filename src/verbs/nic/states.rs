//! Moving a queue pair between its states.

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::time::Duration;

use super::Nic;
use super::job::Progress;
use crate::dma::Lent;
use crate::log::log;
use crate::platform::Platform;
use crate::sizing::Transport;
use crate::task::until;
use crate::verbs::backend::{Driver, Fallible, Transition};
use crate::verbs::queue::{Pair, PairTracker, Phase, Producer, StopCause, UntypedPair};
use crate::verbs::types::{
    Connected, Connection, Endpoint, Error, PairNumber, PairState, PairStatus, PairType, Psn, QKey,
    Ud,
};

/// As long as Linux's IPoIB waits.
const LAST_RECEIVE_TIMEOUT: Duration = Duration::from_secs(5);

impl<D: Driver> Nic<D> {
    /// Connects a new or reset pair to its peer, after which it can send.
    ///
    /// If the card refuses, or the future is dropped midway, [reset](Self::reset) the pair.
    #[doc(alias("ibv_modify_qp", "IBV_QPS_RTR", "IBV_QPS_RTS"))]
    pub async fn connect<T: Connected, const N: usize>(
        &self,
        pair: &mut Pair<D, T, N>,
        connection: Connection,
    ) -> Result<(), Error> {
        self.check(connection.route.epoch)?;
        if !self.registry.has_source(&connection.route) {
            return Err(Error::Invalid("the route's address has been removed"));
        }
        connection.check()?;
        let can_force = self.has_forced_loopback() && T::TRANSPORT == Transport::Rc;
        if connection.is_forced_loopback && !can_force {
            return Err(Error::Unsupported(
                "forced loopback needs an RC pair, and a card that has it",
            ));
        }
        let transition = Transition::Connect {
            local: connection.local.unwrap_or(pair.endpoint()),
            connection: &connection,
        };
        let _turn = self.turn().await?;
        self.start(&mut pair.untyped, transition).await
    }

    /// Lets a new or reset UD pair send on a port, and receive there the datagrams that carry `qkey`.
    #[doc(alias = "ibv_modify_qp")]
    pub async fn activate<const N: usize>(
        &self,
        pair: &mut Pair<D, Ud, N>,
        port: u8,
        qkey: QKey,
    ) -> Result<(), Error> {
        self.check_port(port)?;
        let transition = Transition::Activate {
            local: pair.endpoint(),
            port,
            version: self.driver.attributes().versions[0],
            qkey,
            groups: &[],
        };
        let _turn = self.turn().await?;
        self.start(&mut pair.untyped, transition).await
    }

    pub(super) async fn start(
        &self,
        pair: &mut UntypedPair<D>,
        transition: Transition<'_>,
    ) -> Result<(), Error> {
        self.rings_of(pair)?;
        if pair.state != PairState::Init {
            return Err(Error::WrongState(pair.state));
        }
        // It takes two commands, and this is as far as a failure can have got.
        pair.state = PairState::ReadyToReceive;
        self.driver
            .modify_pair(&pair.spec, pair.number(), transition)
            .await?;
        pair.state = PairState::ReadyToSend;
        Ok(())
    }

    /// Puts a pair in the error state: what is in flight, and what is posted later, completes as
    /// flushed. Unsignalled sends that had already ended come back with the next send that does.
    #[doc(alias("ibv_modify_qp", "IBV_QPS_ERR"))]
    pub async fn flush<T: PairType, const N: usize>(
        &self,
        pair: &mut Pair<D, T, N>,
    ) -> Result<(), Error> {
        let pair = &mut pair.untyped;
        self.rings_of(pair)?;
        if pair.state == PairState::Reset {
            return Err(Error::WrongState(pair.state));
        }
        let _turn = self.turn().await?;
        self.driver
            .modify_pair(&pair.spec, pair.number(), Transition::Error)
            .await?;
        pair.state = PairState::Error;
        Ok(())
    }

    /// Makes a pair as good as new, from any state, with a new [`Pair::endpoint`].
    ///
    /// Its CQ's next polls return all that it had in flight. It takes posts again once one of them
    /// has found the CQ empty.
    #[doc(alias("ibv_modify_qp", "IBV_QPS_RESET"))]
    pub async fn reset<T: PairType, const N: usize>(
        &self,
        pair: &mut Pair<D, T, N>,
    ) -> Result<(), Error> {
        let pair = &mut pair.untyped;
        self.rings_of(pair)?;
        let mut job = self.turn().await?;
        self.stop(pair, &mut job.progress).await?;
        // If the last reset is still draining, nothing has been posted since.
        if pair.tracker.is_in(Phase::Live) {
            pair.cq.report(&pair.tracker, StopCause::Reset);
        }
        let (rings, reserved) = (self.rings_of(pair)?, pair.spec.grant.reserved);
        self.driver
            .modify_pair(&pair.spec, pair.number(), Transition::Init(rings))
            .await?;

        let (send, recv) = self.driver.encoders(&pair.spec, pair.number(), rings);
        pair.pause();
        pair.send = Producer::new(send, &pair.tracker.send, reserved.send);
        pair.recv = Producer::new(recv, &pair.tracker.recv, reserved.recv);
        (pair.endpoint, pair.state) = (self.new_endpoint(pair.number()), PairState::Init);
        Ok(())
    }

    /// Asks the card about a pair.
    #[doc(alias = "ibv_query_qp")]
    pub async fn query<T: PairType, const N: usize>(
        &self,
        pair: &Pair<D, T, N>,
    ) -> Result<PairStatus, Error> {
        self.rings_of(&pair.untyped)?;
        let _turn = self.turn().await?;
        self.driver
            .query_pair(&pair.untyped.spec, pair.number())
            .await
    }

    /// Refuses further posts, and has the card stop work on the pair.
    pub(super) async fn stop(
        &self,
        pair: &mut UntypedPair<D>,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        if progress.has_stopped {
            return Ok(());
        }
        let number = pair.number();
        // A reset alone would not say which shared receive the pair had begun to fill.
        if pair.spec.srq.is_some() && !matches!(pair.state, PairState::Reset | PairState::Init) {
            if progress.waiting_since.is_none() {
                let flush = self
                    .driver
                    .modify_pair(&pair.spec, number, Transition::Error);
                progress.step(flush).await?;
            }
            let since = *progress.waiting_since.get_or_insert(self.platform().now());
            self.await_last_receive(&pair.tracker, since).await?;
        }
        // No sooner, or another try after a failure would skip the above.
        pair.state = PairState::Reset;
        pair.pause();
        let reset = self
            .driver
            .modify_pair(&pair.spec, number, Transition::Reset);
        progress.step(reset).await?;
        progress.has_stopped = true;
        pair.tracker.has_left_srq.store(false, Relaxed);
        Ok(())
    }

    /// Without the event, a receive that the pair had taken comes back only with the shared queue.
    fn await_last_receive(&self, tracker: &PairTracker, since: Duration) -> impl Fallible {
        until(self, move |_| {
            let waited = self.platform().now().saturating_sub(since);
            let health = self.health();
            if health.is_err() || tracker.has_left_srq.load(Acquire) {
                return Some(health);
            }
            (waited >= LAST_RECEIVE_TIMEOUT).then(|| {
                log!(warn, "{:?} sent no last-WQE event", tracker.number);
                Ok(())
            })
        })
    }

    /// Accepts only a pair that the card knows.
    fn rings_of<'a>(&self, pair: &'a UntypedPair<D>) -> Result<&'a Lent, Error> {
        self.check(pair.epoch)?;
        pair.rings
            .as_ref()
            .ok_or(Error::Invalid("the queue pair has been destroyed"))
    }

    pub(super) fn new_endpoint(&self, pair: PairNumber) -> Endpoint {
        // The port is not known until the pair connects.
        let mtu = self.common_mtu();
        let psn = Psn::new(self.platform().entropy() as u32);
        Endpoint {
            pair,
            psn,
            mtu,
            read_depth: self.driver.attributes().read_depth,
        }
    }
}
