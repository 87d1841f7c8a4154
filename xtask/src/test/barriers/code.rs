//! A program's instructions, with each access described by the source that it came from.

use std::collections::{BTreeMap, HashMap};

use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};
use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSymbol};

use super::decode::{Access, Instruction};

pub(super) struct Step {
    pub(super) instruction: Instruction,
    pub(super) accesses: &'static [Access],
    /// Of an access or a barrier: `volatile`, `plain`, or `bulk` for a call such as `memcpy`, and
    /// then the project's functions that it was inlined through, outermost first, between spaces.
    pub(super) source: String,
}

pub(super) struct Code {
    pub(super) steps: BTreeMap<u64, Step>,
    pub(super) functions: HashMap<String, u64>,
}

impl Code {
    pub(super) fn read(elf: &[u8]) -> Result<Self> {
        let elf = object::File::parse(elf)?;
        let dwarf = Dwarf::load(|id| {
            let data = elf.section_by_name(id.name()).map(|section| section.data());
            (data.unwrap_or(Ok(&[]))).map(|data| EndianSlice::new(data, LittleEndian))
        })?;
        let source = addr2line::Context::from_dwarf(dwarf)?;

        let (mut functions, mut copiers) = (HashMap::new(), HashMap::new());
        for symbol in elf.symbols() {
            let name = addr2line::demangle_auto(symbol.name()?.into(), None);
            match &*name {
                "memcpy" | "memmove" => copiers.insert(symbol.address(), COPY),
                "memset" => copiers.insert(symbol.address(), FILL),
                _ => None,
            };
            functions.insert(name.into_owned(), symbol.address());
        }

        let text = elf.section_by_name(".text").context("there is no code")?;
        let mut steps = BTreeMap::new();
        for (&word, address) in text
            .data()?
            .as_chunks()
            .0
            .iter()
            .zip((text.address()..).step_by(4))
        {
            let instruction = Instruction::decode(u32::from_le_bytes(word), address);
            let accesses = match instruction {
                Instruction::Access(Access::Load) => &[Access::Load],
                Instruction::Access(Access::Store) | Instruction::ReleaseStore => &[Access::Store],
                Instruction::Call(to) | Instruction::Jump(to) => {
                    copiers.get(&to).copied().unwrap_or_default()
                }
                _ => &[],
            };
            let mut names = Vec::new();
            if !accesses.is_empty() || matches!(instruction, Instruction::Barrier { .. }) {
                let mut frames = source.find_frames(address).skip_all_loads()?;
                while let Some(frame) = frames.next()? {
                    if let Some(function) = frame.function {
                        names.push(function.demangle()?.replace(' ', "_"));
                    }
                }
            }
            let step = Step {
                instruction,
                accesses,
                source: describe(instruction, &names),
            };
            steps.insert(address, step);
        }
        Ok(Self { steps, functions })
    }
}

const COPY: &[Access] = &[Access::Load, Access::Store];
const FILL: &[Access] = &[Access::Store];

/// `names` has the innermost function first.
fn describe(instruction: Instruction, names: &[String]) -> String {
    let is_volatile = names.iter().any(|name| name.ends_with("_volatile"));
    let mut words = vec![match instruction {
        Instruction::Call(_) | Instruction::Jump(_) => "bulk",
        _ if is_volatile => "volatile",
        _ => "plain",
    }];
    let outermost_first = names.iter().rev().map(String::as_str);
    words.extend(
        outermost_first.filter(|name| name.trim_start_matches(['<', '&']).starts_with("bluebell")),
    );
    words.join(" ")
}
