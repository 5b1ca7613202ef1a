//! Turns 256-bit instructions into their 512-bit forms, so that one selection serves both widths.
//!
//! Masks stay in vector registers. `k1` holds one only within the instructions that replace a single one.

use iced_x86::Register::{K1, XMM0, YMM0, ZMM0};
use iced_x86::{Code as X, Instruction, Register};
use smallvec::{SmallVec, smallvec};

/// Defines `counterpart`, from the forms that differ only in width.
macro_rules! counterparts {
    ($($narrow:ident $wide:ident,)*) => {
        fn counterpart(code: X) -> Option<X> {
            match code {
                $(X::$narrow => Some(X::$wide),)*
                _ => None,
            }
        }
    };
}

counterparts! {
    VEX_Vaddpd_ymm_ymm_ymmm256 EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vaddps_ymm_ymm_ymmm256 EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vandnps_ymm_ymm_ymmm256 EVEX_Vandnps_zmm_k1z_zmm_zmmm512b32,
    VEX_Vandps_ymm_ymm_ymmm256 EVEX_Vandps_zmm_k1z_zmm_zmmm512b32,
    VEX_Vbroadcastsd_ymm_m64 EVEX_Vbroadcastsd_zmm_k1z_xmmm64,
    VEX_Vbroadcastsd_ymm_xmm EVEX_Vbroadcastsd_zmm_k1z_xmmm64,
    VEX_Vbroadcastss_ymm_m32 EVEX_Vbroadcastss_zmm_k1z_xmmm32,
    VEX_Vbroadcastss_ymm_xmm EVEX_Vbroadcastss_zmm_k1z_xmmm32,
    VEX_Vcmppd_ymm_ymm_ymmm256_imm8 EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae,
    VEX_Vcmpps_ymm_ymm_ymmm256_imm8 EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae,
    VEX_Vcvtdq2pd_ymm_xmmm128 EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er,
    VEX_Vcvtdq2ps_ymm_ymmm256 EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er,
    VEX_Vcvtpd2ps_xmm_ymmm256 EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er,
    VEX_Vcvtps2pd_ymm_xmmm128 EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae,
    VEX_Vcvttps2dq_ymm_ymmm256 EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae,
    VEX_Vdivpd_ymm_ymm_ymmm256 EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vdivps_ymm_ymm_ymmm256 EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vextractps_rm32_xmm_imm8 EVEX_Vextractps_rm32_xmm_imm8,
    VEX_Vfmadd132pd_ymm_ymm_ymmm256 EVEX_Vfmadd132pd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vfmadd132ps_ymm_ymm_ymmm256 EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vfmadd213pd_ymm_ymm_ymmm256 EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vfmadd213ps_ymm_ymm_ymmm256 EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vfmadd231pd_ymm_ymm_ymmm256 EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vfmadd231ps_ymm_ymm_ymmm256 EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vfmsub132pd_ymm_ymm_ymmm256 EVEX_Vfmsub132pd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vfmsub132ps_ymm_ymm_ymmm256 EVEX_Vfmsub132ps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vfmsub213pd_ymm_ymm_ymmm256 EVEX_Vfmsub213pd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vfmsub213ps_ymm_ymm_ymmm256 EVEX_Vfmsub213ps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vfmsub231pd_ymm_ymm_ymmm256 EVEX_Vfmsub231pd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vfmsub231ps_ymm_ymm_ymmm256 EVEX_Vfmsub231ps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vfnmadd132pd_ymm_ymm_ymmm256 EVEX_Vfnmadd132pd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vfnmadd132ps_ymm_ymm_ymmm256 EVEX_Vfnmadd132ps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vfnmadd213pd_ymm_ymm_ymmm256 EVEX_Vfnmadd213pd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vfnmadd213ps_ymm_ymm_ymmm256 EVEX_Vfnmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vfnmadd231pd_ymm_ymm_ymmm256 EVEX_Vfnmadd231pd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vfnmadd231ps_ymm_ymm_ymmm256 EVEX_Vfnmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vfnmsub132pd_ymm_ymm_ymmm256 EVEX_Vfnmsub132pd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vfnmsub132ps_ymm_ymm_ymmm256 EVEX_Vfnmsub132ps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vfnmsub213pd_ymm_ymm_ymmm256 EVEX_Vfnmsub213pd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vfnmsub213ps_ymm_ymm_ymmm256 EVEX_Vfnmsub213ps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vfnmsub231pd_ymm_ymm_ymmm256 EVEX_Vfnmsub231pd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vfnmsub231ps_ymm_ymm_ymmm256 EVEX_Vfnmsub231ps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vmaxpd_ymm_ymm_ymmm256 EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae,
    VEX_Vmaxps_ymm_ymm_ymmm256 EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae,
    VEX_Vminpd_ymm_ymm_ymmm256 EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae,
    VEX_Vminps_ymm_ymm_ymmm256 EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae,
    VEX_Vmovaps_ymm_ymmm256 EVEX_Vmovaps_zmm_k1z_zmmm512,
    VEX_Vmovd_xmm_rm32 EVEX_Vmovd_xmm_rm32,
    VEX_Vmovhps_m64_xmm EVEX_Vmovhps_m64_xmm,
    VEX_Vmovlps_m64_xmm EVEX_Vmovlps_m64_xmm,
    VEX_Vmovq_rm64_xmm EVEX_Vmovq_rm64_xmm,
    VEX_Vmovq_xmm_rm64 EVEX_Vmovq_xmm_rm64,
    VEX_Vmovss_m32_xmm EVEX_Vmovss_m32_k1_xmm,
    VEX_Vmovups_ymm_ymmm256 EVEX_Vmovups_zmm_k1z_zmmm512,
    VEX_Vmovups_ymmm256_ymm EVEX_Vmovups_zmmm512_k1z_zmm,
    VEX_Vmulpd_ymm_ymm_ymmm256 EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vmulps_ymm_ymm_ymmm256 EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vorps_ymm_ymm_ymmm256 EVEX_Vorps_zmm_k1z_zmm_zmmm512b32,
    VEX_Vpaddd_ymm_ymm_ymmm256 EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32,
    VEX_Vpaddq_ymm_ymm_ymmm256 EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64,
    VEX_Vpbroadcastd_ymm_xmmm32 EVEX_Vpbroadcastd_zmm_k1z_xmmm32,
    VEX_Vpbroadcastq_ymm_xmmm64 EVEX_Vpbroadcastq_zmm_k1z_xmmm64,
    VEX_Vpcmpeqd_ymm_ymm_ymmm256 EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32,
    VEX_Vpcmpeqq_ymm_ymm_ymmm256 EVEX_Vpcmpeqq_kr_k1_zmm_zmmm512b64,
    VEX_Vpcmpgtd_ymm_ymm_ymmm256 EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32,
    VEX_Vpcmpgtq_ymm_ymm_ymmm256 EVEX_Vpcmpgtq_kr_k1_zmm_zmmm512b64,
    VEX_Vpextrb_r32m8_xmm_imm8 EVEX_Vpextrb_r32m8_xmm_imm8,
    VEX_Vpmovsxdq_ymm_xmmm128 EVEX_Vpmovsxdq_zmm_k1z_ymmm256,
    VEX_Vpmulld_ymm_ymm_ymmm256 EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32,
    VEX_Vpmuludq_ymm_ymm_ymmm256 EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64,
    VEX_Vpshufd_ymm_ymmm256_imm8 EVEX_Vpshufd_zmm_k1z_zmmm512b32_imm8,
    VEX_Vpslld_ymm_ymm_imm8 EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8,
    VEX_Vpsllq_ymm_ymm_imm8 EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8,
    VEX_Vpsrld_ymm_ymm_imm8 EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8,
    VEX_Vpsrlq_ymm_ymm_imm8 EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8,
    VEX_Vpsubd_ymm_ymm_ymmm256 EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32,
    VEX_Vpsubq_ymm_ymm_ymmm256 EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64,
    VEX_Vroundpd_ymm_ymmm256_imm8 EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae,
    VEX_Vroundps_ymm_ymmm256_imm8 EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae,
    VEX_Vsqrtpd_ymm_ymmm256 EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er,
    VEX_Vsqrtps_ymm_ymmm256 EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er,
    VEX_Vsubpd_ymm_ymm_ymmm256 EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er,
    VEX_Vsubps_ymm_ymm_ymmm256 EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er,
    VEX_Vxorps_ymm_ymm_ymmm256 EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32,
}

