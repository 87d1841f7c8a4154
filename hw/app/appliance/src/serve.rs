//! One life of the card: each step in turn, and then the services side by side.

use core::future::pending;
use core::net::Ipv4Addr;
use core::pin::pin;
use core::time::Duration;

use bluebell::platform::Platform;
use bluebell::{Domain, Driver, Nic, cm, net, race, timeout, yield_now};

use crate::announce::announce;
use crate::control_path::{ControlPath, stop};
use crate::cores::IoCore;
use crate::disks::Disks;
use crate::failure::During;
use crate::network::{check_link, get_lease, log_addresses, send_log, watch};
use crate::selftest::{self, Checked};
use crate::targets::{Exports, run_nvme, run_srp};
use crate::{Failure, Machine, Network, Settings, rping};

/// Starts the log line that says what the self-test checked.
pub const PASSED: &str = "self-test passed: ";

/// How long the hosts have to answer when they are disconnected.
const TIME_TO_PART: Duration = Duration::from_secs(3);

/// What one life of the card leaves for the next.
#[derive(Default)]
pub(crate) struct History {
    /// Whether the services came to listen.
    pub(crate) has_served: bool,
    /// The last address that a DHCP server gave, which is where the hosts will look.
    leased: Option<Ipv4Addr>,
}

/// It ends when it should stop or cannot go on, and leaves its queues for the reset to free.
pub(crate) fn serve<D: Driver, M: Machine, P: Platform + Sync>(
    control: &ControlPath<'_, M, P>,
    nic: &Nic<D>,
    settings: &Settings,
    cores: u32,
    disks: &mut Disks<'_, P>,
    history: &mut History,
) -> Result<(), Failure> {
    let (machine, network) = (control.machine, &settings.network);
    // First, since a change has the link train again.
    let flow_control = || nic.set_flow_control(network.card_port, network.flow_control);
    control.wait(flow_control).during("set the port up")?;
    // The self-test may wait many seconds for the link.
    control.wait(|| unless_stopped(machine, test(nic, network)))?;
    if machine.should_stop() {
        return Ok(());
    }

    let domain = (control.wait(|| nic.create_domain())).during("create a domain")?;
    let addresses = network.interface();
    let addresses = (history.leased).map_or(addresses, |old| addresses.ask_for(old));
    let interface = control.wait(|| net::Interface::open(nic, &domain, addresses));
    let interface = interface.during("open the interface")?;
    log_addresses(network);

    let manager = control.wait(|| cm::Manager::open(&interface, &domain));
    let manager = manager.during("open the connection manager")?;
    log_sizing(&manager);

    control.wait(|| disks.register(nic, &domain, settings))?;
    let services = Services {
        interface: &interface,
        manager: &manager,
        domain: &domain,
        settings,
    };
    services.run(control, cores, disks, history)?;
    control.wait(|| see_hosts_off(&manager))
}

/// What the services share.
struct Services<'a, D: Driver> {
    interface: &'a net::Interface<'a, D>,
    manager: &'a cm::Manager<'a, D>,
    domain: &'a Domain,
    settings: &'a Settings,
}

impl<D: Driver> Services<'_, D> {
    /// Never inlined, so that its futures are not on the stack during the steps before it.
    #[inline(never)]
    fn run<M: Machine, P: Platform + Sync>(
        &self,
        control: &ControlPath<'_, M, P>,
        cores: u32,
        disks: &Disks<'_, P>,
        history: &mut History,
    ) -> Result<(), Failure> {
        let (machine, settings, manager) = (control.machine, self.settings, self.manager);
        let memory = manager.nic().memory();
        let exports = Exports::new(settings, disks);
        let mut targets = exports.listen(manager, self.domain, cores)?;
        let mut groups = control.wait(|| targets.add_groups(memory, settings, cores))?;

        let mut groups = groups.iter_mut().filter_map(Option::take);
        let mut first = IoCore::<M, _, _>::new(0, groups.next().expect("there is a first core"));
        let others = (1..).zip(groups);
        let others =
            others.map(|(core, groups)| move || IoCore::<M, _, _>::new(core, groups).run());
        // The targets are dropped as this closure ends, which is what stops the other cores.
        machine.on_cores(others, || {
            let storage = race(run_srp(targets.srp, memory), run_nvme(targets.nvme, memory));
            let pings = race(answer_pings(manager, settings), ping(manager, settings));
            let network = self.keep_up(history, || announce(settings, disks.served(), memory));
            let log = send_log(self.interface, settings.log_host, machine.log_backlog());
            // The listeners come first, so that they listen by the time that the log says so.
            let all = race(race(storage, pings), race(network, log));
            control.wait_beside(pin!(unless_stopped(machine, all)), || {
                first.serve();
            })
        })
    }

    /// Keeps the network going, and calls `on_ready` once it has its addresses. Hosts that come by IPv6
    /// are served while a DHCP server is awaited.
    async fn keep_up(&self, history: &mut History, on_ready: impl FnOnce()) -> Result<(), Failure> {
        let is_up = check_link(self.interface, None).await?;
        history.has_served = true;
        let get_ready = async {
            let leased = get_lease(self.interface).await;
            // A healthy card that cannot take the address would be reset for ever, with no pause.
            history.has_served &= leased.is_ok() || self.manager.nic().health().is_err();
            leased?;
            history.leased = self.interface.lease().map(|lease| lease.address);
            on_ready();
            pending().await
        };
        race(get_ready, watch(self.interface, self.manager, is_up)).await
    }
}

/// Not an `async fn`, which would keep room for `work` twice.
fn unless_stopped(
    machine: &impl Machine,
    work: impl Future<Output = Result<(), Failure>>,
) -> impl Future<Output = Result<(), Failure>> {
    race(work, async {
        stop(machine).await;
        Ok(())
    })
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

/// The services have dropped their sessions, so the manager has a disconnection to send to each host.
async fn see_hosts_off<D: Driver>(manager: &cm::Manager<'_, D>) -> Result<(), Failure> {
    log!(info, "stopping: disconnecting the hosts");
    let parting = async {
        while manager.is_disconnecting() {
            manager.poll().during("disconnect the hosts")?;
            yield_now().await;
        }
        Ok(())
    };
    (timeout(manager.nic(), TIME_TO_PART, parting).await).unwrap_or_else(|_| {
        log!(warn, "a host did not answer its disconnection");
        Ok(())
    })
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
        rping::ping_once_there(manager, server, rping).await;
    }
    pending().await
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
