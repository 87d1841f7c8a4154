//! `cargo bluebell`. `docs/tool.md` is its manual.

use std::process::ExitCode;

use bluebell_plan::exit_code;

fn main() -> ExitCode {
    exit_code(bluebell_tool::command::run())
}
