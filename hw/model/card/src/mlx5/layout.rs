//! Where each modelled field lies: the vendor's name, the bit offset and the width.
//!
//! A bit of a command that no field here covers is reserved, or belongs to a feature that is not
//! modelled, and must be zero.

use crate::common::field::layouts;

// Commands, and their replies.
layouts! {
    header { OPCODE 0x0 16, OP_MOD 0x30 16, }
    reply { STATUS 0x0 8, SYNDROME 0x20 32, }
    /// The object that a command names or a reply returns.
    object { NUMBER 0x48 24, }
    issi { CURRENT_ISSI 0x50 16, }
    query_issi { SUPPORTED_ISSI_DW0 0x360 32, }
    function { EMBEDDED_CPU_FUNCTION 0x40 1, FUNCTION_ID 0x50 16, }
    query_hca_cap { OTHER_FUNCTION 0x40 1, }
    page_count { NUM_PAGES 0x60 32, }
    pages_taken { OUTPUT_NUM_ENTRIES 0x40 32, }
    set_hca_cap { CAPABILITY 0x80 32768, }
    access_register { REGISTER_ID 0x50 16, }
    query_vport_state { ADMIN_STATE 0x78 4, STATE 0x7c 4, }
    /// The `field_select` bits.
    modify_vport {
        MTU 0x79 1, PROMISC 0x7b 1, PERMANENT_ADDRESS 0x7c 1, ADDRESSES_LIST 0x7d 1, ROCE_EN 0x7e 1,
    }
    query_vport { ALLOWED_LIST_TYPE 0x65 3, }
    roce_address { ROCE_ADDRESS_INDEX 0x40 16, VHCA_PORT_NUM 0x5c 4, }
    special_contexts { RESD_LKEY 0x60 32, }
    /// The first word of the mask.
    create_eq { EVENT_BITMASK 0x2c0 64, }
    create_mkey { PG_ACCESS 0x60 1, TRANSLATIONS_OCTWORD_ACTUAL_SIZE 0x300 32, }
    modify_cq { FIELD_SELECT 0x60 32, }
    modify_qp { OPT_PARAM_MASK 0x80 32, }
}

// Capabilities.
layouts! {
    hca_cap {
        LOG_MAX_QP_SZ 0x88 8, LOG_MAX_QP 0x9b 5, LOG_MAX_CQ_SZ 0xc8 8, LOG_MAX_CQ 0xdb 5,
        LOG_MAX_EQ_SZ 0xe0 8, LOG_MAX_MKEY 0xea 6, LOG_MAX_EQ 0xfc 4, LOG_MAX_MRW_SZ 0x109 7,
        LOG_MAX_RA_REQ_QP 0x14a 6, LOG_MAX_RA_RES_QP 0x15a 6, PKEY_TABLE_SIZE 0x190 16,
        LOCAL_CA_ACK_DELAY 0x1ab 5, PORT_TYPE 0x1b6 2, NUM_PORTS 0x1b8 8, LOG_MAX_MSG 0x1c3 5,
        CQE_VERSION 0x1fc 4, CMDIF_CHECKSUM 0x210 2, ROCE 0x21d 1, ATOMIC 0x21e 1, CQ_OI 0x220 1,
        CQ_RESIZE 0x221 1, UD 0x23d 1, UC 0x23e 1, RC 0x23f 1, UAR_SZ 0x24a 6, LOG_PG_SZ 0x258 8,
        BF 0x260 1, LOG_BF_REG_SIZE 0x26b 5, MAX_WQE_SZ_SQ 0x290 16, MAX_WQE_SZ_RQ 0x2b0 16,
        LOG_MAX_PD 0x32b 5, LOG_UAR_PAGE_SZ 0x490 16, DEVICE_FREQUENCY_MHZ 0x4c0 32,

        LOG_MAX_SRQ_SZ 0x80 8, LOG_MAX_SRQ 0xab 5, UMR_EXTENDED_TRANSLATION_OFFSET 0x118 1,
        LOG_MAX_KLM_LIST_SIZE 0x11a 6, VPORT_COUNTERS 0x181 1, MAX_QP_CNT 0x186 10,
        NIC_FLOW_TABLE 0x1a6 1, UMR_INDIRECT_MKEY_DISABLED 0x209 1, SCTR_DATA_CQE 0x215 1,
        ETH_NET_OFFLOADS 0x21c 1, CQ_MODERATION 0x222 1, LOG_MAX_TRANSPORT_DOMAIN 0x323 5,
        LOG_MAX_RQ 0x363 5, LOG_MAX_SQ 0x36b 5, LOG_MAX_TIR 0x373 5, LOG_MAX_TIS 0x37b 5,
        LOG_MAX_RMP 0x383 5, LOG_MAX_RQT 0x38b 5, LOG_MAX_RQT_SIZE 0x393 5, LOG_MAX_WQ_SZ 0x3db 5,
        LOG_MAX_VLAN_LIST 0x3eb 5, LOG_MAX_CURRENT_MC_LIST 0x3f3 5, LOG_MAX_CURRENT_UC_LIST 0x3fb 5,
        DEVICE_FREQUENCY_KHZ 0x4e0 32,

        UPLINK_FOLLOW 0xb1 1, VPORT_GROUP_MANAGER 0x1a0 1, ESWITCH_MANAGER 0x1a7 1,
        LOG_MAX_L2_TABLE 0x483 5, SQ_TS_FORMAT 0x440 2, RQ_TS_FORMAT 0x442 2,
    }
    atomic_cap {
        ATOMIC_REQ_8B_ENDIANNESS_MODE 0x40 2, SUPPORTED_ATOMIC_REQ_8B_ENDIANNESS_MODE_1 0x46 1,
        ATOMIC_OPERATIONS 0x90 16, ATOMIC_SIZE_QP 0xb0 16,
    }
    roce_cap {
        L3_TYPE 0x8c 4, ROCE_VERSION 0x98 8, R_ROCE_DEST_UDP_PORT 0xb0 16,
        R_ROCE_MAX_SRC_UDP_PORT 0xc0 16, R_ROCE_MIN_SRC_UDP_PORT 0xd0 16,
        ROCE_ADDRESS_TABLE_SIZE 0xf0 16, FL_RC_QP_WHEN_ROCE_ENABLED 0x6 1,
    }
}

