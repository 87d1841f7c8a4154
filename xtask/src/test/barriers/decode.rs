//! What an aarch64 instruction means for ordering: an access, a barrier or a change of course.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Load,
    Store,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Instruction {
    /// Not relative to the stack pointer.
    Access(Access),
    /// A store that follows every earlier access, for whoever sees it.
    ReleaseStore,
    /// One that reaches the card: outer shareable, or the whole system.
    Barrier {
        loads: bool,
        stores: bool,
    },
    Jump(u64),
    Branch(u64),
    Call(u64),
    /// Also a tail call through a register. The probes have no jump tables.
    Return,
    Trap,
    Other,
}

impl Instruction {
    pub(super) fn decode(word: u32, address: u64) -> Self {
        let bits = |low: u32, count: u32| word >> low & ((1 << count) - 1);
        let target = |low: u32, count: u32| {
            let words = (word << (32 - low - count)).cast_signed() >> (32 - count);
            address.wrapping_add_signed(4 * i64::from(words))
        };
        let is = |mask: u32, pattern: u32| word & mask == pattern;
        match () {
            _ if is(0xfc00_0000, 0x1400_0000) => Self::Jump(target(0, 26)), // b
            _ if is(0xfc00_0000, 0x9400_0000) => Self::Call(target(0, 26)), // bl
            _ if is(0xff00_0000, 0x5400_0000) => Self::Branch(target(5, 19)), // b.cond
            _ if is(0x7e00_0000, 0x3400_0000) => Self::Branch(target(5, 19)), // cbz, cbnz
            _ if is(0x7e00_0000, 0x3600_0000) => Self::Branch(target(5, 14)), // tbz, tbnz
            _ if is(0xffbf_fc1f, 0xd61f_0000) => Self::Return,              // br, ret
            _ if is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) => Self::Trap, // brk, udf
            // dmb and dsb, whose option is a domain and then the kinds of access.
            _ if is(0xffff_f0df, 0xd503_309f) && matches!(bits(10, 2), 0b00 | 0b11) => {
                Self::Barrier {
                    loads: bits(8, 1) == 1,
                    stores: bits(9, 1) == 1,
                }
            }
            _ if is(0x3fff_fc00, 0x089f_fc00) => Self::ReleaseStore, // stlr
            // A literal's load has no base register.
            _ if is(0x3b00_0000, 0x1800_0000) => Self::Other,
            _ if is(0x0a00_0000, 0x0800_0000) && bits(5, 5) != 31 => {
                let extends_sign = is(0x3480_0000, 0x3080_0000);
                match bits(22, 1) == 1 || extends_sign {
                    true => Self::Access(Access::Load),
                    false => Self::Access(Access::Store),
                }
            }
            _ => Self::Other,
        }
    }

    pub(super) fn orders(self, earlier: Access) -> bool {
        match (self, earlier) {
            (Self::Barrier { loads, .. }, Access::Load) => loads,
            (Self::Barrier { stores, .. }, Access::Store) => stores,
            _ => false,
        }
    }
}

/// The words are LLVM's assembler's.
#[test]
fn instructions_are_told_apart() {
    use Instruction::{Branch, Call, Jump, Other, ReleaseStore, Return, Trap};

    let [load, store] = [Access::Load, Access::Store].map(Instruction::Access);
    let barrier = |loads, stores| Instruction::Barrier { loads, stores };
    for (word, text, expected) in [
        (0xd503_32bf, "dmb oshst", barrier(false, true)),
        (0xd503_31bf, "dmb oshld", barrier(true, false)),
        (0xd503_3f9f, "dsb sy", barrier(true, true)),
        (0xd503_3abf, "dmb ishst", Other),
        (0xd503_35bf, "dmb nshld", Other),
        (0xd503_3fdf, "isb", Other),
        (0x3940_fc20, "ldrb w0, [x1, #63]", load),
        (0x39c0_0020, "ldrsb w0, [x1]", load),
        (0xb980_0020, "ldrsw x0, [x1]", load),
        (0xa940_0440, "ldp x0, x1, [x2]", load),
        (0x88df_fc20, "ldar w0, [x1]", load),
        (0x3dc0_0020, "ldr q0, [x1]", load),
        (0xf904_0020, "str x0, [x1, #2048]", store),
        (0xb81f_c020, "stur w0, [x1, #-4]", store),
        (0xa900_0440, "stp x0, x1, [x2]", store),
        (0x889f_fc20, "stlr w0, [x1]", ReleaseStore),
        (0x3d80_0020, "str q0, [x1]", store),
        (0xf900_07e0, "str x0, [sp, #8]", Other),
        (0x8b02_0020, "add x0, x1, x2", Other),
        (0x17ff_fffe, "b #-8", Jump(0xf8)),
        (0x9400_0004, "bl #16", Call(0x110)),
        (0x54ff_ffe1, "b.ne #-4", Branch(0xfc)),
        (0xb400_0040, "cbz x0, #8", Branch(0x108)),
        (0xb7ff_ffa0, "tbnz x0, #63, #-12", Branch(0xf4)),
        (0xd65f_03c0, "ret", Return),
        (0xd61f_0040, "br x2", Return),
        (0xd63f_0040, "blr x2", Other),
        (0xd420_0020, "brk #1", Trap),
    ] {
        assert_eq!(Instruction::decode(word, 0x100), expected, "{text}");
    }
}
