//! Says how to link a firmware, for each crate that depends on this one.

/// aarch64's `core` is not built position-independent, and has addresses in its read-only data.
const LINK_ARGS: &str = "-Tbluebell.ld -pie -znotext";

fn main() {
    let scripts = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../linker");
    println!("cargo::rerun-if-changed={scripts}");
    println!("cargo::rustc-link-search={scripts}");
    println!("cargo::metadata=link_args={LINK_ARGS}");
}
