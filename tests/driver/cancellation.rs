//! A control call that is dropped at any point gives back what it took, while the card stays open.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bluebell::cm::Manager;
use bluebell::net::{Interface, Settings};
use bluebell::{
    Access, Address, Connection, Cq, CqRequest, Error, Event, FlowControl, Rc, Recv, Work,
    block_on, join, join_array, poll_once, timeout,
};
use bluebell_sim::Fault;

use crate::family::{CREATE_KEY, CREATE_PAIR, DESTROY_PAIR, LAST_COMMAND};
use crate::rig::*;

/// How long each command takes while the card is slow.
const LATE: Duration = Duration::from_millis(20);
const OTHER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

/// One way to drop a call, and to have it cleared up after.
#[derive(Clone, Copy, Debug)]
struct Cut {
    polls: u32,
    /// Otherwise by the next call.
    by_events: bool,
}

impl Cut {
    /// Polls `call` on a card that answers one command between two polls. Returns its output if it
    /// ended, and otherwise drops it and has that cleared up.
    fn run<T>(self, rig: &Rig, call: impl Future<Output = T>) -> Option<T> {
        slow_down(rig);
        let output = {
            let mut call = pin!(call);
            (0..self.polls).find_map(|_| {
                rig.sim.advance(LATE);
                match poll_once(call.as_mut()) {
                    Poll::Ready(output) => Some(output),
                    Poll::Pending => None,
                }
            })
        };
        match self.by_events {
            true => poll_events(rig),
            false => block_on(rig.nic.port(1)).assert(),
        }
        rig.sim.card().clear_faults();
        output
    }
}

fn slow_down(rig: &Rig) {
    let (opcode, by) = (None, LATE);
    (0..100).for_each(|_| rig.inject(Fault::DelayCommand { opcode, by }));
}

/// Twice for each command, so that the clearing up also finds its own command unanswered.
fn poll_events(rig: &Rig) {
    for _ in 0..80 {
        let event = rig.nic.poll_event();
        assert!(
            matches!(event, None | Some(Event::Link { .. })),
            "{event:?}"
        );
        rig.sim.advance(LATE / 2);
    }
}

/// Tries `round` with more and more polls, until it says that its call has ended, and no sooner than
/// after `commands` of them. Each round must leave the card and the memory as it found them.
fn at_every_cut(rig: &Rig, commands: u32, mut round: impl FnMut(Cut) -> bool) {
    let before = rig.holdings();
    for polls in 0.. {
        let has_ended = [true, false].map(|by_events| {
            let cut = Cut { polls, by_events };
            let has_ended = round(cut);
            assert_eq!(rig.holdings(), before, "{cut:?}");
            has_ended
        });
        if has_ended == [true; 2] {
            return assert!(polls > commands, "it ended after {polls} polls");
        }
    }
}

/// Cuts `create` short, and then `destroy`. A call that follows one that was dropped must succeed.
fn cut_both<T, E: std::fmt::Debug, C, D>(
    rig: &Rig,
    create: impl Fn() -> C,
    destroy: impl Fn(T) -> D,
    tidy: impl Fn(),
) where
    C: Future<Output = Result<T, E>>,
    D: Future<Output: Succeeded>,
{
    let before = rig.holdings();
    at_every_cut(rig, 1, |cut| {
        let made = cut.run(rig, create());
        let has_ended = made.is_some();
        assert!(has_ended || rig.holdings() == before, "{cut:?}");
        let made = made.unwrap_or_else(|| block_on(create()));
        block_on(destroy(made.unwrap())).assert();
        tidy();
        has_ended
    });
    at_every_cut(rig, 1, |cut| {
        let destroyed = cut.run(rig, destroy(block_on(create()).unwrap()));
        tidy();
        destroyed.map(Succeeded::assert).is_some()
    });
}

trait Succeeded {
    fn assert(self);
}

impl<T, E: std::fmt::Debug> Succeeded for Result<T, E> {
    fn assert(self) {
        self.unwrap();
    }
}

/// The driver shuts down in order only if, by its own count, no object or number is left.
fn close_in_order(rig: Rig) {
    block_on(rig.nic.destroy_domain(rig.domain)).unwrap();
    let hold_back = format!("delay-command={LAST_COMMAND}:1s");
    rig.sim.card().inject(hold_back.parse().unwrap());
    assert!(poll_once(pin!(rig.nic.close())).is_pending());
}

