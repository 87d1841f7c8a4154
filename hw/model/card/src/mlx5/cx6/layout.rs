//! The fields that a ConnectX-6 Dx adds.

use crate::common::field::layouts;

// Capabilities.
layouts! {
    hca_cap {
        HCA_CAP_2 0x20 1, DTOR 0x22 1, EVENT_CAP 0x90 1, ECE_SUPPORT 0xa3 1,
        RELAXED_ORDERING_WRITE 0xe8 1, FAST_TEARDOWN 0xfb 1, FORCE_TEARDOWN 0x110 1,
        RELEASE_ALL_PAGES 0x145 1, END_PAD 0x160 1, SBCAM_REG 0x16d 1, QCAM_REG 0x16f 1,
        DEBUG 0x183 1, MODIFY_RQ_COUNTER_SET_ID 0x184 1, ETS 0x1a5 1, DEVICE_MEMORY 0x1a8 1,
        MCAM_REG 0x1a9 1, PCAM_REG 0x1aa 1, PORT_MODULE_EVENT 0x1b0 1, PORTS_CHECK 0x1b2 1,
        TEMP_WARN_EVENT 0x1d0 1, GENERAL_NOTIFICATION_EVENT 0x1d2 1,
        PCI_SYNC_FOR_FW_UPDATE_EVENT 0x1f1 1, INIT2_LAG_TX_PORT_AFFINITY 0x1f8 1, UMR_FENCE 0x20a 2,
        DCT 0x21a 1, QOS 0x21b 1, PG 0x227 1, CQ_PERIOD_START_FROM_CQE 0x22b 1,
        PORT_SELECTION_CAP 0x250 1, DRIVER_VERSION 0x261 1, LAG_TX_PORT_AFFINITY 0x278 1,
        LAG_MASTER 0x27b 1, NUM_LAG_PORTS 0x27c 4, RELAXED_ORDERING_READ 0x32a 1,
        MINI_CQE_RESP_STRIDE_INDEX 0x5bc 1, CQE_COMPRESSION 0x5bf 1, SW_OWNER_ID 0x61e 1,
    }
    eth_cap {
        MULTI_PKT_SEND_WQE 0x10 2, WQE_INLINE_MODE 0x12 2, REG_UMR_SQ 0x18 1,
        ENHANCED_MULTI_PKT_SEND_WQE 0x1a 1, SWP 0x20 1, SWP_CSUM 0x21 1, SWP_LSO 0x22 1,
        CQE_CHECKSUM_FULL 0x23 1,
    }
    roce_cap { SW_R_ROCE_SRC_UDP_PORT 0x4 1, }
}

// Commands and contexts.
layouts! {
    init_hca { SW_OWNER_ID 0x80 128, }
    teardown_hca { PROFILE 0x50 16, }
    set_driver_version { DRIVER_VERSION 0x80 512, }
    /// In CREATE_QP and in each change of state.
    modify_qp { ECE 0xa0 32, }
    qpc { LAG_TX_PORT_AFFINITY 0x4 4, END_PADDING_MODE 0x1c 2, }
    mkc { RELAXED_ORDERING_WRITE 0xd 1, RELAXED_ORDERING_READ 0x1d9 1, }
    cqc { CQ_PERIOD_MODE 0xf 2, CQE_COMP_EN 0x11 1, MINI_CQE_RES_FORMAT 0x12 2, }
    tisc { STRICT_LAG_TX_PORT_AFFINITY 0x0 1, LAG_TX_PORT_AFFINITY 0x4 4, }
    sqc { ALLOW_MULTI_PKT_SEND_WQE 0x4 1, REG_UMR 0xc 1, ALLOW_SWP 0xd 1, }
    modify_rq { RQ_COUNTER_SET_ID 0xbc 1, }
}

// Access registers.
layouts! {
    dtor { HEALTH_POLL_TO 0xa0 32, RECLAIM_PAGES_TO 0x180 32, }
    /// What the registers that list optional features share.
    cam { FEATURE_GROUP 0x8 8, ACCESS_REG_GROUP 0x18 8, }
    sbcam { CAP_CELL_SIZE 0x220 16, }
    pcam { PPCNT 0xb7 1, }
    pcmr { LOCAL_PORT 0x8 8, }
    qtct { PORT_NUMBER 0x8 8, PRIO 0x1d 3, TCLASS 0x3d 3, }
    qetcr { PORT_NUMBER 0x8 8, TC_CONFIGURATION 0x40 512, }
}
