//! The inner loop of each elementwise op and dtype. They all have one signature, so that the drivers,
//! which know about strides and threads, are compiled once.

use std::marker::PhantomData;

use wengert_ir::{Binary, Complex, DType, Float, Unary};

use crate::math::{self, Function, Visitor, half};
use crate::simd::{self, Built, Native, Single, Twice, Vectorised, autovectorised};

/// The most elements that a loop reads at once.
pub(super) const CHUNK: usize = 16;

/// An operand of a loop.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    data: *const u8,
    step: usize,
}

impl Stream {
    /// An operand that the op does not have.
    pub const NONE: Self = Self { data: std::ptr::null(), step: 0 };

    /// Contiguous elements.
    #[inline]
    pub fn dense(data: *const u8) -> Self {
        Self { data, step: 1 }
    }

    /// One value for ever, from [`CHUNK`] copies of it.
    #[inline]
    pub fn repeating(copies: *const u8) -> Self {
        Self { data: copies, step: 0 }
    }

    /// The same stream, from so many `bytes` of elements on.
    #[inline]
    pub fn after(self, bytes: usize) -> Self {
        Self { data: self.data.wrapping_add(self.step * bytes), ..self }
    }

    /// The address of the next `count` elements, which it moves past.
    #[inline(always)]
    fn take<T>(&mut self, count: usize) -> *const T {
        let data = self.data;
        self.data = data.wrapping_add(self.step * count * size_of::<T>());
        data.cast()
    }

    /// # Safety
    /// The stream has that many more elements.
    #[inline(always)]
    unsafe fn two_registers<L: Native>(&mut self, l: &L) -> [L::Float; 2] {
        // SAFETY: the caller's promise.
        unsafe { [l.load(self.take(L::WIDTH), L::WIDTH), l.load(self.take(L::WIDTH), L::WIDTH)] }
    }
}

/// Writes `len` contiguous results. Their address may be that of a dense operand, but overlaps none otherwise.
pub(super) type Loop = Built<[Stream; 3]>;

/// Runs `f` on chunks that are read whole before they are written, so that it vectorises in place too.
#[inline(always)]
unsafe fn each<A: Copy, B: Copy, C: Copy, R>(
    out: *mut u8,
    operands: &[Stream; 3],
    len: usize,
    f: impl Fn(A, B, C) -> R,
) {
    let ([mut a, mut b, mut c], mut out) = (*operands, out.cast::<R>());
    // SAFETY: every stream has `len` elements or a chunk of copies, and a missing operand has no size.
    unsafe {
        for _ in 0..len / CHUNK {
            let a = a.take::<A>(CHUNK).cast::<[A; CHUNK]>().read();
            let b = b.take::<B>(CHUNK).cast::<[B; CHUNK]>().read();
            let c = c.take::<C>(CHUNK).cast::<[C; CHUNK]>().read();
            for k in 0..CHUNK {
                out.add(k).write(f(a[k], b[k], c[k]));
            }
            out = out.add(CHUNK);
        }
        for k in 0..len % CHUNK {
            out.add(k).write(f(a.take::<A>(1).read(), b.take::<B>(1).read(), c.take::<C>(1).read()));
        }
    }
}

/// The loop of a closure over elements. With `wide`, it is also built for AVX2.
macro_rules! plain {
    ($($wide:ident)? |$a:ident: $ta:ty| $body:expr) => { plain!($($wide)? |$a: $ta, _b: ()| $body) };
    ($($wide:ident)? |$a:ident: $ta:ty, $b:ident: $tb:ty| $body:expr) => {
        plain!($($wide)? |$a: $ta, $b: $tb, _c: ()| $body)
    };
    (|$($x:ident: $t:ty),*| $body:expr) => {{
        unsafe fn run(out: *mut u8, operands: &[Stream; 3], len: usize) {
            // SAFETY: the contract of a `Loop`.
            unsafe { each(out, operands, len, |$($x: $t),*| $body) }
        }
        run as Loop
    }};
    (wide |$($x:ident: $t:ty),*| $body:expr) => {
        autovectorised!(fn(out: *mut u8, operands: &[Stream; 3], len: usize) { each(out, operands, len, |$($x: $t),*| $body) })
    };
}

