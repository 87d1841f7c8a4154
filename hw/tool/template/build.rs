//! Links the firmware as the board support asks. A build without the firmware has no arguments.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let arguments = std::env::var("DEP_BLUEBELL_FIRMWARE_LINK_ARGS").unwrap_or_default();
    for argument in arguments.split_terminator(' ') {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
