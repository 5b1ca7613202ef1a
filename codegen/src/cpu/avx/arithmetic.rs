//! Chooses the instructions that compute each value.

use iced_x86::Code as X;
use iced_x86::Register::{EAX, R11, R11D, RSP};
use wengert_kernels::math::Routine;

use super::Emitter;
use super::assembler::{at, emit, xmm, ymm};
use super::registers::Source;
use crate::cpu::abi::{SLOW_PATH_PITCH, SlowPath};
use crate::plan::affine::Affine;
use crate::plan::loops::{Bin, Conversion, Inst, Ty, Un, Val};

/// The forms of a multiply-add: by the order of its operands, then its signs, then its width.
#[rustfmt::skip]
const MUL_ADDS: [[[X; 2]; 4]; 3] = [
    [
        [X::VEX_Vfmadd231ps_ymm_ymm_ymmm256, X::VEX_Vfmadd231pd_ymm_ymm_ymmm256],
        [X::VEX_Vfmsub231ps_ymm_ymm_ymmm256, X::VEX_Vfmsub231pd_ymm_ymm_ymmm256],
        [X::VEX_Vfnmadd231ps_ymm_ymm_ymmm256, X::VEX_Vfnmadd231pd_ymm_ymm_ymmm256],
        [X::VEX_Vfnmsub231ps_ymm_ymm_ymmm256, X::VEX_Vfnmsub231pd_ymm_ymm_ymmm256],
    ],
    [
        [X::VEX_Vfmadd213ps_ymm_ymm_ymmm256, X::VEX_Vfmadd213pd_ymm_ymm_ymmm256],
        [X::VEX_Vfmsub213ps_ymm_ymm_ymmm256, X::VEX_Vfmsub213pd_ymm_ymm_ymmm256],
        [X::VEX_Vfnmadd213ps_ymm_ymm_ymmm256, X::VEX_Vfnmadd213pd_ymm_ymm_ymmm256],
        [X::VEX_Vfnmsub213ps_ymm_ymm_ymmm256, X::VEX_Vfnmsub213pd_ymm_ymm_ymmm256],
    ],
    [
        [X::VEX_Vfmadd132ps_ymm_ymm_ymmm256, X::VEX_Vfmadd132pd_ymm_ymm_ymmm256],
        [X::VEX_Vfmsub132ps_ymm_ymm_ymmm256, X::VEX_Vfmsub132pd_ymm_ymm_ymmm256],
        [X::VEX_Vfnmadd132ps_ymm_ymm_ymmm256, X::VEX_Vfnmadd132pd_ymm_ymm_ymmm256],
        [X::VEX_Vfnmsub132ps_ymm_ymm_ymmm256, X::VEX_Vfnmsub132pd_ymm_ymm_ymmm256],
    ],
];
const AND: X = X::VEX_Vandps_ymm_ymm_ymmm256;
const XOR: X = X::VEX_Vxorps_ymm_ymm_ymmm256;

/// The narrow or the wide form of an instruction.
fn sized(ty: Ty, narrow: X, wide: X) -> X {
    if ty.is_wide() { wide } else { narrow }
}

