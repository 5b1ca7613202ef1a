//! Loads and stores of 512-bit vectors, in which a mask register picks the lanes.

use iced_x86::Code as X;
use iced_x86::Register::{EAX, K1};

use super::Emitter;
use super::assembler::{emit, xmm, ymm, zmm};
use super::transfer::extending_load;
use crate::plan::loops::{Access, Val};

impl Emitter<'_> {
    /// Sets `k1`, which the next instruction must name with `Assembler::mask_last`.
    fn choose(&mut self, lanes: std::ops::Range<usize>) {
        emit!(self.a, X::VEX_Kmovw_kr_km16, K1, self.word((1 << lanes.end) - (1 << lanes.start)));
    }

    pub(super) fn masked_load(&mut self, x: Val, access: &Access) -> u8 {
        let words = self.code[x].ty.bytes() / 4;
        let result = self.destination(x, &[]);
        if access.is_contiguous() {
            let code = match access.dtype.size() {
                1 => X::EVEX_Vpmovzxbd_zmm_k1z_xmmm128,
                2 => X::EVEX_Vpmovzxwd_zmm_k1z_ymmm256,
                _ => X::EVEX_Vmovups_zmm_k1z_zmmm512,
            };
            let is_part = access.lanes * words * 4 < self.a.vector;
            is_part.then(|| self.choose(0..access.lanes * words));
            emit!(self.a, code, zmm(result), self.address(access, 0));
            is_part.then(|| self.a.mask_last(true));
            return result;
        }
        for lane in 0..access.distinct_lanes() {
            (lane > 0).then(|| self.choose(lane * words..(lane + 1) * words));
            let place = self.address(access, lane);
            if access.is_extended() {
                emit!(self.a, extending_load(access), EAX, place);
                emit!(self.a, X::EVEX_Vpbroadcastd_zmm_k1z_r32, zmm(result), EAX);
            } else if words == 1 {
                emit!(self.a, X::EVEX_Vbroadcastss_zmm_k1z_xmmm32, zmm(result), place);
            } else {
                emit!(self.a, X::EVEX_Vbroadcastf32x2_zmm_k1z_xmmm64, zmm(result), place);
            }
            (lane > 0).then(|| self.a.mask_last(false));
        }
        result
    }

    pub(super) fn masked_store(&mut self, access: &Access, x: Val) {
        let (bytes, whole) = (self.code[x].ty.bytes(), self.register(x));
        if access.is_contiguous() {
            let code = match access.dtype.size() {
                1 => X::EVEX_Vpmovdb_xmmm128_k1z_zmm,
                2 => X::EVEX_Vpmovdw_ymmm256_k1z_zmm,
                _ => X::EVEX_Vmovups_zmmm512_k1z_zmm,
            };
            self.choose(0..access.lanes * bytes / 4);
            emit!(self.a, code, self.address(access, 0), zmm(whole));
            return self.a.mask_last(false);
        }
        let mut quarter = whole;
        for lane in 0..access.distinct_lanes() {
            let (number, byte) = ((lane * bytes / 16) as u32, lane * bytes % 16);
            if number > 0 && byte == 0 {
                quarter = if number == 1 { self.temporary() } else { quarter };
                emit!(self.a, X::EVEX_Vextractf32x4_xmmm128_k1z_zmm_imm8, xmm(quarter), zmm(whole), number);
            }
            self.store_piece(access, lane, bytes, xmm(quarter), byte as u32);
        }
    }

    /// Each lane of `result` gets the one that is this many bytes away in `operand`: 16 or 32.
    pub(super) fn swap_quarters(&mut self, result: u8, operand: u8, distance: usize) {
        let order = if distance == 16 { 0b10_11_00_01 } else { 0b01_00_11_10 };
        emit!(
            self.a,
            X::EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8,
            zmm(result),
            zmm(operand),
            zmm(operand),
            order
        );
    }

    pub(super) fn keep_low_halves(&mut self, result: u8, operand: u8) {
        emit!(self.a, X::EVEX_Vpmovqd_ymmm256_k1z_zmm, ymm(result), zmm(operand));
    }
}
