//! The machinery of differentiation. No calculus lives here: derivatives belong in `rules`.

pub(crate) mod custom;
pub(crate) mod delta;
pub(crate) mod level;
pub(crate) mod link;
pub(crate) mod lists;
pub(crate) mod reads;
pub(crate) mod record;
pub(crate) mod sweep;