// Contexts and access registers.
layouts! {
    eqc {
        PAGE_OFFSET 0x54 6, LOG_EQ_SIZE 0x63 5, UAR_PAGE 0x68 24, INTR 0xb4 12,
        LOG_PAGE_SIZE 0xc3 5,
    }
    cqc {
        CQE_SZ 0x8 3, OI 0xe 1, PAGE_OFFSET 0x54 6, LOG_CQ_SIZE 0x63 5, UAR_PAGE 0x68 24,
        CQ_PERIOD 0x84 12, CQ_MAX_COUNT 0x90 16, C_EQN 0xb8 8, LOG_PAGE_SIZE 0xc3 5,
        DBR_ADDR 0x1c0 64,
    }
    /// What only the card writes.
    cqc_state { STATUS 0x0 4, CONSUMER_COUNTER 0x148 24, PRODUCER_COUNTER 0x168 24, }
    mkc {
        A 0x11 1, RW 0x12 1, RR 0x13 1, LW 0x14 1, LR 0x15 1, ACCESS_MODE_1_0 0x16 2, QPN 0x20 24,
        MKEY_7_0 0x38 8, LENGTH64 0x60 1, PD 0x68 24, START_ADDR 0x80 64, LEN 0xc0 64,
        TRANSLATIONS_OCTWORD_SIZE 0x1a0 32, LOG_PAGE_SIZE 0x1db 5,

        FREE 0x1 1, SMALL_FENCE_ON_RDMA_READ_RESPONSE 0xf 1, UMR_EN 0x10 1, EN_RINVAL 0x67 1,
    }
    qpc {
        ST 0x8 8, PM_STATE 0x13 2, LATENCY_SENSITIVE 0x23 1, PD 0x28 24, MTU 0x40 3,
        LOG_MSG_MAX 0x43 5, LOG_RQ_SIZE 0x49 4, LOG_RQ_STRIDE 0x4d 3, NO_SQ 0x50 1,
        LOG_SQ_SIZE 0x51 4, RLKY 0x5b 1, UAR_PAGE 0x68 24, USER_INDEX 0x88 24, LOG_PAGE_SIZE 0xa3 5,
        REMOTE_QPN 0xa8 24, LOG_ACK_REQ_FREQ 0x380 4, LOG_SRA_MAX 0x388 3, RETRY_COUNT 0x38d 3,
        RNR_RETRY 0x390 3, NEXT_SEND_PSN 0x3c8 24, CQN_SND 0x3e8 24, LOG_RRA_MAX 0x488 3,
        ATOMIC_MODE 0x48c 4, RRE 0x490 1, RWE 0x491 1, RAE 0x492 1, PAGE_OFFSET 0x494 6,
        MIN_RNR_NAK 0x4a3 5, NEXT_RCV_PSN 0x4a8 24, CQN_RCV 0x4e8 24, DBR_ADDR 0x500 64,
        Q_KEY 0x540 32, RQ_TYPE 0x565 3,

        COUNTER_SET_ID 0x60 8, FRE 0x394 1, SRQN_RMPN_XRQN 0x568 24, CS_REQ 0x630 8, CS_RES 0x638 8,
        TS_FORMAT 0x58 2,
    }
    rmpc { STATE 0x8 4, }
    /// The ring of a queue that is not part of a pair.
    wq {
        WQ_TYPE 0x0 4, END_PADDING_MODE 0x5 2, PAGE_OFFSET 0x2b 5, LWM 0x30 16, PD 0x48 24,
        UAR_PAGE 0x68 24, DBR_ADDR 0x80 64, LOG_WQ_STRIDE 0x10c 4, LOG_WQ_PG_SZ 0x113 5,
        LOG_WQ_SZ 0x11b 5,
    }
    /// What only the card writes.
    qpc_state {
        STATE 0x0 4, HW_SQ_WQEBB_COUNTER 0x5a0 16, SW_SQ_WQEBB_COUNTER 0x5b0 16,
        HW_RQ_COUNTER 0x5c0 32, SW_RQ_COUNTER 0x5e0 32,
    }
    /// The primary address path, at its place in the `qpc`.
    path {
        FL 0xc0 1,
        PKEY_INDEX 0xd0 16, GRH 0xe8 1, ACK_TIMEOUT 0x100 5, SRC_ADDR_INDEX 0x108 8,
        STAT_RATE 0x114 4, HOP_LIMIT 0x118 8, TCLASS 0x124 8, FLOW_LABEL 0x12c 20,
        RGID_RIP 0x140 128, ECN 0x1c8 2, DSCP 0x1ca 6, UDP_SPORT 0x1d0 16, ETH_PRIO 0x1e1 3,
        VHCA_PORT_NUM 0x1e8 8, RMAC 0x1f0 48,
    }
    nic_vport {
        MIN_WQE_INLINE_MODE 0x5 3, ROCE_EN 0x1f 1, MTU 0x130 16, SYSTEM_IMAGE_GUID 0x140 64,
        PORT_GUID 0x180 64, NODE_GUID 0x1c0 64, PROMISC 0x780 3, ALLOWED_LIST_TYPE 0x785 3,
        ALLOWED_LIST_SIZE 0x794 12, PERMANENT_ADDRESS 0x7b0 48,
    }
    roce_addr {
        SOURCE_L3_ADDRESS 0x0 128, VLAN_VALID 0x83 1, VLAN_ID 0x84 12, SOURCE_MAC 0x90 48,
        ROCE_L3_TYPE 0xd4 4, ROCE_VERSION 0xd8 8,
    }
    pmtu { LOCAL_PORT 0x8 8, MAX_MTU 0x20 16, ADMIN_MTU 0x40 16, OPER_MTU 0x60 16, }
    paos { LOCAL_PORT 0x8 8, ADMIN_STATUS 0x14 4, OPER_STATUS 0x1c 4, ASE 0x20 1, }
    pfcc {
        LOCAL_PORT 0x8 8, PRIO_MASK_TX 0x28 8, PRIO_MASK_RX 0x38 8, PPTX 0x40 1, PFCTX 0x48 8,
        PPRX 0x60 1, PFCRX 0x68 8,
    }
    host_endianness { HE 0x0 8, }
}