/// The loop of a float op, from its definition in [`math`].
struct Registers<F>(PhantomData<F>);

impl<F: Function> Registers<F> {
    /// Computes `count` elements, at most one register's worth.
    #[inline(always)]
    unsafe fn step<L: Native>(l: &L, out: *mut L::Element, [a, b, _]: &mut [Stream; 3], count: usize) {
        // SAFETY: the streams have `count` more elements.
        unsafe {
            let x = l.load(a.take(count), count);
            let y = if F::IS_BINARY { l.load(b.take(count), count) } else { x };
            l.store(out, count, F::apply(l, x, y));
        }
    }

    /// Computes four registers' worth, with their instructions interleaved.
    #[inline(always)]
    unsafe fn long_step<L: Native>(l: &L, out: *mut L::Element, [a, b, _]: &mut [Stream; 3]) {
        // SAFETY: the streams have that many more elements.
        unsafe {
            let x = [a.two_registers(l), a.two_registers(l)];
            let y = if F::IS_BINARY { [b.two_registers(l), b.two_registers(l)] } else { x };
            for (k, &result) in F::apply(&Twice(&Twice(l)), x, y).as_flattened().iter().enumerate() {
                l.store(out.add(k * L::WIDTH), L::WIDTH, result);
            }
        }
    }
}

impl<F: Function> Vectorised for Registers<F> {
    type Operands = [Stream; 3];

    #[inline(always)]
    unsafe fn run<L: Native>(l: &L, out: *mut L::Element, operands: &[Stream; 3], len: usize) {
        let (mut streams, mut done) = (*operands, 0);
        // SAFETY: the contract of a `Loop`.
        unsafe {
            // A short function overlaps by itself, and the longest would run out of registers.
            if const { L::GAINS_BY_INTERLEAVING && matches!(F::EFFORT, 5..=25) } {
                while len - done >= 4 * L::WIDTH {
                    Self::long_step(l, out.add(done), &mut streams);
                    done += 4 * L::WIDTH;
                }
            }
            // A long function hides the test for the tail, and so is compiled only once.
            if const { F::EFFORT <= 5 && L::WIDTH > 1 } {
                while len - done >= L::WIDTH {
                    Self::step(l, out.add(done), &mut streams, L::WIDTH);
                    done += L::WIDTH;
                }
                if done < len {
                    Self::step(l, out.add(done), &mut streams, (len - done) % L::WIDTH);
                }
            } else {
                while done < len {
                    Self::step(l, out.add(done), &mut streams, L::WIDTH.min(len - done));
                    done += L::WIDTH;
                }
            }
        }
    }
}

/// Finds the loop of a float op, and its effort.
struct OfFloats(Float);

impl Visitor for OfFloats {
    type Output = (Loop, u8);

    #[inline(always)]
    fn visit<F: Function>(self) -> (Loop, u8) {
        (simd::build::<Registers<F>>(self.0), F::EFFORT)
    }
}

/// A unary op on floats, of one number.
pub fn of_scalar(op: Unary, mut x: f64) -> f64 {
    let ((run, _), place) = (unary(op, DType::F64).expect("the op takes floats"), (&raw mut x).cast::<u8>());
    // SAFETY: a loop may work in place.
    unsafe { run(place, &[Stream::dense(place), Stream::NONE, Stream::NONE], 1) };
    x
}

