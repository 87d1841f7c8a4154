//! What is counted when things go wrong, and what survives the card.

use std::pin::pin;
use std::time::Duration;

use bluebell::{
    Access, Counters, Error, Event, PostError, Rc, Region, Remote, RemoteKey, Status, Work,
    block_on, poll_once,
};
use bluebell_sim::Fault;

use crate::family::{CREATE_KEY, HAS_HEARTBEAT};
use crate::rig::{IP, Rig, SMALL, contents};

impl Rig {
    pub(super) fn reopened(self) -> Self {
        let (memory, Self { nic, _judge, .. }) = (self.nic.memory(), self);
        Self::open(_judge, block_on(nic.close()).unwrap(), memory, IP)
    }

    /// The whole seconds that pass, up to a minute, before the card is found to have failed.
    pub fn seconds_to_fail(&self) -> Option<(u32, Error)> {
        (1..=60).find_map(|seconds| {
            self.sim.advance(Duration::from_secs(1));
            Some((seconds, self.nic.health().err()?))
        })
    }

    /// How a peer's WRITE of one byte ends.
    fn write(&self, byte: u8, to: Remote) -> Status {
        let (mut a, b) = self.connected(Rc, SMALL);
        a.pair.post([Work::write_inline(&[byte], to)]).unwrap();
        let status = self.statuses(&mut a.cq, 1)[0];
        for link in [a, b] {
            block_on(self.nic.destroy_link(link, drop)).unwrap();
        }
        status
    }

    fn renew(&self, region: &mut Region) -> Result<(), Error> {
        block_on(self.nic.renew(region, &self.domain))
    }
}

#[test]
fn an_idle_card_that_fails_is_found_out_and_a_sound_one_is_left_alone() {
    let mut rig = Rig::new();
    assert_eq!(rig.seconds_to_fail(), None);
    let mut faults = vec![
        ("dead", 2, "no longer answers"),
        ("health-syndrome=8", 2, "syndrome 0x08"),
    ];
    if HAS_HEARTBEAT {
        faults.push(("stall", 12, "the card's heartbeat after 10000 ms"));
        faults.push(("firmware-reset", 2, "reset or disabled from elsewhere"));
    }
    for (earlier, (fault, within, words)) in (0..).zip(faults) {
        rig.inject_named(fault);
        let (seconds, error) = rig.seconds_to_fail().expect(fault);
        assert!(
            seconds <= within && error.to_string().contains(words),
            "{error}: {seconds} s"
        );
        assert_eq!(rig.nic.poll_event(), Some(Event::CardFailed));
        assert_eq!(rig.seconds_to_fail(), Some((1, error)));
        let counters = rig.nic.counters();
        assert_eq!(
            (counters.card_failures, counters.card_resets),
            (earlier + 1, earlier)
        );
        rig = rig.reopened();
        assert_eq!(rig.seconds_to_fail(), None);
    }
}

