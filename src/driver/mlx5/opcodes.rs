//! The commands that this driver uses, and the statuses that they return.

use core::ops::Deref;

/// What a command does to the number of objects on the card.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    Creates,
    /// It creates a queue, which the card may refuse for its size alone.
    CreatesQueue,
    Destroys,
}

pub(super) struct Definition {
    pub(super) name: &'static str,
    pub(super) opcode: u32,
    pub(super) effect: Effect,
}

/// A command, with the lengths of this use of it.
#[derive(Clone, Copy)]
pub(super) struct Command {
    pub(super) definition: &'static Definition,
    pub(super) input_bytes: usize,
    pub(super) output_bytes: usize,
}

impl Deref for Command {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        self.definition
    }
}

impl Command {
    pub(super) fn creates(&self) -> bool {
        matches!(self.effect, Effect::Creates | Effect::CreatesQueue)
    }

    /// The command that destroys what this one creates on an open card.
    pub(super) fn destroyer(&self) -> Option<&'static Self> {
        const PAIRS: &[[Command; 2]] = &[
            [ALLOC_PD, DEALLOC_PD],
            [ALLOC_UAR, DEALLOC_UAR],
            [CREATE_MKEY, DESTROY_MKEY],
            [CREATE_CQ, DESTROY_CQ],
            [CREATE_QP, DESTROY_QP],
            [CREATE_RMP, DESTROY_RMP],
            [ALLOC_TRANSPORT_DOMAIN, DEALLOC_TRANSPORT_DOMAIN],
            [CREATE_TIS, DESTROY_TIS],
            [CREATE_TIR, DESTROY_TIR],
            [CREATE_SQ, DESTROY_SQ],
            [CREATE_RQ, DESTROY_RQ],
            [CREATE_FLOW_TABLE, DESTROY_FLOW_TABLE],
            [CREATE_FLOW_GROUP, DESTROY_FLOW_GROUP],
            [SET_FLOW_TABLE_ENTRY, DELETE_FLOW_TABLE_ENTRY],
        ];
        let [_, destroy] = PAIRS.iter().find(|pair| pair[0].opcode == self.opcode)?;
        Some(destroy)
    }

    /// The same command, with `count` addresses of 8 bytes after its input.
    pub(super) const fn listing(self, count: usize) -> Self {
        Self {
            input_bytes: self.input_bytes + 8 * count,
            ..self
        }
    }

    /// The same command, with `count` page addresses after its output.
    pub(super) const fn returning(self, count: usize) -> Self {
        Self {
            output_bytes: self.output_bytes + 8 * count,
            ..self
        }
    }
}

macro_rules! commands {
    ($($name:ident = $opcode:literal, $input:literal -> $output:literal, $effect:ident;)*) => {$(
        pub(super) const $name: Command = Command {
            definition: &Definition {
                name: stringify!($name),
                opcode: $opcode,
                effect: Effect::$effect,
            },
            input_bytes: $input,
            output_bytes: $output,
        };
    )*};
}

