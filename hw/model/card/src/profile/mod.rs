//! Card profiles: the limits that a card reports, and where each figure comes from.

mod devinfo;
mod figure;
mod file;
mod value;
mod write;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use figure::{Family, Figure};
use value::Value;
pub use value::{FirmwareVersion, PciId};

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../profiles/", $name, ".toml")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = &built_in![
    "connectx3",
    "connectx3-pro",
    "connectx4",
    "connectx5",
    "connectx5-vf",
    "connectx6",
    "connectx6-dx",
    "connectx6-lx",
    "connectx7",
    "connectx8",
    "bluefield2",
    "bluefield3"
];

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Where a figure comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// Seen on this card; the text says where.
    Sourced(String),
    /// Not known for this card, and taken from its relatives.
    Assumed,
    /// Given with [`Profile::set`], or without a source in a user's file.
    UserSet,
}

/// Why a profile could not be loaded or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProfileError {
    /// Neither a built-in name nor a file.
    #[error(
        "`{0}` is neither a profile file nor a known device ({known})",
        known = Profile::names().collect::<Vec<_>>().join(", ")
    )]
    UnknownDevice(String),
    /// The file could not be read as text.
    #[error("cannot read the profile {}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// A mistake in the file.
    #[error("{file}, line {line}: {cause}")]
    Mistake {
        /// The file.
        file: String,
        /// The line, counted from 1.
        line: usize,
        /// What is wrong with it.
        cause: String,
    },
    /// [`Profile::set`] was given a bad name or value.
    #[error("{0}")]
    Setting(String),
}

/// The limits that one card reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    name: String,
    family: Family,
    figures: BTreeMap<Figure, (Value, Origin)>,
    notes: Vec<String>,
}

impl Profile {
    /// The name of the default profile.
    pub const DEFAULT: &str = "connectx5";

