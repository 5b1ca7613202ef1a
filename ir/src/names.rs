//! Names of functions, parameters and sizes.
//!
//! Invariant: every name made here is an ASCII identifier, and so is inert in any text it is put in.

use hashbrown::HashMap;

const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// The base-62 digits that hold 64 bits.
const SUFFIX_LEN: usize = 11;

/// Whether `name` is made of ASCII letters, digits and `_`, and does not start with a digit.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.bytes().all(is_word_byte)
}

pub(crate) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// An identifier that recalls `text`: `My/Input-1` gives `my_input_1`.
pub fn derive(text: &str) -> String {
    let from_letter = text.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    let tame = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    if from_letter.is_empty() { "unknown".to_owned() } else { from_letter.chars().map(tame).collect() }
}

/// The names in order, with `_0`, `_1`, … after any that is taken.
pub fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut next_suffix = HashMap::<String, usize>::new();
    let claim = |wanted: String| {
        let mut name = wanted.clone();
        while next_suffix.contains_key(&name) {
            let suffix = next_suffix.entry_ref(&wanted).or_default();
            name = format!("{wanted}_{suffix}");
            *suffix += 1;
        }
        next_suffix.insert(name.clone(), 0);
        name
    };
    names.map(claim).collect()
}

/// The names that so many results have until they are given others.
pub fn of_results(count: usize) -> Vec<String> {
    if count == 1 { vec!["y".to_owned()] } else { (0..count).map(|k| format!("y{k}")).collect() }
}

pub(crate) fn hashed(base: &str, digest: &[u8; 32]) -> String {
    let bits = digest[..8].iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let digit = |place| char::from(DIGITS[(bits / 62u64.pow(place) % 62) as usize]);
    format!("{base}_{}", (0..SUFFIX_LEN as u32).rev().map(digit).collect::<String>())
}

/// `name` without its hash, if it has one.
pub(crate) fn base(name: &str) -> &str {
    match name.rsplit_once('_') {
        // 64 bits leave the first digit below `M`, so `log_probability` is not taken for `log` and a hash.
        Some((base, hash)) if hash.len() == SUFFIX_LEN && hash < "M" && !base.is_empty() => base,
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_names_are_lowercase_identifiers() {
        assert_eq!(["My/Input-1", "9Lives", "123"].map(derive), ["my_input_1", "lives", "unknown"]);
    }

    #[test]
    fn clashes_take_suffixes() {
        let names = ["add", "add", "add_1", "add"].map(String::from);
        assert_eq!(distinct(names.into_iter()), ["add", "add_0", "add_1", "add_2"]);
    }
}
