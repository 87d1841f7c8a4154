//! Flow tables: groups that say which headers count, and entries that say where a match goes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::key::Key;
use super::layout::*;
use super::{Ethernet, LOG_MAX_OBJECTS};
use crate::mlx5::Mlx5;
use crate::mlx5::command::{Outcome, unknown_mode};
use crate::mlx5::layout::{header, object};
use crate::mlx5::table::Table;
use crate::violation::{Violation, require, violation};

pub(super) const LOG_MAX_SIZE: u32 = 22;
pub(super) const LOG_MAX_DESTINATIONS: u32 = 5;
/// Where a group's mask and an entry's value start in their commands.
pub(super) const CRITERIA: usize = 0x40;
pub(super) const VALUE: usize = 0x80;

const DESTINATIONS: usize = 0x340;
const ALLOW: u32 = 1;
const DROP: u32 = 2;
const FORWARD: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Destination {
    Table(u32),
    Tir(u32),
}

struct Group {
    indices: RangeInclusive<u32>,
    mask: Key,
}

struct Entry {
    group: u32,
    mask: Key,
    value: Key,
    tag: u32,
    destinations: Vec<Destination>,
}

impl Entry {
    fn matches(&self, key: &Key) -> bool {
        let masked = key.iter().zip(&self.mask).map(|(byte, mask)| byte & mask);
        masked.eq(self.value)
    }
}

pub(super) struct FlowTable {
    level: u32,
    size: u32,
    miss: Option<u32>,
    groups: Table<Group>,
    entries: BTreeMap<u32, Entry>,
}

impl FlowTable {
    pub(super) fn leads_to(&self, to: Destination) -> bool {
        self.miss.map(Destination::Table) == Some(to)
            || (self.entries.values()).any(|entry| entry.destinations.contains(&to))
    }
}

impl Ethernet {
    /// The TIRs that a frame reaches, each with its flow tag.
    pub(super) fn steer(&self, key: &Key) -> Vec<(u32, u32)> {
        let mut reached = Vec::new();
        let mut ahead = Vec::from_iter(self.root.map(|root| (Destination::Table(root), 0)));
        while let Some((destination, tag)) = ahead.pop() {
            let table = match destination {
                Destination::Tir(tir) => {
                    reached.push((tir, tag));
                    continue;
                }
                Destination::Table(table) => self.tables.get(table),
            };
            let Ok(table) = table else { continue };
            match table.entries.values().find(|entry| entry.matches(key)) {
                Some(entry) => {
                    let tag = if entry.tag == 0 { tag } else { entry.tag };
                    ahead.extend(entry.destinations.iter().map(|&next| (next, tag)));
                }
                None => ahead.extend(table.miss.map(|next| (Destination::Table(next), tag))),
            }
        }
        reached
    }

    /// Levels only rise, so a frame cannot go round in a circle.
    fn next_table(&self, level: u32, id: u32) -> Result<u32, Violation> {
        let next = self.tables.get(id)?.level;
        require!(
            next > level,
            BadField,
            "level {level} cannot lead to level {next}"
        );
        Ok(id)
    }

    fn miss(&self, level: u32, input: &[u8]) -> Result<Option<u32>, Violation> {
        let forward = flow_table_context::TABLE_MISS_ACTION.at_most(input, 1)? == 1;
        let next =
            forward.then(|| self.next_table(level, flow_table_context::TABLE_MISS_ID.get(input)));
        next.transpose()
    }

    fn destinations(&self, level: u32, input: &[u8]) -> Result<Vec<Destination>, Violation> {
        let count = set_fte::DESTINATION_LIST_SIZE.at_most(input, 1 << LOG_MAX_DESTINATIONS)?;
        match (set_fte::ACTION.get(input), count) {
            (ALLOW | DROP, 0) => return Ok(Vec::new()),
            (FORWARD, 1..) => {}
            (action, _) => {
                return Err(violation!(
                    Unimplemented,
                    "action {action:#x} with {count} destinations"
                ));
            }
        }
        let list = input
            .get(DESTINATIONS..)
            .and_then(|list| list.as_chunks::<8>().0.get(..count as usize));
        let list = list.ok_or_else(|| violation!(BadCommand, "the destinations are cut short"))?;
        let read = |bytes: &[u8; 8]| {
            let id = destination::DESTINATION_ID.get(bytes);
            match destination::DESTINATION_TYPE.get(bytes) {
                1 => self.next_table(level, id).map(Destination::Table),
                2 => self.tirs.get(id).map(|_| Destination::Tir(id)),
                other => Err(violation!(Unimplemented, "destination_type {other}")),
            }
        };
        list.iter().map(read).collect()
    }

