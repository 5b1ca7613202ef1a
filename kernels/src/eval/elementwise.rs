//! The driver of the elementwise loops: it broadcasts, packs strided tiles and shares them among threads.

mod staged;

use std::mem::MaybeUninit;
use std::sync::LazyLock;

use smallvec::SmallVec;
use wengert_ir::{Binary, DType, Float, Op, Result, Scalar, Type, Unary};
use wengert_runtime::layout::{Axis, Nest, Tiling, length};
use wengert_runtime::pool::{self, Shared};
use wengert_runtime::with_word;
use wengert_runtime::{Array, copy};

use self::staged::Staged;
use super::loops::{self, CHUNK, Loop, Stream};
use super::{Spent, broadcast_stride, views};

/// The elements in a tile that has to be packed.
const PACKED: usize = 512;
/// The elements in a tile that is read where it lies.
const UNPACKED: usize = 2048;
/// Shorter rows than this are packed together, to spare a call for each.
const SHORT_ROW: usize = 32;

/// An elementwise op at one dtype.
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    pub run: Loop,
    gives: DType,
    /// The work for an element, as a multiple of moving it.
    effort: u8,
}

impl Kernel {
    /// The kernel of `op`, if it is elementwise, takes these operands, has a loop and is not the identity.
    #[inline]
    pub fn find<const N: usize>(op: &Op, operands: &[&Array; N]) -> Option<Self> {
        Self::of(op, &operands.map(Array::dtype))
    }

    /// As [`find`](Self::find), by the operands' dtypes.
    #[inline]
    pub fn of(op: &Op, dtypes: &[DType]) -> Option<Self> {
        let (run, gives) = match (op, dtypes) {
            (&Op::Unary(op), &[x]) => return Self::unary(op, x),
            (&Op::Binary(op), &[x, y]) if x == y => return Self::binary(op, x),
            (Op::Select, &[DType::Bool, yes, no]) if yes == no => (loops::select(yes), yes),
            (&Op::Cast(dtype), &[x]) => (loops::cast(x, dtype)?, dtype),
            _ => return None,
        };
        Some(Self { run, gives, effort: 3 })
    }

    #[inline(always)]
    pub fn unary(op: Unary, dtype: DType) -> Option<Self> {
        static TABLE: Table<{ Unary::ALL.len() }> = LazyLock::new(|| {
            tabulate(|op, dtype| {
                let (op, (run, effort)) = (Unary::ALL[op], loops::unary(Unary::ALL[op], dtype)?);
                Some(Kernel { run, gives: op.gives(dtype), effort })
            })
        });
        TABLE[op as usize][dtype as usize]
    }

    #[inline(always)]
    pub fn binary(op: Binary, dtype: DType) -> Option<Self> {
        static TABLE: Table<{ Binary::ALL.len() }> = LazyLock::new(|| {
            tabulate(|op, dtype| {
                let (op, (run, effort)) = (Binary::ALL[op], loops::binary(Binary::ALL[op], dtype)?);
                Some(Kernel { run, gives: op.gives(dtype), effort })
            })
        });
        TABLE[op as usize][dtype as usize]
    }

    /// Replaces each of a few `f64`s by a function of it.
    #[inline]
    pub fn apply_to_doubles(op: Unary, elements: &mut [f64]) {
        let (kernel, place) =
            (Self::unary(op, DType::F64).expect("it takes floats"), elements.as_mut_ptr().cast());
        // SAFETY: a loop may work in place.
        unsafe { (kernel.run)(place, &[Stream::dense(place), Stream::NONE, Stream::NONE], elements.len()) }
    }

    /// The work for an element, in bytes moved.
    #[inline]
    pub fn cost(self) -> usize {
        usize::from(self.effort) * self.gives.size().max(4)
    }
}

/// The way to run any elementwise op.
#[derive(Clone, Copy)]
enum Work {
    Loop(Kernel),
    Formula(&'static Staged),
}

impl Work {
    /// The operands pass the op's shape rule, and it is not the identity.
    fn of(op: &Op, operands: &[&Array]) -> Self {
        let dtypes: SmallVec<[DType; 3]> = operands.iter().map(|x| x.dtype()).collect();
        Kernel::of(op, &dtypes).map_or_else(|| Self::Formula(Staged::of(op, dtypes[0])), Self::Loop)
    }

    fn cost(self) -> usize {
        match self {
            Self::Loop(kernel) => kernel.cost(),
            Self::Formula(staged) => staged.cost,
        }
    }

