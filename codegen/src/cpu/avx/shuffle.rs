//! Shuffles of two vectors.

use iced_x86::Code as X;

use super::Emitter;
use super::assembler::{emit, ymm, zmm};
use crate::plan::loops::{Shuffle, Val};

impl Emitter<'_> {
    pub(super) fn shuffle(&mut self, x: Val, shuffle: Shuffle, a: Val, b: Val) -> u8 {
        self.prepare(b);
        let (ty, first, second) = (self.code[x].ty, self.register(a), self.register(b));
        let sized = |narrow: X, wide: X| if ty.is_wide() { wide } else { narrow };
        if self.a.is_wide() {
            let (result, lanes) = (self.destination(x, &[]), self.a.vector / ty.bytes());
            let sources = self.a.constant(ty.bytes(), |lane| shuffle.source(lane, lanes) as u64);
            emit!(self.a, X::VEX_Vmovups_ymm_ymmm256, ymm(result), sources);
            let code =
                sized(X::EVEX_Vpermi2ps_zmm_k1z_zmm_zmmm512b32, X::EVEX_Vpermi2pd_zmm_k1z_zmm_zmmm512b64);
            emit!(self.a, code, zmm(result), zmm(first), zmm(second));
            return result;
        }
        // These work within each half of a register, so a second step puts the halves' parts in order.
        let [first, second] = [first, second].map(ymm);
        if shuffle == Shuffle::Evens {
            let result = self.destination(x, &[a, b]);
            let code = sized(X::VEX_Vshufps_ymm_ymm_ymmm256_imm8, X::VEX_Vshufpd_ymm_ymm_ymmm256_imm8);
            emit!(
                self.a,
                code,
                ymm(result),
                first,
                second,
                if ty.is_wide() { 0b1010 } else { 0b11_01_10_00 }
            );
            emit!(self.a, X::VEX_Vpermq_ymm_ymmm256_imm8, ymm(result), ymm(result), 0b11_01_10_00);
            return result;
        }
        let (low, result) = (ymm(self.temporary()), self.destination(x, &[a, b]));
        emit!(
            self.a,
            sized(X::VEX_Vunpcklps_ymm_ymm_ymmm256, X::VEX_Vunpcklpd_ymm_ymm_ymmm256),
            low,
            first,
            second
        );
        emit!(
            self.a,
            sized(X::VEX_Vunpckhps_ymm_ymm_ymmm256, X::VEX_Vunpckhpd_ymm_ymm_ymmm256),
            ymm(result),
            first,
            second
        );
        let halves = if shuffle == Shuffle::ZipLow { 0x20 } else { 0x31 };
        emit!(self.a, X::VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, ymm(result), low, ymm(result), halves);
        result
    }
}