    /// The names of the built-in profiles.
    pub fn names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|&(name, _)| name)
    }

    /// Loads a built-in profile by name, in any letter case, or else a file by path, as
    /// [`Self::parse`] reads it. `FILE:NAME` chooses among a dump's devices by their `hca_id`.
    pub fn load(name_or_path: impl AsRef<Path>) -> Result<Self, ProfileError> {
        let whole = name_or_path.as_ref();
        if let Some(profile) = whole.to_str().and_then(Self::built_in) {
            return Ok(profile);
        }
        let (path, device) = match whole.to_str().and_then(|text| text.rsplit_once(':')) {
            Some((file, device)) if !whole.exists() => (Path::new(file), Some(device)),
            _ => (whole, None),
        };
        match read_text(path) {
            Ok(text) => Self::read(&path.to_string_lossy(), &text, device),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(
                ProfileError::UnknownDevice(whole.to_string_lossy().into_owned()),
            ),
            Err(cause) => Err(ProfileError::Unreadable {
                path: path.to_owned(),
                cause,
            }),
        }
    }

    /// Reads a profile in TOML, or the output of `ibv_devinfo -v`. Errors call the text `file`.
    pub fn parse(file: &str, text: &str) -> Result<Self, ProfileError> {
        Self::read(file, text, None)
    }

    /// What a user should be told of how a dump was read, such as the figures that were assumed.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Changes one figure, as `--set NAME=VALUE` does. `max_ring` names the family's ring limit
    /// in entries.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ProfileError> {
        let name = name.trim().to_ascii_lowercase();
        self.assign(&name, value, Origin::UserSet)
            .map(drop)
            .map_err(ProfileError::Setting)
    }

    /// The card's name for people, such as "ConnectX-5".
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The card's family.
    pub fn family(&self) -> Family {
        self.family
    }

    /// The card's PCI id.
    pub fn pci_id(&self) -> PciId {
        match self.figures[&Figure::PciId].0 {
            Value::PciId(id) => id,
            _ => unreachable!("a value is parsed by its figure's domain"),
        }
    }

    /// The card's firmware version.
    pub fn fw_ver(&self) -> FirmwareVersion {
        match self.figures[&Figure::FwVer].0 {
            Value::Version(version) => version,
            _ => unreachable!("a value is parsed by its figure's domain"),
        }
    }

    /// A numeric figure. `None` for one of the other family, and for `pci_id` and `fw_ver`.
    pub fn get(&self, figure: Figure) -> Option<u32> {
        match self.figures.get(&figure)?.0 {
            Value::Number(number) => Some(number),
            _ => None,
        }
    }

    /// Where a figure comes from. `None` for one of the other family.
    pub fn origin(&self, figure: Figure) -> Option<&Origin> {
        self.figures.get(&figure).map(|(_, origin)| origin)
    }

    /// Every figure that this card's family has.
    pub fn figures(&self) -> impl Iterator<Item = Figure> + '_ {
        self.figures.keys().copied()
    }

    /// How many ports the PCI function has.
    pub(crate) fn port_count(&self) -> u8 {
        1 + u8::from(self.get(Figure::DualPort) == Some(1))
    }

    fn built_in(wanted: &str) -> Option<Self> {
        let is_wanted = |(name, _): &&(&str, &str)| name.eq_ignore_ascii_case(wanted.trim());
        let (name, text) = BUILT_IN.iter().find(is_wanted)?;
        Some(file::parse(name, text).expect("a built-in profile has no mistake"))
    }

    fn read(name: &str, text: &str, device: Option<&str>) -> Result<Self, ProfileError> {
        let mistake = |line, cause| ProfileError::Mistake {
            file: name.to_owned(),
            line,
            cause,
        };
        match (file::is_profile(text), device) {
            // As `ibv_devinfo` leaves it when it fails.
            _ if text.trim().is_empty() => {
                let cause =
                    "the file is empty: it has no family, and no output of `ibv_devinfo -v`";
                Err(mistake(1, cause.to_owned()))
            }
            (true, None) => file::parse(name, text),
            (true, Some(device)) => {
                let cause = format!("a profile has one card, so leave out `:{device}`");
                Err(mistake(1, cause))
            }
            (false, _) if devinfo::is_dump(text) => {
                devinfo::parse(name, text, device).map_err(|wrong| mistake(wrong.line, wrong.cause))
            }
            (false, _) => file::parse(name, text).map_err(|error| match error {
                ProfileError::Mistake { line, cause, .. } => {
                    let kinds = "this is neither a profile nor the output of `ibv_devinfo -v`";
                    mistake(line, format!("{kinds}: {cause}"))
                }
                other => other,
            }),
        }
    }

    fn with_defaults(name: &str, family: Family) -> Self {
        let defaults = Figure::ALL.iter().filter_map(|&figure| {
            let value = Value::parse(figure, figure.default(family)?);
            let value = value.expect("a default lies in its own domain");
            Some((figure, (value, Origin::Assumed)))
        });
        Self {
            name: name.to_owned(),
            family,
            figures: defaults.collect(),
            notes: Vec::new(),
        }
    }

    fn assign(&mut self, name: &str, text: &str, origin: Origin) -> Result<Figure, String> {
        let (figure, value) = if name == "max_ring" {
            let entries = value::power_of_two(text).ok_or_else(|| {
                let expected = value::POWER_OF_TWO;
                format!("max_ring cannot be `{text}`: expected {expected}")
            })?;
            match self.family {
                Family::Mlx4 => (Figure::MaxWqes, Value::Number(entries)),
                Family::Mlx5 => (Figure::LogMaxQpSz, Value::Number(entries.ilog2())),
            }
        } else {
            let figure = self.figure_named(name)?;
            (figure, Value::parse(figure, text)?)
        };
        self.figures.insert(figure, (value, origin));
        Ok(figure)
    }

    fn figure_named(&self, name: &str) -> Result<Figure, String> {
        let family = self.family;
        let problem = match Figure::ALL.iter().find(|figure| figure.name() == name) {
            Some(figure) if self.figures.contains_key(figure) => return Ok(*figure),
            Some(_) => format!("{name} belongs to the other family, and this card is {family}"),
            None => format!("unknown figure `{name}`"),
        };
        let known: Vec<_> = self.figures().map(Figure::name).collect();
        let known = known.join(", ");
        Err(format!("{problem}; {family} has {known} and max_ring"))
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?.take(MAX_FILE_BYTES + 1);
    let text = io::read_to_string(&mut file);
    if file.limit() == 0 {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    text
}