    /// # Safety
    /// As for a [`Loop`].
    #[inline]
    unsafe fn run(self, out: *mut u8, operands: &[Stream; 3], len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Loop(kernel) => (kernel.run)(out, operands, len),
                Self::Formula(staged) => staged.run(out, operands, len),
            }
        }
    }
}

/// The kernel of each of `N` ops at each dtype.
type Table<const N: usize> = LazyLock<[[Option<Kernel>; DType::ALL.len()]; N]>;

fn tabulate<const N: usize>(
    find: fn(usize, DType) -> Option<Kernel>,
) -> [[Option<Kernel>; DType::ALL.len()]; N] {
    let mut table = [[None; _]; N];
    for dtype in DType::ALL {
        (0..N).for_each(|op| table[op][dtype as usize] = find(op, dtype));
    }
    table
}

/// The arithmetic of two float scalars, which takes less time than finding a loop.
#[inline(always)]
pub(super) fn of_scalars(op: Binary, x: &Array, y: &Array) -> Option<Scalar> {
    macro_rules! arithmetic {
        ($t:ty) => {{
            // SAFETY: each has one element, of this type.
            let [x, y] = [x, y].map(|x| unsafe { x.as_ptr().cast::<$t>().read() });
            match op {
                Binary::Add => x + y,
                Binary::Sub => x - y,
                Binary::Mul => x * y,
                Binary::Div => x / y,
                _ => return None,
            }
        }};
    }
    // Only a scalar on a device is not contiguous.
    if x.rank() | y.rank() != 0 || !x.is_contiguous() || !y.is_contiguous() || x.dtype() != y.dtype() {
        return None;
    }
    Some(match x.dtype().float()? {
        Float::F64 => Scalar::F64(arithmetic!(f64)),
        Float::F32 => Scalar::F32(arithmetic!(f32)),
    })
}

/// Room for `N` elements of any dtype.
#[repr(align(32))]
struct Room<const N: usize>(MaybeUninit<[[u64; 2]; N]>);

impl<const N: usize> Room<N> {
    const EMPTY: Self = Self(MaybeUninit::uninit());

    #[inline]
    fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }

    /// A stream of the one element at `from`.
    ///
    /// # Safety
    /// An element of `dtype` is readable there.
    #[inline]
    unsafe fn repeat(&mut self, from: *const u8, dtype: DType) -> Stream {
        const { assert!(N >= CHUNK) };
        // SAFETY: there is room for a chunk.
        with_word!(dtype, Word => unsafe { self.start().cast::<[Word; CHUNK]>().write([from.cast::<Word>().read(); _]) });
        Stream::repeating(self.start())
    }
}

/// Whether all of its elements are one in memory.
#[inline]
fn is_uniform(x: &Array) -> bool {
    x.count() > 0 && (x.count() == 1 || x.strides().iter().all(|&stride| stride == 0))
}

#[inline]
fn same_shape(a: &Array, b: &Array) -> bool {
    (a.rank(), a.count()) == (b.rank(), b.count()) && (a.rank() < 2 || a.ty().shape == b.ty().shape)
}

/// Where a result is.
pub(super) enum Placed {
    Fresh(Array),
    /// In the spent operand at this position.
    Over(usize),
}

/// Runs the commonest case with one call and no shape rule: operands too small for threads, each
/// of them contiguous or uniform, and of one shape or scalar.
#[inline(always)]
pub(super) fn try_small<const N: usize>(
    kernel: Kernel,
    operands: [&Array; N],
    spent: Spent,
) -> Option<Placed> {
    let model = operands.into_iter().find(|x| x.rank() > 0).unwrap_or(operands[0]);
    let (count, is_scalar) = (model.count(), model.rank() == 0);
    if pool::pays(count, kernel.cost()) {
        return None;
    }
    let (mut streams, mut rooms, mut reused) = ([Stream::NONE; 3], [Room::<CHUNK>::EMPTY; N], None);
    for k in 0..N {
        let x = operands[k];
        let is_whole = is_scalar || std::ptr::eq(x, model) || same_shape(x, model);
        streams[k] = if is_whole && x.is_contiguous() {
            if spent.has(k) && x.dtype() == kernel.gives {
                reused = Some(k);
            }
            Stream::dense(x.as_ptr())
        } else if x.device().is_none() && (x.rank() == 0 || is_whole && is_uniform(x)) {
            // SAFETY: the operand has an element.
            unsafe { rooms[k].repeat(x.as_ptr(), x.dtype()) }
        } else {
            return None;
        };
    }
    // SAFETY: the result is fresh or spent, every stream has `count` elements, and the loop writes as many.
    unsafe {
        if let Some(k) = reused {
            (kernel.run)(operands[k].data(), &streams, count);
            return Some(Placed::Over(k));
        }
        let result = model.uninit_like(kernel.gives).ok()?;
        (kernel.run)(result.data(), &streams, count);
        Some(Placed::Fresh(result))
    }
}

