//! The end that connects, and posts the work requests.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use bluebell::{Access, Driver, Error, Pair, Rc, cm, race, yield_now};

use super::control::Control;
use super::wire::{Hello, Report};
use super::{check_tool, destinations, exchange_addresses, greet, identify};
use crate::host::Host;
use crate::pairs::{Pairs, Shape};
use crate::{Failure, Measurement, Operation, Path, Test, requester};

const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(50);

pub(super) async fn run<'a, D: Driver>(
    host: Host<'a, D>,
    manager: &'a cm::Manager<'a, D>,
    server: Ipv4Addr,
    test: Test,
) -> Result<Measurement, Failure> {
    let server = SocketAddrV4::new(server, host.settings.cm_port);
    Pairs::with(host, Shape::requester(&test), async |pairs| {
        Control::with(host, manager, async |control| {
            let path = connect_control(control, server, &test).await?;
            greet(control).await?;
            connect_pairs(control, server, (test, path), pairs).await?;

            let theirs =
                exchange_addresses(control, &test, &destinations(host, pairs, &[])).await?;
            let remotes = Vec::from_iter(theirs.iter().map(|destination| destination.remote));
            let measured =
                match requester::measure(host, (test, path), pairs, &remotes, control).await {
                    Err(failure @ Failure::Request { .. }) => {
                        return Err(control.explain(failure).await);
                    }
                    outcome => outcome?,
                };
            finish(control, &measured).await?;
            Ok(measured)
        })
        .await
    })
    .await
}

async fn connect_control<D: Driver>(
    control: &mut Control<'_, D>,
    server: SocketAddrV4,
    test: &Test,
) -> Result<Path, Failure> {
    let (host, ip, hello) = (control.host, (*server.ip()).into(), Hello::of(test).emit());
    // The server's probes are WRITEs. We have no region for a longer one to reach.
    let offer = cm::Offer::new(&hello).access(Access::WRITE);
    let (pair, patience) = (&mut control.link.pair, host.settings.peer_wait);
    match connect(host, control.manager, pair, (server, offer), patience).await {
        Ok((session, private_data)) => {
            control.session = Some(session);
            identify(ip, &private_data, test)
        }
        Err(failure) => {
            // Another Bluebell says which test it runs instead.
            if let Failure::Connection(cause) = &failure
                && let cm::Failure::Rejected(rejection) = **cause
            {
                identify(ip, rejection.private_data(), test)?;
            }
            Err(failure)
        }
    }
}

async fn connect_pairs<D: Driver>(
    control: &mut Control<'_, D>,
    server: SocketAddrV4,
    (test, path): (Test, Path),
    pairs: &mut Pairs<D>,
) -> Result<(), Failure> {
    let step = ("get ready to connect", "it may have stopped");
    control.handshake(step).await?;
    let (host, offer) = (control.host, cm::Offer::new(&[]).access(Access::LOCAL));
    for (pair, _) in &mut pairs.all {
        let (connected, patience) = (control.sessions.len(), host.settings.timeout);
        let session = match connect(host, control.manager, pair, (server, offer), patience).await {
            Ok((session, _)) => session,
            // perftest stops listening once it has all its pairs.
            Err(Failure::NobodyListens { .. } | Failure::Connection(_)) if connected > 0 => {
                control.poll()?;
                return Err(Failure::differs(
                    "the number of pairs",
                    test.pairs,
                    connected,
                ));
            }
            Err(failure) => return control.poll().and(Err(failure)),
        };
        let read_depth = session.read_depth();
        control.sessions.push(session);
        check_tool(path, &test, read_depth)?;
    }
    let step = ("confirm its connections", "it may wait for more pairs");
    control.handshake(step).await
}

/// Connects a pair. It tries again while the server is not there or does not listen, since it may
/// start after us, and perftest begins to listen anew for the test's pairs.
async fn connect<'a, D: Driver, const N: usize>(
    host: Host<'_, D>,
    manager: &'a cm::Manager<'a, D>,
    pair: &mut Pair<D, Rc, N>,
    (server, offer): (SocketAddrV4, cm::Offer<'_>),
    after: Duration,
) -> Result<(cm::Session<'a, D>, Vec<u8>), Failure> {
    let mut has_answered = false;
    let attempts = async {
        loop {
            match manager.connect(pair, server, offer).await {
                Ok((session, private_data)) => return Ok(Some((session, private_data.into()))),
                Err(cm::Failure::Rejected(why)) if why.cause() == cm::Reason::InvalidServiceId => {
                    has_answered = true;
                }
                Err(cm::Failure::TimedOut | cm::Failure::Local(Error::Timeout { .. })) => {}
                Err(failure) => return Err(Failure::of_connection(failure)),
            }
            let is_time = host.timer(BETWEEN_ATTEMPTS);
            while !is_time() {
                manager.poll()?;
                yield_now().await;
            }
        }
    };
    let deadline = async {
        let is_late = host.timer(after);
        while !is_late() {
            host.check()?;
            yield_now().await;
        }
        Ok(None)
    };
    let connected = race(attempts, deadline).await?;
    connected.ok_or(match has_answered {
        true => Failure::NobodyListens { server, after },
        false => Failure::NoServer {
            server: *server.ip(),
            after,
        },
    })
}

async fn finish<D: Driver>(
    control: &mut Control<'_, D>,
    measured: &Measurement,
) -> Result<(), Failure> {
    if measured.test.operation == Operation::Send {
        let step = ("end the test", "it may expect a longer one");
        return control.handshake(step).await;
    }
    let step = ("take our report", "it may run another operation");
    control.handshake(step).await?;
    for figure in Report::emit(measured) {
        control.exchange(&figure, step).await?;
    }
    control.handshake(step).await
}
