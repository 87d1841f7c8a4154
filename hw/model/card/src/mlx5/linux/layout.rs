//! The fields of what only Linux and rdma-core use.

use crate::common::field::layouts;

layouts! {
    query_adapter { IEEE_VENDOR_ID 0x148 24, VSD_VENDOR_ID 0x170 16, VSD_CONTD_PSID 0x800 128, }
    query_pkey { PORT_NUM 0x4c 4, PKEY_INDEX 0x70 16, }
    pkey { PKEY 0x90 16, }
    modify_rmp { RMP_STATE 0x40 4, LWM 0xbf 1, }
    cq_arm { SN 0x2 2, SOLICITED 0x7 1, CI 0x8 24, CQN 0x28 24, }
    umr {
        INLINE 0x0 1, CHECK_FREE 0x1 1, CHECK_NOT_FREE 0x2 1, TRANSLATION_OFFSET_EN 0x3 1,
        XLT_OCTOWORDS 0x20 16, XLT_OFFSET 0x30 16, MKEY_MASK 0x40 64, XLT_OFFSET_47_16 0x80 32,
    }
}

// Multicast, UMEMs and management datagrams. Each field is at its place in the whole command.
layouts! {
    /// General capabilities.
    user_cap {
        UMEM_UID_0 0x252 1, MAX_QP_MCG 0x2e7 25, LOG_MAX_MCG 0x318 8, LOG_MAX_UMEM 0x46b 5,
    }
    mcg { MULTICAST_GID 0x80 128, }
    umem { LOG_PAGE_SIZE 0x11b 5, PAGE_OFFSET 0x120 32, NUM_OF_MTT 0x140 64, }
    cq_umem { DBR_VALID 0x86 1, DBR_ID 0xa0 32, OFFSET 0x280 64, ID 0x2c0 32, VALID 0x2e0 1, }
    qp_umem { DBR_VALID 0x743 1, DBR_ID 0x7e0 32, OFFSET 0x800 64, ID 0x840 32, VALID 0x860 1, }
    mad_ifc {
        PORT 0x58 8, MAD 0x80 2048, MGMT_CLASS 0x88 8, R 0x98 1, METHOD 0x99 7, ATTR_ID 0x100 16,
        PORT_STATE 0x384 4,
    }
}

// Access registers.
layouts! {
    ptys {
        LOCAL_PORT 0x8 8, PROTO_MASK 0x1d 3, ETH_PROTO_CAPABILITY 0x60 32, ETH_PROTO_ADMIN 0xc0 32,
        ETH_PROTO_OPER 0x120 32,
    }
    node_desc { NODE_DESCRIPTION 0x0 512, }
}