/// Runs an op that passed its shape rule with the result `ty`.
pub(super) fn apply(op: &Op, operands: &[&Array], spent: Spent, ty: &Type) -> Result<Array> {
    if *op == Op::Cast(operands[0].dtype()) {
        return Ok(operands[0].clone());
    }
    if let (Op::Binary(Binary::Mul), &[x, y], false) = (op, operands, ty.dtype.is_complex()) {
        // The cotangent of a sum is a broadcast 1, so this is how most backward sweeps begin.
        let is_one = |x: &Array| is_uniform(x) && x.element(0).to_f64() == 1.0;
        if let Some((_, other)) = [(x, y), (y, x)].into_iter().find(|(factor, _)| is_one(factor)) {
            return views::broadcast(other, ty);
        }
    }
    // Operands that are all transposed alike give a result that is too.
    let shaped = || operands.iter().filter(|x| x.rank() > 0);
    if let Some(first) = shaped().next()
        && let Some(order) = views::memory_order(first)
        && shaped().all(|x| same_shape(x, first) && x.strides() == first.strides())
    {
        let straight = |&x: &&Array| if x.rank() > 0 { views::permuted(x, &order) } else { Ok(x.clone()) };
        let mut straight = operands.iter().map(straight).collect::<Result<SmallVec<[Array; 3]>>>()?;
        return views::sorted(&super::eval(op, &mut straight)?, &order);
    }
    // Along an axis where no operand changes, the result is computed once and broadcast.
    let mut distinct = ty.clone();
    for (axis, len) in distinct.shape.iter_mut().enumerate() {
        if length(len) > 1 && operands.iter().all(|x| broadcast_stride(x, ty.rank(), axis) == 0) {
            *len = 1.into();
        }
    }
    let reused = (0..operands.len()).find(|&k| spent.has(k) && *operands[k].ty() == distinct);
    // SAFETY: the result is fresh or spent, and `write` sets every element.
    unsafe {
        let result = reused.map_or_else(|| Array::uninit(&distinct), |k| Ok(operands[k].clone()))?;
        write(Work::of(op, operands), &result, operands)?;
        views::broadcast(&result, ty)
    }
}

/// Converts the elements.
pub(super) fn cast(x: &Array, dtype: DType) -> Result<Array> {
    super::eval_borrowed(&Op::Cast(dtype), &[x])
}

/// Adds `addend`, of the same numeric type, to `target`.
///
/// # Safety
/// The positions of `target` are distinct, and the caller may write them.
pub(super) unsafe fn add_into(target: &Array, addend: &Array) -> Result<()> {
    let operands = [target, addend];
    // SAFETY: the caller's promise.
    unsafe { write(Work::of(&Op::Binary(Binary::Add), &operands), target, &operands) }
}

/// Whether walking `x` in row-major order would touch a new cache line for each element.
fn is_transposed(x: &Array) -> bool {
    let mut moving = (0..x.rank()).filter(|&k| x.len_of(k) > 1).map(|k| x.strides()[k].unsigned_abs());
    x.count() > UNPACKED
        && moving.next_back().is_some_and(|last| last * x.dtype().size() >= 64)
        && moving.clone().any(|stride| stride == 1)
        && moving.all(|stride| stride != 0)
}

