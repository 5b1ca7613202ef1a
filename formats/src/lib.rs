//! Tensors as other programs hold them: `.npy` and `.safetensors` files, TensorFlow's checkpoints, and DLPack.
//!
//! Invariant: a length that a file gives is checked against the file's own before memory is taken for it.
#![deny(unsafe_code)]

mod checked;
pub mod dlpack;
pub mod file;
mod info;
pub mod npy;
pub mod safetensors;
mod stored;
pub mod tensorflow;

pub use info::TensorInfo;
pub use stored::{data, elements};