/// The loop of a unary op and its [effort](Function::EFFORT), if it takes this dtype and has a loop of its own.
///
/// Of the ops that have a [formula](wengert_ir::narrow::formula), only the commonest have.
pub(super) fn unary(op: Unary, dtype: DType) -> Option<(Loop, u8)> {
    macro_rules! complex {
        ($t:ty) => {
            match op {
                Unary::Real => plain!(wide |z: Complex<$t>| z.re),
                Unary::Imag => plain!(wide |z: Complex<$t>| z.im),
                Unary::Conj => plain!(|z: Complex<$t>| z.conj()),
                _ => return None,
            }
        };
    }
    macro_rules! integers {
        ($t:ty) => {
            match op {
                Unary::Neg => plain!(|x: $t| x.wrapping_neg()),
                Unary::Abs => plain!(|x: $t| x.wrapping_abs()),
                Unary::Sign => plain!(|x: $t| x.signum()),
                Unary::Square => plain!(|x: $t| x.wrapping_mul(x)),
                Unary::Not => plain!(|x: $t| !x),
                _ => return None,
            }
        };
    }
    let run = match dtype {
        DType::F32 | DType::F64 => return math::visit_unary(op, OfFloats(dtype.float()?)),
        DType::I32 => integers!(i32),
        DType::I64 => integers!(i64),
        DType::Bool if op == Unary::Not => plain!(|x: u8| x ^ 1),
        DType::C64 => complex!(f32),
        DType::C128 => complex!(f64),
        DType::Bool | DType::F16 | DType::BF16 | DType::U8 => return None,
    };
    Some((run, 2))
}

/// As [`unary`].
pub(super) fn binary(op: Binary, dtype: DType) -> Option<(Loop, u8)> {
    macro_rules! comparisons {
        ($t:ty $(, $wide:ident)?) => {
            match op {
                Binary::Eq => plain!($($wide)? |x: $t, y: $t| x == y),
                Binary::Ne => plain!($($wide)? |x: $t, y: $t| x != y),
                Binary::Lt => plain!($($wide)? |x: $t, y: $t| x < y),
                Binary::Le => plain!($($wide)? |x: $t, y: $t| x <= y),
                Binary::Gt => plain!($($wide)? |x: $t, y: $t| x > y),
                Binary::Ge => plain!($($wide)? |x: $t, y: $t| x >= y),
                _ => return None,
            }
        };
    }
    macro_rules! integers {
        ($t:ty) => {{
            /// The quotient rounded down, and what it leaves.
            fn divide(x: $t, y: $t) -> ($t, $t) {
                if y == 0 {
                    return (0, 0);
                }
                let (quotient, rest) = (x.wrapping_div(y), x.wrapping_rem(y));
                if rest != 0 && (rest < 0) != (y < 0) { (quotient - 1, rest + y) } else { (quotient, rest) }
            }
            match op {
                Binary::Add => plain!(|x: $t, y: $t| x.wrapping_add(y)),
                Binary::Sub => plain!(|x: $t, y: $t| x.wrapping_sub(y)),
                Binary::Mul => plain!(|x: $t, y: $t| x.wrapping_mul(y)),
                Binary::FloorDiv => plain!(|x: $t, y: $t| divide(x, y).0),
                Binary::Rem => plain!(|x: $t, y: $t| divide(x, y).1),
                Binary::Max => plain!(|x: $t, y: $t| x.max(y)),
                Binary::Min => plain!(|x: $t, y: $t| x.min(y)),
                Binary::And => plain!(|x: $t, y: $t| x & y),
                Binary::Or => plain!(|x: $t, y: $t| x | y),
                Binary::Xor => plain!(|x: $t, y: $t| x ^ y),
                Binary::Shl => plain!(|x: $t, y: $t| x.wrapping_shl(y as u32)),
                Binary::Shr => plain!(|x: $t, y: $t| x.cast_unsigned().wrapping_shr(y as u32)),
                _ => comparisons!($t),
            }
        }};
    }
    macro_rules! complex {
        ($t:ty) => {
            match op {
                Binary::Add => plain!(|x: Complex<$t>, y: Complex<$t>| x + y),
                Binary::Sub => plain!(|x: Complex<$t>, y: Complex<$t>| x - y),
                Binary::Mul => plain!(wide |x: Complex<$t>, y: Complex<$t>| x * y),
                _ => return None,
            }
        };
    }
    let run = match (dtype, op) {
        (DType::F32, Binary::Complex) => plain!(wide |re: f32, im: f32| Complex::new(re, im)),
        (DType::F64, Binary::Complex) => plain!(wide |re: f64, im: f64| Complex::new(re, im)),
        (DType::C64, _) => complex!(f32),
        (DType::C128, _) => complex!(f64),
        (DType::F32, _) if op.is_comparison() => comparisons!(f32, wide),
        (DType::F64, _) if op.is_comparison() => comparisons!(f64, wide),
        (DType::F32 | DType::F64, _) => return math::visit_binary(op, OfFloats(dtype.float()?)),
        (DType::I32, _) => integers!(i32),
        (DType::I64, Binary::Threefry) => plain!(wide |key: u64, counter: u64| math::threefry(key, counter)),
        (DType::I64, _) => integers!(i64),
        (DType::Bool, Binary::And) => plain!(|x: u8, y: u8| x & y),
        (DType::Bool, Binary::Or) => plain!(|x: u8, y: u8| x | y),
        (DType::Bool, Binary::Xor | Binary::Ne) => plain!(|x: u8, y: u8| x ^ y),
        (DType::Bool, Binary::Eq) => plain!(|x: u8, y: u8| x == y),
        (DType::Bool | DType::F16 | DType::BF16 | DType::U8, _) => return None,
    };
    Some((run, if matches!(op, Binary::FloorDiv | Binary::Rem | Binary::Threefry) { 30 } else { 3 }))
}