/// Writes every position of `result`, which may be strided.
///
/// # Safety
/// The caller may write them. An operand that overlaps them is the result itself. Each operand has
/// the dtype that `work` takes and, on each axis, the result's length or no movement.
unsafe fn write(work: Work, result: &Array, operands: &[&Array]) -> Result<()> {
    if result.count() == 0 {
        return Ok(());
    }
    let mut straightened = [const { None }; 3];
    for (x, slot) in operands.iter().zip(&mut straightened) {
        *slot = is_transposed(x).then(|| x.contiguous()).transpose()?;
    }
    let mut arrays: SmallVec<[&Array; 4]> = SmallVec::from_slice(&[result]);
    arrays.extend(operands.iter().zip(&straightened).map(|(&x, straight)| straight.as_ref().unwrap_or(x)));
    let rank = result.rank();
    let strides =
        |axis| std::array::from_fn(|k| arrays.get(k).map_or(0, |x| broadcast_stride(x, rank, axis)));
    let nest: Nest<4> =
        (0..rank).map(|axis| Axis { len: result.len_of(axis), strides: strides(axis) }).collect();
    let streams_directly =
        |row: &Axis<4>| row.len >= SHORT_ROW && row.strides.iter().all(|s| matches!(s, 0 | 1));
    let tiling = match nest.axes.last().copied().filter(streams_directly) {
        Some(row) => Tiling::new(nest, row.len.min(UNPACKED), UNPACKED),
        None => Tiling::new(nest, PACKED, PACKED),
    };
    pool::split(tiling.count(), tiling.height * tiling.width * work.cost(), &|tiles| {
        let mut rooms = [Room::<PACKED>::EMPTY; 4];
        let mut rooms = rooms.iter_mut();
        let mut ports: SmallVec<[Port<'_>; 4]> = arrays
            .iter()
            .zip(&mut rooms)
            .enumerate()
            .map(|(k, (x, room))| Port::new(x, &tiling, k, room))
            .collect();
        let (output, inputs) = ports.split_first_mut().expect("the result comes first");
        // SAFETY: the tile is inside every array, and no other task has it.
        tiling.visit(tiles, |offsets, rows, columns| unsafe {
            let mut streams = [Stream::NONE; 3];
            for (k, input) in inputs.iter_mut().enumerate() {
                streams[k] = input.read(offsets[k + 1], rows, columns);
            }
            output.write(offsets[0], rows, columns, |out| work.run(out, &streams, rows * columns));
        });
    });
    Ok(())
}

/// How the tiles of one array reach a loop.
struct Port<'a> {
    data: Shared<u8>,
    dtype: DType,
    size: usize,
    /// The strides of a tile's rows and columns.
    steps: [isize; 2],
    is_dense: bool,
    room: &'a mut Room<PACKED>,
    /// The offset and the elements of the tile in the room. A broadcast operand meets it again and again.
    packed: (isize, usize),
}

impl<'a> Port<'a> {
    fn new(x: &Array, tiling: &Tiling<4>, k: usize, room: &'a mut Room<PACKED>) -> Self {
        let steps = [if tiling.height > 1 { tiling.rows.strides[k] } else { 0 }, tiling.columns.strides[k]];
        let is_dense = steps[1] == 1 && (tiling.height == 1 || steps[0] == tiling.width as isize);
        let dtype = x.dtype();
        Self {
            data: Shared::new(x.as_ptr()),
            dtype,
            size: dtype.size(),
            steps,
            is_dense,
            room,
            packed: (0, 0),
        }
    }

    /// # Safety
    /// The tile is inside the array, and fits the room unless it is dense or uniform.
    #[inline]
    unsafe fn read(&mut self, offset: isize, rows: usize, columns: usize) -> Stream {
        let from = self.data.offset(offset * self.size as isize);
        if self.is_dense {
            return Stream::dense(from);
        }
        if self.steps == [0, 0] {
            // SAFETY: the tile has an element.
            return unsafe { self.room.repeat(from, self.dtype) };
        }
        if self.packed != (offset, rows * columns) {
            self.packed = (offset, rows * columns);
            let rows = Axis { len: rows, strides: [columns as isize, self.steps[0]] };
            let columns = Axis { len: columns, strides: [1, self.steps[1]] };
            // SAFETY: the caller's promise.
            unsafe { copy::block(self.dtype, self.room.start(), from, rows, columns) };
        }
        Stream::dense(self.room.start())
    }

    /// # Safety
    /// As for [`Port::read`]. The tile is writable, and `fill` writes as many contiguous elements.
    #[inline]
    unsafe fn write(&mut self, offset: isize, rows: usize, columns: usize, fill: impl FnOnce(*mut u8)) {
        let to = self.data.offset(offset * self.size as isize);
        fill(if self.is_dense { to } else { self.room.start() });
        if !self.is_dense {
            let rows = Axis { len: rows, strides: [self.steps[0], columns as isize] };
            let columns = Axis { len: columns, strides: [self.steps[1], 1] };
            // SAFETY: the caller's promise.
            unsafe { copy::block(self.dtype, to, self.room.start(), rows, columns) };
        }
    }
}
