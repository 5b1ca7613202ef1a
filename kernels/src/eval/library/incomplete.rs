//! The kernel of the incomplete gamma and beta functions: a register of `f64` at a time, whatever the dtype.

use std::marker::PhantomData;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use wengert_ir::{DType, Float, Op, Result, Unary};
use wengert_runtime::pool::{self, Shared};
use wengert_runtime::{Array, layout};

use super::Job;
use crate::eval::elementwise::Kernel;
use crate::eval::loops::CHUNK;
use crate::eval_borrowed;
use crate::math::incomplete::{Base, Family, Number, Operands, Progress, Request, evaluate};
use crate::simd::{self, Built, Native, Vectorised};

/// The work for an element, in bytes moved.
const COST: usize = 4096;

/// A register of `f64`. It exists only on a machine with the instructions of `L`.
struct Vector<L: Native>(L::Float);

/// A truth value for each of its lanes, likewise.
struct Truths<L: Native>(L::Mask);

/// The lanes that a [`Vector`] or [`Truths`] is computed with.
#[inline(always)]
fn lanes<L: Native>() -> L {
    // SAFETY: this module is entered only through a build for the lanes of this machine.
    unsafe { L::new() }
}

macro_rules! operators {
    ($name:ident: $($operator:ty: $method:ident($($y:ident: $takes:ty)?) |$l:ident, $x:ident| $body:expr;)*) => {
        impl<L: Native> Copy for $name<L> {}

        impl<L: Native> Clone for $name<L> {
            fn clone(&self) -> Self {
                *self
            }
        }

        $(impl<L: Native> $operator for $name<L> {
            type Output = Self;

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn $method(self $(, $y: $takes)?) -> Self {
                let ($l, $x) = (lanes::<L>(), self.0);
                Self($body)
            }
        })*
    };
}

operators! { Vector:
    Neg: neg() |l, x| l.neg(x);
    Add: add(y: Self) |l, x| l.add(x, y.0);
    Sub: sub(y: Self) |l, x| l.sub(x, y.0);
    Mul: mul(y: Self) |l, x| l.mul(x, y.0);
    Div: div(y: Self) |l, x| l.div(x, y.0);
    Add<f64>: add(y: f64) |l, x| l.add(x, l.float(y));
    Mul<f64>: mul(y: f64) |l, x| l.mul(x, l.float(y));
}

operators! { Truths:
    BitAnd: bitand(y: Self) |l, x| l.both(x, y.0);
    BitOr: bitor(y: Self) |l, x| l.either(x, y.0);
    Not: not() |l, x| l.not(x);
}

macro_rules! methods {
    ($($name:ident($($operand:tt)*) -> $gives:ty = $body:expr;)*) => {$(
        #[cfg_attr(not(debug_assertions), inline(always))]
        fn $name($($operand)*) -> $gives {
            $body
        }
    )*};
}

impl<L: Native> Number for Vector<L> {
    type Base = Self;

    methods! {
        base(self) -> Self = self;
        uniform(value: Self, _: Self) -> Self = value;
        constant(self, value: f64) -> Self = Self(lanes::<L>().float(value));
        plus(self, addend: Self) -> Self = self + addend;
        times(self, factor: Self) -> Self = self * factor;
        mul_add(self, factor: Self, addend: Self) -> Self = Self(lanes::<L>().mul_add(self.0, factor.0, addend.0));
        select(mask: Truths<L>, yes: Self, no: Self) -> Self = Self(lanes::<L>().select(mask.0, yes.0, no.0));
        exceeds(self, bound: Self) -> Truths<L> = Self(lanes::<L>().abs(bound.0)).less(Self(lanes::<L>().abs(self.0)));
    }

    fn each_part(&mut self, visit: &mut dyn FnMut(&mut Self)) {
        visit(self);
    }

    /// It calls the op's own kernel. A copy of each function at each use would take long to build.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn apply(self, op: Unary) -> Self {
        let (l, mut elements) = (lanes::<L>(), [0.0; CHUNK]);
        // SAFETY: a chunk is as long as any register.
        unsafe { l.store(elements.as_mut_ptr().cast(), L::WIDTH, self.0) };
        Kernel::apply_to_doubles(op, &mut elements[..L::WIDTH]);
        // SAFETY: the same.
        Self(unsafe { l.load(elements.as_ptr().cast(), L::WIDTH) })
    }
}

impl<L: Native> Base for Vector<L> {
    type Mask = Truths<L>;

