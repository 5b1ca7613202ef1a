//! The names of users' devices.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use wengert_ir::error::report;
use wengert_ir::{ErrorKind, Result, names};

/// The kinds of device that wengert names itself.
const RESERVED: [&str; 4] = ["cpu", "gpu", "parallel", "mpi"];

/// A name that no other device has while this lives.
pub(super) struct Name(pub String);

fn taken_names() -> MutexGuard<'static, BTreeSet<String>> {
    static TAKEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Name {
    pub fn new(name: &str) -> Result<Self> {
        let is_number = |text: &str| text.parse::<u32>().is_ok_and(|number| number.to_string() == text);
        let fault = match name
            .split_once(':')
            .filter(|(kind, number)| names::is_identifier(kind) && is_number(number))
        {
            None => "is not a kind, `:` and a number, such as \"log:0\"",
            Some((kind, _)) if RESERVED.contains(&&*kind.to_ascii_lowercase()) => {
                "belongs to a device of wengert's"
            }
            Some(_) if !taken_names().insert(name.to_owned()) => "is taken",
            Some(_) => return Ok(Self(name.to_owned())),
        };
        Err(report(ErrorKind::Device, format!("the name {name:?} {fault}")).into())
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        taken_names().remove(&self.0);
    }
}
