//! Loads and stores. One that is not a whole vector is made of pieces, since masked moves are slow on
//! some processors and stall the loads that follow them.

use iced_x86::Register::EAX;
use iced_x86::{Code as X, Register};
use smallvec::SmallVec;

use super::Emitter;
use super::assembler::{emit, xmm, ymm};
use crate::plan::loops::{Access, Ty, Val};

/// The first lane and the bytes, within the register, of each piece.
fn pieces(access: &Access, ty: Ty) -> SmallVec<[(usize, usize); 8]> {
    let (mut pieces, mut lane) = (SmallVec::new(), 0);
    while lane < access.distinct_lanes() {
        let is_run = access.is_contiguous() && !access.is_extended();
        let lanes = if is_run { 1 << (access.lanes - lane).ilog2() } else { 1 };
        pieces.push((lane, lanes * ty.bytes()));
        lane += lanes;
    }
    pieces
}

/// Whether it is a run of bytes or halves that one instruction can widen.
fn is_extended_run(access: &Access) -> bool {
    access.is_extended() && access.is_contiguous() && matches!(access.lanes, 4 | 8)
}

/// The load of one byte or half into a general register.
pub(super) fn extending_load(access: &Access) -> X {
    if access.dtype.size() == 1 { X::Movzx_r32_rm8 } else { X::Movzx_r32_rm16 }
}

impl Emitter<'_> {
    pub(super) fn load(&mut self, x: Val, access: &Access) -> u8 {
        if self.a.is_wide() {
            return self.masked_load(x, access);
        }
        let (ty, result) = (self.code[x].ty, self.destination(x, &[]));
        if is_extended_run(access) {
            let (code, register) = match (access.dtype.size(), access.lanes) {
                (1, 4) => (X::VEX_Vpmovzxbd_xmm_xmmm32, xmm(result)),
                (1, _) => (X::VEX_Vpmovzxbd_ymm_xmmm64, ymm(result)),
                (_, 4) => (X::VEX_Vpmovzxwd_xmm_xmmm64, xmm(result)),
                (_, _) => (X::VEX_Vpmovzxwd_ymm_xmmm128, ymm(result)),
            };
            emit!(self.a, code, register, self.address(access, 0));
            return result;
        }
        let pieces = pieces(access, ty);
        let other = if pieces.len() > 1 { self.temporary() } else { result };
        for (lane, bytes) in pieces {
            let (place, register) = (self.address(access, lane), if lane == 0 { result } else { other });
            match bytes {
                _ if access.is_extended() => {
                    emit!(self.a, extending_load(access), EAX, place);
                    emit!(self.a, X::VEX_Vmovd_xmm_rm32, xmm(register), EAX);
                    emit!(self.a, X::VEX_Vbroadcastss_ymm_xmm, ymm(register), xmm(register));
                }
                4 => emit!(self.a, X::VEX_Vbroadcastss_ymm_m32, ymm(register), place),
                8 => emit!(self.a, X::VEX_Vbroadcastsd_ymm_m64, ymm(register), place),
                16 => emit!(self.a, X::VEX_Vbroadcastf128_ymm_m128, ymm(register), place),
                _ => emit!(self.a, X::VEX_Vmovups_ymm_ymmm256, ymm(register), place),
            }
            if lane > 0 {
                let words = ((1u32 << (bytes / 4)) - 1) << (lane * ty.bytes() / 4);
                emit!(
                    self.a,
                    X::VEX_Vblendps_ymm_ymm_ymmm256_imm8,
                    ymm(result),
                    ymm(result),
                    ymm(other),
                    words
                );
            }
        }
        result
    }

    pub(super) fn store(&mut self, access: &Access, x: Val) {
        let (ty, whole) = (self.code[x].ty, self.register(x));
        if access.fills(self.a.vector) {
            return emit!(self.a, X::VEX_Vmovups_ymmm256_ymm, self.address(access, 0), ymm(whole));
        }
        if self.a.is_wide() {
            return self.masked_store(access, x);
        }
        let is_run = is_extended_run(access);
        let needs_high = is_run || access.distinct_lanes() * ty.bytes() > self.a.vector / 2;
        let high = if needs_high { xmm(self.temporary()) } else { xmm(whole) };
        if needs_high {
            emit!(self.a, X::VEX_Vextractf128_xmmm128_ymm_imm8, high, ymm(whole), 1);
        }
        if is_run {
            emit!(self.a, X::VEX_Vpackusdw_xmm_xmm_xmmm128, high, xmm(whole), high);
            if access.dtype.size() == 1 {
                emit!(self.a, X::VEX_Vpackuswb_xmm_xmm_xmmm128, high, high, high);
            }
            let code = match access.lanes * access.dtype.size() {
                4 => X::VEX_Vmovd_rm32_xmm,
                8 => X::VEX_Vmovq_xmmm64_xmm,
                _ => X::VEX_Vmovups_xmmm128_xmm,
            };
            return emit!(self.a, code, self.address(access, 0), high);
        }
        for (lane, bytes) in pieces(access, ty) {
            let byte = lane * ty.bytes();
            self.store_piece(
                access,
                lane,
                bytes,
                if byte < 16 { xmm(whole) } else { high },
                byte as u32 % 16,
            );
        }
    }

    /// Stores `bytes` from a lane, which lie at `byte` in the 128-bit register `half`.
    pub(super) fn store_piece(
        &mut self,
        access: &Access,
        lane: usize,
        bytes: usize,
        half: Register,
        byte: u32,
    ) {
        let place = self.address(access, lane);
        match (bytes, byte) {
            _ if access.dtype.size() == 1 => emit!(self.a, X::VEX_Vpextrb_r32m8_xmm_imm8, place, half, byte),
            _ if access.dtype.size() == 2 => {
                emit!(self.a, X::VEX_Vpextrw_r32m16_xmm_imm8, place, half, byte / 2)
            }
            (4, 0) => emit!(self.a, X::VEX_Vmovss_m32_xmm, place, half),
            (4, _) => emit!(self.a, X::VEX_Vextractps_rm32_xmm_imm8, place, half, byte / 4),
            (8, 0) => emit!(self.a, X::VEX_Vmovlps_m64_xmm, place, half),
            (8, _) => emit!(self.a, X::VEX_Vmovhps_m64_xmm, place, half),
            _ => emit!(self.a, X::VEX_Vmovups_xmmm128_xmm, place, half),
        }
    }
}