fn shared_cq(rig: &Rig) -> Cq<Card, N> {
    block_on(rig.nic.create_cq(CqRequest::new(200))).unwrap()
}

#[test]
fn domains_addresses_and_cqs() {
    let rig = Rig::new();
    let nic = &rig.nic;
    cut_both(
        &rig,
        || nic.create_domain(),
        |it| nic.destroy_domain(it),
        || (),
    );
    for address in [Address::new(OTHER), Address::new(OTHER).vlan(7)] {
        cut_both(
            &rig,
            || nic.add_address(address),
            |it| nic.remove_address(it),
            || (),
        );
    }
    // The larger one's command borrows mailboxes on mlx5.
    for entries in [100, 65_000] {
        let create = || nic.create_cq::<N>(CqRequest::new(entries));
        cut_both(&rig, create, |cq| nic.destroy_cq(cq, drop), || ());
    }
    close_in_order(rig);
}

#[test]
fn regions_and_views() {
    let rig = Rig::new();
    let (nic, domain) = (&rig.nic, &rig.domain);
    let register = || async {
        let block = nic.memory().block(10_000).unwrap();
        nic.register(domain, block, Access::ALL).await
    };
    cut_both(&rig, register, |region| nic.revoke(region), || ());
    let region = block_on(register()).unwrap();
    let share = || nic.share(&region, domain, Access::READ);
    cut_both(&rig, share, |view| nic.unshare(view), || ());
    block_on(nic.revoke(region)).unwrap();
    close_in_order(rig);
}

#[test]
fn a_renewal_can_be_made_again_or_its_region_revoked() {
    let rig = Rig::new();
    let regions = [(); 2].map(|()| rig.region(b"kept", Access::READ));
    let (memory, board) = (rig.nic.memory(), block_on(rig.nic.close()).unwrap());
    let rig = Rig::open(rig._judge, board, memory, IP);
    for (mut region, by_events) in regions.into_iter().zip([true, false]) {
        let (cut, keys) = (
            Cut {
                polls: 1,
                by_events,
            },
            rig.counts().mkeys,
        );
        assert!(
            cut.run(&rig, rig.nic.renew(&mut region, &rig.domain))
                .is_none()
        );
        assert_eq!(rig.counts().mkeys, keys);
        if by_events {
            block_on(rig.nic.renew(&mut region, &rig.domain)).unwrap();
        }
        assert_eq!(*block_on(rig.nic.revoke(region)).unwrap(), *b"kept");
    }
    close_in_order(rig);
}

#[test]
fn links_and_the_buffers_that_they_had_in_flight() {
    let rig = Rig::new();
    for request in [SMALL, SMALL.blueflame()] {
        let create = || async {
            let (mut link, _) = rig.nic.create_link(Rc, &rig.domain, request).await?;
            // Its pool is freed only when it has come back.
            link.pair.post_recv([Recv::new(rig.buffer(&[]))])?;
            Ok::<_, Error>(link)
        };
        cut_both(&rig, create, |link| rig.nic.destroy_link(link, drop), || ());
    }
    close_in_order(rig);
}

#[test]
fn pairs_and_shared_receive_queues_on_a_shared_cq() {
    let rig = Rig::new();
    let (nic, domain, cq) = (&rig.nic, &rig.domain, RefCell::new(shared_cq(&rig)));
    let poll = || assert_eq!(cq.borrow_mut().poll(drop), Ok(0));
    let room = cq.borrow().unreserved();
    let create = || nic.create_pair(Rc, domain, &cq.borrow(), SMALL);
    cut_both(&rig, create, |(pair, _)| nic.destroy_pair(pair), poll);

    // The card offers these pairs' numbers again, which the driver must refuse and give back.
    for (pair, _) in [create(), create()].map(|pair| block_on(pair).unwrap()) {
        block_on(nic.destroy_pair(pair)).unwrap();
    }
    let link = || nic.create_link::<_, N>(Rc, domain, SMALL);
    cut_both(&rig, link, |(link, _)| nic.destroy_link(link, drop), || ());
    poll();

    let create = || nic.create_srq(domain, &cq.borrow(), 7, 1);
    cut_both(&rig, create, |srq| nic.destroy_srq(srq), poll);
    let srq = block_on(create()).unwrap();
    let connected = || async {
        let (mut pair, _) = nic.create_pair_on(Rc, domain, &srq, SMALL).await?;
        // At full speed, so that only the creation is cut short.
        let connection = Connection::new(rig.route(), pair.endpoint());
        block_on(nic.connect(&mut pair, connection)).map(|()| pair)
    };
    cut_both(&rig, connected, |pair| nic.destroy_pair(pair), poll);
    block_on(nic.destroy_srq(srq)).unwrap();
    poll();

    assert_eq!(cq.borrow().unreserved(), room);
    block_on(nic.destroy_cq(cq.into_inner(), drop)).unwrap();
    close_in_order(rig);
}

