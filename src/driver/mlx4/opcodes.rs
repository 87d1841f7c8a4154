//! The commands that we use.

/// What a command does with the mailbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mailbox {
    Unused,
    Input,
    Output,
}

/// A reference, so that naming a command costs the code one word.
pub(super) type Command = &'static Definition;

#[derive(PartialEq, Eq)]
pub(super) struct Definition {
    pub(super) name: &'static str,
    pub(super) opcode: u16,
    pub(super) op_modifier: u8,
    pub(super) mailbox: Mailbox,
}

macro_rules! commands {
    ($($name:ident = $opcode:literal / $op_modifier:literal, $mailbox:ident;)*) => {$(
        pub(super) const $name: Command = &Definition {
            name: stringify!($name),
            opcode: $opcode,
            op_modifier: $op_modifier,
            mailbox: Mailbox::$mailbox,
        };
    )*};
}

commands! {
    QUERY_DEV_CAP = 0x003 / 0, Output;
    QUERY_FW = 0x004 / 0, Output;
    INIT_HCA = 0x007 / 0, Input;
    CLOSE_HCA = 0x008 / 0, Unused;
    INIT_PORT = 0x009 / 0, Unused;
    CLOSE_PORT = 0x00a / 0, Unused;
    // The modifier selects Ethernet.
    SET_PORT = 0x00c / 1, Input;
    SW2HW_MPT = 0x00d / 0, Input;
    // The modifier of each HW2SW command, and of 2RST, says that we do not want the context back.
    HW2SW_MPT = 0x00f / 1, Unused;
    MAP_EQ = 0x012 / 0, Unused;
    SW2HW_EQ = 0x013 / 0, Input;
    HW2SW_EQ = 0x014 / 1, Unused;
    SW2HW_CQ = 0x016 / 0, Input;
    HW2SW_CQ = 0x017 / 1, Unused;
    RST2INIT_QP = 0x019 / 0, Input;
    INIT2RTR_QP = 0x01a / 0, Input;
    RTR2RTS_QP = 0x01b / 0, Input;
    QP_2ERR = 0x01e / 0, Input;
    QP_2RST = 0x021 / 2, Unused;
    QUERY_QP = 0x022 / 0, Output;
    CONF_SPECIAL_QP = 0x023 / 0, Unused;
    WRITE_MCG = 0x026 / 0, Input;
    // The modifier selects the hash of Ethernet addresses.
    MGID_HASH = 0x027 / 1, Input;
    // The modifier selects a resize.
    MODIFY_CQ = 0x02c / 0, Input;
    // The modifier selects the transport's errors.
    DIAG_RPRT = 0x030 / 2, Output;
    SW2HW_SRQ = 0x035 / 0, Input;
    HW2SW_SRQ = 0x036 / 1, Unused;
    MOD_STAT_CFG = 0x034 / 0, Input;
    CONFIG_DEV = 0x03a / 0, Input;
    QUERY_PORT = 0x043 / 0, Output;
    SET_VLAN_FLTR = 0x047 / 0, Input;
    // The modifier turns the filter off.
    SET_MCAST_FLTR = 0x048 / 1, Unused;
    DUMP_ETH_STATS = 0x049 / 0, Output;
    QUERY_FUNC = 0x056 / 0, Output;
    RUN_FW = 0xff6 / 0, Unused;
    UNMAP_ICM = 0xff9 / 0, Unused;
    MAP_ICM = 0xffa / 0, Input;
    UNMAP_ICM_AUX = 0xffb / 0, Unused;
    MAP_ICM_AUX = 0xffc / 0, Input;
    SET_ICM_SIZE = 0xffd / 0, Unused;
    UNMAP_FA = 0xffe / 0, Unused;
    MAP_FA = 0xfff / 0, Input;
}
