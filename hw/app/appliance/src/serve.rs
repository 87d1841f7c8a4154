//! One life of the card: each step in turn, and then the services side by side.

use core::future::pending;
use core::mem;
use core::pin::pin;
use core::time::Duration;

use bluebell::platform::Platform;
use bluebell::{Counters, Driver, Event, Nic, cm, net, race, yield_now};

use crate::announce::announce;
use crate::clock::{timer, until};
use crate::control_path::ControlPath;
use crate::cores::IoCore;
use crate::disks::Disks;
use crate::failure::During;
use crate::selftest::{self, Checked};
use crate::targets::{Exports, run_nvme, run_srp};
use crate::{Failure, Machine, Network, Settings, rping};

/// Starts the log line that says what the self-test checked.
pub const PASSED: &str = "self-test passed: ";

/// How often the card is asked about its link, and the counters are logged if they have moved.
const ROUND: Duration = Duration::from_secs(2);

/// How long the hosts have to answer when they are disconnected.
const TIME_TO_PART: Duration = Duration::from_secs(3);

/// It ends when it should stop or cannot go on, and leaves its queues for the reset to free.
pub(crate) fn serve<D: Driver, M: Machine, P: Platform + Sync>(
    control: &ControlPath<'_, M, P>,
    nic: &Nic<D>,
    settings: &Settings,
    cores: u32,
    disks: &mut Disks<'_, P>,
    has_served: &mut bool,
) -> Result<(), Failure> {
    let machine = control.machine;
    // First, since a change has the link train again.
    let Network {
        card_port,
        flow_control,
        ..
    } = settings.network;
    (control.wait(nic.set_flow_control(card_port, flow_control))).during("set the port up")?;
    // The self-test may wait many seconds for the link.
    control.wait(race(pin!(test(nic, &settings.network)), stop(machine)))?;
    if machine.should_stop() {
        return Ok(());
    }

    let domain = (control.wait(nic.create_domain())).during("create a domain")?;
    let interface = net::Interface::open(nic, &domain, settings.network.interface());
    let interface = control.wait(interface).during("open the interface")?;
    log!(info, "the address is {}", settings.network.subnet());

    let manager = control.wait(cm::Manager::open(&interface, &domain));
    let manager = manager.during("open the connection manager")?;
    log_sizing(&manager);

    control.wait(disks.register(nic, &domain, settings))?;
    let exports = Exports::new(settings, disks);
    let mut targets = exports.listen(&manager, &domain, cores)?;
    let mut groups = control.wait(targets.add_groups(nic.memory(), settings, cores))?;

    let mut groups = groups.iter_mut().filter_map(Option::take);
    let mut first = IoCore::<M, _, _>::new(0, groups.next().expect("there is a first core"));
    let others = (1..).zip(groups);
    let others = others.map(|(core, groups)| move || IoCore::<M, _, _>::new(core, groups).run());
    // The targets are dropped as this closure ends, which is what stops the other cores.
    machine.on_cores(others, || {
        // Each is pinned here, since `race` would keep room for a second copy of what it is given.
        let srp = pin!(run_srp(targets.srp));
        let nvme = pin!(run_nvme(targets.nvme));
        let server = pin!(answer_pings(&manager, settings));
        let client = pin!(ping(&manager, settings));
        let watch = pin!(watch(&interface, &manager, || {
            if !mem::replace(has_served, true) {
                announce(settings, disks.served(), nic.memory());
            }
        }));
        // The services come first, so that they listen by the time that `watch` says so.
        let services = pin!(race(race(race(srp, nvme), server), race(client, watch)));
        control.wait_beside(pin!(race(services, stop(machine))), || {
            first.serve();
        })
    })?;
    drop(first);
    control.wait(see_hosts_off(&manager))
}

async fn test<D: Driver>(nic: &Nic<D>, network: &Network) -> Result<(), Failure> {
    match (selftest::run(nic, network).await).during("pass the self-test")? {
        Checked::Everything => log!(info, "{}flush, SEND, WRITE and READ", PASSED),
        Checked::Inside => log!(
            warn,
            "{}flush, SEND, WRITE and READ, by forced loopback. The port was not checked, as \
             the link is down",
            PASSED
        ),
        Checked::Queues => log!(
            warn,
            "{}flush. SEND, WRITE and READ were not checked, as the link is down and the card \
             has no forced loopback",
            PASSED
        ),
    }
    Ok(())
}

async fn stop(machine: &impl Machine) -> Result<(), Failure> {
    until(|| machine.should_stop()).await;
    Ok(())
}

/// The services have dropped their sessions, so the manager has a disconnection to send to each host.
async fn see_hosts_off<D: Driver>(manager: &cm::Manager<'_, D>) -> Result<(), Failure> {
    log!(info, "stopping: disconnecting the hosts");
    let is_late = timer(manager.nic().platform(), TIME_TO_PART);
    while manager.is_disconnecting() {
        if is_late() {
            log!(warn, "a host did not answer its disconnection");
            break;
        }
        manager.poll().during("disconnect the hosts")?;
        yield_now().await;
    }
    Ok(())
}

async fn answer_pings<D: Driver>(
    manager: &cm::Manager<'_, D>,
    Settings { rping, .. }: &Settings,
) -> Result<(), Failure> {
    match rping.serve {
        true => Err(rping::serve(manager, rping.port, rping.messages).await).during("serve rping"),
        false => pending().await,
    }
}

async fn ping<D: Driver>(
    manager: &cm::Manager<'_, D>,
    Settings { rping, .. }: &Settings,
) -> Result<(), Failure> {
    if let Some(server) = rping.connect {
        rping::ping_once_there(manager, server.into(), rping).await;
    }
    pending().await
}

/// Keeps the network going, and logs what the card reports. It calls `on_link` once it knows the
/// link's state, and at each change.
async fn watch<D: Driver>(
    interface: &net::Interface<'_, D>,
    manager: &cm::Manager<'_, D>,
    mut on_link: impl FnMut(),
) -> Result<(), Failure> {
    const STEP: &str = "keep the card going";
    let nic = manager.nic();
    let (mut was_up, mut logged) = (None, Counters::default());
    loop {
        // The command also finds out a ConnectX-3 that has stalled, which has no heartbeat.
        let is_up = interface.is_up().await.during(STEP)?;
        if was_up.replace(is_up) != Some(is_up) {
            log_link(is_up);
            interface.announce();
            on_link();
        }
        let counters = nic.counters();
        if mem::replace(&mut logged, counters) != counters {
            log!(info, "{:?}", counters);
        }
        let is_due = timer(nic.platform(), ROUND);
        while !is_due() {
            yield_now().await;
            nic.health().during(STEP)?;
            manager.poll().during("poll the network")?;
            match nic.poll_event() {
                Some(Event::Link { .. }) => break,
                None | Some(Event::CardFailed) => {}
                Some(event) => log!(warn, "the card reports {:?}", event),
            }
        }
    }
}

fn log_link(is_up: bool) {
    match is_up {
        true => log!(info, "the link is up"),
        false => log!(warn, "the link is down"),
    }
}

fn log_sizing<D: Driver>(manager: &cm::Manager<'_, D>) {
    let sizing = manager.sizing();
    log!(
        info,
        "QP1 was granted {} sends and {} receives. Its CQ was made for {} and holds \
         {} (resize: {})",
        sizing.send.usable_depth,
        sizing.recv.usable_depth,
        sizing.cq.request,
        sizing.final_cq.capacity,
        sizing.resize.name(),
    );
}