#[test]
fn a_cq_goes_on_working_and_can_be_resized_again() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    let (to, first) = (rig.region(&[0], Access::WRITE), a.cq.geometry().capacity);
    at_every_cut(&rig, 1, |cut| {
        let resized = cut.run(&rig, rig.nic.resize_cq(&a.cq, 1000));
        assert_eq!(a.cq.geometry().capacity > first, cut.polls > 0);
        (a.pair.post([Work::write_inline(b"x", to.remote())])).unwrap();
        rig.one(&mut a.cq);
        block_on(rig.nic.resize_cq(&a.cq, first)).unwrap();
        a.cq.poll(drop).unwrap();
        resized.map(Result::unwrap).is_some()
    });
}

#[test]
fn a_pair_whose_connect_or_reset_was_dropped_connects_after_a_reset() {
    let rig = Rig::new();
    let mut link = rig.link(Rc, SMALL);
    let to = rig.region(&[0], Access::WRITE);
    at_every_cut(&rig, 2, |cut| {
        let to_itself = Connection::new(rig.route(), link.pair.endpoint());
        let connected = cut.run(&rig, rig.nic.connect(&mut link.pair, to_itself));
        let reset = cut.run(&rig, rig.nic.reset(&mut link.pair));

        block_on(rig.nic.reset(&mut link.pair)).unwrap();
        link.cq.poll(drop).unwrap();
        let to_itself = Connection::new(rig.route(), link.pair.endpoint());
        block_on(rig.nic.connect(&mut link.pair, to_itself)).unwrap();
        (link.pair.post([Work::write_inline(b"x", to.remote())])).unwrap();
        rig.one(&mut link.cq);
        block_on(rig.nic.reset(&mut link.pair)).unwrap();
        connected
            .zip(reset)
            .map(|both| assert_eq!(both, (Ok(()), Ok(()))))
            .is_some()
    });
}

#[test]
fn interfaces_and_managers() {
    let rig = Rig::new();
    let settings = Settings::new(OTHER, 24).ipv6("2001:db8::2".parse().unwrap(), 64);
    let open = || Interface::open(&rig.nic, &rig.domain, settings);
    cut_both(&rig, open, Interface::close, || ());
    let interface = block_on(open()).unwrap();
    let open = || Manager::open_for(&interface, &rig.domain, SMALL.depth(20).exact());
    cut_both(&rig, open, Manager::close, || ());
    block_on(interface.close()).unwrap();
    close_in_order(rig);
}

#[test]
fn a_change_of_flow_control_never_leaves_the_port_down() {
    let rig = Rig::new();
    at_every_cut(&rig, 1, |cut| {
        let set = cut.run(
            &rig,
            rig.nic.set_flow_control(1, FlowControl::Priorities(8)),
        );
        assert!(block_on(rig.nic.port(1)).unwrap().is_up, "{cut:?}");
        block_on(rig.nic.set_flow_control(1, FlowControl::Pause)).unwrap();
        set.map(Result::unwrap).is_some()
    });
}

#[test]
fn many_calls_that_time_out_together_keep_nothing() {
    let rig = Rig::new();
    let (nic, before) = (&rig.nic, rig.holdings());
    let links = [(); 8].map(|()| rig.link(Rc, SMALL));
    slow_down(&rig);
    let destroy = join_array(links.map(|link| nic.destroy_link(link, drop)));
    let create = join_array([(); 8].map(|()| nic.create_domain()));
    let late = block_on(timeout(nic, LATE, join(destroy, create))).map(drop);
    let error = Error::from(late.unwrap_err());
    assert!(
        matches!(error, Error::Timeout { after: LATE, .. }),
        "{error}"
    );
    poll_events(&rig);
    assert_eq!(rig.holdings(), before);
}

