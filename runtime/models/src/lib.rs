//! The runtime's own source files, compiled against loom's atomics and an allocator that checks each access.

pub mod blocks;
#[path = "../../src/counted.rs"]
pub mod counted;
#[path = "../../src/array/handles.rs"]
pub mod handles;
mod sync;
#[path = "../../src/pool/team.rs"]
pub mod team;
pub mod thread;
