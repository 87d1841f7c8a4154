//! Memory that a pair's card would refuse is refused at the post, and the pair lives on.

use bluebell::{Access, CqRequest, Data, MIB, PostError, Rc, Recv, Region, Work, block_on};

use crate::rig::{N, Rig, SMALL, message};

/// Each way of posting refuses what `data` makes, gives it back, and then takes the next request.
fn is_refused<'a>(rig: &Rig, cause: PostError, data: impl Fn() -> Data<'a, N>) {
    let (mut a, mut b) = rig.connected(Rc, SMALL);
    let mut lists = rig.nic.memory().lists::<N>(1, 1).unwrap();
    let cq = block_on(rig.nic.create_cq::<N>(CqRequest::new(64))).unwrap();
    let mut srq = block_on(rig.nic.create_srq(&rig.domain, &cq, 4, 1)).unwrap();

    assert_eq!(
        a.pair.post([Work::send(data())]).unwrap_err().cause(),
        cause
    );
    assert_eq!(
        b.pair.post_recv([Recv::new(data())]).unwrap_err().cause(),
        cause
    );
    assert_eq!(
        srq.post_recv([Recv::new(data())]).unwrap_err().cause(),
        cause
    );
    let mut list = lists.get().unwrap();
    list.push(data()).unwrap();
    assert_eq!(a.pair.post([Work::send(list)]).unwrap_err().cause(), cause);

    let batch = [rig.buffer(&[]).into(), data()].map(Recv::new);
    let rejected = b.pair.post_recv(batch).unwrap_err();
    assert_eq!(
        (rejected.cause(), rejected.posted(), rejected.count()),
        (cause, 1, 1)
    );
    let batch = [rig.buffer(b"alive").part(0..5), data()].map(Work::send);
    let rejected = a.pair.post(batch).unwrap_err();
    assert_eq!(
        (rejected.cause(), rejected.posted(), rejected.count()),
        (cause, 1, 1)
    );
    rig.one(&mut a.cq);
    assert_eq!(message(rig.one(&mut b.cq)), b"alive");
}

fn region_is_refused(rig: &Rig, region: &Region) {
    is_refused(rig, PostError::ForeignRegion, || region.part(0..4));
}

#[test]
fn a_buffer_of_another_static_memory() {
    let other = bluebell_sim::memory(MIB).unwrap();
    is_refused(&Rig::new(), PostError::ForeignBuffer, || {
        other.buffers::<N>(1).unwrap().get().unwrap().into()
    });
}

#[test]
fn a_region_or_view_of_another_domain_or_card() {
    let rig = Rig::new();
    let domain = block_on(rig.nic.create_domain()).unwrap();
    let block = rig.nic.memory().block(4).unwrap();
    region_is_refused(
        &rig,
        &block_on(rig.nic.register(&domain, block, Access::ALL)).unwrap(),
    );
    region_is_refused(&rig, &Rig::new().region(b"afar", Access::ALL));

    let ours = rig.region(b"ours", Access::ALL);
    let view = block_on(rig.nic.share(&ours, &domain, Access::ALL)).unwrap();
    is_refused(&rig, PostError::ForeignRegion, || view.part(0..4));
}

#[test]
fn a_region_whose_key_has_gone_with_a_revocation_or_with_the_card() {
    let rig = Rig::new();
    let mut lists = rig.nic.memory().lists::<N>(2, 1).unwrap();
    let [revoked, mut renewed] = [(); 2].map(|()| rig.region(b"gone", Access::READ));
    let [_holder, old_list] = [&revoked, &renewed].map(|region| {
        let mut list = lists.get().unwrap();
        list.push(region.part(0..4)).unwrap();
        list
    });
    region_is_refused(&rig, &block_on(rig.nic.revoke(revoked)).unwrap_err().value);

    let rig = rig.reopened();
    region_is_refused(&rig, &renewed);
    block_on(rig.nic.renew(&mut renewed, &rig.domain)).unwrap();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    let cause = a.pair.post([Work::send(old_list)]).unwrap_err().cause();
    assert_eq!(cause, PostError::ForeignRegion);
}