/// The instructions that do on 512 bits what `narrow` does on 256. Any other is left as it is.
pub(super) fn widen(narrow: Instruction) -> SmallVec<[Instruction; 2]> {
    // A conversion's narrower side is half a vector.
    let has_half = matches!(
        narrow.code(),
        X::VEX_Vcvtps2pd_ymm_xmmm128
            | X::VEX_Vcvtpd2ps_xmm_ymmm256
            | X::VEX_Vcvtdq2pd_ymm_xmmm128
            | X::VEX_Vpmovsxdq_ymm_xmmm128
    );
    let double = |register: Register| match register {
        _ if register.is_ymm() => ZMM0 + (register as u32 - YMM0 as u32),
        _ if register.is_xmm() && has_half => YMM0 + (register as u32 - XMM0 as u32),
        _ => register,
    };
    let mut wide = narrow;
    let registers = [0, 1, 2, 3].map(|operand| double(narrow.op_register(operand)));
    let set = |wide: &mut Instruction, code: X| {
        wide.set_code(code);
        (0..4).for_each(|operand| wide.set_op_register(operand, registers[operand as usize]));
    };
    let pair = |code, to: Register, from: Register| {
        Instruction::with2(code, to, from).expect("it takes two registers")
    };
    match narrow.code() {
        // A lane of a mask has the same sign in both its halves, so 32-bit lanes serve both widths.
        X::VEX_Vblendvps_ymm_ymm_ymmm256_ymm | X::VEX_Vblendvpd_ymm_ymm_ymmm256_ymm
            if registers[0] == registers[3] =>
        {
            set(&mut wide, X::EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8);
            wide.set_op3_kind(iced_x86::OpKind::Immediate8);
            wide.set_immediate8(0xac);
        }
        X::VEX_Vblendvps_ymm_ymm_ymmm256_ymm | X::VEX_Vblendvpd_ymm_ymm_ymmm256_ymm => {
            set(&mut wide, X::EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32);
            wide.set_op_mask(K1);
            return smallvec![pair(X::EVEX_Vpmovd2m_kr_zmm, K1, registers[3]), wide];
        }
        code @ (X::VEX_Vmovmskps_r32_ymm | X::VEX_Vmovmskpd_r32_ymm) => {
            let signs = if code == X::VEX_Vmovmskps_r32_ymm {
                X::EVEX_Vpmovd2m_kr_zmm
            } else {
                X::EVEX_Vpmovq2m_kr_zmm
            };
            return smallvec![pair(signs, K1, registers[1]), pair(X::VEX_Kmovw_r32_kr, registers[0], K1)];
        }
        code => counterpart(code).into_iter().for_each(|code| set(&mut wide, code)),
    }
    let spread = match narrow.code() {
        X::VEX_Vcmpps_ymm_ymm_ymmm256_imm8
        | X::VEX_Vpcmpeqd_ymm_ymm_ymmm256
        | X::VEX_Vpcmpgtd_ymm_ymm_ymmm256 => X::EVEX_Vpmovm2d_zmm_kr,
        X::VEX_Vcmppd_ymm_ymm_ymmm256_imm8
        | X::VEX_Vpcmpeqq_ymm_ymm_ymmm256
        | X::VEX_Vpcmpgtq_ymm_ymm_ymmm256 => X::EVEX_Vpmovm2q_zmm_kr,
        _ => return smallvec![wide],
    };
    wide.set_op0_register(K1);
    smallvec![wide, pair(spread, registers[0], K1)]
}