#[test]
fn each_kind_of_trouble_is_counted_once() {
    let (rig, mut expected) = (Rig::new(), Counters::default());
    // An mlx5 card asked for its later pages when the rig made its domain.
    expected.page_requests = (rig.nic.limits().family() == bluebell::Family::Mlx5).into();
    let mut check = |rig: &Rig, change: fn(&mut Counters)| {
        while rig.nic.poll_event().is_some() {}
        change(&mut expected);
        assert_eq!(rig.nic.counters(), expected);
    };
    let region = rig.region(&[0], Access::WRITE);
    assert_eq!(rig.write(1, region.remote()), Status::Success);
    check(&rig, |_| {});

    // The request fails at one end, and the pair at the other.
    let key = RemoteKey(region.remote().key.0 ^ 1);
    let wrong = Remote {
        key,
        ..region.remote()
    };
    assert_eq!(rig.write(1, wrong), Status::RemoteAccess);
    check(&rig, |counters| counters.pair_failures += 2);

    let (mut a, _b) = rig.connected(Rc, SMALL);
    rig.inject(Fault::LinkDown);
    let writes = (0..3).map(|_| Work::write_inline(b"x", region.remote()));
    a.pair.post(writes).unwrap();
    assert_eq!(
        rig.statuses(&mut a.cq, 3)[..2],
        [Status::RetriesExceeded, Status::Flushed]
    );
    rig.inject(Fault::LinkUp);
    check(&rig, |counters| {
        counters.link_losses += 1;
        counters.pair_failures += 1;
        counters.lost_peers += 1;
    });

    let cqn = Some(a.cq.number().get());
    rig.inject(Fault::CqOverrun { cqn });
    assert!((0..3).all(|_| a.cq.poll(drop).is_err()));
    block_on(rig.nic.destroy_link(a, drop)).unwrap();
    check(&rig, |counters| counters.cq_failures += 1);

    // 64 events are kept.
    for fault in [Fault::LinkDown, Fault::LinkUp].iter().cycle().take(70) {
        rig.inject(fault.clone());
        rig.nic.health().unwrap();
    }
    check(&rig, |counters| {
        counters.link_losses += 35;
        counters.lost_events += 6;
    });
    check(&rig.reopened(), |counters| {
        counters.card_resets += 1;
        counters.page_requests *= 2;
    });
}

#[test]
fn a_region_is_renewed_with_its_bytes_and_rights_and_a_new_key() {
    let rig = Rig::new();
    let own = block_on(rig.nic.register(
        &rig.domain,
        b"kept".to_vec().leak().into(),
        Access::WRITE,
    ));
    let (mut regions, mut closed) = (
        [rig.region(b"kept", Access::WRITE), own.unwrap()],
        rig.region(b"x", Access::READ),
    );
    assert!(matches!(rig.renew(&mut closed), Err(Error::Busy(_))));
    let rig = rig.reopened();
    for region in &mut regions {
        let old = region.remote();
        rig.renew(region).unwrap();
        assert_eq!(rig.write(b'w', region.remote()), Status::Success);
        assert_eq!(rig.write(b'?', old), Status::RemoteAccess);
        assert_eq!(contents(region), b"wept");
    }
    rig.renew(&mut closed).unwrap();
    assert_eq!(rig.write(1, closed.remote()), Status::RemoteAccess);

    // The new card has the pages, so they stay out of use. Only the region's own count goes.
    let free = rig.nic.memory().free_bytes();
    drop(closed);
    assert_eq!(rig.nic.memory().free_bytes(), free + 4096);
    assert!(matches!(
        Rig::new().renew(&mut regions[0]),
        Err(Error::OtherCard)
    ));
}

#[test]
fn a_renewal_that_fails_in_any_way_keeps_the_bytes() {
    let rig = Rig::new();
    let mut region = rig.region(b"kept", Access::WRITE);

    let rig = rig.reopened();
    rig.inject_named(&format!("fail-command={CREATE_KEY}:0x0f"));
    assert!(matches!(rig.renew(&mut region), Err(Error::Command(_))));
    let (mut a, _b) = rig.connected(Rc, SMALL);
    let posted = a.pair.post([Work::send(region.part(0..4))]);
    assert_eq!(posted.unwrap_err().cause(), PostError::ForeignRegion);
    rig.renew(&mut region).unwrap();

    let rig = rig.reopened();
    rig.inject_named(&format!("delay-command={CREATE_KEY}:50ms"));
    assert!(poll_once(pin!(rig.nic.renew(&mut region, &rig.domain))).is_pending());
    rig.renew(&mut region).unwrap();
    assert!(matches!(rig.renew(&mut region), Err(Error::Busy(_))));

    let rig = rig.reopened();
    rig.inject(Fault::Dead);
    assert!(matches!(
        rig.renew(&mut region),
        Err(Error::CardFailed { .. })
    ));
    let mut region = block_on(rig.nic.revoke(region)).unwrap_err().value;

    let rig = rig.reopened();
    rig.renew(&mut region).unwrap();
    assert_eq!(rig.write(b'w', region.remote()), Status::Success);
    assert_eq!(&block_on(rig.nic.revoke(region)).unwrap()[..], b"wept");
}
