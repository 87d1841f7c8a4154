//! Messages against those that smoltcp builds and reads.

use core::net::Ipv4Addr;
use core::time::Duration;
use std::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use smoltcp::wire::{DhcpMessageType, DhcpPacket, DhcpRepr};

use super::lease::Binding;
use super::message::{Reply, ReplyKind, Request, RequestKind};
use crate::Mac;

const MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);
const ACK_FROM_SERVER: [u8; 9] = [53, 1, 5, 54, 4, 192, 0, 2, 2];
const MASK: [u8; 6] = [1, 4, 255, 255, 0, 0];

fn reply(options: &[&[u8]]) -> Vec<u8> {
    let mut message = std::vec![0; 240];
    message[..8].copy_from_slice(&[2, 1, 6, 0, 1, 2, 3, 4]);
    message[16..20].copy_from_slice(&[192, 0, 2, 50]);
    message[28..34].copy_from_slice(&MAC.0);
    message[236..].copy_from_slice(&[99, 130, 83, 99]);
    [message, options.concat()].concat()
}

fn ip() -> impl Strategy<Value = Ipv4Addr> {
    any::<u32>().prop_map(Ipv4Addr::from_bits)
}

/// The options that we read, one that we do not, and padding, each perhaps left out and in any order.
fn options() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let all = any::<[[u8; 4]; 6]>().prop_map(|values| {
        let options = [1, 3, 51, 58, 59, 42].into_iter().zip(values);
        let options = options.map(|(code, value)| [&[code, 4][..], &value].concat());
        Vec::from_iter(options.chain([std::vec![0]]))
    });
    all.prop_flat_map(|all| prop::sample::subsequence(all, 0..=7).prop_shuffle())
}

#[test]
fn options_go_on_in_the_fields_that_an_overload_names() {
    for (overload, at, is_read) in [(1, 108, true), (2, 44, true), (3, 44, true), (1, 44, false)] {
        let mut message = reply(&[&ACK_FROM_SERVER, &[52, 1, overload]]);
        message[at..][..6].copy_from_slice(&MASK);
        assert_eq!(Reply::parse(&message).unwrap().mask.is_some(), is_read);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_request_reads_back_in_smoltcp(
        (xid, seconds) in any::<(u32, u16)>(),
        (own, address, server) in (ip(), prop::option::of(ip()), prop::option::of(ip())),
    ) {
        let (kind, mac) = (RequestKind::Request, MAC);
        let message = Request { kind, xid, seconds, mac, own, address, server }.emit();
        let packet = DhcpPacket::new_checked(&message[..]).unwrap();
        let read = DhcpRepr::parse(&packet).unwrap();
        prop_assert_eq!(read.message_type, DhcpMessageType::Request);
        prop_assert_eq!((read.transaction_id, read.secs, read.client_ip), (xid, seconds, own));
        prop_assert_eq!((read.requested_ip, read.server_identifier), (address, server));
        prop_assert_eq!(read.client_identifier, Some(read.client_hardware_address));
        prop_assert_eq!(read.client_hardware_address.0, MAC.0);
    }

    #[test]
    fn a_reply_is_read_as_smoltcp_does(options in options()) {
        let message = reply(&[&options.concat(), &ACK_FROM_SERVER, &[255, 1, 200]]);
        let packet = DhcpPacket::new_checked(&message[..]).unwrap();
        let theirs = DhcpRepr::parse(&packet).unwrap();
        let expected = Reply {
            kind: ReplyKind::Ack,
            xid: theirs.transaction_id,
            mac: Mac(theirs.client_hardware_address.0),
            address: theirs.your_ip,
            server: theirs.server_identifier.unwrap(),
            mask: theirs.subnet_mask,
            router: theirs.router,
            lease_time: theirs.lease_duration,
            renewal_time: theirs.renew_duration,
            rebinding_time: theirs.rebind_duration,
        };
        prop_assert_eq!(Reply::parse(&message), Some(expected));
    }

    #[test]
    fn a_reply_that_is_cut_short_is_dropped(len in 0..255usize) {
        let message = reply(&[&ACK_FROM_SERVER, &MASK]);
        // There it ends with a whole option.
        prop_assert_eq!(Reply::parse(&message[..len]).is_some(), len == 249);
    }

    #[test]
    fn a_leases_times_are_in_order_whatever_the_server_says(
        seconds in prop_oneof![1..9u32, 1..u32::MAX],
        times in prop::array::uniform2(prop::option::of(prop_oneof![0..9u32, any::<u32>()])),
    ) {
        let reply = Reply {
            lease_time: Some(seconds),
            renewal_time: times[0],
            rebinding_time: times[1],
            ..Reply::parse(&reply(&[&ACK_FROM_SERVER])).unwrap()
        };
        let start = Duration::from_secs(5);
        let Binding { renew_at, rebind_at, ends_at, .. } = Binding::new(&reply, MAC, start).unwrap();
        prop_assert!(start < renew_at && renew_at <= rebind_at && rebind_at < ends_at);
        prop_assert_eq!(ends_at - start, Duration::from_secs(seconds.into()));
    }
}
