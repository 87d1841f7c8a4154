//! The fields of mailboxes, under the vendor's names. Places are `[byte, bit]`.

use crate::driver::common::field::layouts;

layouts! {
    query_fw @ 0 {
        fw_pages: [0x00, 0] / 16,
        fw_rev_major: [0x02, 0] / 16,
        fw_rev_subminor: [0x04, 0] / 16,
        fw_rev_minor: [0x06, 0] / 16,
        cmd_interface_rev: [0x0a, 0] / 16,
        error_buf_start_h: [0x30, 0] / 32,
        error_buf_start_l: [0x34, 0] / 32,
        error_buf_bar: [0x3c, 0] / 2,
    }

    mod_stat_cfg @ 0 {
        log_pg_sz_m: [0x02, 0] / 8,
    }

    dev_cap @ 0 {
        log_max_srq_sz: [0x10, 0] / 8,
        log_max_qp_sz: [0x11, 0] / 8,
        num_rsvd_xrcds: [0x66, 0] / 4,
        log2_rsvd_qps: [0x12, 4] / 4,
        log_max_qp: [0x13, 3] / 5,
        log2_rsvd_srqs: [0x14, 0] / 4,
        log_max_cq_sz: [0x19, 0] / 8,
        log2_rsvd_cqs: [0x1a, 4] / 4,
        log_max_cq: [0x1b, 3] / 5,
        log_max_mpts: [0x1d, 2] / 6,
        log2_rsvd_eqs: [0x1e, 4] / 4,
        log_max_eq: [0x1f, 4] / 4,
        log2_rsvd_mtts: [0x20, 0] / 4,
        log2_rsvd_mrws: [0x22, 4] / 4,
        num_sys_eqs: [0x26, 4] / 12,
        log_max_ra_req_qp: [0x29, 2] / 6,
        log_max_ra_res_qp: [0x2b, 2] / 6,
        num_ports: [0x37, 4] / 4,
        log_max_msg: [0x38, 3] / 5,
        cqe_64: [0x40, 1] / 1,
        eqe_64: [0x40, 2] / 1,
        vep_mc_steering: [0x42, 5] / 1,
        vep_uc_steering: [0x42, 6] / 1,
        iboe: [0x44, 1] / 1,
        atomic: [0x45, 5] / 1,
        num_rsvd_uars: [0x48, 0] / 4,
        uar_sz: [0x49, 2] / 6,
        log_pg_sz: [0x4b, 0] / 8,
        bf: [0x4c, 0] / 1,
        log_bf_reg_size: [0x4d, 3] / 5,
        max_sg_sq: [0x51, 0] / 8,
        max_desc_sz_sq: [0x52, 0] / 16,
        max_sg_rq: [0x55, 0] / 8,
        num_rsvd_pds: [0x64, 0] / 4,
        log_max_pd: [0x65, 2] / 6,
        flowstats: [0x70, 3] / 1,
        rdmarc_entry_sz: [0x80, 0] / 16,
        qpc_entry_sz: [0x82, 0] / 16,
        aux_entry_sz: [0x84, 0] / 16,
        altc_entry_sz: [0x86, 0] / 16,
        eqc_entry_sz: [0x88, 0] / 16,
        cqc_entry_sz: [0x8a, 0] / 16,
        srq_entry_sz: [0x8c, 0] / 16,
        c_mpt_entry_sz: [0x8e, 0] / 16,
        mtt_entry_sz: [0x90, 0] / 16,
        d_mpt_entry_sz: [0x92, 0] / 16,
        roce_v1_v2: [0x95, 4] / 1,
        diag_per_port: [0x9d, 6] / 1,
        max_icm_size: [0xa0, 0] / 64,
    }

    /// The wide ones are those of priority 0.
    eth_stats @ 0 {
        roct: [0x3b8, 0] / 64,
        rtot: [0x480, 0] / 64,
        toct: [0x9b8, 0] / 64,
        ttot: [0xa98, 0] / 64,
        rcrc: [0xb8c, 0] / 32,
        rdrop_ovflw: [0xb9c, 0] / 32,
        rdrop_length: [0xba0, 0] / 32,
        tdrop: [0xba8, 0] / 32,
    }

    /// Those of priority 0.
    flow_stats @ 0 {
        rx_pause: [0x00, 0] / 64,
        rx_pause_duration: [0x08, 0] / 64,
        tx_pause: [0x18, 0] / 64,
    }

    diag @ 0 {
        sq_num_tree: [0x5c, 0] / 32,
        sq_num_rree: [0x64, 0] / 32,
        rq_num_rnr: [0x68, 0] / 32,
        sq_num_rnr: [0x6c, 0] / 32,
        rq_num_oos: [0x100, 0] / 32,
        sq_num_oos: [0x104, 0] / 32,
        rq_num_dup: [0x130, 0] / 32,
        sq_num_to: [0x134, 0] / 32,
    }

    query_func @ 0 {
        rsvd_eqs: [0x04, 0] / 16,
    }

    query_port @ 0 {
        link_up: [0x00, 0] / 1,
        ethernet: [0x00, 6] / 1,
        eth_mtu: [0x02, 0] / 16,
        log_max_gids: [0x07, 0] / 4,
        mac: [0x12, 0] / 48,
    }

    /// A table's base shares its last byte with the log of its size, so it is written first.
    init_hca @ 0 {
        version: [0x00, 0] / 8,
        log_cacheline_sz: [0x0e, 0] / 3,
        cacheline_sz_valid: [0x0e, 3] / 1,
        udp_check_port: [0x17, 7] / 1,
        qpc_base: [0x30, 0] / 64,
        log_num_qps: [0x37, 3] / 5,
        srqc_base: [0x48, 0] / 64,
        log_num_srqs: [0x4f, 3] / 5,
        cqc_base: [0x50, 0] / 64,
        log_num_cqs: [0x57, 3] / 5,
        cqe_64: [0x58, 1] / 1,
        eqe_64: [0x58, 2] / 1,
        altc_base: [0x60, 0] / 64,
        auxc_base: [0x70, 0] / 64,
        eqc_base: [0x80, 0] / 64,
        log_num_eqs: [0x87, 3] / 5,
        num_sys_eqs: [0x8a, 4] / 12,
        rdmarc_base: [0x90, 0] / 64,
        log_rd_per_qp: [0x97, 5] / 3,
        mc_base: [0xc0, 0] / 64,
        log_mc_entry_sz: [0xd3, 0] / 8,
        log_mc_hash_sz: [0xd7, 0] / 8,
        uc_group_steering: [0xd8, 4] / 1,
        log_mc_table_sz: [0xdb, 0] / 8,
        dmpt_base: [0xf0, 0] / 64,
        log_dmpt_sz: [0xfb, 0] / 8,
        mtt_base: [0x100, 0] / 64,
        cmpt_base: [0x108, 0] / 64,
        log_max_uars: [0x12a, 0] / 8,
    }

    config_dev @ 0 {
        update_roce_v2_udp_dport: [0x03, 4] / 1,
        roce_v2_udp_dport: [0x16, 0] / 16,
    }

    port_general @ 0 {
        v_roce_mode: [0x03, 3] / 1,
        v_pptx: [0x03, 5] / 1,
        v_pprx: [0x03, 6] / 1,
        v_mtu: [0x03, 7] / 1,
        roce_mode: [0x04, 1] / 3,
        mtu: [0x06, 0] / 16,
        pptx: [0x08, 0] / 1,
        pfctx: [0x09, 0] / 8,
        pprx: [0x0c, 0] / 1,
        pfcrx: [0x0d, 0] / 8,
    }

    /// An entry of the steering table.
    mgm @ 0 {
        next_gid_index: [0x00, 0] / 26,
        protocol: [0x04, 0] / 2,
        members_count: [0x05, 0] / 24,
        gid: [0x10, 0] / 128,
        first_qpn: [0x21, 0] / 24,
    }

    mpt @ 0 {
        status: [0x00, 0] / 4,
        mio: [0x01, 6] / 1,
        a: [0x02, 1] / 1,
        rw: [0x02, 2] / 1,
        rr: [0x02, 3] / 1,
        lw: [0x02, 4] / 1,
        lr: [0x02, 5] / 1,
        region: [0x02, 7] / 1,
        mem_key: [0x08, 0] / 32,
        pd: [0x0d, 0] / 24,
        start: [0x10, 0] / 64,
        length: [0x18, 0] / 64,
        mtt_addr_l: [0x30, 0] / 32,
        entity_size: [0x38, 0] / 32,
    }

    eqc @ 0 {
        state: [0x02, 4] / 4,
        log_eq_size: [0x0c, 3] / 5,
        mtt_base_addr_l: [0x1c, 0] / 32,
    }

    cqc @ 0 {
        log_cq_size: [0x0c, 3] / 5,
        usr_page: [0x0d, 0] / 24,
        c_eqn: [0x17, 0] / 8,
        mtt_base_addr_l: [0x1c, 0] / 32,
        db_record_addr: [0x38, 0] / 64,
    }

    srqc @ 0 {
        log_srq_size: [0x00, 4] / 4,
        srqn: [0x01, 0] / 24,
        log_rq_stride: [0x04, 5] / 3,
        xrcd: [0x06, 0] / 16,
        mtt_base_addr_l: [0x14, 0] / 32,
        pd: [0x19, 0] / 24,
        db_record_addr: [0x28, 0] / 64,
    }

    modify_qp @ 0 {
        opt_param_mask: [0x00, 0] / 32,
    }

    qpc @ [0x08, 0] {
        state: [0x00, 0] / 4,
        st: [0x01, 0] / 8,
        pm_state: [0x02, 3] / 2,
        pd: [0x05, 0] / 24,
        mtu: [0x08, 0] / 3,
        msg_max: [0x08, 3] / 5,
        log_rq_size: [0x09, 1] / 4,
        log_rq_stride: [0x09, 5] / 3,
        log_sq_size: [0x0a, 1] / 4,
        log_sq_stride: [0x0a, 5] / 3,
        roce_mode: [0x0b, 0] / 2,
        usr_page: [0x0d, 0] / 24,
        local_qpn: [0x11, 0] / 24,
        remote_qpn: [0x15, 0] / 24,
        log_ack_req_freq: [0x70, 0] / 4,
        log_sra_max: [0x71, 0] / 3,
        retry_count: [0x71, 5] / 3,
        rnr_retry: [0x72, 0] / 3,
        next_send_psn: [0x79, 0] / 24,
        cqn_snd: [0x7d, 0] / 24,
        roce_entropy: [0x80, 0] / 16,
        log_rra_max: [0x91, 0] / 3,
        rre: [0x92, 0] / 1,
        rwe: [0x92, 1] / 1,
        rae: [0x92, 2] / 1,
        ric: [0x93, 3] / 1,
        min_rnr_nak: [0x94, 3] / 5,
        next_rcv_psn: [0x95, 0] / 24,
        cqn_rcv: [0x9d, 0] / 24,
        db_record_addr: [0xa0, 0] / 64,
        q_key: [0xa8, 0] / 32,
        srq: [0xac, 7] / 1,
        srqn: [0xad, 0] / 24,
        vsd: [0xc0, 1] / 1,
        mtt_base_addr_l: [0xcc, 0] / 32,
    }

    /// The primary path of a pair.
    path @ [0x20, 0] {
        cv: [0x00, 1] / 1,
        counter_index: [0x04, 0] / 8,
        grh: [0x05, 0] / 1,
        ack_timeout: [0x08, 0] / 5,
        link_type: [0x08, 5] / 3,
        mgid_index: [0x09, 0] / 8,
        hop_limit: [0x0b, 0] / 8,
        tclass: [0x0c, 4] / 8,
        rgid: [0x10, 0] / 128,
        sched_queue: [0x20, 0] / 8,
        vlan_index: [0x21, 0] / 8,
        dont_force_smac: [0x22, 0] / 1,
        feup: [0x22, 1] / 1,
        fvl: [0x22, 4] / 1,
        dmac: [0x26, 0] / 48,
    }
}
