//! How many cores the memory is reckoned for, and what they cost.

use bluebell_appliance::{Budget, MOST_CORES, Settings, most_cores};
use bluebell_model::Profile;
use bytesize::ByteSize;

use super::{Config, MOST_MEMORY};
use crate::answer::count;
use crate::size::limits;

/// An image does not know its machine. This is the most that a BlueField has, and memory for every
/// core of the largest server would not fit in one.
const USUAL_CORES: u32 = 16;

impl Config {
    /// The same settings, for a machine that is known to have so many cores.
    #[must_use]
    pub fn on_machine_with(mut self, cores: u32) -> Self {
        self.machine_cores = Some(cores);
        self
    }

    /// The settings to build into an image. On a machine with more cores than its memory was reckoned
    /// for, they keep the others from taking the [spare memory](super::SPARE_MEMORY).
    pub fn image_settings(&self) -> Settings {
        let is_guessed =
            self.budget.is_none() && self.settings.cores.is_none() && self.machine_cores.is_none();
        Settings {
            budgeted_cores: is_guessed.then_some(USUAL_CORES),
            ..self.settings.clone()
        }
    }

    /// The cores that `cores` names, or else as many as the settings and the memory allow.
    pub fn cores(&self, profile: &Profile) -> anyhow::Result<u32> {
        let limits = limits::of(profile)?;
        let Some(asked) = self.settings.cores else {
            let memory = self.budget.unwrap_or(MOST_MEMORY);
            return Ok(most_cores(limits, &self.settings, memory, self.cores_wanted()).0);
        };
        // A refusal by the card comes first, since it would rule out every number.
        self.budget_on(profile, Budget::full, 1)?;
        let (most, cause) = match most_cores(limits, &self.settings, u64::MAX, asked) {
            (most, Some(cause)) => (most, cause.to_string()),
            _ => match self.machine_cores {
                Some(most) if most < asked => (most, "this process may run on no more".into()),
                _ => return Ok(asked),
            },
        };
        let cause = format!("{asked} are too many: {most} can serve, since {cause}");
        Err(self.mistake(&["cores"], cause).into())
    }

    /// Says how many cores the memory has room for, and how much of it they take.
    pub fn describe_cores(&self, profile: &Profile) -> anyhow::Result<String> {
        let cores = self.cores(profile)?;
        let total = |cores| anyhow::Ok(self.budget_on(profile, Budget::full, cores)?.total());
        let mut text = count(cores, "core");
        if cores > 1 {
            let more = ByteSize(total(cores)?.saturating_sub(total(1)?));
            text += &format!(", which take {more} more than one would at the full depth");
        }
        if self.settings.cores.is_none() {
            let (limits, memory) = (limits::of(profile)?, self.budget.unwrap_or(MOST_MEMORY));
            text = match most_cores(limits, &self.settings, memory, MOST_CORES.min(cores + 1)).1 {
                Some(cause) => format!("up to {text}. No more, since {cause}"),
                None => format!("up to {text}. For a machine with more, set `cores`"),
            };
        }
        Ok(text)
    }

    fn cores_wanted(&self) -> u32 {
        let unknown = if self.budget.is_some() {
            MOST_CORES
        } else {
            USUAL_CORES
        };
        self.machine_cores.unwrap_or(unknown).min(MOST_CORES)
    }
}
