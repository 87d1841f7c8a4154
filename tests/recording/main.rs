//! Bring-up against what real cards have said.
//!
//! Their words are not part of this repository. A test is reported as ignored without them.
//! `BLUEBELL_REPORT` names reports of `bluebell check` to replay as well.

mod connectx4;
mod connectx6;
mod mlx5;
mod reports;

use std::path::Path;

use libtest_mimic::{Arguments, Trial};

fn trial(name: &str, file: &str, test: fn(&Path)) -> Trial {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    let is_absent = !path.exists();
    let run = move || {
        test(&path);
        Ok(())
    };
    Trial::test(name, run).with_ignored_flag(is_absent)
}

fn main() {
    let mut trials = vec![
        trial(
            "the_recorded_replies_bring_the_driver_up",
            connectx4::RECORDING,
            connectx4::the_recorded_replies_bring_the_driver_up,
        ),
        trial(
            "the_recorded_replies_give_the_built_in_profile",
            connectx4::RECORDING,
            connectx4::its_replies_give_the_built_in_profile,
        ),
        trial(
            "a_connectx6s_capability_pages_bring_the_driver_up",
            connectx6::PAGES,
            connectx6::its_capability_pages_bring_the_driver_up,
        ),
    ];
    trials.extend(reports::trials());
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