/// The loop of `(mask, yes, no)`.
pub(super) fn select(dtype: DType) -> Loop {
    wengert_runtime::with_word!(dtype, Word => {
        plain!(wide |mask: u8, yes: Word, no: Word| std::hint::select_unpredictable(mask != 0, yes, no))
    })
}

/// The loop of a [basic](wengert_ir::narrow::is_basic) cast between different dtypes.
pub(super) fn cast(from: DType, to: DType) -> Option<Loop> {
    macro_rules! casts {
        ($t:ty => $($dtype:ident $target:ty),* $(; $bool:ident)?) => {
            match to {
                $(DType::$dtype => plain!(|x: $t| x as $target),)*
                $(DType::$bool => plain!(|x: $t| x != <$t>::default()),)?
                _ => return None,
            }
        };
    }
    const LANE: Single<f32, false> = Single::NEW;
    Some(match from {
        DType::F32 if to == DType::F16 => plain!(wide |x: f32| half::narrow(&LANE, DType::F16, x) as u16),
        DType::F32 if to == DType::BF16 => plain!(wide |x: f32| half::narrow(&LANE, DType::BF16, x) as u16),
        DType::F16 if to == DType::F32 => plain!(wide |x: u16| half::widen(&LANE, DType::F16, x.into())),
        DType::BF16 if to == DType::F32 => plain!(wide |x: u16| half::widen(&LANE, DType::BF16, x.into())),
        DType::F16 | DType::BF16 | DType::C64 | DType::C128 => return None,
        DType::F32 => casts!(f32 => F64 f64, I32 i32, I64 i64; Bool),
        DType::F64 => casts!(f64 => F32 f32, I32 i32, I64 i64; Bool),
        DType::I32 => casts!(i32 => F32 f32, F64 f64, I64 i64, U8 u8; Bool),
        DType::I64 => casts!(i64 => F32 f32, F64 f64, I32 i32; Bool),
        DType::U8 => casts!(u8 => I32 i32),
        DType::Bool => casts!(u8 => F32 f32, F64 f64, I32 i32, I64 i64),
    })
}
