//! The end that listens, and that receives or exposes its memory.

use std::time::Duration;

use bluebell::{Access, Driver, cm, yield_now};

use super::control::Control;
use super::wire::{Hello, Report};
use super::{check_tool, destinations, exchange_addresses, greet, identify};
use crate::host::Host;
use crate::pairs::{Pairs, Shape};
use crate::receiver::Receiver;
use crate::{Failure, Measurement, Operation, Path, Test, exposed};

/// Polls for messages between two looks at the card's events, the network and the signals.
const POLLS_IN_A_TURN: u32 = 1024;
/// The client's last messages were on other pairs than its handshake, so they may be seen after it.
const STRAGGLERS: Duration = Duration::from_millis(10);

pub(super) async fn run<'a, D: Driver>(
    host: Host<'a, D>,
    manager: &'a cm::Manager<'a, D>,
    listener: &cm::Listener<'a, D>,
    test: Test,
) -> Result<Measurement, Failure> {
    Pairs::with(host, Shape::responder(&test), async |pairs| {
        Control::with(host, manager, async |control| {
            let path = accept_control(control, listener, &test).await?;
            let page = greet(control).await?;
            let mut receiver = Receiver::new(pairs, &test)?;
            accept_pairs(control, listener, (test, path), receiver.pairs).await?;

            let (messages, elapsed) = exposed::with(host, &test, page, async |remotes| {
                let ours = destinations(host, receiver.pairs, remotes);
                exchange_addresses(control, &test, &ours).await?;
                match test.operation {
                    Operation::Send => receive(control, &test, &mut receiver).await,
                    Operation::Write | Operation::Read => take_report(control, &test).await,
                }
            })
            .await?;
            Ok(Measurement {
                test,
                path,
                messages,
                elapsed,
                latency: None,
            })
        })
        .await
    })
    .await
}

async fn accept_control<'a, D: Driver>(
    control: &mut Control<'a, D>,
    listener: &cm::Listener<'a, D>,
    test: &Test,
) -> Result<Path, Failure> {
    let host = control.host;
    let (port, after) = (host.settings.cm_port, host.settings.peer_wait);
    let is_late = host.timer(after);
    let incoming = loop {
        control.poll()?;
        match listener.incoming() {
            Some(incoming) => break incoming,
            None if is_late() => return Err(Failure::NoClient { port, after }),
            None => yield_now().await,
        }
    };
    let hello = Hello::of(test).emit();
    let path = identify(incoming.peer().ip(), incoming.private_data(), test);
    if path.is_ok() {
        let offer = cm::Offer::new(&hello).access(Access::LOCAL);
        let session = incoming.accept(&mut control.link.pair, offer).await;
        control.session = Some(session.map_err(Failure::of_connection)?);
    } else {
        incoming.reject(&hello)?;
    }
    path
}

/// Accepts the client's pairs, until its handshake says that it has no more.
async fn accept_pairs<'a, D: Driver>(
    control: &mut Control<'a, D>,
    listener: &cm::Listener<'a, D>,
    (test, path): (Test, Path),
    pairs: &mut Pairs<D>,
) -> Result<(), Failure> {
    let step @ (to_do, hint) = ("connect its pairs", "it may have stopped");
    control.handshake(step).await?;
    let (host, after) = (control.host, control.host.settings.timeout);
    let client = control.session.as_ref().map(|session| session.peer().ip());
    let offer = cm::Offer::new(&[]).access(test.operation.access());
    let (mut last_heard, mut tool) = (host.now(), Ok(()));
    while !control.poll()? {
        // Dropping another host's request rejects it.
        let is_clients = |incoming: &cm::Incoming<D>| Some(incoming.peer().ip()) == client;
        if let Some(incoming) = listener.incoming().filter(is_clients) {
            // The wrong tool is refused afterwards, since perftest crashes if a pair is rejected.
            tool = check_tool(path, &test, incoming.read_depth());
            let Some((pair, _)) = pairs.all.get_mut(control.sessions.len()) else {
                return Err(Failure::differs("the number of pairs", test.pairs, "more"));
            };
            let session = incoming.accept(pair, offer).await;
            (control.sessions).push(session.map_err(Failure::of_connection)?);
            last_heard = host.now();
        } else if host.now() - last_heard >= after {
            return Err(Failure::Silent {
                step: to_do,
                after,
                hint,
            });
        }
        yield_now().await;
    }
    tool?;
    let connected = control.sessions.len();
    Failure::compare("the number of pairs", test.pairs as usize, connected)?;
    control.handshake(step).await
}

/// Counts the client's SENDs until its handshake. Returns them, and the time until the last.
async fn receive<D: Driver>(
    control: &mut Control<'_, D>,
    test: &Test,
    receiver: &mut Receiver<'_, D>,
) -> Result<(u64, Duration), Failure> {
    let (host, after) = (control.host, control.host.settings.timeout);
    let start = host.now();
    let (mut last_message, mut ended) = (start, None);
    while ended.is_none_or(|ended| host.now() - ended < STRAGGLERS) {
        for _ in 0..POLLS_IN_A_TURN {
            match receiver.poll() {
                Ok(true) => last_message = host.now(),
                Ok(false) => {}
                // The card's event says more than a flushed receive does.
                Err(failure) => return host.check().and(Err(failure)),
            }
        }
        if control.poll()? {
            ended.get_or_insert_with(|| host.now());
        } else if host.now() - last_message >= after {
            if receiver.messages < test.messages().unwrap_or(1) {
                return Err(Failure::Stalled {
                    completed: receiver.messages,
                    after,
                    hint: ": the peer may run another tool, or a shorter test",
                });
            }
            // perftest may take long to work out its peak bandwidth.
            control.probe()?;
        }
        yield_now().await;
    }
    check_count(test, receiver.messages)?;
    let step = ("end the test", "it may run another tool");
    control.handshake(step).await?;
    Ok((receiver.messages, last_message - start))
}

/// Waits while the card answers the client, and returns the messages and the time that it reports.
async fn take_report<D: Driver>(
    control: &mut Control<'_, D>,
    test: &Test,
) -> Result<(u64, Duration), Failure> {
    let step = ("give its report", "it may run another operation");
    // We cannot see the traffic, so the client may take any time for as long as it is there.
    while let Err(failure) = control.wait(step).await {
        match failure {
            Failure::Silent { .. } => control.probe()?,
            failure => return Err(failure),
        }
    }
    control.handshake(step).await?;
    let mut figures = [[0; 8]; 5];
    for figure in &mut figures {
        *figure = control.exchange(&[0; 8], step).await?;
    }
    let report = Report::parse(figures)?;
    Failure::compare("size", test.size.into(), report.size)?;
    check_count(test, report.messages)?;
    control.handshake(step).await?;
    Ok((report.messages, report.elapsed))
}

fn check_count(test: &Test, theirs: u64) -> Result<(), Failure> {
    let ours = test.messages().unwrap_or(theirs);
    Failure::compare("the number of messages, of all pairs", ours, theirs)
}
