//! Devices that you write yourself, and one that logs.
//!
//! An op or a call runs on the one device that holds any of its operands, and its results stay there.

mod custom;
mod logging;

pub use self::custom::{Backend, Custom, Placement, Work};
pub use self::logging::{Event, Logging};
