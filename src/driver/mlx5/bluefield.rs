//! A BlueField's Arm side, the embedded-CPU function, and its host.

use core::time::Duration;

use super::command::Commands;
use super::layout::{header, host_params, initial_seg, vport_state};
use super::opcodes::{DISABLE_HCA, ENABLE_HCA, MODIFY_VPORT_STATE, QUERY_ESW_FUNCTIONS};
use super::page_accounts::Function;
use super::segment::InitSegment;
use super::switch::Switch;
use crate::platform::Platform;
use crate::verbs::types::Error;

/// The PCI device ids of BlueField to BlueField-4.
const DEVICE_IDS: [u16; 4] = [0xa2d2, 0xa2d6, 0xa2dc, 0xa2df];
const HOST: Function = Function {
    is_embedded: false,
    id: 0,
};

const ESW_VPORT: u32 = 1;
const DOWN: u32 = 0;

pub(super) const NIC_MODE: &str = "this BlueField's Arm side has no Ethernet, as in NIC mode: for DPU \
    mode set INTERNAL_CPU_OFFLOAD_ENGINE=0 with mlxconfig, and on a BlueField-2 also \
    INTERNAL_CPU_PAGE_SUPPLIER=0 INTERNAL_CPU_ESWITCH_MANAGER=0 INTERNAL_CPU_IB_VPORT0=0";
const HOST_IS_HELD: &str = "this BlueField has not started its host's function, which in DPU mode \
    waits for a driver on the Arm side: boot one, or for NIC mode set \
    INTERNAL_CPU_OFFLOAD_ENGINE=1 with mlxconfig";

/// Waits for the firmware, and names the likely cause if a BlueField keeps its host waiting.
pub(super) async fn wait_until_ready<P: Platform>(
    segment: &InitSegment<P::Registers>,
    platform: &P,
    most: Duration,
) -> Result<(), Error> {
    match segment.wait_until_ready(platform, most).await {
        Err(Error::Timeout { .. })
            if DEVICE_IDS.contains(&platform.device_id())
                && segment.get(initial_seg::embedded_cpu) == 0 =>
        {
            Err(Error::Unsupported(HOST_IS_HELD))
        }
        outcome => outcome,
    }
}

impl<P: Platform> Commands<'_, P> {
    pub(super) fn own_function(self) -> Function {
        Function {
            is_embedded: self.channel.segment.get(initial_seg::embedded_cpu) == 1,
            id: 0,
        }
    }

    /// Returns the pages that the host has taken so far, if there is a host.
    pub(super) async fn start_host(self, switch: Switch) -> Result<Option<u32>, Error> {
        match !switch.is_ours || self.cut_host_off().await? {
            true => self.enable_host().await.map(Some),
            false => Ok(None),
        }
    }

    /// Nothing is forwarded to the host, so its link is held down. False if there is no host.
    async fn cut_host_off(self) -> Result<bool, Error> {
        let functions = self.order(QUERY_ESW_FUNCTIONS, &[]);
        let exists = functions.get(host_params::host_pf_not_exist).await? == 0;
        if exists {
            self.order(
                MODIFY_VPORT_STATE,
                &[
                    (header::op_mod, ESW_VPORT),
                    (vport_state::other_vport, 1),
                    (vport_state::admin_state, DOWN),
                ],
            )
            .await?;
        }
        Ok(exists)
    }

    /// The host's own driver cannot start before this.
    async fn enable_host(self) -> Result<u32, Error> {
        let free = self.attachment.mapping.memory.free_bytes();
        let enabled = self.order(ENABLE_HCA, &HOST.fields()).await;
        // Pages that were lacking explain a refusal, so they are reported first.
        let pages = self.give_host_pages(free).await?;
        enabled.map(|()| pages)
    }

    pub(super) async fn stop_host(self) -> Result<(), Error> {
        self.order(DISABLE_HCA, &HOST.fields()).await?;
        self.await_host_pages().await
    }
}