// What the card and the driver exchange in memory.
layouts! {
    /// A slot of the command queue.
    entry {
        TYPE 0x0 8, INLEN 0x20 32, IN_PTR 0x40 64, IN 0x80 128, OUT 0x100 128, OUT_PTR 0x180 64,
        OUTLEN 0x1c0 32, TOKEN 0x1e0 8, SIG 0x1e8 8, STATUS 0x1f8 7, OWNERSHIP 0x1ff 1,
    }
    mailbox {
        NEXT 0x1180 64, BLOCK_NUM 0x11c0 32, TOKEN 0x11e8 8, CTRL_SIG 0x11f0 8, SIG 0x11f8 8,
    }
    /// The fields from byte 32 on depend on the type.
    eqe {
        TYPE 0x8 8, SUB_TYPE 0x18 8, CQN 0x100 32, VECTOR 0x100 32, NUM_PAGES 0x120 32,
        PORT 0x140 4, SYNDROME 0x158 8, QPN 0x1c0 32, EC_FUNCTION 0x100 1, FUNC_ID 0x110 16,
    }
    cqe {
        GRH 0xc2 2, ROCE_PACKET_TYPE 0xc6 2, RQPN 0xc8 24, VLAN_PRESENT 0xef 1, PRIORITY 0xf0 3,
        VLAN_ID 0xf4 12, USER_INDEX 0x108 24, IMMEDIATE 0x120 32, BYTE_CNT 0x160 32,
        TIMESTAMP 0x180 64, SYNDROME 0x1b8 8, WQE_OPCODE 0x1c0 8, QPN 0x1c8 24,
        WQE_COUNTER 0x1e0 16, OPCODE 0x1f8 4, INLINE_SCATTER_32 0x1fd 1, SE 0x1fe 1,
    }
    /// A send descriptor's control segment.
    ctrl {
        WQE_INDEX 0x8 16, OPCODE 0x18 8, QPN 0x20 24, DS 0x38 8, FM 0x58 3, CE 0x5c 2, SE 0x5e 1,
        IMM 0x60 32,
    }
    /// A UD descriptor's address vector.
    av {
        QKEY 0x0 32, EXT 0x40 1, DQP 0x48 24, ETH_PRIO 0x64 3, UDP_SPORT 0x70 16, RMAC 0xa0 48,
        TCLASS 0xd0 8, HOP_LIMIT 0xd8 8, SRC_ADDR_INDEX 0xe4 8, FLOW_LABEL 0xec 20, RGID 0x100 128,
    }
}
