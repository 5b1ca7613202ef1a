//! Seeded choices.

use wengert_ir::{Scalar, Type};
use wengert_kernels::Array;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.bits() % end.max(1) as u64) as usize
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn array(&mut self, ty: &Type, mut element: impl FnMut(&mut Self) -> Scalar) -> Array {
        let bytes =
            |_| element(self).cast(ty.dtype).to_bits().to_le_bytes().into_iter().take(ty.dtype.size());
        let bytes: Vec<u8> = (0..ty.count().get().unwrap()).flat_map(bytes).collect();
        Array::from_bytes(ty.clone(), &bytes).unwrap()
    }
}
