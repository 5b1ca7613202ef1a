//! Notices when a user's derivative rule reads data that an outer derivative depends on.
//!
//! What was read is a constant to that derivative, which would then be wrong. So it refuses the rule's results.

use std::cell::RefCell;

use wengert_ir::error::report;
use wengert_ir::{ErrorKind, Result, Site};

use super::delta::Delta;
use super::level::Level;
use super::link;
use crate::{Tensor, context};

/// What one running rule has read.
struct Reads {
    /// The levels outside the rule have lesser ids.
    first_own: u64,
    levels: Vec<(Level, Site)>,
}

thread_local! {
    static RULES: RefCell<Vec<Reads>> = const { RefCell::new(Vec::new()) };
}

/// Notes that the data of `tensor` have left it.
#[cold]
pub(crate) fn note(tensor: &Tensor, site: Site) {
    link::chain(tensor)
        .map(|link| link.level)
        .filter(Level::is_recording)
        .for_each(|level| level.count_read());
    let _ = RULES.try_with(|rules| {
        for rule in rules.borrow_mut().iter_mut() {
            for level in link::chain(tensor).map(|link| link.level).filter(Level::is_recording) {
                if level.id < rule.first_own && !rule.levels.iter().any(|(known, _)| known.id == level.id) {
                    rule.levels.push((level, site));
                }
            }
        }
    });
}

/// Runs a user's `rule`. Each level whose tensors it reads gives an error for any derivative of its results.
///
/// A read on another thread is noticed too, if it is of a level that one of the tensors `given` to the rule has.
pub fn noticing_reads<'a>(
    given: impl Iterator<Item = &'a Tensor>,
    rule: impl FnOnce() -> Result<Vec<Option<Delta>>>,
) -> Result<Vec<Option<Delta>>> {
    let counts: Vec<_> = given.flat_map(link::chain).map(|link| (link.level, link.level.reads())).collect();
    let own = Reads { first_own: context::fresh_id(), levels: Vec::new() };
    let _ = RULES.try_with(|rules| rules.borrow_mut().push(own));
    let mut finished = None;
    let mut deltas = {
        let _pop =
            context::Finally(|| finished = RULES.try_with(|rules| rules.borrow_mut().pop()).ok().flatten());
        rule()?
    };
    let mut levels = finished.map_or(Vec::new(), |reads| reads.levels);
    for (level, count) in counts {
        if level.reads() != count
            && level.is_recording()
            && !levels.iter().any(|(known, _)| known.id == level.id)
        {
            levels.push((level, context::site()));
        }
    }
    levels.retain(|(level, _)| level.id > context::floor());
    levels.sort_by_key(|(level, _)| level.id);
    for (level, site) in levels {
        let error = report(
            ErrorKind::Derivative,
            "a custom rule reads its tensors, so it has no derivative of its own",
        )
        .at(site)
        .help("write the rule with tensor ops, or give the part that reads a custom rule too");
        let error: wengert_ir::Error = error.into();
        for delta in deltas.iter_mut().flatten().filter(|delta| delta.tensor.is_inexact()) {
            link::refuse(&mut delta.tensor, &level, error.clone());
        }
    }
    Ok(deltas)
}
