//! Lends the user's terminal to a shell in the guest.

use std::io::{self, Write};
use std::thread;

use anyhow::Result;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use super::script::Script;

/// While this lives, every key goes to the guest, Ctrl-C included.
pub(super) struct Terminal(Termios);

impl Terminal {
    pub(super) fn lend(mut keyboard: impl Write + Send + 'static) -> Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        // The peer's lines and our own still need their carriage returns.
        raw.output_modes = before.output_modes;
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        thread::spawn(move || io::copy(&mut io::stdin(), &mut keyboard));
        Ok(Self(before))
    }

    /// Starts a shell on the guest's terminal.
    pub(super) fn shell() -> Result<Script> {
        let size = tcgetwinsize(io::stdin())?;
        let (rows, columns) = (size.ws_row, size.ws_col);
        let script = format!(
            "exec <>/dev/hvc0 >&0 2>&0
            stty rows {rows} columns {columns}
            TERM=xterm exec bash"
        );
        Ok(Script(script.into()))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // It fails only if the terminal has gone.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
