//! Packages that have to be installed on the machine itself.

use anyhow::{Result, ensure};
use rustix::process::geteuid;

use crate::process::{Run, command};

/// Installs those of Debian's `packages` that are missing. Other systems must have their like.
pub fn provide(packages: &[&str]) -> Result<()> {
    if which::which("dpkg-query").is_err() {
        return Ok(());
    }
    let is_missing = |package: &&str| {
        let mut query = command("dpkg-query");
        query.args(["--show", "--showformat=${db:Status-Status}\n", package]);
        !query
            .read()
            .is_ok_and(|states| states.lines().any(|state| state == "installed"))
    };
    match Vec::from_iter(packages.iter().copied().filter(is_missing))[..] {
        [] => Ok(()),
        ref missing => install(missing),
    }
}

pub(super) fn install(packages: &[&str]) -> Result<()> {
    let names = packages.join(" ");
    ensure!(
        geteuid().is_root(),
        "only root can install what is missing: apt-get install {names}"
    );
    eprintln!("Installing {names} with apt-get");
    for args in [&["update"][..], &[&["install", "--yes"], packages].concat()] {
        let mut apt = command("apt-get");
        apt.env("DEBIAN_FRONTEND", "noninteractive");
        apt.args(["-o", "DPkg::Lock::Timeout=300"])
            .args(args)
            .read()?;
    }
    Ok(())
}
