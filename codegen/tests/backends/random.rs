//! Random arrays.

use wengert_ir::{Scalar, Type};
use wengert_runtime::Array;

pub use super::seeded::{Random, range_in};

impl Random {
    pub fn array(&mut self, ty: &Type, mut element: impl FnMut(&mut Self) -> Scalar) -> Array {
        let bytes =
            |_| element(self).cast(ty.dtype).to_bits().to_le_bytes().into_iter().take(ty.dtype.size());
        let bytes: Vec<u8> = (0..ty.count().get().unwrap()).flat_map(bytes).collect();
        Array::from_bytes(ty.clone(), &bytes).unwrap()
    }
}