    methods! {
        less(self, other: Self) -> Truths<L> = Truths(lanes::<L>().lt(self.0, other.0));
        less_equal(self, other: Self) -> Truths<L> = Truths(lanes::<L>().le(self.0, other.0));
        may_hold(mask: Truths<L>) -> bool = lanes::<L>().any(mask.0);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn repeat<N: Number<Base = Self>, const K: usize>(
        mut progress: Progress<N, K>,
        step: impl Fn(Progress<N, K>) -> Progress<N, K>,
    ) -> Progress<N, K> {
        while Self::may_hold(progress.is_open) {
            progress = step(progress);
        }
        progress
    }
}

/// A request and its operands. Each has one element for every result, or just one for them all.
struct Run {
    request: Request,
    operands: Operands<(*const f64, bool)>,
}

/// The loop for one family and one order of derivative.
struct Registers<F, const ORDER: usize>(PhantomData<F>);

impl<F: Family, const ORDER: usize> Vectorised for Registers<F, ORDER> {
    type Operands = Run;

    /// The lanes are of `f64`, and the operands are readable.
    #[inline(always)]
    unsafe fn run<L: Native>(l: &L, out: *mut L::Element, run: &Run, len: usize) {
        if const { size_of::<L::Element>() == size_of::<f64>() } {
            let mut operands = [Vector::<L>(l.float(0.0)); 3];
            for done in (0..len).step_by(L::WIDTH) {
                let count = L::WIDTH.min(len - done);
                for (operand, &(start, is_repeated)) in operands.iter_mut().zip(&run.operands) {
                    let (offset, count) = if is_repeated { (0, 1) } else { (done, count) };
                    // SAFETY: the operand has those elements.
                    operand.0 = unsafe { l.load(start.add(offset).cast(), count) };
                }
                let result = evaluate::<F, _, ORDER>(run.request, operands);
                // SAFETY: there is room for `len` results.
                unsafe { l.store(out.add(done), count, result.0) };
            }
        }
    }
}

fn cast(x: &Array, dtype: DType) -> Result<Array> {
    if x.dtype() == dtype { Ok(x.clone()) } else { eval_borrowed(&Op::Cast(dtype), &[x]) }
}

impl Job<'_> {
    /// Computes a function of the family `F`, or its derivative of an `order` up to 2, element by element.
    ///
    /// The op has no core axes, and its operands are `a`, perhaps `b`, and `x`.
    pub fn incomplete<F: Family>(&mut self, request: Request, order: usize) -> Result<()> {
        let run = match order {
            0 => simd::build::<Registers<F, 0>>(Float::F64),
            1 => simd::build::<Registers<F, 1>>(Float::F64),
            _ => simd::build::<Registers<F, 2>>(Float::F64),
        };
        self.each_register(run, request)
    }

    fn each_register(&mut self, run: Built<Run>, request: Request) -> Result<()> {
        let ty = &self.results[0];
        let prepared = |x: &Array| {
            let wide = cast(x, DType::F64)?;
            if wide.ty().count() == 1 || wide.ty().shape == ty.shape {
                return wide.contiguous();
            }
            eval_borrowed(&Op::Broadcast(ty.shape.clone()), &[&wide])?.contiguous()
        };
        let (a, x) = (prepared(self.operands[0])?, prepared(self.operands[self.operands.len() - 1])?);
        let b = if let [_, b, _] = self.operands { prepared(b)? } else { a.clone() };
        // SAFETY: the tasks below write every element.
        let wide = (ty.dtype != DType::F64).then(|| unsafe { Array::uninit(&ty.with_dtype(DType::F64)) });
        let wide = wide.transpose()?;
        let target = self.outs[0].offset(0);
        let out = Shared::new(wide.as_ref().map_or(target, Array::data).cast::<f64>().cast_const());

        pool::split(ty.shape.iter().map(layout::length).product(), COST, &|range| {
            let operands = [&a, &b, &x].map(|operand| {
                let is_repeated = operand.ty().count() == 1;
                let start = operand.as_ptr().cast::<f64>();
                (start.wrapping_add(if is_repeated { 0 } else { range.start }), is_repeated)
            });
            // SAFETY: the range is inside the result and each whole operand, and no other task has it.
            unsafe { run(out.offset(range.start as isize).cast(), &Run { request, operands }, range.len()) }
        });
        if let Some(wide) = wide {
            // SAFETY: the target has room for the result.
            cast(&wide, ty.dtype).map(|narrow| unsafe { narrow.write_to(target) })?;
        }
        self.is_written = true;
        Ok(())
    }
}