impl Emitter<'_> {
    /// Computes `x`, and returns its register.
    pub(super) fn compute(&mut self, x: Val) -> u8 {
        match self.code[x].inst {
            Inst::Load(ref access) => self.load(x, access),
            Inst::Position(ref first, stride) => self.position(x, first, stride),
            Inst::Un(op, a) => self.unary(x, op, a),
            Inst::Bin(op, a, b) => self.binary(x, op, a, b),
            Inst::MulAdd { factors, addend, negate_product, negate_addend } => {
                self.mul_add(x, factors, addend, 2 * usize::from(negate_product) + usize::from(negate_addend))
            }
            Inst::Select(mask, yes, no) => self.select(x, mask, yes, no),
            Inst::SlowPath(routine, operands) => self.slow_path(x, routine, operands),
            Inst::Apply(..) => unreachable!("only a GPU calls a function out of line"),
            Inst::Const(_) | Inst::Bound | Inst::Counter => unreachable!("these have no statement"),
        }
    }

    /// `result = code(first, last)`, with an immediate if there is one.
    fn three(&mut self, code: X, [result, first]: [u8; 2], last: Val, immediate: Option<u32>) {
        let (result, first) = (ymm(result), ymm(first));
        match (self.source(last), immediate) {
            (Source::Register(last), None) => emit!(self.a, code, result, first, ymm(last)),
            (Source::Memory(last), None) => emit!(self.a, code, result, first, last),
            (Source::Register(last), Some(immediate)) => {
                emit!(self.a, code, result, first, ymm(last), immediate)
            }
            (Source::Memory(last), Some(immediate)) => emit!(self.a, code, result, first, last, immediate),
        }
    }

    fn apply(&mut self, x: Val, code: X, a: Val, b: Val, immediate: Option<u32>) -> u8 {
        self.prepare(b);
        let (first, result) = (self.register(a), self.destination(x, &[a, b]));
        self.three(code, [result, first], b, immediate);
        result
    }

    /// The operands of a commutative op, with one that is in memory last.
    fn commuted(&self, a: Val, b: Val) -> (Val, Val) {
        if self.register_of(a).is_none() && self.register_of(b).is_some() { (b, a) } else { (a, b) }
    }

    fn binary(&mut self, x: Val, op: Bin, a: Val, b: Val) -> u8 {
        let ty = self.code[a].ty;
        let (a, b) = match op {
            Bin::Add | Bin::Mul | Bin::And | Bin::Or | Bin::Xor | Bin::Eq | Bin::Ne => self.commuted(a, b),
            Bin::Lt if !ty.is_float() => (b, a),
            _ => (a, b),
        };
        let (narrow, wide) = match (op, ty.is_float()) {
            (Bin::Add, true) => (X::VEX_Vaddps_ymm_ymm_ymmm256, X::VEX_Vaddpd_ymm_ymm_ymmm256),
            (Bin::Sub, true) => (X::VEX_Vsubps_ymm_ymm_ymmm256, X::VEX_Vsubpd_ymm_ymm_ymmm256),
            (Bin::Mul, true) => (X::VEX_Vmulps_ymm_ymm_ymmm256, X::VEX_Vmulpd_ymm_ymm_ymmm256),
            (Bin::Div, true) => (X::VEX_Vdivps_ymm_ymm_ymmm256, X::VEX_Vdivpd_ymm_ymm_ymmm256),
            (Bin::Lesser, _) => (X::VEX_Vminps_ymm_ymm_ymmm256, X::VEX_Vminpd_ymm_ymm_ymmm256),
            (Bin::Greater, _) => (X::VEX_Vmaxps_ymm_ymm_ymmm256, X::VEX_Vmaxpd_ymm_ymm_ymmm256),
            (Bin::Eq | Bin::Lt | Bin::Le | Bin::Ne, true) => {
                let code = sized(ty, X::VEX_Vcmpps_ymm_ymm_ymmm256_imm8, X::VEX_Vcmppd_ymm_ymm_ymmm256_imm8);
                let predicates = [(Bin::Eq, 0), (Bin::Lt, 1), (Bin::Le, 2), (Bin::Ne, 4)];
                return self.apply(
                    x,
                    code,
                    a,
                    b,
                    predicates.iter().find(|entry| entry.0 == op).map(|entry| entry.1),
                );
            }
            (Bin::Add, false) => (X::VEX_Vpaddd_ymm_ymm_ymmm256, X::VEX_Vpaddq_ymm_ymm_ymmm256),
            (Bin::Sub, false) => (X::VEX_Vpsubd_ymm_ymm_ymmm256, X::VEX_Vpsubq_ymm_ymm_ymmm256),
            (Bin::Mul, false) if ty.is_wide() => return self.wide_product(x, a, b),
            (Bin::Mul, false) => (X::VEX_Vpmulld_ymm_ymm_ymmm256, X::INVALID),
            (Bin::Eq, false) => (X::VEX_Vpcmpeqd_ymm_ymm_ymmm256, X::VEX_Vpcmpeqq_ymm_ymm_ymmm256),
            (Bin::Lt, false) => (X::VEX_Vpcmpgtd_ymm_ymm_ymmm256, X::VEX_Vpcmpgtq_ymm_ymm_ymmm256),
            (Bin::Shuffle(shuffle), _) => return self.shuffle(x, shuffle, a, b),
            (Bin::And, _) => (AND, AND),
            (Bin::Or, _) => (X::VEX_Vorps_ymm_ymm_ymmm256, X::VEX_Vorps_ymm_ymm_ymmm256),
            (Bin::Xor, _) => (XOR, XOR),
            (Bin::Div | Bin::Le | Bin::Ne, false) | (Bin::Shl | Bin::Shr, _) => {
                unreachable!("{op:?} is not vectorised")
            }
        };
        self.apply(x, sized(ty, narrow, wide), a, b, None)
    }

    /// A 64-bit product, from three of 32 bits.
    fn wide_product(&mut self, x: Val, a: Val, b: Val) -> u8 {
        self.prepare(b);
        let [first, second, cross, other] =
            [self.register(a), self.register(b), self.temporary(), self.temporary()].map(ymm);
        for (product, high, low) in [(cross, first, second), (other, second, first)] {
            emit!(self.a, X::VEX_Vpsrlq_ymm_ymm_imm8, product, high, 32);
            emit!(self.a, X::VEX_Vpmuludq_ymm_ymm_ymmm256, product, product, low);
        }
        emit!(self.a, X::VEX_Vpaddq_ymm_ymm_ymmm256, cross, cross, other);
        emit!(self.a, X::VEX_Vpsllq_ymm_ymm_imm8, cross, cross, 32);
        emit!(self.a, X::VEX_Vpmuludq_ymm_ymm_ymmm256, other, first, second);
        let result = self.destination(x, &[a, b]);
        emit!(self.a, X::VEX_Vpaddq_ymm_ymm_ymmm256, ymm(result), cross, other);
        result
    }

    fn mul_add(&mut self, x: Val, [a, b]: [Val; 2], c: Val, signs: usize) -> u8 {
        [a, b, c].into_iter().for_each(|operand| self.prepare(operand));
        let (a, b) = self.commuted(a, b);
        let (a, b) =
            if self.expendable(a, x).is_none() && self.expendable(b, x).is_some() { (b, a) } else { (a, b) };
        // The form that overwrites the operand that is copied, or that is no longer needed.
        let (form, [overwritten, middle, last]) = match (self.expendable(c, x), self.expendable(a, x)) {
            (None, Some(_)) if self.register_of(b).is_none() && self.register_of(c).is_some() => {
                (2, [a, c, b])
            }
            (None, Some(_)) => (1, [a, b, c]),
            (None, None) if self.register_of(b).is_none() && self.register_of(a).is_some() => (1, [b, a, c]),
            _ => {
                let (a, b) = self.commuted(a, b);
                (0, [c, a, b])
            }
        };
        let (middle, result) = (self.register(middle), self.destination(x, &[overwritten]));
        self.copy(result, overwritten);
        self.three(
            MUL_ADDS[form][signs][usize::from(self.code[x].ty.is_wide())],
            [result, middle],
            last,
            None,
        );
        result
    }

    fn select(&mut self, x: Val, mask: Val, yes: Val, no: Val) -> u8 {
        if self.code[no].inst == Inst::Const(0) {
            return self.apply(x, AND, mask, yes, None);
        }
        if self.code[yes].inst == Inst::Const(0) {
            return self.apply(x, X::VEX_Vandnps_ymm_ymm_ymmm256, mask, no, None);
        }
        [yes, no].into_iter().for_each(|operand| self.prepare(operand));
        let (choice, otherwise, result) =
            (ymm(self.register(mask)), ymm(self.register(no)), self.destination(x, &[mask, yes, no]));
        let code = sized(
            self.code[x].ty,
            X::VEX_Vblendvps_ymm_ymm_ymmm256_ymm,
            X::VEX_Vblendvpd_ymm_ymm_ymmm256_ymm,
        );
        match self.source(yes) {
            Source::Register(yes) => emit!(self.a, code, ymm(result), otherwise, ymm(yes), choice),
            Source::Memory(yes) => emit!(self.a, code, ymm(result), otherwise, yes, choice),
        }
        result
    }

    fn unary(&mut self, x: Val, op: Un, a: Val) -> u8 {
        let (ty, operand) = (self.code[x].ty, self.register(a));
        let result = self.destination(x, &[a]);
        let (to, from, low) = (ymm(result), ymm(operand), xmm(operand));
        let round = sized(ty, X::VEX_Vroundps_ymm_ymmm256_imm8, X::VEX_Vroundpd_ymm_ymmm256_imm8);
        match op {
            Un::Neg => emit!(self.a, XOR, to, from, self.a.constant(ty.bytes(), |_| ty.sign_bit())),
            Un::Abs => emit!(self.a, AND, to, from, self.a.constant(ty.bytes(), |_| !ty.sign_bit())),
            Un::Sqrt => {
                emit!(self.a, sized(ty, X::VEX_Vsqrtps_ymm_ymmm256, X::VEX_Vsqrtpd_ymm_ymmm256), to, from)
            }
            Un::Round => emit!(self.a, round, to, from, 8),
            Un::Floor => emit!(self.a, round, to, from, 9),
            Un::ShiftLeft(count) => {
                emit!(
                    self.a,
                    sized(ty, X::VEX_Vpslld_ymm_ymm_imm8, X::VEX_Vpsllq_ymm_ymm_imm8),
                    to,
                    from,
                    u32::from(count)
                );
            }
            Un::ShiftRight(count) => {
                emit!(
                    self.a,
                    sized(ty, X::VEX_Vpsrld_ymm_ymm_imm8, X::VEX_Vpsrlq_ymm_ymm_imm8),
                    to,
                    from,
                    u32::from(count)
                );
            }
            Un::Swap(bit) => match usize::from(bit) * ty.bytes() {
                4 => emit!(self.a, X::VEX_Vpshufd_ymm_ymmm256_imm8, to, from, 0b10_11_00_01),
                8 => emit!(self.a, X::VEX_Vpshufd_ymm_ymmm256_imm8, to, from, 0b01_00_11_10),
                distance if self.a.is_wide() => self.swap_quarters(result, operand, distance),
                _ => emit!(self.a, X::VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, to, from, from, 1),
            },
            Un::Spread => {
                emit!(self.a, sized(ty, X::VEX_Vbroadcastss_ymm_xmm, X::VEX_Vbroadcastsd_ymm_xmm), to, low)
            }
            Un::Convert => {
                match Conversion::of(self.code[a].ty, ty).expect("vectorising has emulated the others") {
                    Conversion::F32ToF64 => emit!(self.a, X::VEX_Vcvtps2pd_ymm_xmmm128, to, low),
                    Conversion::F64ToF32 => emit!(self.a, X::VEX_Vcvtpd2ps_xmm_ymmm256, xmm(result), from),
                    Conversion::I32ToF32 => emit!(self.a, X::VEX_Vcvtdq2ps_ymm_ymmm256, to, from),
                    Conversion::I32ToF64 => emit!(self.a, X::VEX_Vcvtdq2pd_ymm_xmmm128, to, low),
                    Conversion::F32ToI32 => emit!(self.a, X::VEX_Vcvttps2dq_ymm_ymmm256, to, from),
                    Conversion::Widen => emit!(self.a, X::VEX_Vpmovsxdq_ymm_xmmm128, to, low),
                    Conversion::Narrow if self.a.is_wide() => self.keep_low_halves(result, operand),
                    Conversion::Narrow => {
                        emit!(self.a, X::VEX_Vpshufd_ymm_ymmm256_imm8, to, from, 0b10_00_10_00);
                        emit!(self.a, X::VEX_Vpermq_ymm_ymmm256_imm8, to, to, 0b10_00_10_00);
                    }
                }
            }
            Un::Bitcast => unreachable!("a bitcast is its operand"),
        }
        result
    }

    fn position(&mut self, x: Val, first: &Affine<Val>, stride: i64) -> u8 {
        let (ty, result) = (self.code[x].ty, self.destination(x, &[]));
        let offsets =
            self.a.constant(ty.bytes(), |lane| (first.offset + lane as i64 * stride).cast_unsigned());
        if first.terms.is_empty() {
            emit!(self.a, X::VEX_Vmovups_ymm_ymmm256, ymm(result), offsets);
            return result;
        }
        emit!(self.a, X::Xor_r32_rm32, R11D, R11D);
        self.add_terms(R11, &first.terms, 0);
        emit!(self.a, X::VEX_Vmovq_xmm_rm64, xmm(result), R11);
        emit!(
            self.a,
            sized(ty, X::VEX_Vpbroadcastd_ymm_xmmm32, X::VEX_Vpbroadcastq_ymm_xmmm64),
            ymm(result),
            xmm(result)
        );
        emit!(
            self.a,
            sized(ty, X::VEX_Vpaddd_ymm_ymm_ymmm256, X::VEX_Vpaddq_ymm_ymm_ymmm256),
            ymm(result),
            ymm(result),
            offsets
        );
        result
    }

    fn slow_path(&mut self, x: Val, routine: Routine, operands: [Val; 4]) -> u8 {
        operands.into_iter().for_each(|operand| self.prepare(operand));
        let [mask, a, b, usual] = operands.map(|operand| self.register(operand));
        let (ty, lanes, result) = (self.code[x].ty, self.code.lanes, self.destination(x, &operands[3..]));
        let (rare, done, (trampoline, block)) = (self.a.label(), self.a.label(), self.a.trampoline());
        self.copy(result, operands[3]);
        emit!(self.a, sized(ty, X::VEX_Vmovmskps_r32_ymm, X::VEX_Vmovmskpd_r32_ymm), EAX, ymm(mask));
        emit!(self.a, X::Test_EAX_imm32, EAX, (1u32 << lanes) - 1);
        self.a.branch(X::Jne_rel32_64, rare);
        self.a.bind(done);

        self.a.switch_section();
        self.a.bind(rare);
        let row = |row: usize| at(RSP, block + (row * SLOW_PATH_PITCH) as i64);
        for (position, register) in [mask, a, b, usual].into_iter().enumerate() {
            emit!(self.a, X::VEX_Vmovups_ymmm256_ymm, row(position), ymm(register));
        }
        let lanes = lanes.min(self.a.vector / ty.bytes());
        emit!(self.a, X::Mov_r32_imm32, EAX, self.slow_paths.number(SlowPath { routine, ty, lanes }) as u32);
        self.a.branch(X::Call_rel32_64, trampoline);
        emit!(self.a, X::VEX_Vmovups_ymm_ymmm256, ymm(result), row(3));
        self.a.branch(X::Jmp_rel32_64, done);
        self.a.switch_section();
        result
    }
}
