//! The control core's work: logins, timers, surveys, and the orders that queues leave for it.

use core::time::Duration;

use super::ADMIN_QUEUE_DEPTH;
use super::controllers::Order;
use super::queue::HostQueue;
use super::subsystem::Subsystem;
use super::survey::{Survey, count};
use super::wire::{LoginRefusal, QueueRequest};
use crate::block::Disk;
use crate::dma::Shared;
use crate::log::log;
use crate::target::connection::HostIdentity;
use crate::target::control::{AdmissionError, Applicant, Control, Service};
use crate::target::disks::DiskList;
use crate::{Driver, Error, Gid, cm};

/// How often the timers are looked at.
const ROUND: Duration = Duration::from_millis(100);
/// How often the disks are asked for their health, while a host wants to be told of warnings.
const HEALTH_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct NvmeService<'s, 'd, B> {
    subsystem: &'s Shared<Subsystem>,
    disks: &'s DiskList<'d, B>,
    next_round: Duration,
    next_health_check: Duration,
    survey: Option<Survey>,
}

impl<'s, 'd, B: Disk> NvmeService<'s, 'd, B> {
    pub(super) fn new(subsystem: &'s Shared<Subsystem>, disks: &'s DiskList<'d, B>) -> Self {
        Self {
            subsystem,
            disks,
            next_round: Duration::ZERO,
            next_health_check: Duration::ZERO,
            survey: None,
        }
    }

    fn examine<D: Driver>(
        &self,
        control: &Control<'_, D, HostQueue>,
        incoming: &cm::Incoming<'_, D>,
    ) -> Result<QueueRequest, LoginRefusal> {
        (control.allows(incoming.peer().ip())).map_err(LoginRefusal::Denied)?;
        let request = QueueRequest::parse(incoming.private_data())?;
        let deepest = match request.id {
            0 => self.subsystem.queue_depth.max(ADMIN_QUEUE_DEPTH),
            _ => self.subsystem.queue_depth,
        };
        match request {
            _ if request.id > self.subsystem.io_queues => Err(LoginRefusal::QueueId),
            _ if request.depth > deepest => Err(LoginRefusal::QueueDepth),
            _ if incoming.read_depth() == 0 => Err(LoginRefusal::AnswersNoReads),
            request => Ok(request),
        }
    }

    fn reject<D: Driver>(&self, incoming: cm::Incoming<'_, D>, refusal: LoginRefusal) {
        let (peer, cause) = (incoming.peer().ip(), refusal.cause());
        log!(warn, "nvme: login from {} rejected: {}", peer, cause);
        count(&mut self.subsystem.findings.lock().target.queues_rejected);
        if let Err(error) = incoming.reject(&refusal.emit()) {
            log!(warn, "nvme: the rejection was not sent: {}", error);
        }
    }

    async fn poll_survey<D: Driver>(&mut self, control: &Control<'_, D, HostQueue>, now: Duration) {
        let subsystem = self.subsystem;
        let has_ended = |survey: &mut Survey| survey.poll(self.disks, &subsystem.findings, now);
        if self.survey.take_if(has_ended).is_some() {
            if core::mem::take(&mut subsystem.findings.lock().wants_port) {
                // Figures that cannot be read are left out, since old ones would mislead.
                let port = control
                    .nic()
                    .port_counters(control.card_port())
                    .await
                    .unwrap_or_default();
                subsystem.findings.lock().port = port;
            }
            let mut findings = subsystem.findings.lock();
            findings.card = control.nic().counters();
            (findings.free_bytes, findings.uptime) = (control.nic().memory().free_bytes(), now);
            findings.record_commands(control.group_commands());
            Survey::end(&mut findings);
            drop(findings);
            subsystem.controllers.lock().wake_admin_queues();
            subsystem.call_control_core();
        }
    }

    fn start_survey_if_due(&mut self, now: Duration) {
        let is_watched = || (self.subsystem.controllers.lock().iter()).any(|it| it.watches_health);
        if now >= self.next_health_check && is_watched() {
            self.next_health_check = now + HEALTH_INTERVAL;
            self.subsystem.findings.lock().ask_for_survey();
        }
        if self.survey.is_none() {
            self.survey = Survey::start(&mut self.subsystem.findings.lock(), now);
        }
    }
}

impl<'a, D: Driver, B: Disk> Service<'a, D> for NvmeService<'_, '_, B> {
    type Protocol = HostQueue;

    async fn log_in(
        &mut self,
        control: &mut Control<'a, D, HostQueue>,
        incoming: cm::Incoming<'a, D>,
    ) -> Result<(), Error> {
        let request = match self.examine(control, &incoming) {
            Ok(request) => request,
            Err(refusal) => {
                self.reject(incoming, refusal);
                return Ok(());
            }
        };
        let address = incoming.peer().ip();
        let applicant = Applicant {
            host: HostIdentity {
                address,
                // A host gives its name only in its Connect, so it is known by its address.
                initiator: u128::from_be_bytes(Gid::from(address).0),
            },
            credits: request.depth,
            carries_io: request.id != 0,
            has_fence: true,
            replaces_older: None,
        };
        let admitted = match control.admit(applicant).await {
            Ok(admitted) => admitted,
            Err(AdmissionError::Denied(why)) => {
                self.reject(incoming, LoginRefusal::Denied(why));
                return Ok(());
            }
            Err(AdmissionError::Fatal(error)) => return Err(error),
        };
        count(&mut self.subsystem.findings.lock().target.queues_accepted);
        (self.subsystem.controllers.lock()).add_queue(
            admitted.place,
            incoming.local_ip(),
            control.now(),
        );
        let queue = HostQueue::new(self.subsystem.clone(), admitted.place, address, request);
        (control.accept(incoming, admitted, queue, &request.acceptance())).await
    }

    async fn supervise(&mut self, control: &Control<'a, D, HostQueue>) -> Result<(), Error> {
        let now = control.now();
        self.poll_survey(control, now).await;
        if !self.subsystem.take_call() && now < self.next_round {
            return Ok(());
        }
        self.next_round = now + ROUND;
        self.start_survey_if_due(now);
        let places = self.subsystem.controllers.lock().places();
        for place in 0..places {
            let order = self.subsystem.controllers.lock().take_order(place, now);
            match order {
                None => {}
                Some(Order::Wake) => control.wake(place).await?,
                Some(Order::Close(why)) => control.close_place(place, why).await?,
                Some(Order::Expire) => {
                    count(&mut self.subsystem.findings.lock().target.keep_alive_timeouts);
                    control
                        .close_place(place, "its host has been silent for too long")
                        .await?;
                }
            }
        }
        Ok(())
    }
}
