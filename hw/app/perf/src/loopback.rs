//! Both ends of each test on one port, driven by one core.

use bluebell::{Connection, Driver, Route};

use crate::host::Host;
use crate::pairs::{PAGE, Pairs, Shape};
use crate::receiver::Receiver;
use crate::requester::{self, Beside};
use crate::{Failure, Measurement, Operation, Path, Progress, Test, exposed};

/// The card answers WRITEs and READs by itself.
struct Nothing;

impl Beside for Nothing {}

pub(crate) async fn run<D: Driver>(host: Host<'_, D>) -> Result<(), Failure> {
    let (nic, network) = (host.nic, &host.settings.network);
    nic.set_link_mtu(network.port, network.mtu).await?;
    let path = match host.wait_for_link().await {
        Ok(()) => Path::OwnPort,
        Err(Failure::NoLink { .. }) if nic.has_forced_loopback() => Path::ForcedLoopback,
        Err(failure) => return Err(failure),
    };
    let source = nic.add_address(network.address()).await?;
    let sweep = async {
        let route = source.route(source.gid(), source.mac())?;
        for test in host.settings.sweep.tests() {
            host.check()?;
            (host.progress)(Progress::Measured(measure(host, test, path, route).await?));
        }
        Ok(())
    };
    let outcome = sweep.await;
    let removed = nic.remove_address(source).await;
    outcome.and(removed.map_err(Failure::from))
}

async fn measure<D: Driver>(
    host: Host<'_, D>,
    test: Test,
    path: Path,
    route: Route,
) -> Result<Measurement, Failure> {
    let to = |peer| Connection::new(route, peer).forced_loopback(path == Path::ForcedLoopback);
    let between = async |requesters: &mut Pairs<D>, responders: &mut Pairs<D>, remotes: &[_]| {
        let mut receiver = Receiver::new(responders, &test)?;
        for ((near, _), (far, _)) in requesters.all.iter_mut().zip(&mut receiver.pairs.all) {
            host.nic.connect(near, to(far.endpoint())).await?;
            host.nic.connect(far, to(near.endpoint())).await?;
        }
        match test.operation {
            Operation::Send => {
                requester::measure(host, (test, path), requesters, remotes, &mut receiver).await
            }
            Operation::Write | Operation::Read => {
                requester::measure(host, (test, path), requesters, remotes, &mut Nothing).await
            }
        }
    };
    exposed::with(host, &test, PAGE, async |remotes| {
        Pairs::with(host, Shape::responder(&test), async |responders| {
            let shape = Shape::requester(&test);
            let work = async |requesters: &mut _| between(requesters, responders, remotes).await;
            Pairs::with(host, shape, work).await
        })
        .await
    })
    .await
}
