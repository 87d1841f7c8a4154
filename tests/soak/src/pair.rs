//! Pairs of all three types, behind one face.

use std::time::Duration;

use bluebell::{
    Completion, Connected, Connection, Cq, Destination, Endpoint, Error, Link, Nic, Pair, PairType,
    QKey, Rc, Recv, Rejected, Remote, Request, Route, Uc, Ud, Work, block_on, sizing::Grant,
};

use crate::BUFFER;
use crate::host::{Card, Open, insist};
use crate::hub::Hub;
use crate::reference::{Operation, Service};
use crate::stock::{Local, Ticket};

/// The other end.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub(crate) route: Route,
    pub(crate) endpoint: Endpoint,
    pub(crate) window: Remote,
    /// Of both ends, and of no other connection.
    pub(crate) qkey: QKey,
}

/// A request for a send queue.
pub(crate) struct Order<'a> {
    pub(crate) operation: &'a Operation,
    pub(crate) ticket: Ticket,
    pub(crate) local: Local,
    pub(crate) is_fenced: bool,
    pub(crate) is_signalled: bool,
}

/// How many requests were posted before one was refused, and why.
pub(crate) type Posted = Result<(), (usize, Error)>;

/// What `?` does to a rejection: the requests that are left in it are dropped.
pub(crate) fn give_up<I: Iterator>(rejected: Rejected<I>) -> (usize, Error) {
    (rejected.posted(), rejected.into())
}

trait Type: PairType + Copy + 'static {
    fn start<D: Card>(
        nic: &Nic<D>,
        pair: &mut Pair<D, Self, BUFFER>,
        peer: Peer,
    ) -> Result<(), Error>;

    fn work<'a>(
        operation: &'a Operation,
        local: Local,
        window: Remote,
        to: &'a Destination,
    ) -> Work<'a, Self, BUFFER>;
}

fn connect<D: Card, T: Connected>(
    nic: &Nic<D>,
    pair: &mut Pair<D, T, BUFFER>,
    peer: Peer,
) -> Result<(), Error> {
    let terms = Connection::new(peer.route, peer.endpoint)
        .ack_timeout(Duration::from_millis(2))
        .rnr_delay(Duration::from_micros(100));
    block_on(nic.connect(pair, terms))
}

fn send_or_write<T: Connected>(
    operation: &Operation,
    local: Local,
    window: Remote,
) -> Work<'_, T, BUFFER> {
    match (operation, local.into_data()) {
        (Operation::Send(bytes, _), None) => Work::send_inline(bytes),
        (Operation::Send(..), Some(data)) => Work::send(data),
        (Operation::Write { at, bytes, .. }, None) => {
            Work::write_inline(bytes, window.offset(*at as u64))
        }
        (Operation::Write { at, .. }, Some(data)) => Work::write(data, window.offset(*at as u64)),
        _ => unreachable!("only RC fetches, and into memory"),
    }
}

impl Type for Rc {
    fn start<D: Card>(
        nic: &Nic<D>,
        pair: &mut Pair<D, Self, BUFFER>,
        peer: Peer,
    ) -> Result<(), Error> {
        connect(nic, pair, peer)
    }

    fn work<'a>(
        operation: &'a Operation,
        local: Local,
        window: Remote,
        _: &Destination,
    ) -> Work<'a, Self, BUFFER> {
        match (operation, local) {
            (Operation::Add(number), Local::Buffer(result, _)) => {
                Work::fetch_add(result, window, *number)
            }
            (Operation::Read(range), local) => {
                let data = local.into_data().expect("a READ has memory");
                Work::read(data, window.offset(range.start as u64))
            }
            (_, local) => send_or_write(operation, local, window),
        }
    }
}

impl Type for Uc {
    fn start<D: Card>(
        nic: &Nic<D>,
        pair: &mut Pair<D, Self, BUFFER>,
        peer: Peer,
    ) -> Result<(), Error> {
        connect(nic, pair, peer)
    }

    fn work<'a>(
        operation: &'a Operation,
        local: Local,
        window: Remote,
        _: &Destination,
    ) -> Work<'a, Self, BUFFER> {
        send_or_write(operation, local, window)
    }
}

impl Type for Ud {
    fn start<D: Card>(
        nic: &Nic<D>,
        pair: &mut Pair<D, Self, BUFFER>,
        peer: Peer,
    ) -> Result<(), Error> {
        block_on(nic.activate(pair, 1, peer.qkey))
    }

