//! Enough of an SRP initiator to move a block.

use bluebell::{Access, Driver, Link, Rc, Recv, Work, cm};
use bluebell_appliance::Settings;

use crate::rig::{Client, SRP, settle};

const READ: u8 = 0x28;
const WRITE: u8 = 0x2a;

/// Linux's `srp_login_req_rdma`, from an initiator of that number.
pub fn login(settings: &Settings, initiator: u8) -> [u8; 56] {
    let mut request = [0; 56];
    // Direct and indirect buffers.
    request[9] = 6;
    request[12..16].copy_from_slice(&260u32.to_be_bytes());
    request[16] = initiator;
    request[32..40].copy_from_slice(&settings.srp.id_ext.to_be_bytes());
    request[40..48].copy_from_slice(&settings.srp.ioc_guid.to_be_bytes());
    request
}

/// The private data with which an NVMe host asks for a queue. The admin queue's id is 0.
pub fn nvme_queue(id: u8) -> [u8; 32] {
    let mut request = [0; 32];
    (request[2], request[4], request[6]) = (id, 32, 31);
    request
}

/// The LUN of the SSD in this place.
pub fn lun(place: u8) -> [u8; 8] {
    [0, place, 0, 0, 0, 0, 0, 0]
}

impl<'a, D: Driver> Client<'a, D> {
    /// Takes every SRP connection that the settings allow, each as an initiator of its own.
    pub async fn log_every_initiator_in(
        &self,
        settings: &Settings,
    ) -> Vec<(Link<D, Rc, 64>, cm::Session<'a, D>)> {
        let mut held = Vec::new();
        for initiator in 0..settings.srp.connections as u8 {
            let request = login(settings, initiator);
            held.push(self.connect(SRP, &request).await.unwrap());
        }
        held
    }

    /// The disks' LUNs, from REPORT LUNS.
    pub async fn luns(&self, settings: &Settings) -> Vec<[u8; 8]> {
        let report = [0xa0, 0, 0, 0, 0, 0, 0, 0, 2, 0];
        let list = self.command(settings, [0; 8], report, [0; 512]).await;
        let bytes = u32::from_be_bytes(list[..4].try_into().unwrap()) as usize;
        list[8..][..bytes].as_chunks().0.to_vec()
    }

    /// Moves the disk's first block with READ (10) or WRITE (10).
    pub async fn transfer(
        &self,
        settings: &Settings,
        is_write: bool,
        block: [u8; 512],
    ) -> [u8; 512] {
        let lun = match self.known_lun.get() {
            Some(lun) => lun,
            None => self.luns(settings).await[0],
        };
        self.known_lun.set(Some(lun));
        let opcode = if is_write { WRITE } else { READ };
        let cdb = [opcode, 0, 0, 0, 0, 0, 0, 0, 1, 0];
        self.command(settings, lun, cdb, block).await
    }

    /// Logs in, and sends a command that must succeed, with `block` as its buffer.
    pub async fn command(
        &self,
        settings: &Settings,
        lun: [u8; 8],
        cdb: [u8; 10],
        block: [u8; 512],
    ) -> [u8; 512] {
        let nic = self.manager.nic();
        let memory = nic.memory().block(1024).unwrap();
        let mut region = nic
            .register(self.domain, memory, Access::ALL)
            .await
            .unwrap();
        region.write(0, &block).unwrap();
        let (mut link, _session) = self.connect(SRP, &login(settings, 1)).await.unwrap();
        let mut command = [0; 64];
        (command[0], command[5]) = (2, if cdb[0] == WRITE { 0x10 } else { 1 });
        command[20..28].copy_from_slice(&lun);
        command[32..42].copy_from_slice(&cdb);
        command[48..60].copy_from_slice(&region.remote().to_be_bytes());
        command[60..].copy_from_slice(&512u32.to_be_bytes());
        link.pair
            .post_recv([Recv::new(region.part(512..1024))])
            .unwrap();
        link.pair.post([Work::send_inline(&command)]).unwrap();
        settle().await;
        let mut all = [0; 1024];
        region.read(0, &mut all).unwrap();
        // A response, with good status.
        assert_eq!((all[512], all[512 + 19]), (0xc1, 0));
        nic.destroy_link(link, drop).await.unwrap();
        all[..512].try_into().unwrap()
    }
}
