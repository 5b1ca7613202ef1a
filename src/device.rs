//! Devices that you write yourself, and one that logs.
//!
//! An op or a call runs on the one device that holds any of its operands, and its results stay there.

mod backend;
mod custom;
mod logging;
mod name;
mod work;

pub use self::backend::{Backend, Placement};
pub use self::custom::Custom;
pub use self::logging::{Event, Logging};
pub use self::work::Work;
