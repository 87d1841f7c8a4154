//! One block in several domains.

use bluebell::{Access, Domain, Error, Link, Rc, Recv, Remote, Status, Work, block_on};

use crate::family::CREATE_KEY;
use crate::rig::{Card, N, Rig, SMALL, contents};

/// A pair of the rig's own domain, whose peer is in `domain`, and that peer.
fn client_of(rig: &Rig, domain: &Domain) -> [Link<Card, Rc, N>; 2] {
    let mut client = rig.link(Rc, SMALL);
    let (mut server, _) = block_on(rig.nic.create_link(Rc, domain, SMALL)).unwrap();
    rig.join(&mut client.pair, &mut server.pair);
    [client, server]
}

/// What a peer of `domain` gets from a READ at `at`, and whether it may WRITE "new!" there.
fn try_from(rig: &Rig, domain: &Domain, at: Remote) -> (Option<Vec<u8>>, bool) {
    let [read, written] = [
        Work::read(rig.buffer(&[]).part(0..4), at),
        Work::write_inline(b"new!", at),
    ]
    .map(|work| {
        let [mut client, mut server] = client_of(rig, domain);
        client.pair.post([work]).unwrap();
        let done = rig.reap(&mut client.cq, 1).remove(0);
        assert!(matches!(
            done.status(),
            Status::Success | Status::RemoteAccess
        ));
        server.cq.poll(drop).unwrap();
        for link in [client, server] {
            block_on(rig.nic.destroy_link(link, drop)).unwrap();
        }
        done.is_ok().then_some(done)
    });
    let bytes = read.map(|done| done.into_buffer().unwrap()[..4].to_vec());
    (bytes, written.is_some())
}

#[test]
fn each_domain_reaches_the_block_under_its_own_key_and_rights_alone() {
    let rig = Rig::new();
    let mut region = rig.region(b"....", Access::LOCAL);
    let before = rig.holdings();
    let [readers, writers] = [(); 2].map(|()| block_on(rig.nic.create_domain()).unwrap());
    let reading = block_on(rig.nic.share(&region, &readers, Access::READ)).unwrap();
    let writing = block_on(rig.nic.share(&region, &writers, Access::WRITE)).unwrap();
    region.write(0, b"old.").unwrap();

    assert_eq!(
        try_from(&rig, &readers, reading.remote()),
        (Some(b"old.".into()), false)
    );
    assert_eq!(try_from(&rig, &readers, writing.remote()), (None, false));
    assert_eq!(try_from(&rig, &writers, reading.remote()), (None, false));
    assert_eq!(try_from(&rig, &rig.domain, region.remote()), (None, false));
    assert_eq!(contents(&region), b"old.");
    assert_eq!(try_from(&rig, &writers, writing.remote()), (None, true));
    assert_eq!(contents(&region), b"new!");

    let revoked = writing.remote();
    block_on(rig.nic.unshare(writing)).unwrap();
    assert_eq!(try_from(&rig, &writers, revoked), (None, false));
    assert_eq!(
        try_from(&rig, &readers, reading.remote()),
        (Some(b"new!".into()), false)
    );

    let readers = block_on(rig.nic.destroy_domain(readers)).unwrap_err().value;
    block_on(rig.nic.unshare(reading)).unwrap();
    for domain in [readers, writers] {
        block_on(rig.nic.destroy_domain(domain)).unwrap();
    }
    assert_eq!(rig.holdings(), before);
}

#[test]
fn the_block_stays_until_no_view_has_it_and_a_view_until_no_request_does() {
    let rig = Rig::new();
    let domain = block_on(rig.nic.create_domain()).unwrap();
    let (region, target) = (
        rig.region(b"data", Access::READ),
        rig.region(b"....", Access::WRITE),
    );
    let view = block_on(rig.nic.share(&region, &domain, Access::LOCAL)).unwrap();
    let refused = block_on(rig.nic.revoke(region)).unwrap_err();
    assert!(
        refused.error.to_string().contains("views"),
        "{}",
        refused.error
    );

    let [_client, mut server] = client_of(&rig, &domain);
    server
        .pair
        .post([Work::write(view.part(0..4), target.remote())])
        .unwrap();
    let view = block_on(rig.nic.unshare(view)).unwrap_err().value;
    rig.one(&mut server.cq);
    assert_eq!(contents(&target), b"data");
    block_on(rig.nic.unshare(view)).unwrap();
    assert_eq!(
        block_on(rig.nic.revoke(refused.value)).unwrap()[..],
        *b"data"
    );
}

#[test]
fn a_dropped_unshare_lets_the_region_go_though_a_request_still_names_the_view() {
    let rig = Rig::new();
    let region = rig.region(b"data", Access::LOCAL);
    let view = block_on(rig.nic.share(&region, &rig.domain, Access::READ)).unwrap();
    let mut link = rig.link(Rc, SMALL);
    link.pair.post_recv([Recv::new(view.part(0..4))]).unwrap();
    drop(rig.nic.unshare(view));
    assert_eq!(block_on(rig.nic.revoke(region)).unwrap()[..], *b"data");
}

#[test]
fn a_refused_view_takes_nothing_and_views_end_with_the_card() {
    let rig = Rig::new();
    let mut region = rig.region(b"kept", Access::LOCAL);
    let share = |rig: &Rig, region: &_| block_on(rig.nic.share(region, &rig.domain, Access::READ));
    let old = share(&rig, &region).unwrap();
    assert!(matches!(share(&Rig::new(), &region), Err(Error::OtherCard)));

    let rig = rig.reopened();
    assert!(share(&rig, &region).is_err());
    block_on(rig.nic.renew(&mut region, &rig.domain)).unwrap();
    let before = rig.holdings();
    rig.inject_named(&format!("fail-command={CREATE_KEY}:0x0f"));
    assert!(matches!(share(&rig, &region), Err(Error::Command(_))));
    assert_eq!(rig.holdings(), before);

    let new = share(&rig, &region).unwrap();
    assert_eq!(try_from(&rig, &rig.domain, old.remote()), (None, false));
    assert_eq!(
        try_from(&rig, &rig.domain, new.remote()),
        (Some(b"kept".into()), false)
    );
    block_on(rig.nic.unshare(old)).unwrap();
    let region = block_on(rig.nic.revoke(region)).unwrap_err().value;
    block_on(rig.nic.unshare(new)).unwrap();
    block_on(rig.nic.revoke(region)).unwrap();
}
