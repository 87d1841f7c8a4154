//! The card over vfio-user.

use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use bluebell_model::{Profile, Server, ViolationKind};
use vfio_user::Client;

use crate::rig::*;

const BAR0: u32 = 0;
const CONFIG: u32 = 7;

fn serve() -> (tempfile::TempDir, Server) {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(&folder.path().join("card"), &profile(&[]), &[], None).unwrap();
    (folder, server)
}

fn read(client: &mut Client, region: u32, offset: u64) -> [u8; 4] {
    let mut bytes = [0; 4];
    client.region_read(region, offset, &mut bytes).unwrap();
    bytes
}

#[test]
fn it_stops_though_nobody_connected() {
    let (folder, server) = serve();
    let socket = folder.path().join("card");
    assert!(Server::start(&socket, &profile(&[]), &[], None).is_err());
    assert_eq!(server.stop().unwrap(), []);
    assert!(!socket.exists());
}

#[test]
fn configuration_space_describes_the_card() {
    let (folder, _server) = serve();
    let mut client = Client::new(&folder.path().join("card")).unwrap();
    client.region_write(CONFIG, 0x10, &[0xff; 4]).unwrap();
    let mut config = |offset| u32::from_le_bytes(read(&mut client, CONFIG, offset));
    assert_eq!((config(0), config(0x10)), (0x1015_15b3, 0xfe00_000c));
    let express = u64::from(config(0x34));
    let msix = u64::from(config(express) >> 8 & 0xff);
    assert_eq!((config(express) & 0xff, config(msix) & 0xff), (0x10, 0x11));
    assert_eq!(config(express + 4) >> 28 & 1, 1, "function-level reset");
}

#[test]
fn commands_need_bus_mastering_and_a_reset_undoes_both() {
    let (folder, server) = serve();
    let mut client = Client::new(&folder.path().join("card")).unwrap();
    let memory = tempfile::tempfile().unwrap();
    memory.set_len(4096).unwrap();
    client.dma_map(0, BASE, 4096, memory.as_raw_fd()).unwrap();
    let entry = Message::new(64).bytes(0, &[7]).word(4, 16).word(56, 16);
    let enable_hca = entry.word(16, 0x104 << 16).word(60, 1);

    for (command_register, status_own) in [(2, 1), (6, 0), (2, 1), (6, 0)] {
        client.region_write(CONFIG, 4, &[command_register]).unwrap();
        while read(&mut client, BAR0, 0x1fc)[0] != 0 {}
        memory.write_all_at(&enable_hca.0, 0).unwrap();
        client
            .region_write(BAR0, 0x10, &BASE.to_be_bytes())
            .unwrap();
        client.region_write(BAR0, 0x18, &[0, 0, 0, 1]).unwrap();
        let mut reply = [0; 64];
        memory.read_exact_at(&mut reply, 0).unwrap();
        assert_eq!((reply[32], reply[63]), (0, status_own));

        let counter = read(&mut client, BAR0, 0x1010);
        while read(&mut client, BAR0, 0x1010) == counter {}
        client.region_write(CONFIG, 0x68, &[0, 0x80]).unwrap();
        assert_eq!(read(&mut client, CONFIG, 4)[0], 0);
    }
    drop(client);
    let kinds: Vec<_> = server.take_violations().iter().map(|v| v.kind()).collect();
    assert_eq!(kinds, [ViolationKind::BadDma; 2]);
    assert_eq!(server.stop().unwrap(), []);
}

#[test]
fn frames_from_the_cable_are_captured_and_its_socket_is_removed() {
    let folder = tempfile::tempdir().unwrap();
    let [card, local, remote, pcap] =
        ["card", "a", "b", "pcap"].map(|name| folder.path().join(name));
    let mut server = Server::start(&card, &profile(&[]), &[], Some(&pcap)).unwrap();
    server.plug(&local, &remote).unwrap();
    let again = server.plug(&remote, &local).unwrap_err();
    assert!(again.to_string().contains("already plugged"), "{again}");

    // Far more than a socket holds, so the card must have taken the first.
    let peer = std::os::unix::net::UnixDatagram::bind(&remote).unwrap();
    for _ in 0..5000 {
        peer.send_to(&pattern(1000), &local).unwrap();
    }
    assert_eq!(server.stop().unwrap(), []);
    assert!(!local.exists());
    assert_eq!(std::fs::read(pcap).unwrap()[40..1040], pattern(1000));
}

#[test]
fn an_mlx4_card_has_two_bars_and_its_reset_register_clears_them() {
    let folder = tempfile::tempdir().unwrap();
    let (socket, profile) = (folder.path().join("card"), Profile::load("connectx3"));
    let _server = Server::start(&socket, &profile.unwrap(), &[], None).unwrap();
    let mut client = Client::new(&socket).unwrap();
    let config = |client: &mut Client| {
        [4, 0x10, 0x18].map(|offset| u32::from_le_bytes(read(client, CONFIG, offset)))
    };
    for offset in [4, 0x10, 0x18] {
        client.region_write(CONFIG, offset, &[0xff; 4]).unwrap();
    }
    assert_eq!(config(&mut client), [0x10_0546, 0xfff0_0004, 0xff80_000c]);
    assert_eq!(read(&mut client, BAR0, 0xf03fc), [0; 4]);
    client.region_write(BAR0, 0xf0010, &[0, 0, 0, 1]).unwrap();
    while read(&mut client, CONFIG, 0) == [0xff; 4] {}
    assert_eq!(config(&mut client), [0x10_0000, 0x4, 0xc]);
}
