//! Passes the library's log on to the `log` crate.

use bluebell::{LogHook, LogLevel};
use log::Level;

static TO_THE_LOG_CRATE: LogHook = |level, module, text| {
    let level = match level {
        LogLevel::Error => Level::Error,
        LogLevel::Warn => Level::Warn,
        LogLevel::Info => Level::Info,
        LogLevel::Debug => Level::Debug,
    };
    log::log!(target: module, level, "{text}");
};

pub(crate) fn install() {
    bluebell::set_log_hook(&TO_THE_LOG_CRATE);
}

#[cfg(test)]
mod tests {
    use bluebell::{MIB, Mlx5, block_on};
    use bluebell_sim::{Profile, Sim};
    use parking_lot::Mutex;

    use super::*;

    struct Lines(Mutex<Vec<(Level, String, String)>>);

    impl log::Log for Lines {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }

        fn log(&self, line: &log::Record) {
            let line = (line.level(), line.target().into(), line.args().to_string());
            self.0.lock().push(line);
        }

        fn flush(&self) {}
    }

    #[test]
    fn the_librarys_lines_arrive_with_their_level_module_and_arguments() {
        static LINES: Lines = Lines(Mutex::new(Vec::new()));
        log::set_logger(&LINES).unwrap();
        log::set_max_level(log::LevelFilter::Info);
        install();

        let (_, board) = Sim::new(&Profile::load("connectx5").unwrap()).unwrap();
        assert!(block_on(Mlx5::open(board, bluebell_sim::memory(MIB).unwrap())).is_err());

        let lines = LINES.0.lock();
        let has = |level, start| {
            (lines.iter()).any(|line| {
                line.0 == level && line.1.starts_with("bluebell::") && line.2.starts_with(start)
            })
        };
        assert!(has(Level::Info, "bring-up: reset the card 15b3:1017"));
        assert!(has(Level::Error, "bring-up cannot "));
        assert!(!has(Level::Debug, ""));
    }
}
