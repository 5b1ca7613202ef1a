//! The instructions that compute values.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{BlockArg, InstBuilder, Value, types};
use wengert_kernels::math;

use super::values::{scalar_type, vector_type};
use super::{Emitter, Role, VECTOR};
use crate::cpu::abi::{SLOW_PATH_PITCH, SlowPath};
use crate::plan::affine::Affine;
use crate::plan::loops::{Bin, Conversion, Inst, Shuffle, Ty, Un, Val};

impl Emitter<'_> {
    pub(super) fn compute(&mut self, x: Val) -> Value {
        let ty = self.code[x].ty;
        match self.code[x].inst {
            Inst::Load(ref access) => self.load(access, ty),
            Inst::Position(ref first, stride) => self.position(first, stride, ty),
            Inst::Un(Un::Convert, a) => self.convert(a, ty),
            Inst::Un(op, a) => self.unary(op, a, ty),
            Inst::Bin(Bin::Shuffle(Shuffle::Evens), a, b) if self.is_arm() => {
                let both = [a, b].map(|x| self.vector(x));
                self.unzip_evens(both, ty)
            }
            Inst::Bin(Bin::Shuffle(shuffle), a, b) => {
                let (both, size) = ([a, b].map(|x| self.vector(x)), ty.bytes());
                self.shuffle(both, ty, |byte| shuffle.source(byte / size, VECTOR / size) * size + byte % size)
            }
            Inst::Bin(op, a, b) if self.code[a].ty.is_float() => self.on_floats(op, a, b),
            Inst::Bin(op, a, b) => self.on_integers(op, a, b),
            // NEON's multiply-add overwrites its addend, which would be copied first.
            Inst::MulAdd { factors: [a, b], addend, negate_product: false, negate_addend: false }
                if self.is_arm() && self.is_negative_zero(addend) =>
            {
                self.on_floats(Bin::Mul, a, b)
            }
            Inst::MulAdd { factors: [a, b], addend, negate_product, negate_addend } => {
                let [a, b, c] =
                    [(a, negate_product), (b, false), (addend, negate_addend)].map(|(x, negated)| {
                        let x = self.usual(x);
                        if negated { self.b.ins().fneg(x) } else { x }
                    });
                self.b.ins().fma(a, b, c)
            }
            Inst::Select(mask, yes, no) if self.blends(mask, yes, no) => {
                let [mask, yes, no] = [mask, yes, no].map(|x| self.vector(x));
                self.choose(mask, yes, no)
            }
            Inst::Select(mask, yes, no) => {
                let [mask, yes, no] = [mask, yes, no].map(|x| self.scalar(x));
                self.b.ins().select(mask, yes, no)
            }
            Inst::SlowPath(routine, operands) => self.slow_path(routine, operands, ty),
            Inst::Apply(..) => unreachable!("only a GPU calls a function out of line"),
            Inst::Const(_) | Inst::Bound | Inst::Counter => unreachable!("these have no statement"),
        }
    }

    /// Whether to choose between two values in vectors. Scalar floats are at home in either, and go with their mask.
    fn blends(&self, mask: Val, yes: Val, no: Val) -> bool {
        match self.code[yes].ty.is_float() {
            true => self.prefers_vectors(self.code[yes].ty) || self.is_in_vector(mask),
            false => self.is_in_vector(yes) || self.is_in_vector(no),
        }
    }

    fn blend(&mut self, mask: Value, yes: Value, no: Value) -> Value {
        let mask = self.reinterpret(mask, self.type_of(yes));
        self.b.ins().bitselect(mask, yes, no)
    }

    /// As [`blend`](Self::blend), of which Cranelift makes three instructions unless the mask comes straight from a comparison of the
    /// same type. With AVX this is always one.
    fn choose(&mut self, mask: Value, yes: Value, no: Value) -> Value {
        if self.is_arm() || !self.links.machine.fuses {
            return self.blend(mask, yes, no);
        }
        let ty = self.type_of(yes);
        let [mask, yes, no] = [mask, yes, no].map(|x| self.reinterpret(x, ty.as_int()));
        let chosen = self.b.ins().blendv(mask, yes, no);
        self.reinterpret(chosen, ty)
    }

    fn position(&mut self, first: &Affine<Val>, stride: i64, ty: Ty) -> Value {
        let start = self.b.ins().iconst(types::I64, first.offset);
        let sum = self.add_terms(start, &first.terms, 0);
        let first = if ty.is_wide() { sum } else { self.b.ins().ireduce(types::I32, sum) };
        if self.code.lanes == 1 {
            return first;
        }
        let (firsts, steps) =
            (self.widen(first, ty), self.constant(ty, |lane| (lane as i64 * stride).cast_unsigned()));
        self.b.ins().iadd(firsts, steps)
    }

    fn unary(&mut self, op: Un, a: Val, ty: Ty) -> Value {
        let a = match op {
            Un::ShiftLeft(_) | Un::ShiftRight(_) if !self.is_in_vector(a) => self.scalar(a),
            Un::Neg | Un::Abs | Un::Sqrt | Un::Floor | Un::Round => self.usual(a),
            _ => self.vector(a),
        };
        match op {
            Un::Neg => self.b.ins().fneg(a),
            Un::Abs => self.b.ins().fabs(a),
            Un::Sqrt => self.b.ins().sqrt(a),
            Un::Floor => self.b.ins().floor(a),
            Un::Round => self.b.ins().nearest(a),
            Un::Bitcast => self.reinterpret(a, vector_type(ty)),
            Un::ShiftLeft(count) => self.b.ins().ishl_imm_u(a, i64::from(count)),
            Un::ShiftRight(count) => self.b.ins().ushr_imm_u(a, i64::from(count)),
            Un::Swap(bit) => self.swap(a, ty, usize::from(bit) * ty.bytes()),
            Un::Spread => self.shuffle([a; 2], ty, |byte| byte % ty.bytes()),
            Un::Convert => unreachable!("conversions are apart"),
        }
    }

    fn convert(&mut self, a: Val, to: Ty) -> Value {
        let from = self.code[a].ty;
        let in_vectors =
            to.is_float() || if from.is_float() { self.code.lanes > 1 } else { self.is_in_vector(a) };
        let Some(conversion) = Conversion::of(from, to).filter(|_| in_vectors) else {
            let a = self.scalar(a);
            let converted = match to {
                Ty::I32 | Ty::I64 if from.is_float() => self.b.ins().fcvt_to_sint_sat(scalar_type(to), a),
                Ty::F32 | Ty::F64 => self.b.ins().fcvt_from_sint(scalar_type(to), a),
                Ty::I32 => self.b.ins().ireduce(types::I32, a),
                Ty::I64 => self.b.ins().sextend(types::I64, a),
                Ty::Mask32 | Ty::Mask64 => a,
            };
            return if to.is_float() && self.prefers_vectors(to) {
                self.widen(converted, to)
            } else {
                converted
            };
        };
        let a = self.vector(a);
        match conversion {
            Conversion::F32ToF64 => self.b.ins().fvpromote_low(a),
            Conversion::F64ToF32 => self.b.ins().fvdemote(a),
            Conversion::I32ToF32 => self.b.ins().fcvt_from_sint(types::F32X4, a),
            Conversion::I32ToF64 => {
                let wide = self.b.ins().swiden_low(a);
                self.b.ins().fcvt_from_sint(types::F64X2, wide)
            }
            Conversion::F32ToI32 => self.b.ins().fcvt_to_sint_sat(types::I32X4, a),
            Conversion::Widen => self.b.ins().swiden_low(a),
            Conversion::Narrow if self.is_arm() => self.shuffle([a; 2], to, |byte| byte % 4 + byte / 4 * 8),
            Conversion::Narrow => self.shuffle([a; 2], to, |byte| byte % 4 + byte / 4 % 2 * 8),
        }
    }

    fn on_floats(&mut self, op: Bin, a: Val, b: Val) -> Value {
        let is_bounded = self.is_arm() && self.is_plain_bound(a);
        let (a, b) = (self.usual(a), self.usual(b));
        match op {
            Bin::Add => self.b.ins().fadd(a, b),
            Bin::Sub => self.b.ins().fsub(a, b),
            Bin::Mul => self.b.ins().fmul(a, b),
            Bin::Div => self.b.ins().fdiv(a, b),
            Bin::Eq => self.b.ins().fcmp(FloatCC::Equal, a, b),
            Bin::Ne => self.b.ins().fcmp(FloatCC::NotEqual, a, b),
            Bin::Lt => self.b.ins().fcmp(FloatCC::LessThan, a, b),
            Bin::Le => self.b.ins().fcmp(FloatCC::LessThanOrEqual, a, b),
            Bin::Lesser if is_bounded => self.b.ins().fmin(a, b),
            Bin::Greater if is_bounded => self.b.ins().fmax(a, b),
            // On x86-64, Cranelift makes one instruction of each of these, and seven of `fmin`.
            Bin::Lesser | Bin::Greater => {
                let (low, high) = if op == Bin::Lesser { (a, b) } else { (b, a) };
                let mask = self.b.ins().fcmp(FloatCC::LessThan, low, high);
                if self.type_of(mask).is_vector() {
                    self.blend(mask, a, b)
                } else {
                    self.b.ins().select(mask, a, b)
                }
            }
            Bin::And | Bin::Or | Bin::Xor | Bin::Shl | Bin::Shr => unreachable!("{op:?} takes no floats"),
            Bin::Shuffle(_) => unreachable!("shuffles are apart"),
        }
    }

    fn on_integers(&mut self, op: Bin, a: Val, b: Val) -> Value {
        let has_vector_form = !matches!(op, Bin::Div | Bin::Shl | Bin::Shr);
        let in_vectors = has_vector_form && (self.is_in_vector(a) || self.is_in_vector(b));
        let [a, b] = [a, b].map(|x| if in_vectors { self.vector(x) } else { self.scalar(x) });
        let ins = self.b.ins();
        match op {
            Bin::Add => ins.iadd(a, b),
            Bin::Sub => ins.isub(a, b),
            Bin::Mul => ins.imul(a, b),
            Bin::Div => ins.sdiv(a, b),
            Bin::And => ins.band(a, b),
            Bin::Or => ins.bor(a, b),
            Bin::Xor => ins.bxor(a, b),
            Bin::Shl => ins.ishl(a, b),
            Bin::Shr => ins.ushr(a, b),
            Bin::Eq => ins.icmp(IntCC::Equal, a, b),
            Bin::Lt => ins.icmp(IntCC::SignedLessThan, a, b),
            Bin::Shuffle(_) => unreachable!("shuffles are apart"),
            Bin::Lesser | Bin::Greater | Bin::Ne | Bin::Le => unreachable!("{op:?} takes only floats"),
        }
    }

    fn slow_path(&mut self, routine: math::Routine, operands: [Val; 4], ty: Ty) -> Value {
        let (rare, done) = (self.b.create_block(), self.b.create_block());
        let lanes = self.code.lanes.min(VECTOR / ty.bytes());
        let (is_needed, usual) = (self.any(operands[0], lanes), self.usual(operands[3]));
        self.b.ins().brif(is_needed, rare, &[], done, &[BlockArg::Value(usual)]);

        self.b.set_cold_block(rare);
        self.b.switch_to_block(rare);
        let rows = operands.map(|x| self.vector(x));
        let block = self.slow_path_block.unwrap_or_else(|| self.stack(4 * SLOW_PATH_PITCH));
        self.slow_path_block = Some(block);
        for (position, value) in rows.into_iter().enumerate() {
            self.b.ins().stack_store(types::I64, value, block, (position * SLOW_PATH_PITCH) as i32);
        }
        let number = self.slow_paths.number(SlowPath { routine, ty, lanes });
        let arguments = [
            self.frame,
            self.b.ins().iconst(types::I64, number as i64),
            self.b.ins().stack_addr(types::I64, block, 0),
        ];
        let trampoline = self.import(self.links.trampoline, Role::Trampoline);
        self.b.ins().call(trampoline, &arguments);
        let result = self.usual_type(ty);
        let corrected = self.b.ins().stack_load(types::I64, result, block, 3 * SLOW_PATH_PITCH as i32);
        self.b.ins().jump(done, &[BlockArg::Value(corrected)]);

        self.b.switch_to_block(done);
        self.b.append_block_param(done, result)
    }

    /// An integer that is nonzero if `mask` holds in any of its first `lanes`.
    fn any(&mut self, mask: Val, lanes: usize) -> Value {
        if self.is_arm() && lanes == 1 {
            return self.scalar(mask);
        }
        let (ty, mask) = (self.code[mask].ty, self.vector(mask));
        if self.is_arm() {
            return self.any_of_pairs(mask, ty, lanes);
        }
        let signs = self.b.ins().vhigh_bits(types::I32, mask);
        self.b.ins().band_imm_u(signs, (1 << lanes) - 1)
    }
}
