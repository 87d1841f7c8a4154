//! The flags that `size` and `qemu` share: a card, and a request to it.

#[cfg(feature = "library")]
mod request;

use std::ffi::OsString;
use std::path::PathBuf;

use bluebell_model::Profile;
use clap::Args;

#[cfg(feature = "library")]
pub use self::request::RequestFlags;
use crate::BadFlags;

/// A card, by its profile.
#[derive(Args, Clone)]
#[command(about = None, next_help_heading = "The card")]
pub struct CardFlags {
    #[arg(long, value_name = "NAME|FILE", default_value = Profile::DEFAULT, help = device_help())]
    device: PathBuf,
    /// Change one of the card's limits (repeatable)
    #[arg(long = "set", value_name = "LIMIT=VALUE", value_parser = assignment)]
    pub changes: Vec<(String, String)>,
}

impl CardFlags {
    /// The same flags, for another of our commands.
    pub fn as_args(&self) -> Vec<OsString> {
        let changes = (self.changes.iter()).map(|(name, value)| format!("--set={name}={value}"));
        let mut device = OsString::from("--device=");
        device.push(&self.device);
        changes.map(OsString::from).chain([device]).collect()
    }

    /// The profile, with its changes made.
    pub fn profile(&self) -> Result<Profile, BadFlags> {
        let mut profile = Profile::load(&self.device).map_err(|e| BadFlags(e.to_string()))?;
        for note in profile.notes() {
            eprintln!("note: {}: {note}", self.device.display());
        }
        for (name, value) in &self.changes {
            (profile.set(name, value)).map_err(|error| BadFlags(format!("--set: {error}")))?;
        }
        Ok(profile)
    }
}

fn device_help() -> String {
    let names: Vec<_> = Profile::names().collect();
    format!(
        "A profile file, the saved output of `ibv_devinfo -v`, or one of {}",
        names.join(", ")
    )
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        (text.split_once('=')).ok_or("expected a name and a value, such as log_max_qp_sz=13")?;
    Ok((name.trim().to_lowercase(), value.trim().to_owned()))
}

/// Reads bytes, or a size whose unit is a power of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    (parse_size::Config::new().with_binary().parse_size(text))
        .map_err(|error| format!("{error}; expected a size such as 64M, 1.5GiB or 4096"))
}
