//! The back end for NVIDIA's GPUs: `kernels` → `ptx` → `driver`.

#[expect(unsafe_code, reason = "it calls the driver")]
pub(crate) mod driver;
pub(crate) mod kernels;
pub(crate) mod ptx;
