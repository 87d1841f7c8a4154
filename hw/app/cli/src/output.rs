//! Where answers, errors and the log go, as text or as JSON.

use std::io::{self, Write};

use env_logger::Target;
use log::{Level, LevelFilter};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Text,
    Json,
}

/// Prints one object on a line of its own.
pub(crate) fn print_json(answer: &Value) -> io::Result<()> {
    writeln!(io::stdout(), "{answer}")
}

/// Gives a reader of JSON its object. The error is printed on stderr in either format.
pub(crate) fn report_error(format: Format, error: &anyhow::Error) {
    if format == Format::Json {
        // The error may be that stdout has gone.
        let _ = print_json(&json!({"ok": false, "error": format!("{error:#}")}));
    }
}

/// Text goes to stderr as plain lines, and JSON to stdout. `RUST_LOG` overrides `level`.
pub(crate) fn start_log(level: LevelFilter, format: Format) {
    let mut logger = env_logger::Builder::new();
    logger.filter_level(level).parse_default_env();
    match format {
        Format::Text => logger.format(|out, line| match line.level() {
            Level::Error => writeln!(out, "error: {}", line.args()),
            Level::Warn => writeln!(out, "warning: {}", line.args()),
            _ => writeln!(out, "{}", line.args()),
        }),
        Format::Json => logger.target(Target::Stdout).format(|out, line| {
            let level = line.level().as_str().to_lowercase();
            let line = json!({"level": level, "message": line.args().to_string()});
            writeln!(out, "{line}")
        }),
    };
    logger.init();
}
