//! What a family looks like on the PCI bus.

#[derive(Clone, Copy)]
pub(crate) struct PciLayout {
    /// Each BAR's index and size.
    pub(crate) bars: &'static [(u8, u64)],
    pub(crate) msix_vectors: u32,
    /// Where the MSI-X table lies in BAR 0. The pending bits are in the next page.
    pub(crate) msix_table: u32,
}
