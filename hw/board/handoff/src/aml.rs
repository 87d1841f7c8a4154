//! Finds the declarations in AML, the code of ACPI's DSDT and SSDTs. Nothing is run, so a value
//! is known only where it is written as a constant.

use core::iter;

pub(crate) type Name = [u8; 4];

#[derive(Clone, Copy)]
pub(crate) enum Term<'a> {
    Integer(u64),
    Text(&'a [u8]),
    Buffer(&'a [u8]),
    /// The terms of its elements.
    Package(&'a [u8]),
    /// The last part of a path.
    Reference(Name),
    /// Gives a name to the next term.
    Name(Name),
    Method(Name, &'a [u8]),
    Device(&'a [u8]),
    Scope(&'a [u8]),
    Return,
    Other,
}

/// The terms of one scope, up to the first that is damaged. Every branch of an `If` is among them.
pub(crate) fn terms(mut code: &[u8]) -> impl Iterator<Item = Term<'_>> {
    iter::from_fn(move || term(&mut code)).fuse()
}

/// The data or the method that a scope declares under `name`.
pub(crate) fn object<'a>(scope: &'a [u8], name: &Name) -> Option<Term<'a>> {
    let mut terms = terms(scope);
    loop {
        match terms.next()? {
            Term::Name(found) if found == *name => return terms.next(),
            method @ Term::Method(found, _) if found == *name => return Some(method),
            _ => {}
        }
    }
}

/// The value of `name`, if it is data, or a method that only returns some.
pub(crate) fn constant<'a>(scope: &'a [u8], name: &Name) -> Option<Term<'a>> {
    let Term::Method(_, body) = object(scope, name)? else {
        return object(scope, name);
    };
    let mut terms = terms(body);
    match [terms.next(), terms.next(), terms.next()] {
        [Some(Term::Return), value, None] => value,
        _ => None,
    }
}

pub(crate) fn integer(scope: &[u8], name: &Name) -> Option<u64> {
    match constant(scope, name)? {
        Term::Integer(value) => Some(value),
        _ => None,
    }
}

pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    (bytes.iter().rev()).fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// An operator's operands are terms too, so only those with bytes of another kind need be known.
fn term<'a>(code: &mut &'a [u8]) -> Option<Term<'a>> {
    if let b'A'..=b'Z' | b'_' | b'\\' | b'^' | b'.' | b'/' = code.first()? {
        return path(code).map(Term::Reference);
    }
    let number = |code: &mut &[u8], len: usize| code.split_off(..len).map(little_endian);
    Some(match *code.split_off_first()? {
        value @ (0x00 | 0x01) => Term::Integer(value.into()),
        0x08 => Term::Name(path(code)?),
        0x0a => Term::Integer(number(code, 1)?),
        0x0b => Term::Integer(number(code, 2)?),
        0x0c => Term::Integer(number(code, 4)?),
        0x0e => Term::Integer(number(code, 8)?),
        0x0d => {
            let len = code.iter().position(|&byte| byte == 0)?;
            Term::Text(&code.split_off(..=len)?[..len])
        }
        0x10 => Term::Scope(named(code)?.1),
        0x11 => {
            // Its size comes first.
            let body = package(code)?;
            match body {
                [0x0a, _, bytes @ ..] | [0x0b, _, _, bytes @ ..] => Term::Buffer(bytes),
                _ => Term::Other,
            }
        }
        0x12 => Term::Package(package(code)?.get(1..)?),
        0x13 => package(code).map(|_| Term::Other)?,
        0x14 => {
            let (name, body) = named(code)?;
            Term::Method(name, body.get(1..)?)
        }
        // External
        0x15 => path_and_bytes(code, 2)?,
        // If, Else and While
        0xa0..=0xa2 => length(code).map(|_| Term::Other)?,
        0xa4 => Term::Return,
        0x5b => match *code.split_off_first()? {
            // Mutex and OperationRegion
            0x01 | 0x80 => path_and_bytes(code, 1)?,
            // Acquire
            0x23 => path_and_bytes(code, 2)?,
            0x82 => Term::Device(named(code)?.1),
            // Fields, processors, power resources and thermal zones
            0x81 | 0x83..=0x87 => package(code).map(|_| Term::Other)?,
            _ => Term::Other,
        },
        _ => Term::Other,
    })
}

/// Takes a package's length, and returns how much of the package is left.
fn length(code: &mut &[u8]) -> Option<usize> {
    let lead = usize::from(*code.split_off_first()?);
    let more = code.split_off(..lead >> 6)?;
    let whole = match more {
        [] => lead,
        _ => (little_endian(more) as usize) << 4 | lead & 0xf,
    };
    whole.checked_sub(1 + more.len())
}

fn package<'a>(code: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = length(code)?;
    code.split_off(..len)
}

fn named<'a>(code: &mut &'a [u8]) -> Option<(Name, &'a [u8])> {
    let mut body = package(code)?;
    Some((path(&mut body)?, body))
}

/// Takes a path, and returns its last part. The root's is all zeros.
fn path(code: &mut &[u8]) -> Option<Name> {
    while let [b'\\' | b'^', rest @ ..] = *code {
        *code = rest;
    }
    let (prefix, parts) = match **code {
        [0, ..] => (1, 0),
        [b'.', ..] => (1, 2),
        [b'/', parts, ..] => (2, parts.into()),
        _ => (0, 1),
    };
    let path = code.split_off(..prefix + parts * size_of::<Name>())?;
    Some(path.last_chunk().copied().unwrap_or_default())
}

fn path_and_bytes(code: &mut &[u8], bytes: usize) -> Option<Term<'static>> {
    path(code)?;
    code.split_off(..bytes).map(|_| Term::Other)
}
