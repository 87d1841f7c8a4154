//! The figures that a profile holds: their names, ranges and defaults.

use std::fmt;

/// A family of cards that share one driver interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Family {
    /// ConnectX-3 and ConnectX-3 Pro.
    Mlx4,
    /// ConnectX-4 and later, and BlueField.
    Mlx5,
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mlx4 => "mlx4",
            Self::Mlx5 => "mlx5",
        })
    }
}

/// What the card's own field can hold.
#[derive(Clone, Copy)]
pub(super) enum Domain {
    Bits(u32),
    /// The card reports the logarithm.
    PowerOfTwo,
    Version,
    PciId,
}

macro_rules! figures {
    ($($(#[$doc:meta])* $variant:ident $name:literal $domain:expr, $mlx4:expr, $mlx5:expr;)*) => {
        /// One figure of a [`Profile`](crate::Profile).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Figure {
            $($(#[$doc])* $variant,)*
        }

        impl Figure {
            pub(super) const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name used in profile files and with `--set`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(super) fn domain(self) -> Domain {
                use Domain::*;
                match self {
                    $(Self::$variant => $domain,)*
                }
            }

            /// What a file that leaves the figure out means; `None` if the family has no such
            /// figure. Users' files rely on these, so they never change.
            pub(super) fn default(self, family: Family) -> Option<&'static str> {
                match (self, family) {
                    $((Self::$variant, Family::Mlx4) => $mlx4, (Self::$variant, Family::Mlx5) => $mlx5,)*
                }
            }
        }
    };
}

figures! {
    /// PCI vendor and device; see [`Profile::pci_id`](crate::Profile::pci_id).
    PciId "pci_id" PciId, Some("15b3:1003"), Some("15b3:1017");
    /// Firmware version; see [`Profile::fw_ver`](crate::Profile::fw_ver).
    FwVer "fw_ver" Version, Some("2.42.5000"), Some("16.23.1020");
    /// Log2 of the most entries in a CQ's ring.
    LogMaxCqSz "log_max_cq_sz" Bits(8), Some("22"), Some("22");
    /// Whether a CQ can be resized.
    CqResize "cq_resize" Bits(1), Some("1"), Some("1");
    /// Whether the port says that it is Ethernet. Nothing else of InfiniBand is modelled.
    Ethernet "ethernet" Bits(1), Some("1"), Some("1");
    /// mlx5: log2 of the most 64-byte blocks in a send ring, or entries in a receive ring.
    LogMaxQpSz "log_max_qp_sz" Bits(8), None, Some("15");
    /// mlx5: the largest send descriptor, in bytes.
    MaxWqeSzSq "max_wqe_sz_sq" Bits(16), None, Some("1024");
    /// mlx5: the largest receive descriptor, in bytes.
    MaxWqeSzRq "max_wqe_sz_rq" Bits(16), None, Some("512");
    /// Log2 of the most queue pairs that a driver may ask for.
    LogMaxQp "log_max_qp" Bits(5), Some("24"), Some("17");
    /// Log2 of the most CQs.
    LogMaxCq "log_max_cq" Bits(5), Some("24"), Some("24");
    /// Log2 of the most READs and atomics that a queue pair may have outstanding.
    LogMaxRaReqQp "log_max_ra_req_qp" Bits(6), Some("7"), Some("4");
    /// Log2 of the most READs and atomics that a queue pair may serve at once.
    LogMaxRaResQp "log_max_ra_res_qp" Bits(6), Some("7"), Some("4");
    /// mlx5: 4 KiB pages that the firmware demands at boot.
    BootPages "boot_pages" Bits(31), None, Some("6");
    /// mlx5: 4 KiB pages that the firmware demands before INIT_HCA.
    InitPages "init_pages" Bits(31), None, Some("12868");
    /// mlx5: 4 KiB pages that the firmware asks for at the first key, CQ or queue pair.
    LaterPages "later_pages" Bits(31), None, Some("0");
    /// Whether BlueFlame is offered.
    Bf "bf" Bits(1), Some("1"), Some("1");
    /// Log2 of a BlueFlame register's size in bytes.
    LogBfRegSize "log_bf_reg_size" Bits(5), Some("9"), Some("9");
    /// mlx5: the highest CQE format; version 1 carries `user_index`.
    CqeVersion "cqe_version" Bits(4), None, Some("1");
    /// mlx5: whether RoCE is offered.
    Roce "roce" Bits(1), None, Some("1");
    /// mlx5: whether an atomic's result can be delivered in host byte order.
    AtomicHostEndian "atomic_host_endian" Bits(1), None, Some("0");
    /// mlx4: the most entries in a ring.
    MaxWqes "max_wqes" PowerOfTwo, Some("16384"), None;
    /// mlx4: the largest send descriptor, in bytes.
    MaxSqDescSz "max_sq_desc_sz" Bits(16), Some("1008"), None;
    /// mlx4: the most SGEs in a send descriptor.
    MaxSqSg "max_sq_sg" Bits(8), Some("62"), None;
    /// mlx4: the most SGEs in a receive descriptor.
    MaxRqSg "max_rq_sg" Bits(8), Some("32"), None;
    /// mlx4: 4 KiB pages in the firmware area.
    FwPages "fw_pages" Bits(16), Some("1542"), None;
    /// mlx4: 4 KiB pages of context memory that the driver maps. Only sizing reads it.
    ContextPages "context_pages" Bits(31), Some("2832"), None;
    /// mlx4: log2 of the queue pairs that the firmware keeps for itself.
    LogRsvdQps "log_rsvd_qps" Bits(4), Some("6"), None;
    /// mlx4: whether 64-byte CQEs and events are offered.
    Cqe64 "cqe_64" Bits(1), Some("1"), None;
    /// mlx4: whether RoCE v2 is offered beside v1.
    RoceV2 "roce_v2" Bits(1), Some("0"), None;
    /// mlx4: whether the card has a second port.
    DualPort "dual_port" Bits(1), Some("0"), None;
    /// mlx5: whether raw Ethernet queues are offered.
    EthNetOffloads "eth_net_offloads" Bits(1), None, Some("1");
    /// mlx5: whether an RC queue pair can be looped back inside the card, with no link.
    ForcedLoopback "forced_loopback" Bits(1), None, Some("0");
    /// mlx5: whether the function may set the port's MTU, state and flow control.
    PortSettings "port_settings" Bits(1), None, Some("1");
    /// mlx5: whether the optional features of a ConnectX-6 Dx are offered.
    Cx6Features "cx6_features" Bits(1), None, Some("0");
    /// mlx5: the timestamps that raw queues offer: 0 is free-running, 1 real-time, and 2 both.
    RawTsFormat "raw_ts_format" Bits(2), None, Some("0");
    /// mlx5: log2 of the entries in the L2 table of a function that manages the embedded switch.
    LogMaxL2Table "log_max_l2_table" Bits(5), None, Some("16");
    /// mlx5: whether this is a virtual function, which manages no switch.
    VirtualFunction "virtual_function" Bits(1), None, Some("0");
    /// mlx5: whether this is a BlueField's Arm side, the embedded-CPU function.
    EmbeddedCpu "embedded_cpu" Bits(1), None, Some("0");
    /// mlx5, with `embedded_cpu`: 1 in DPU mode, and 0 in separated-host mode.
    EcpfEswitchManager "ecpf_eswitch_manager" Bits(1), None, Some("1");
    /// mlx5, with `embedded_cpu` in DPU mode: whether the card has a host.
    HostPf "host_pf" Bits(1), None, Some("1");
    /// mlx5, with `embedded_cpu`: 4 KiB pages that the firmware demands for the host's function.
    HostPages "host_pages" Bits(31), None, Some("0");
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
