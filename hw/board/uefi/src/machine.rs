//! What the loader and the image's configuration say of this machine.

use bluebell_handoff::{BoardBlock, BoardSettings, HANDOFF_BYTES, Handoff};

static mut MACHINE: Handoff = Handoff::new(0, 0);

/// The host writes its settings here, in the image.
#[unsafe(link_section = ".board")]
static SETTINGS: BoardBlock = [[0; _]; _];

/// The host compares this with the loader's.
#[used]
#[unsafe(link_section = ".handoff")]
static EXPECTED: [u8; 8] = HANDOFF_BYTES;

/// # Safety
///
/// Nothing has called [`get`] yet, and `handoff` has as many bytes as it says.
pub(crate) unsafe fn init(handoff: *const Handoff) {
    // SAFETY: the caller's promise. An older loader's has the same first fields.
    unsafe {
        let size = size_of::<Handoff>().min((*handoff).size as usize);
        (&raw mut MACHINE)
            .cast::<u8>()
            .copy_from(handoff.cast(), size);
    }
}

pub(crate) fn get() -> &'static Handoff {
    let machine = &raw const MACHINE;
    // SAFETY: only `init` writes it, before this is called.
    unsafe { &*machine }
}

pub(crate) fn settings() -> BoardSettings {
    // SAFETY: the static is valid to read. Volatile, since the compiler cannot know its value.
    BoardSettings::decode(&unsafe { (&raw const SETTINGS).read_volatile() })
}
