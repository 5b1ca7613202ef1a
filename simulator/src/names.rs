//! Finds the register that an operand names.

use std::collections::HashMap;

use crate::code::Type::{F32, F64, Pred};
use crate::code::{Function, Module, Type};
use crate::{Result, refuse};

/// The names within one function.
pub struct Names<'a> {
    pub module: &'a Module,
    pub function: Function,
    /// For each name or family of names: its first register, how many it has, and their type.
    pub families: HashMap<&'a str, (usize, usize, Type)>,
    pub params: HashMap<&'a str, usize>,
    pub arrays: HashMap<&'a str, u64>,
}

pub fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.trim().parse().or_else(|_| refuse(format!("`{text}` is no number")))
}

pub fn immediate(text: &str, ty: Type) -> Result<u64> {
    let hexadecimal = |prefix, digits: Option<usize>| {
        let text =
            text.strip_prefix(prefix).filter(|rest| digits.is_none_or(|digits| rest.len() == digits))?;
        u64::from_str_radix(text, 16).ok()
    };
    let value = match ty {
        Pred => None,
        F32 => hexadecimal("0f", Some(8)),
        F64 => hexadecimal("0d", Some(16)),
        _ => hexadecimal("0x", None).or(text.parse().ok().map(i64::cast_unsigned)),
    };
    let Some(value) = value else { return refuse(format!("`{text}` is no {ty:?}")) };
    Ok(if ty.bytes() == 8 { value } else { value & 0xffff_ffff })
}

impl Names<'_> {
    /// The register of this name, which must be able to hold a `ty`.
    pub fn register(&self, name: &str, ty: Type) -> Result<usize> {
        let family = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let position = if family == name { 0 } else { number(&name[family.len()..])? };
        match self.families.get(family) {
            Some(&(first, count, own)) if position < count && own.holds(ty) => Ok(first + position),
            _ => refuse(format!("`{name}` is no register for a {ty:?}")),
        }
    }

    /// A register, an immediate or the address of an array.
    pub fn source(&mut self, text: &str, ty: Type) -> Result<usize> {
        if text.starts_with('%') {
            return self.register(text, ty);
        }
        let array = self.arrays.get(text).or(self.module.arrays.get(text)).filter(|_| ty == Type::U64);
        self.function
            .registers
            .push(Some(array.map_or_else(|| immediate(text, ty), |&address| Ok(address))?));
        Ok(self.function.registers.len() - 1)
    }
}
