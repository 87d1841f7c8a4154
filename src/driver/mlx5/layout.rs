//! The fields of commands and contexts, under the vendor's names. Places count bits.

use crate::driver::common::field::layouts;

layouts! {
    /// The registers at the start of BAR 0.
    initial_seg @ 0 {
        fw_rev_minor: 0x00 / 16,
        fw_rev_major: 0x10 / 16,
        cmd_interface_rev: 0x20 / 16,
        fw_rev_subminor: 0x30 / 16,
        cmdq_phy_addr_63_32: 0x80 / 32,
        cmdq_phy_addr_31_12: 0xa0 / 20,
        nic_interface: 0xb5 / 3,
        log_cmdq_size: 0xb8 / 4,
        log_cmdq_stride: 0xbc / 4,
        command_doorbell_vector: 0xc0 / 32,
        initializing: 0xfe0 / 1,
        embedded_cpu: 0xfe8 / 1,
        health_fw_version: 0x1180 / 32,
        health_rfr: 0x11c0 / 1,
        health_synd: 0x11e8 / 8,
        cmd_exec_to: 0x7fc0 / 32,
        cmd_q_init_to: 0x7fe0 / 32,
        health_counter: 0x8088 / 24,
    }

    /// What every command starts with. `object` is the number of the one it acts on, or creates.
    header @ 0 {
        opcode: 0x00 / 16,
        op_mod: 0x30 / 16,
        status: 0x00 / 8,
        syndrome: 0x20 / 32,
        object: 0x48 / 24,
        pas: 0x880 / 64,
    }

    issi @ 0 {
        current_issi: 0x50 / 16,
        supported_issi_dw0: 0x360 / 32,
    }

    function @ 0 {
        embedded_cpu_function: 0x40 / 1,
        function_id: 0x50 / 16,
    }

    pages @ 0 {
        num_pages: 0x60 / 32,
        input_num_entries: 0x60 / 32,
        output_num_entries: 0x40 / 32,
        pas: 0x80 / 64,
    }

    init_hca @ 0 {
        sw_owner_id: 0x80 / 128,
    }

    hca_cap @ 0x80 {
        all: 0x00 / 2048,
        log_max_srq_sz: 0x80 / 8,
        log_max_qp_sz: 0x88 / 8,
        uplink_follow: 0xb1 / 1,
        log_max_cq_sz: 0xc8 / 8,
        release_all_pages: 0x145 / 1,
        roce_accl: 0x149 / 1,
        log_max_ra_req_qp: 0x14a / 6,
        log_max_ra_res_qp: 0x15a / 6,
        cc_query_allowed: 0x161 / 1,
        out_of_seq_cnt: 0x180 / 1,
        vport_counters: 0x181 / 1,
        retransmission_q_counters: 0x182 / 1,
        max_qp_cnt: 0x186 / 10,
        pkey_table_size: 0x190 / 16,
        vport_group_manager: 0x1a0 / 1,
        eswitch_manager: 0x1a7 / 1,
        pcam_reg: 0x1aa / 1,
        enhanced_error_q_counters: 0x1b1 / 1,
        port_type: 0x1b6 / 2,
        log_max_msg: 0x1c3 / 5,
        pci_sync_for_fw_update_event: 0x1f1 / 1,
        cqe_version: 0x1fc / 4,
        cmdif_checksum: 0x210 / 2,
        eth_net_offloads: 0x21c / 1,
        roce: 0x21d / 1,
        atomic: 0x21e / 1,
        cq_resize: 0x221 / 1,
        uar_4k: 0x240 / 1,
        bf: 0x260 / 1,
        log_bf_reg_size: 0x26b / 5,
        lag_master: 0x27b / 1,
        num_lag_ports: 0x27c / 4,
        max_wqe_sz_sq: 0x290 / 16,
        max_wqe_sz_rq: 0x2b0 / 16,
        sq_ts_format: 0x440 / 2,
        rq_ts_format: 0x442 / 2,
        log_max_l2_table: 0x483 / 5,
        log_uar_page_sz: 0x490 / 16,
        num_vhca_ports: 0x610 / 8,
        sw_owner_id: 0x61e / 1,
    }

    atomic_caps @ 0x80 {
        atomic_req_8B_endianness_mode: 0x40 / 2,
        atomic_operations: 0x90 / 16,
    }

    roce_cap @ 0x80 {
        sw_r_roce_src_udp_port: 0x04 / 1,
        fl_rc_qp_when_roce_enabled: 0x06 / 1,
        qp_ts_format: 0x1e / 2,
        roce_version: 0x98 / 8,
        r_roce_min_src_udp_port: 0xd0 / 16,
        roce_address_table_size: 0xf0 / 16,
    }

    access_register @ 0 {
        register_id: 0x50 / 16,
    }

    pmtu @ 0x80 {
        local_port: 0x08 / 8,
        max_mtu: 0x20 / 16,
        admin_mtu: 0x40 / 16,
        oper_mtu: 0x60 / 16,
    }

    paos @ 0x80 {
        local_port: 0x08 / 8,
        admin_status: 0x14 / 4,
        ase: 0x20 / 1,
    }

    pfcc @ 0x80 {
        local_port: 0x08 / 8,
        prio_mask_tx: 0x28 / 8,
        prio_mask_rx: 0x38 / 8,
        pptx: 0x40 / 1,
        pfctx: 0x48 / 8,
        pprx: 0x60 / 1,
        pfcrx: 0x68 / 8,
    }

    dtor @ 0x80 {
        health_poll_to: 0xa0 / 32,
        reclaim_pages_to: 0x180 / 32,
    }

    tisc @ 0x100 {
        strict_lag_tx_port_affinity: 0x00 / 1,
        transport_domain: 0x128 / 24,
    }

    tirc @ 0x100 {
        inline_rqn: 0xe8 / 24,
        transport_domain: 0x128 / 24,
    }

    /// What the contexts of raw send and receive queues share.
    queue @ 0x100 {
        state: 0x08 / 4,
        ts_format: 0x1a / 2,
        user_index: 0x28 / 24,
        cqn: 0x48 / 24,
    }

    sqc @ 0x100 {
        flush_in_error_en: 0x03 / 1,
        min_wqe_inline_mode: 0x05 / 3,
        tis_lst_sz: 0x100 / 16,
        tis_num_0: 0x168 / 24,
    }

    rqc @ 0x100 {
        vsd: 0x03 / 1,
        flush_in_error_en: 0x0d / 1,
    }

    wq @ 0x280 {
        wq_type: 0x00 / 4,
        pd: 0x48 / 24,
        uar_page: 0x68 / 24,
        dbr_addr: 0x80 / 64,
        log_wq_stride: 0x10c / 4,
        log_wq_sz: 0x11b / 5,
    }

    /// The commands on the receive flow table, its group and its entries.
    flow @ 0 {
        table_id: 0xa8 / 24,
        log_size: 0xd8 / 8,
        end_flow_index: 0x120 / 32,
        match_criteria_enable: 0x1f8 / 8,
        dmac_mask: 0x240 / 48,
        destroyed_group_id: 0xc0 / 32,
        flow_index: 0x100 / 32,
        group_id: 0x220 / 32,
        action: 0x270 / 16,
        destination_list_size: 0x288 / 24,
        dmac: 0x440 / 48,
        destination_type: 0x1a00 / 8,
        destination_id: 0x1a08 / 24,
    }

    vport_state @ 0 {
        other_vport: 0x40 / 1,
        admin_state: 0x78 / 4,
        state: 0x7c / 4,
    }

    host_params @ 0x80 {
        host_pf_not_exist: 0x0d / 1,
    }

    l2_table @ 0 {
        mac_address: 0x110 / 48,
    }

    query_nic_vport @ 0x80 {
        mtu: 0x130 / 16,
        permanent_address: 0x7b0 / 48,
    }

    nic_vport_select @ 0x60 {
        mtu: 0x19 / 1,
        addresses_list: 0x1d / 1,
        roce_en: 0x1e / 1,
    }

    modify_nic_vport @ 0x800 {
        roce_en: 0x1f / 1,
        mtu: 0x130 / 16,
        allowed_list_type: 0x785 / 3,
        allowed_list_size: 0x794 / 12,
        current_uc_mac_address: 0x800 / 64,
    }

    set_roce_address @ 0 {
        roce_address_index: 0x40 / 16,
        vhca_port_num: 0x5c / 4,
    }

    roce_addr @ 0x80 {
        source_l3_address: 0x00 / 128,
        vlan_valid: 0x83 / 1,
        vlan_id: 0x84 / 12,
        source_mac: 0x90 / 48,
        roce_l3_type: 0xd4 / 4,
        roce_version: 0xd8 / 8,
    }

    create_eq @ 0 {
        event_bitmask: 0x2c0 / 64,
    }

    eqc @ 0x80 {
        log_eq_size: 0x63 / 5,
        uar_page: 0x68 / 24,
    }

    create_mkey @ 0 {
        translations_octword_actual_size: 0x300 / 32,
    }

    mkc @ 0x80 {
        a: 0x11 / 1,
        rw: 0x12 / 1,
        rr: 0x13 / 1,
        lw: 0x14 / 1,
        lr: 0x15 / 1,
        access_mode_1_0: 0x16 / 2,
        qpn: 0x20 / 24,
        mkey_7_0: 0x38 / 8,
        pd: 0x68 / 24,
        start_addr: 0x80 / 64,
        len: 0xc0 / 64,
        translations_octword_size: 0x1a0 / 32,
        log_page_size: 0x1db / 5,
    }

    modify_cq @ 0 {
        resize_field_select: 0x60 / 32,
    }

    cqc @ 0x80 {
        cqe_sz: 0x08 / 3,
        log_cq_size: 0x63 / 5,
        uar_page: 0x68 / 24,
        c_eqn: 0xb8 / 8,
        dbr_addr: 0x1c0 / 64,
    }

    modify_qp @ 0 {
        opt_param_mask: 0x80 / 32,
    }

    qpc @ 0xc0 {
        state: 0x00 / 4,
        st: 0x08 / 8,
        pm_state: 0x13 / 2,
        pd: 0x28 / 24,
        mtu: 0x40 / 3,
        log_msg_max: 0x43 / 5,
        log_rq_size: 0x49 / 4,
        log_rq_stride: 0x4d / 3,
        log_sq_size: 0x51 / 4,
        ts_format: 0x58 / 2,
        counter_set_id: 0x60 / 8,
        uar_page: 0x68 / 24,
        user_index: 0x88 / 24,
        remote_qpn: 0xa8 / 24,
        log_ack_req_freq: 0x380 / 4,
        log_sra_max: 0x388 / 3,
        retry_count: 0x38d / 3,
        rnr_retry: 0x390 / 3,
        next_send_psn: 0x3c8 / 24,
        cqn_snd: 0x3e8 / 24,
        log_rra_max: 0x488 / 3,
        atomic_mode: 0x48c / 4,
        rre: 0x490 / 1,
        rwe: 0x491 / 1,
        rae: 0x492 / 1,
        min_rnr_nak: 0x4a3 / 5,
        next_rcv_psn: 0x4a8 / 24,
        cqn_rcv: 0x4e8 / 24,
        dbr_addr: 0x500 / 64,
        q_key: 0x540 / 32,
        rq_type: 0x565 / 3,
        srqn_rmpn_xrqn: 0x568 / 24,
        cs_res: 0x638 / 8,
    }

    /// The queue pair context's `primary_address_path`.
    ads @ 0x180 {
        fl: 0x00 / 1,
        ack_timeout: 0x40 / 5,
        src_addr_index: 0x48 / 8,
        hop_limit: 0x58 / 8,
        tclass: 0x64 / 8,
        rgid_rip: 0x80 / 128,
        dscp: 0x10a / 6,
        udp_sport: 0x110 / 16,
        eth_prio: 0x121 / 3,
        vhca_port_num: 0x128 / 8,
        rmac: 0x130 / 48,
    }
}

