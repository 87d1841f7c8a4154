//! Keeps the time of the build, the path of a debug file, and a preferred address out of the program.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "uefi") {
        println!("cargo::rustc-link-arg-bins=/Brepro");
        println!("cargo::rustc-link-arg-bins=/DEBUG:NONE");
        // UEFI honours the linker's usual base, 5 GiB, where the loader would cut high memory in two.
        println!("cargo::rustc-link-arg-bins=/base:0");
    }
}