    fn table_mut(&mut self, input: &[u8]) -> Result<&mut FlowTable, Violation> {
        self.tables.get_mut(flow_table::TABLE_ID.get(input))
    }
}

pub(super) fn create_table(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let level = flow_table_context::LEVEL.get(input);
    let table = FlowTable {
        level,
        size: 1 << flow_table_context::LOG_SIZE.at_most(input, LOG_MAX_SIZE)?,
        miss: card.ethernet.miss(level, input)?,
        groups: Table::new("flow group", 0x61),
        entries: BTreeMap::new(),
    };
    object::NUMBER.set(
        output,
        card.ethernet
            .tables
            .insert(1 << LOG_MAX_OBJECTS, |_| table)?,
    );
    Ok(())
}

pub(super) fn modify_table(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let level = card.ethernet.table_mut(input)?.level;
    if modify_flow_table::MISS_TABLE_ID.flag(input) {
        card.ethernet.table_mut(input)?.miss = card.ethernet.miss(level, input)?;
    }
    Ok(())
}

pub(super) fn destroy_table(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let (ethernet, id) = (&mut card.ethernet, flow_table::TABLE_ID.get(input));
    let user = (ethernet.tables.get(id)?.groups.user(|_| true))
        .or_else(|| (ethernet.tables).user(|table| table.leads_to(Destination::Table(id))));
    ethernet.tables.remove(id, user)?;
    ethernet.root.take_if(|root| *root == id);
    Ok(())
}

pub(super) fn set_root(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let id = flow_table::TABLE_ID.get(input);
    card.ethernet.root = match header::OP_MOD.get(input) {
        0 => Some(card.ethernet.tables.get(id).map(|_| id)?),
        1 => None,
        _ => return Err(unknown_mode(input)),
    };
    Ok(())
}

pub(super) fn create_group(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let table = card.ethernet.table_mut(input)?;
    let end = flow_group::END_FLOW_INDEX.at_most(input, table.size - 1)?;
    let start = flow_group::START_FLOW_INDEX.at_most(input, end)?;
    let overlaps = |other: &Group| start <= *other.indices.end() && *other.indices.start() <= end;
    if let Some(other) = table.groups.user(overlaps) {
        return Err(violation!(BadField, "entries {start} to {end} overlap {other}").into());
    }
    let mask: Key = std::array::from_fn(|at| input[CRITERIA + at]);
    let enabled = flow_group::OUTER_HEADERS.flag(input) || mask == [0; _];
    require!(
        enabled,
        BadField,
        "match_criteria_enable leaves out the outer headers"
    );
    let indices = start..=end;
    object::NUMBER.set(
        output,
        table
            .groups
            .insert(table.size, |_| Group { indices, mask })?,
    );
    Ok(())
}

pub(super) fn destroy_group(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let (table, id) = (
        card.ethernet.table_mut(input)?,
        destroy_flow_group::GROUP_ID.get(input),
    );
    let member = table.entries.iter().find(|(_, entry)| entry.group == id);
    Ok((table.groups).remove(id, member.map(|(index, _)| format!("entry {index}")))?)
}

/// `op_mod` 1 replaces an entry.
pub(super) fn set_entry(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let replace = header::OP_MOD.at_most(input, 1)? == 1;
    let level = card.ethernet.table_mut(input)?.level;
    let destinations = card.ethernet.destinations(level, input)?;
    let (table, id) = (
        card.ethernet.table_mut(input)?,
        set_fte::GROUP_ID.get(input),
    );
    let group = table.groups.get(id)?;
    let index = fte::FLOW_INDEX.checked(input, "in its group", |at| group.indices.contains(&at))?;
    let exists = table.entries.contains_key(&index);
    require!(
        exists || !replace,
        NoSuchObject,
        "there is no entry {index}"
    );
    require!(replace || !exists, ObjectInUse, "entry {index} is taken");
    let entry = Entry {
        group: id,
        mask: group.mask,
        value: std::array::from_fn(|at| input[VALUE + at]),
        tag: set_fte::FLOW_TAG.get(input),
        destinations,
    };
    require!(
        entry.matches(&entry.value),
        BadField,
        "the value has bits outside its group's mask"
    );
    table.entries.insert(index, entry);
    Ok(())
}

pub(super) fn delete_entry(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let index = fte::FLOW_INDEX.get(input);
    let removed = card.ethernet.table_mut(input)?.entries.remove(&index);
    require!(removed.is_some(), NoSuchObject, "there is no entry {index}");
    Ok(())
}
