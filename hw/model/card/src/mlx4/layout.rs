//! Where each modelled field lies: the vendor's name, the first byte that it touches, the place of
//! its lowest bit in the last such byte, and its width.
//!
//! A bit of a mailbox that no field here covers is reserved, or belongs to a feature that is not
//! modelled, and must be zero.

macro_rules! byte_layouts {
    ($($(#[$doc:meta])* $layout:ident { $($field:ident $byte:literal $low:literal $bits:literal,)* })*) => {
        crate::common::field::layouts! {$(
            $(#[$doc])*
            $layout { $($field { $byte * 8 + usize::wrapping_neg($low + $bits) % 8 } $bits,)* }
        )*}
    };
}

// The command register, and the mailboxes of bring-up.
byte_layouts! {
    hcr {
        IN_PARAM 0x00 0 64, IN_MODIFIER 0x08 0 32, OUT_PARAM 0x0c 0 64, TOKEN 0x14 0 16,
        STATUS 0x18 0 8, GO 0x19 7 1, E 0x19 6 1, T 0x19 5 1, OP_MODIFIER 0x1a 4 4,
        OPCODE 0x1a 0 12,
    }
    query_fw {
        FW_PAGES 0x00 0 16, MAJOR 0x02 0 16, SUBMINOR 0x04 0 16, MINOR 0x06 0 16,
        CMD_IF_REV 0x0a 0 16, LOG_MAX_CMD 0x0f 0 8, CLR_INT_BASE 0x20 0 64, ERR_START 0x30 0 64,
        ERR_SIZE 0x38 0 32,
    }
    mod_stat_cfg { LOG_PG_SZ_M 0x02 0 1, LOG_PG_SZ 0x03 0 8, }
    port_guid { HIGH 0x14 0 32, LOW 0x1c 0 32, }
    /// One entry of MAP_FA, MAP_ICM_AUX and MAP_ICM. The addresses count pages.
    mapping { VA 0x0 4 52, PA 0x8 4 52, LOG2SIZE 0xf 0 5, }
    dev_cap {
        LOG_MAX_SRQ_SZ 0x10 0 8, LOG_MAX_QP_SZ 0x11 0 8, LOG2_RSVD_QPS 0x12 0 4,
        LOG_MAX_QP 0x13 0 5, LOG2_RSVD_SRQS 0x14 4 4, LOG_MAX_SRQS 0x15 0 5,
        LOG_MAX_CQ_SZ 0x19 0 8, LOG2_RSVD_CQS 0x1a 0 4, LOG_MAX_CQ 0x1b 0 5,
        LOG_MAX_D_MPTS 0x1d 0 6, LOG2_RSVD_EQS 0x1e 0 4, LOG_MAX_EQ 0x1f 0 4,
        LOG2_RSVD_MTTS 0x20 4 4, LOG_MAX_MRW_SZ 0x21 0 7, LOG2_RSVD_MRWS 0x22 0 4,
        LOG_MAX_MTTS 0x23 0 6, LOG_MAX_RA_REQ_QP 0x29 0 6, LOG_MAX_RA_RES_QP 0x2b 0 6,
        LOG2_MAX_GSO_SZ 0x2d 0 5, RSS_TOEPLITZ 0x2e 4 1, LOG_MAX_RSS_TBL_SZ 0x2e 0 4,
        LOG_MAX_RA_RES_GLOBAL 0x2f 0 6, LOCAL_CA_ACK_DELAY 0x35 0 5, NUM_PORTS 0x37 0 4,
        LOG_MAX_MSG 0x38 0 5, CQE_64 0x40 6 1, EQE_64 0x40 5 1, VEP_MC_STEER 0x42 2 1,
        VEP_UC_STEER 0x42 1 1, UDP_RSS 0x42 0 1, UC_LOOPBACK 0x43 0 1, IBOE 0x44 6 1,
        UD_AV_PORT 0x45 4 1, ATOMIC 0x45 2 1, BLH 0x46 7 1,
        SRQ 0x47 6 1, UD 0x47 2 1, UC 0x47 1 1, RC 0x47 0 1,
        NUM_RSVD_UARS 0x48 4 4, UAR_SZ 0x49 0 6, LOG_PG_SZ 0x4b 0 8, BF 0x4c 7 1,
        LOG_BF_REG_SIZE 0x4d 0 5, LOG_MAX_BF_REGS_PER_PAGE 0x4e 0 6, LOG_MAX_BF_PAGES 0x4f 0 6,
        MAX_SG_SQ 0x51 0 8, MAX_DESC_SZ_SQ 0x52 0 16, MAX_SG_RQ 0x55 0 8, MAX_DESC_SZ_RQ 0x56 0 16,
        LOG_MAX_QP_MCG 0x61 0 8, LOG_MAX_MCG 0x63 0 8, NUM_RSVD_PDS 0x64 4 4, LOG_MAX_PD 0x65 0 5,
        RDMARC_ENTRY_SZ 0x80 0 16, QPC_ENTRY_SZ 0x82 0 16, AUX_ENTRY_SZ 0x84 0 16,
        ALTC_ENTRY_SZ 0x86 0 16, EQC_ENTRY_SZ 0x88 0 16, CQC_ENTRY_SZ 0x8a 0 16,
        SRQ_ENTRY_SZ 0x8c 0 16, C_MPT_ENTRY_SZ 0x8e 0 16, MTT_ENTRY_SZ 0x90 0 16,
        D_MPT_ENTRY_SZ 0x92 0 16, CONFIG_DEV 0x94 5 1, ROCE_V1_V2 0x95 3 1, FAST_REG_WR 0x96 3 1,
        RESERVED_LKEY 0x96 2 1, REMOTE_INV 0x97 7 1, LOCAL_INV 0x97 6 1, RSVD_LKEY 0x98 0 32,
        FLOWSTATS 0x70 4 1, DIAG_PER_PORT 0x9d 1 1, MAX_ICM_SIZE 0xa0 0 64,
    }
    /// The wide ones are those of priority 0.
    eth_stats {
        ROCT 0x3b8 0 64, RTOT 0x480 0 64, TOCT 0x9b8 0 64, TTOT 0xa98 0 64, RCRC 0xb8c 0 32,
        RDROP_LENGTH 0xba0 0 32, TDROP 0xba8 0 32,
    }
    flow_stats { RX_PAUSE 0x00 0 64, RX_PAUSE_DURATION 0x08 0 64, }
    diag {
        SQ_NUM_TREE 0x5c 0 32, SQ_NUM_RREE 0x64 0 32, RQ_NUM_RNR 0x68 0 32, SQ_NUM_RNR 0x6c 0 32,
        RQ_NUM_OOS 0x100 0 32, SQ_NUM_OOS 0x104 0 32, RQ_NUM_DUP 0x130 0 32, SQ_NUM_TO 0x134 0 32,
    }
    /// A table's base counts units of 32 bytes.
    init_hca {
        VERSION 0x00 0 8, CACHELINE_SZ 0x0e 5 3, CACHELINE_SZ_VALID 0x0e 4 1, UDP 0x17 0 1,
        QPC_BASE 0x30 5 59, LOG_NUM_QPS 0x37 0 5, SRQC_BASE 0x48 5 59, LOG_NUM_SRQS 0x4f 0 5,
        CQC_BASE 0x50 5 59, LOG_NUM_CQS 0x57 0 5, CQE_64 0x58 6 1, EQE_64 0x58 5 1,
        ALTC_BASE 0x60 5 59, AUXC_BASE 0x70 5 59, EQC_BASE 0x80 5 59, LOG_NUM_EQS 0x87 0 5,
        RDMARC_BASE 0x90 5 59, LOG_RD_PER_QP 0x97 0 3, MC_BASE 0xc0 5 59,
        LOG_MC_ENTRY_SZ 0xd3 0 5, LOG_MC_HASH_SZ 0xd7 0 5, UC_STEERING 0xd8 3 1,
        LOG_MC_TABLE_SZ 0xdb 0 5, DMPT_BASE 0xf0 5 59, LOG_MPT_SZ 0xfb 0 6, MTT_BASE 0x100 5 59,
        CMPT_BASE 0x108 5 59, LOG_UAR_SZ 0x12a 0 4,
    }
    config_dev { UPDATE_ROCE_V2_UDP_DPORT 0x03 3 1, ROCE_V2_UDP_DPORT 0x16 0 16, }
}

// The port.
byte_layouts! {
    query_port {
        LINK_UP 0x00 7 1, SUGGESTED_TYPE 0x00 3 1, ETH 0x00 1 1, IB_MTU 0x01 0 4, ETH_MTU 0x02 0 16,
        LINK_SPEED 0x05 0 8, LOG_MAX_GID 0x07 4 4, LOG_MAX_PKEY 0x07 0 4, LOG_MAX_VLAN 0x0a 4 4,
        LOG_MAX_MAC 0x0a 0 4, MAX_TC_ETH 0x0b 4 4, MAC 0x12 0 48,
    }
    port_general {
        V_USER_MTU 0x02 5 1, V_ROCE_MODE 0x03 4 1, V_PPTX 0x03 2 1, V_PPRX 0x03 1 1, V_MTU 0x03 0 1,
        ROCE_MODE 0x04 4 3, MTU 0x06 0 16, PPTX 0x08 7 1, PFCTX 0x09 0 8, PPRX 0x0c 7 1,
        PFCRX 0x0d 0 8, USER_MTU 0x1a 0 16,
    }
    rqp_calc {
        BASE_QPN 0x01 0 24, N_MAC 0x05 0 3, VLAN_MISS 0x0f 0 7, PROMISC 0x14 7 1,
        PROMISC_QPN 0x15 0 24, MC_MODE 0x18 6 2, MCAST_QPN 0x19 0 24,
    }
    mac_entry { VALID 0x0 7 1, MAC 0x2 0 48, }
    vlan_entry { VALID 0x0 7 1, VLAN_ID 0x2 0 12, }
    vlan_filter { ENTRIES 0x0 0 4096, }
    gid_entry { GID 0x0 0 128, }
    roce_addr { GID 0x0 0 128, TYPE 0x1a 0 8, VERSION 0x1b 0 8, }
    /// An entry of the steering table. Its queue pairs follow.
    mgm {
        NEXT_GID_INDEX 0x0 6 26, PROTOCOL 0x4 6 2, MEMBERS_COUNT 0x5 0 24, GID 0x10 0 128,
    }
    mad { CONTENT 0x0 0 2048, }
    smp { MGMT_CLASS 0x01 0 8, R 0x03 7 1, METHOD 0x03 0 7, ATTR_ID 0x10 0 16, }
    node { DESCRIPTION 0x0 0 512, }
}

// Objects.
byte_layouts! {
    mpt {
        STATUS 0x00 4 4, MIO 0x01 1 1, ATOMIC 0x02 6 1, RW 0x02 5 1, RR 0x02 4 1, LW 0x02 3 1,
        LR 0x02 2 1, PA 0x02 1 1, REGION 0x02 0 1, KEY 0x08 0 32, RAE 0x0c 4 1, FAST_REG 0x0c 3 1,
        EN_INV 0x0c 0 2, PD 0x0d 0 24, START 0x10 0 64, LENGTH 0x18 0 64, MTT_ADDR 0x2f 0 40,
        MTT_SZ 0x34 0 32, ENTITY_SIZE 0x3b 0 6, BIND_ENABLE 0x02 7 1,
    }
    eqc {
        STATE 0x02 0 4, LOG_EQ_SIZE 0x0c 0 5, INTR 0x17 0 8, LOG_PAGE_SIZE 0x18 0 6,
        MTT_BASE_ADDR 0x1b 0 40,
    }
    cqc {
        TS 0x01 3 1, OI 0x01 1 1, LOG_CQ_SIZE 0x0c 0 5, USR_PAGE 0x0d 0 24, CQ_PERIOD 0x10 0 16,
        CQ_MAX_COUNT 0x12 0 16, COMP_EQN 0x17 0 8, LOG_PAGE_SIZE 0x18 0 6, MTT_BASE_ADDR 0x1b 0 40,
        DB_REC_ADDR 0x38 0 64,
    }
    cqc_state { STATUS 0x00 4 4, CONSUMER_INDEX 0x29 0 24, PRODUCER_INDEX 0x2d 0 24, }
    srqc {
        LOG_SRQ_SIZE 0x00 0 4, SRQN 0x01 0 24, LOG_STRIDE 0x04 0 3, LOG_PAGE_SIZE 0x10 0 6,
        MTT_BASE_ADDR 0x13 0 40, PD 0x19 0 24, LIMIT_WATERMARK 0x1c 0 16, DB_REC_ADDR 0x28 0 64,
    }
    modify_qp { OPT_PARAM_MASK 0x0 0 32, }
    qpc {
        STATE 0x00 4 4, ST 0x01 0 8, RSS 0x02 5 1, PM_STATE 0x02 3 2, PD 0x05 0 24, MTU 0x08 5 3,
        MSG_MAX 0x08 0 5, LOG_RQ_SIZE 0x09 3 5, LOG_RQ_STRIDE 0x09 0 3, SQ_NO_PREFETCH 0x0a 7 1,
        LOG_SQ_SIZE 0x0a 3 4, LOG_SQ_STRIDE 0x0a 0 3, ROCE_MODE 0x0b 6 2, RLKEY 0x0b 4 1,
        USR_PAGE 0x0d 0 24, LOCAL_QPN 0x11 0 24, REMOTE_QPN 0x15 0 24, ACK_REQ_FREQ 0x70 4 4,
        SRA_MAX 0x71 5 3, RETRY_COUNT 0x71 0 3, RNR_RETRY 0x72 5 3, FRE 0x72 3 1,
        NEXT_SEND_PSN 0x79 0 24, CQN_SEND 0x7d 0 24, ROCE_ENTROPY 0x80 0 16, RRA_MAX 0x91 5 3,
        RRE 0x92 7 1, RWE 0x92 6 1, RAE 0x92 5 1, RIC 0x93 4 1, MIN_RNR_NAK 0x94 0 5,
        NEXT_RECV_PSN 0x95 0 24, CQN_RECV 0x9d 0 24, DB_REC_ADDR 0xa0 0 64, QKEY 0xa8 0 32,
        SRQ 0xac 0 1, SRQN 0xad 0 24, VSD 0xc0 6 1, LOG_PAGE_SIZE 0xc8 0 6, MTT_BASE_ADDR 0xcb 0 40,
    }
    qpc_state { RQ_WQE_COUNTER 0xb4 0 16, SQ_WQE_COUNTER 0xb6 0 16, }
    /// The primary path, by its place in the queue pair's context.
    path {
        CV 0x18 6 1, PKEY_INDEX 0x1b 0 7, COUNTER_INDEX 0x1c 0 8, GRH 0x1d 7 1, SMAC_INDEX 0x1d 0 7,
        RLID 0x1e 0 16, ACK_TIMEOUT 0x20 3 5, LINK_TYPE 0x20 0 3, MGID_INDEX 0x21 0 7,
        STATIC_RATE 0x22 0 4, HOP_LIMIT 0x23 0 8, TCLASS 0x24 4 8, FLOW_LABEL 0x25 0 20,
        RGID 0x28 0 128, SCHED_POLICY 0x38 7 1, PORT 0x38 6 1, PRIORITY 0x38 3 3,
        SCHED_QUEUE 0x38 0 3, VLAN_INDEX 0x39 0 7, NO_FSM 0x3a 7 1, FEUP 0x3a 6 1, FVL 0x3a 3 1,
        DMAC 0x3e 0 48,
    }
    /// It takes the place of the paths in a queue pair with `rss`.
    rss {
        LOG_RSS_TBL_SZ 0x3c 0 4, BASE_QPN 0x3d 0 24, DEFAULT_QPN 0x41 0 24, HASH_FN 0x46 0 2,
        IPV4 0x47 5 1, TCP_IPV4 0x47 4 1, IPV6 0x47 3 1, TCP_IPV6 0x47 2 1, UDP_IPV4 0x47 1 1,
        UDP_IPV6 0x47 0 1, RSS_KEY 0x48 0 320, BASE_QPN_UDP 0x71 0 24,
    }
}

// Descriptors, doorbells, completions and events.
byte_layouts! {
    /// On a raw queue pair, `qpn` holds a VLAN tag to insert, and the destination MAC starts in
    /// `dmac_high` and goes on in `imm`.
    ctrl {
        OWNER 0x0 7 1, NEC 0x0 5 1, WQE_INDEX 0x1 0 16, RR 0x3 6 1, OPCODE 0x3 0 5, QPN 0x4 0 24,
        FENCE 0x7 6 1, DS 0x7 0 6, DMAC_HIGH 0x8 0 16, SO 0xb 7 1, TCP_UDP_CSUM 0xb 5 1,
        IP_CSUM 0xb 4 1, C 0xb 2 2, SE 0xb 1 1, FL 0xb 0 1, IMM 0xc 0 32,
    }
    vlan_insert { VLAN_TAG 0x4 0 16, INS_CVLAN 0x6 6 1, }
    av {
        VLAN_PRESENT 0x00 5 1, PORT 0x00 0 2, PD 0x01 0 24, G 0x05 7 1, GID_INDEX 0x09 0 7,
        STAT_RATE 0x0a 0 4, HOP_LIMIT 0x0b 0 8, PRIORITY 0x0c 5 3, TCLASS 0x0c 4 8,
        FLOW_LABEL 0x0d 0 20, DGID 0x10 0 128, DQPN 0x21 0 24, QKEY 0x24 0 32, MAC 0x2a 0 48,
    }
    /// Only with `vlan_present`: drivers leave anything here otherwise.
    av_tag { PRIORITY 0x28 5 3, VLAN_ID 0x28 0 12, }
    lso { MSS 0x0 0 16, HEADER_SIZE 0x2 0 16, }
    fmr {
        ATOMIC 0x00 7 1, RW 0x00 6 1, RR 0x00 5 1, LW 0x00 4 1, LR 0x00 3 1, MEM_KEY 0x04 0 32,
        BUF_LIST 0x08 0 64, START_ADDR 0x10 0 64, REG_LEN 0x18 0 64, PAGE_SIZE 0x27 0 6,
    }
    local_inval { MEM_KEY 0x8 0 32, }
    cq_arm { SN 0x0 4 2, CMD 0x0 0 3, CQN 0x1 0 24, CI 0x5 0 24, }
    cqe {
        CVLAN_PRESENT 0x00 5 1, QPN 0x01 0 24, IMMEDIATE 0x04 0 32, G 0x08 7 1, RQPN 0x09 0 24,
        SL_VID 0x0c 0 16, SMAC 0x0e 0 48, BYTE_CNT 0x14 0 32, WQE_INDEX 0x18 0 16,
        SYNDROME 0x1b 0 8, IS_SEND 0x1f 6 1, OPCODE 0x1f 0 5,
    }
    /// On a CQ with `ts`, in the place of the VLAN and most of the source MAC.
    ts_cqe { TIMESTAMP_HI 0x0c 0 32, TIMESTAMP_LO 0x1d 0 16, }
    raw_cqe {
        RSS_HASH 0x04 0 32, IPOK 0x10 4 1, UDP 0x10 3 1, TCP 0x10 2 1, IPV6 0x10 0 1,
        IPV4F 0x11 7 1, IPV4 0x11 6 1, CHECKSUM 0x1a 0 16,
    }
    eqe {
        TYPE 0x01 0 8, SUBTYPE 0x03 0 8, NUMBER 0x05 0 24, TOKEN 0x06 0 16, PORT 0x0c 4 4,
        STATUS 0x0f 0 8, OUT_PARAM 0x10 0 64,
    }
}