#[test]
fn a_dropped_creation_that_the_card_then_refuses_keeps_nothing() {
    let rig = Rig::new();
    let before = rig.holdings();
    for command in [CREATE_PAIR, CREATE_KEY] {
        rig.inject_named(&format!("delay-command={command}:20ms"));
        rig.inject_named(&format!("fail-command={command}:3:0x77"));
    }
    assert!(poll_once(pin!(rig.nic.create_link::<_, N>(Rc, &rig.domain, SMALL))).is_pending());
    poll_events(&rig);
    assert!(poll_once(pin!(rig.nic.create_domain())).is_pending());
    poll_events(&rig);
    assert_eq!(rig.holdings(), before);
    close_in_order(rig);
}

#[test]
fn rings_stay_out_of_use_while_the_card_may_have_them() {
    let never_answered = [format!("ignore-command={CREATE_PAIR}")];
    let not_destroyed = [
        format!("delay-command={CREATE_PAIR}:20ms"),
        format!("fail-command={DESTROY_PAIR}:3:0x77"),
    ];
    for (faults, fails) in [(&never_answered[..], true), (&not_destroyed, false)] {
        let rig = Rig::new();
        let (memory, cq) = (rig.nic.memory(), shared_cq(&rig));
        let free = memory.free_bytes();
        faults.iter().for_each(|fault| rig.inject_named(fault));
        assert!(poll_once(pin!(rig.nic.create_pair(Rc, &rig.domain, &cq, SMALL))).is_pending());
        rig.sim.advance(Duration::from_secs(61));
        assert_eq!(block_on(rig.nic.port(1)).is_err(), fails);
        assert!(memory.free_bytes() < free);
        drop((cq, rig));
        let all = bluebell::sizing::usable_memory(32 << 20);
        assert_eq!(memory.free_bytes() as u64, all);
    }
}

#[test]
fn the_card_and_its_futures_fit_a_small_stack() {
    let (rig, (_judge, board)) = (Rig::new(), power_on(&profile(&[])));
    let (nic, domain) = (&rig.nic, &rig.domain);
    let create = || nic.create_link::<_, N>(Rc, domain, SMALL);
    let destroy = nic.destroy_link(block_on(create()).unwrap().0, drop);
    let interface = Interface::open(nic, domain, Settings::new(OTHER, 24));
    let sizes = [
        ("Nic", size_of_val(nic), 4),
        ("open", size_of_val(&Card::open(board, nic.memory())), 5),
        ("create_link", size_of_val(&create()), 4),
        ("destroy_link", size_of_val(&destroy), 4),
        ("Interface::open", size_of_val(&interface), 14),
    ];
    println!("{sizes:?}");
    assert!(sizes.iter().all(|&(_, bytes, kib)| bytes <= kib << 10));
}

#[test]
fn a_call_that_one_core_has_begun_can_be_ended_by_another() {
    fn elsewhere<T: Send>(call: impl Future<Output = T> + Send) -> T {
        let mut call = Box::pin(call);
        match poll_once(call.as_mut()) {
            Poll::Ready(output) => output,
            Poll::Pending => {
                std::thread::scope(|scope| scope.spawn(|| block_on(call)).join().unwrap())
            }
        }
    }
    let rig = Rig::new();
    let (nic, before) = (&rig.nic, rig.holdings());
    let domain = elsewhere(nic.create_domain()).unwrap();
    let (link, _) = elsewhere(nic.create_link::<_, N>(Rc, &domain, SMALL)).unwrap();
    let cq = elsewhere(nic.create_cq::<N>(CqRequest::new(64))).unwrap();
    let srq = elsewhere(nic.create_srq(&domain, &cq, 4, 1)).unwrap();
    elsewhere(nic.destroy_srq(srq)).unwrap();
    elsewhere(nic.destroy_cq(cq, drop)).unwrap();
    elsewhere(nic.destroy_link(link, drop)).unwrap();
    elsewhere(nic.destroy_domain(domain)).unwrap();
    assert_eq!(rig.holdings(), before);
}