commands! {
    QUERY_HCA_CAP = 0x100, 16 -> 4112, None;
    INIT_HCA = 0x102, 32 -> 16, None;
    TEARDOWN_HCA = 0x103, 16 -> 16, None;
    ENABLE_HCA = 0x104, 16 -> 16, None;
    DISABLE_HCA = 0x105, 16 -> 16, None;
    QUERY_PAGES = 0x107, 16 -> 16, None;
    MANAGE_PAGES = 0x108, 16 -> 16, None;
    SET_HCA_CAP = 0x109, 4112 -> 16, None;
    QUERY_ISSI = 0x10a, 16 -> 112, None;
    SET_ISSI = 0x10b, 16 -> 16, None;
    CREATE_MKEY = 0x200, 272 -> 16, Creates;
    DESTROY_MKEY = 0x202, 16 -> 16, Destroys;
    CREATE_EQ = 0x301, 272 -> 16, Creates;
    DESTROY_EQ = 0x302, 16 -> 16, Destroys;
    CREATE_CQ = 0x400, 272 -> 16, CreatesQueue;
    DESTROY_CQ = 0x401, 16 -> 16, Destroys;
    MODIFY_CQ = 0x403, 272 -> 16, None;
    CREATE_QP = 0x500, 272 -> 16, CreatesQueue;
    DESTROY_QP = 0x501, 16 -> 16, Destroys;
    RST2INIT_QP = 0x502, 272 -> 16, None;
    INIT2RTR_QP = 0x503, 272 -> 16, None;
    RTR2RTS_QP = 0x504, 272 -> 16, None;
    QP_2ERR = 0x507, 16 -> 16, None;
    QP_2RST = 0x50a, 16 -> 16, None;
    QUERY_QP = 0x50b, 16 -> 272, None;
    QUERY_ESW_FUNCTIONS = 0x740, 16 -> 128, None;
    QUERY_VPORT_STATE = 0x750, 16 -> 16, None;
    MODIFY_VPORT_STATE = 0x751, 16 -> 16, None;
    QUERY_NIC_VPORT_CONTEXT = 0x754, 16 -> 272, None;
    MODIFY_NIC_VPORT_CONTEXT = 0x755, 512 -> 16, None;
    SET_ROCE_ADDRESS = 0x761, 48 -> 16, None;
    QUERY_VPORT_COUNTER = 0x770, 32 -> 528, None;
    ALLOC_Q_COUNTER = 0x771, 16 -> 16, None;
    DEALLOC_Q_COUNTER = 0x772, 16 -> 16, None;
    QUERY_Q_COUNTER = 0x773, 32 -> 256, None;
    ALLOC_PD = 0x800, 16 -> 16, Creates;
    DEALLOC_PD = 0x801, 16 -> 16, Destroys;
    ALLOC_UAR = 0x802, 16 -> 16, Creates;
    DEALLOC_UAR = 0x803, 16 -> 16, Destroys;
    // With a register of 16 bytes.
    ACCESS_REG = 0x805, 32 -> 32, None;
    ALLOC_TRANSPORT_DOMAIN = 0x816, 16 -> 16, Creates;
    DEALLOC_TRANSPORT_DOMAIN = 0x817, 16 -> 16, Destroys;
    QUERY_CONG_STATISTICS = 0x826, 16 -> 272, None;
    SET_L2_TABLE_ENTRY = 0x829, 64 -> 16, None;
    DELETE_L2_TABLE_ENTRY = 0x82b, 64 -> 16, None;
    CREATE_TIR = 0x900, 272 -> 16, Creates;
    DESTROY_TIR = 0x902, 16 -> 16, Destroys;
    CREATE_SQ = 0x904, 272 -> 16, Creates;
    MODIFY_SQ = 0x905, 272 -> 16, None;
    DESTROY_SQ = 0x906, 16 -> 16, Destroys;
    CREATE_RQ = 0x908, 272 -> 16, Creates;
    MODIFY_RQ = 0x909, 272 -> 16, None;
    DESTROY_RQ = 0x90a, 16 -> 16, Destroys;
    CREATE_RMP = 0x90c, 272 -> 16, Creates;
    DESTROY_RMP = 0x90e, 16 -> 16, Destroys;
    CREATE_TIS = 0x912, 192 -> 16, Creates;
    DESTROY_TIS = 0x914, 16 -> 16, Destroys;
    SET_FLOW_TABLE_ROOT = 0x92f, 64 -> 16, None;
    CREATE_FLOW_TABLE = 0x930, 64 -> 16, Creates;
    DESTROY_FLOW_TABLE = 0x931, 64 -> 16, Destroys;
    CREATE_FLOW_GROUP = 0x933, 1024 -> 16, Creates;
    DESTROY_FLOW_GROUP = 0x934, 64 -> 16, Destroys;
    // With one destination.
    SET_FLOW_TABLE_ENTRY = 0x936, 840 -> 16, Creates;
    DELETE_FLOW_TABLE_ENTRY = 0x938, 64 -> 16, Destroys;
}
