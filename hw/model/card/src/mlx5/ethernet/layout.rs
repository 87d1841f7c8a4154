//! The fields of the Ethernet objects.

use crate::common::field::layouts;

layouts! {
    eth_cap {
        CSUM_CAP 0x0 1, VLAN_CAP 0x1 1, SELF_LB_EN_MODIFIABLE 0x8 1, MAX_LSO_CAP 0xb 5,
        RSS_IND_TBL_CAP 0x14 4, CQE_CHECKSUM_FULL 0x23 1,
    }
    /// The properties of the NIC's receive tables.
    flow_table_cap {
        FT_SUPPORT 0x200 1, FLOW_MODIFY_EN 0x203 1, MODIFY_ROOT 0x204 1,
        IDENTIFIED_MISS_TABLE_MODE 0x205 1, FLOW_TABLE_MODIFY 0x206 1, LOG_MAX_FT_SIZE 0x222 6,
        MAX_FT_LEVEL 0x238 8, LOG_MAX_FT_NUM 0x278 8, LOG_MAX_DESTINATION 0x298 8,
        LOG_MAX_FLOW 0x2b8 8, FT_FIELD_SUPPORT 0x300 32,
    }
}

// Queues, and what leads to them.
layouts! {
    /// The state that a queue is said to be in.
    modify_queue { STATE 0x40 4, }
    sqc {
        RLKY 0x0 1, FRE 0x2 1, FLUSH_IN_ERROR_EN 0x3 1, MIN_WQE_INLINE_MODE 0x5 3,
        TIS_LST_SZ 0x100 16, TIS_NUM_0 0x168 24,
    }
    rqc { RLKY 0x0 1, VSD 0x3 1, FLUSH_IN_ERROR_EN 0xd 1, COUNTER_SET_ID 0x60 8, }
    /// What `sqc` and `rqc` share.
    queue { STATE 0x8 4, TS_FORMAT 0x1a 2, USER_INDEX 0x28 24, CQN 0x48 24, }
    modify_rq { VSD 0xbe 1, }
    tisc { PRIO 0xc 4, TRANSPORT_DOMAIN 0x128 24, }
    tirc {
        DISP_TYPE 0x20 4, INLINE_RQN 0xe8 24, RX_HASH_SYMMETRIC 0x100 1, INDIRECT_TABLE 0x108 24,
        RX_HASH_FN 0x120 4, SELF_LB_BLOCK 0x126 2, TRANSPORT_DOMAIN 0x128 24,
        RX_HASH_TOEPLITZ_KEY 0x140 320, L3_PROT_TYPE 0x280 1, L4_PROT_TYPE 0x281 1,
        SELECTED_FIELDS 0x282 30,
    }
    modify_tir { SELF_LB_EN 0xbb 1, HASH 0xbd 1, }
    rqtc { RQT_MAX_SIZE 0xb0 16, RQT_ACTUAL_SIZE 0xd0 16, }
    modify_rqt { RQN_LIST 0xbf 1, }
    /// A send descriptor's Ethernet segment. The inline header starts at its last two bytes.
    eth { L4_CSUM 0x20 1, L3_CSUM 0x21 1, MSS 0x32 14, INLINE_HDR_SZ 0x66 10, }
    /// What only an Ethernet receive's CQE has.
    eth_cqe {
        RSS_HASH_RESULT 0x60 32, RSS_L4 0x80 2, RSS_IP 0x84 2, CHECK_SUM 0xa0 16, L4_OK 0xe5 1,
        L3_OK 0xe6 1, L2_OK 0xe7 1, L4_HDR_TYPE 0xe9 3, L3_HDR_TYPE 0xec 2, VLAN_INFO 0xf0 16,
        FLOW_TAG 0x1c8 24,
    }
}

// Steering. Only the NIC's receive tables are modelled, whose `table_type` is 0.
layouts! {
    flow_table { TABLE_ID 0xa8 24, }
    flow_table_context {
        TABLE_MISS_ACTION 0xc4 4, LEVEL 0xc8 8, LOG_SIZE 0xd8 8, TABLE_MISS_ID 0xe8 24,
    }
    modify_flow_table { MISS_TABLE_ID 0x7f 1, }
    flow_group { START_FLOW_INDEX 0xe0 32, END_FLOW_INDEX 0x120 32, OUTER_HEADERS 0x1ff 1, }
    destroy_flow_group { GROUP_ID 0xc0 32, }
    fte { FLOW_INDEX 0x100 32, }
    set_fte {
        MODIFY_ENABLE_MASK 0xd8 8, GROUP_ID 0x220 32, FLOW_TAG 0x248 24, ACTION 0x270 16,
        DESTINATION_LIST_SIZE 0x288 24,
    }
    destination { DESTINATION_TYPE 0x0 8, DESTINATION_ID 0x8 24, }
    /// An IPv4 address takes the last four bytes of its field.
    outer_headers {
        SMAC 0x0 48, ETHERTYPE 0x30 16, DMAC 0x40 48, FIRST_PRIO 0x70 3, FIRST_CFI 0x73 1,
        FIRST_VID 0x74 12, IP_PROTOCOL 0x80 8, CVLAN_TAG 0x90 1, SVLAN_TAG 0x91 1, FRAG 0x92 1,
        IP_VERSION 0x93 4, TCP_SPORT 0xa0 16, TCP_DPORT 0xb0 16, UDP_SPORT 0xe0 16,
        UDP_DPORT 0xf0 16, SRC_IP 0x100 128, DST_IP 0x180 128,
    }
}
