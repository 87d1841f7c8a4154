//! Puts the linker script on the search path of every firmware that depends on this crate.

fn main() {
    let scripts = concat!(env!("CARGO_MANIFEST_DIR"), "/../../linker");
    println!("cargo::rerun-if-changed={scripts}");
    println!("cargo::rustc-link-search={scripts}");
    println!("cargo::rustc-link-arg-bins=-Tbluebell.ld");
}