// The counters.
layouts! {
    pcam @ 0x80 {
        ppcnt: 0xb7 / 1,
    }

    ppcnt @ 0x80 {
        local_port: 0x08 / 8,
        grp: 0x1a / 6,
        prio_tc: 0x3b / 5,
    }

    /// This and the next two are groups of PPCNT.
    eth_802_3 @ 0xc0 {
        a_frames_transmitted_ok: 0x00 / 64,
        a_frames_received_ok: 0x40 / 64,
        a_frame_check_sequence_errors: 0x80 / 64,
        a_octets_transmitted_ok: 0x100 / 64,
        a_octets_received_ok: 0x140 / 64,
        a_frame_too_long_errors: 0x300 / 64,
        a_symbol_error_during_carrier: 0x340 / 64,
        a_pause_mac_ctrl_frames_received: 0x440 / 64,
        a_pause_mac_ctrl_frames_transmitted: 0x480 / 64,
    }

    eth_2863 @ 0xc0 {
        if_in_discards: 0x80 / 64,
        if_out_discards: 0x1c0 / 64,
        if_out_errors: 0x200 / 64,
    }

    eth_per_prio @ 0xc0 {
        rx_pause: 0x280 / 64,
        rx_pause_duration: 0x2c0 / 64,
        tx_pause: 0x300 / 64,
    }

    vport_counter @ 0 {
        received_ib_unicast_packets: 0x180 / 64,
        received_ib_unicast_octets: 0x1c0 / 64,
        transmitted_ib_unicast_packets: 0x200 / 64,
        transmitted_ib_unicast_octets: 0x240 / 64,
        received_eth_unicast_packets: 0x480 / 64,
        received_eth_unicast_octets: 0x4c0 / 64,
        transmitted_eth_unicast_packets: 0x500 / 64,
        transmitted_eth_unicast_octets: 0x540 / 64,
    }

    /// In the reply to ALLOC_Q_COUNTER, and in DEALLOC_Q_COUNTER.
    q_counter @ 0 {
        counter_set_id: 0x58 / 8,
    }

    query_q_counter @ 0 {
        counter_set_id: 0xf8 / 8,
        out_of_buffer: 0x180 / 32,
        out_of_sequence: 0x1c0 / 32,
        duplicate_request: 0x200 / 32,
        rnr_nak_retry_err: 0x240 / 32,
        packet_seq_err: 0x280 / 32,
        implied_nak_seq_err: 0x2c0 / 32,
        local_ack_timeout_err: 0x300 / 32,
        req_rnr_retries_exceeded: 0x380 / 32,
        req_transport_retries_exceeded: 0x5a0 / 32,
        roce_adp_retrans: 0x640 / 32,
    }

    cong_statistics @ 0 {
        rp_cnp_ignored: 0xc0 / 64,
        rp_cnp_handled: 0x100 / 64,
        np_ecn_marked_roce_packets: 0x2a0 / 64,
        np_cnp_sent: 0x2e0 / 64,
    }
}