    fn work<'a>(
        operation: &'a Operation,
        local: Local,
        _: Remote,
        to: &'a Destination,
    ) -> Work<'a, Self, BUFFER> {
        match (operation, local.into_data()) {
            (Operation::Send(bytes, _), None) => Work::send_inline_to(bytes, to),
            (Operation::Send(..), Some(data)) => Work::send_to(data, to),
            _ => unreachable!("UD only sends"),
        }
    }
}

pub(crate) trait AnyPair<D: Card> {
    fn endpoint(&self) -> Endpoint;

    fn grant(&self) -> Grant;

    fn start(&mut self, nic: &Nic<D>, peer: Peer) -> Result<(), Error>;

    fn post(&mut self, orders: Vec<Order<'_>>, peer: Peer) -> Posted;

    fn post_recv(&mut self, batch: Vec<Recv<'static, BUFFER>>) -> Posted;

    /// If the card refuses, the pair is dropped.
    fn destroy(self: Box<Self>, nic: &Nic<D>) -> Result<(), Error>;

    /// The same with its own CQ, which is left in place if the card refuses.
    fn destroy_with(
        self: Box<Self>,
        nic: &Nic<D>,
        cq: &mut Option<Cq<D, BUFFER>>,
        each: &mut dyn FnMut(Completion<BUFFER>),
    ) -> Result<(), Error>;
}

impl<D: Card, T: Type> AnyPair<D> for Pair<D, T, BUFFER> {
    fn endpoint(&self) -> Endpoint {
        self.endpoint()
    }

    fn grant(&self) -> Grant {
        self.grant()
    }

    fn start(&mut self, nic: &Nic<D>, peer: Peer) -> Result<(), Error> {
        T::start(nic, self, peer)
    }

    fn post(&mut self, orders: Vec<Order<'_>>, peer: Peer) -> Posted {
        let to = Destination::new(peer.route, peer.endpoint.pair, peer.qkey);
        let batch = orders.into_iter().map(|order| {
            let mut work = T::work(order.operation, order.local, peer.window, &to);
            if let Some(value) = order.operation.immediate() {
                work = work.immediate(value);
            }
            if order.is_fenced {
                work = work.fenced();
            }
            if order.is_signalled {
                work = work.signalled();
            }
            work.id(order.ticket.id())
        });
        self.post(batch).map_err(give_up)
    }

    fn post_recv(&mut self, batch: Vec<Recv<'static, BUFFER>>) -> Posted {
        self.post_recv(batch).map_err(give_up)
    }

    fn destroy(self: Box<Self>, nic: &Nic<D>) -> Result<(), Error> {
        Ok(insist(*self, |pair| block_on(nic.destroy_pair(pair)))?)
    }

    fn destroy_with(
        self: Box<Self>,
        nic: &Nic<D>,
        cq: &mut Option<Cq<D, BUFFER>>,
        each: &mut dyn FnMut(Completion<BUFFER>),
    ) -> Result<(), Error> {
        let link = Link {
            pair: *self,
            cq: cq.take().expect("a CQ is dropped only with its pair"),
        };
        insist(link, |link| block_on(nic.destroy_link(link, &mut *each))).map_err(|refused| {
            *cq = Some(refused.value.cq);
            refused.error
        })
    }
}

/// A pair, and its CQ if that is its own.
type Created<D> = (Box<dyn AnyPair<D>>, Option<Cq<D, BUFFER>>);

/// Creates a pair on a hub, with its shared receives if it has them, or else with a CQ of its own.
pub(crate) fn create<D: Card>(
    service: Service,
    open: &Open<D>,
    hub: Option<&Hub<D>>,
    request: Request,
) -> Result<Created<D>, Error> {
    fn of<D: Card, T: Type>(
        kind: T,
        Open { nic, domain, .. }: &Open<D>,
        hub: Option<&Hub<D>>,
        request: Request,
    ) -> Result<Created<D>, Error> {
        let (pair, _) = match hub.map(|hub| (&hub.cq, &hub.srq)) {
            Some((_, Some(srq))) => block_on(nic.create_pair_on(kind, domain, srq, request))?,
            Some((Some(cq), _)) => block_on(nic.create_pair(kind, domain, cq, request))?,
            _ => {
                let (Link { pair, cq }, _) = block_on(nic.create_link(kind, domain, request))?;
                return Ok((Box::new(pair), Some(cq)));
            }
        };
        Ok((Box::new(pair), None))
    }
    match service {
        Service::Rc => of(Rc, open, hub, request),
        Service::Uc => of(Uc, open, hub, request),
        Service::Ud => of(Ud, open, hub, request),
    }
}
