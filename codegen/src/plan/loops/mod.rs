//! The loop IR: structured SSA code over elements, which every back end translates.
//!
//! Lowering writes it for one element at a time. [`vectorise`] then rewrites the innermost loops to
//! step over lanes, after which every value is a vector; those from outside the innermost loops hold
//! the same element in each lane.
//!
//! Invariant: the maths functions are already expanded, so an instruction is about one machine
//! instruction, and all back ends compute the same bits.

mod alternate;
mod builder;
mod emulate;
mod flow;
mod marks;
mod narrow;
pub(crate) mod ops;
mod outline;
mod overlap;
mod print;
mod promote;
mod prune;
pub(crate) mod routines;
mod vectorise;
mod verify;

use smallvec::SmallVec;
use wengert_ir::{Binary, DType, Reduction, Unary};
use wengert_kernels::math::Routine;

pub(crate) use self::builder::Builder;
pub(crate) use self::flow::Flow;
pub(crate) use self::outline::outline;
pub(crate) use self::prune::prune;
pub(crate) use self::vectorise::{BLOCK_MULTIPLE, TILE, Vectors, vectorise};
pub(crate) use self::verify::{Dialect, verify};
use crate::plan::affine::Affine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Val(pub u32);

/// Some memory. Where it lies is settled after all the code is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Buffer(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Ty {
    F32,
    F64,
    I32,
    I64,
    /// A truth value: all ones or all zeros, as wide as the elements that it selects.
    Mask32,
    Mask64,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Code {
    pub values: Vec<Definition>,
    pub body: Vec<Stmt>,
    /// The elements in each value.
    pub lanes: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Definition {
    pub ty: Ty,
    pub inst: Inst,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Inst {
    /// The same bits in each lane. It has no statement: each use makes it anew.
    Const(u64),
    /// Set by a loop or a switch.
    Bound,
    /// The position of a loop, or the number of the task. It appears only in [`Affine`]s.
    Counter,
    /// A position in terms of counters, which grows by a stride from lane to lane.
    Position(Box<Affine<Val>>, i64),
    /// A `bool` is loaded as the `I32` 0 or 1, and stored from one.
    Load(Box<Access>),
    Un(Un, Val),
    Bin(Bin, Val, Val),
    /// `±a·b ± c`, rounded once.
    MulAdd {
        factors: [Val; 2],
        addend: Val,
        negate_product: bool,
        negate_addend: bool,
    },
    /// A mask of the same width, and the values if it is true and if it is false.
    Select(Val, Val, Val),
    /// `[mask, a, b, usual]`: the routine's value on `a` and `b` in the lanes of the mask, and `usual` in the
    /// others. It is called only if some lane needs it.
    SlowPath(Routine, [Val; 4]),
    /// A maths function that is called out of line, which only a GPU does. One of one operand has that twice.
    Apply(Function, [Val; 2]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    Unary(Unary),
    Binary(Binary),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Un {
    /// Floats only, as are the next four.
    Neg,
    Abs,
    Sqrt,
    Floor,
    Round,
    /// To the result's type, as Rust's `as`. Masks convert only to masks.
    Convert,
    Bitcast,
    ShiftLeft(u8),
    ShiftRight(u8),
    /// Each lane gets the one whose number differs in this bit.
    Swap(u8),
    /// Each lane gets lane 0.
    Spread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Bin {
    Add,
    Sub,
    Mul,
    /// Integers truncate, and the divisor is neither 0 nor −1.
    Div,
    /// Floats only: the second operand if they are unordered.
    Lesser,
    Greater,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Eq,
    Lt,
    /// Floats only, as is the next.
    Ne,
    Le,
    /// Vectors only, whose lanes fill a register.
    Shuffle(Shuffle),
}

/// A choice among the lanes of two vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shuffle {
    /// Every other element of a run, given its start and its end as vectors that share one element.
    Evens,
    /// A lane of each in turn, from their first halves.
    ZipLow,
    /// The same from their second halves.
    ZipHigh,
}

impl Shuffle {
    /// Where a lane of the result comes from. Those of the second vector are numbered after those of the first.
    pub fn source(self, lane: usize, lanes: usize) -> usize {
        match self {
            Self::Evens => 2 * lane + usize::from(2 * lane >= lanes),
            Self::ZipLow => lane / 2 + lane % 2 * lanes,
            Self::ZipHigh => (lanes + lane) / 2 + lane % 2 * lanes,
        }
    }
}

/// Which elements of a buffer a load or store touches.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub buffer: Buffer,
    pub dtype: DType,
    /// The element of lane 0, in terms of counters and of `I64` values.
    pub index: Affine<Val>,
    /// The elements from one lane to the next. If 0, a load fills every lane.
    pub stride: i64,
    /// How many lanes take part. A load leaves anything in the others.
    pub lanes: usize,
    /// Whether each lane takes its own element of the values in the index, rather than lane 0.
    pub gathers: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Stmt {
    Let(Val),
    Store(Box<Access>, Val),
    For(Box<For>),
    While(Box<While>),
    Switch(Box<Switch>),
    /// Runs an entry of the program's list of calls, and leaves the function if that fails.
    Call {
        call: usize,
        argument: Option<Val>,
        /// A mask that skips the call. Only a call that always fails may have one.
        unless: Option<Val>,
    },
    /// Makes each buffer, which is a pointer, start at an element of another. All are found before any moves.
    Point(Box<[(Buffer, Access)]>),
    /// Runs statements that [`outline`] has moved away, and leaves the function if they fail.
    Part(usize),
}

/// A loop of a kernel. Its turns are independent, but for its reductions.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct For {
    pub counter: Val,
    pub start: i64,
    pub end: i64,
    pub step: i64,
    /// If set, a task runs only the turns that start in its own block of so many positions.
    pub shared: Option<Share>,
    /// Only an innermost loop has any.
    pub carries: Vec<(Reduction, Carry)>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Share {
    pub task: Val,
    /// A multiple of the loop's step.
    pub block: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Carry {
    pub initial: Val,
    pub current: Val,
    pub next: Val,
    pub result: Val,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct While {
    pub carries: Vec<Carry>,
    pub test: Vec<Stmt>,
    pub goes_on: Val,
    pub body: Vec<Stmt>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Switch {
    /// An `I64` that is the number of a branch.
    pub choice: Val,
    /// Each branch's code and its results.
    pub branches: Vec<(Vec<Stmt>, Vec<Val>)>,
    pub results: Vec<Val>,
}

impl Val {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Buffer {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Ty {
    /// The type that holds an element. A `bool` may also be the wider mask. A half or a byte is its bits, extended with zeros.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::F32,
            DType::F64 => Self::F64,
            DType::I32 | DType::F16 | DType::BF16 | DType::U8 => Self::I32,
            DType::C64 | DType::C128 => unreachable!("a complex number is two elements"),
            DType::I64 => Self::I64,
            DType::Bool => Self::Mask32,
        }
    }

    pub fn is_wide(self) -> bool {
        match self {
            Self::F64 | Self::I64 | Self::Mask64 => true,
            Self::F32 | Self::I32 | Self::Mask32 => false,
        }
    }

    pub fn bytes(self) -> usize {
        if self.is_wide() { 8 } else { 4 }
    }

    pub fn is_float(self) -> bool {
        match self {
            Self::F32 | Self::F64 => true,
            Self::I32 | Self::I64 | Self::Mask32 | Self::Mask64 => false,
        }
    }

    pub fn is_mask(self) -> bool {
        match self {
            Self::Mask32 | Self::Mask64 => true,
            Self::F32 | Self::F64 | Self::I32 | Self::I64 => false,
        }
    }

    pub fn mask(self) -> Self {
        if self.is_wide() { Self::Mask64 } else { Self::Mask32 }
    }

    pub fn integer(self) -> Self {
        if self.is_wide() { Self::I64 } else { Self::I32 }
    }

    pub fn sign_bit(self) -> u64 {
        1 << (8 * self.bytes() - 1)
    }
}

/// A conversion that vectors have an instruction for. `emulate` makes every other out of these.
#[derive(Clone, Copy)]
pub(crate) enum Conversion {
    F32ToF64,
    F64ToF32,
    I32ToF32,
    I32ToF64,
    /// Only of a float whose truncation fits. Processors differ on the others.
    F32ToI32,
    /// Of an integer or a mask, as is the next.
    Widen,
    Narrow,
}

impl Conversion {
    pub fn of(from: Ty, to: Ty) -> Option<Self> {
        use Ty::{F32, F64, I32, I64, Mask32, Mask64};
        match (from, to) {
            (F32, F64) => Some(Self::F32ToF64),
            (F64, F32) => Some(Self::F64ToF32),
            (I32, F32) => Some(Self::I32ToF32),
            (I32, F64) => Some(Self::I32ToF64),
            (I32, I64) | (Mask32, Mask64) => Some(Self::Widen),
            (I64, I32) | (Mask64, Mask32) => Some(Self::Narrow),
            (F32, I32) => Some(Self::F32ToI32),
            (F32, I64) | (F64, I32 | I64) | (I64, F32 | F64) => None,
            (F32, F32) | (F64, F64) | (I32, I32) | (I64, I64) | (Mask32, Mask32) | (Mask64, Mask64) => {
                unreachable!("the builder converts no {from:?} to itself")
            }
            (F32 | F64 | I32 | I64, Mask32 | Mask64) | (Mask32 | Mask64, F32 | F64 | I32 | I64) => {
                unreachable!("masks convert only to masks")
            }
        }
    }
}

impl Access {
    /// One element.
    pub fn new(buffer: Buffer, dtype: DType, index: Affine<Val>) -> Self {
        Self { buffer, dtype, index, stride: 0, lanes: 1, gathers: false }
    }

    /// Whether its lanes are neighbours in memory.
    pub fn is_contiguous(&self) -> bool {
        self.stride == 1 && !self.gathers
    }

    /// Whether it moves exactly one vector of `bytes`, as it is.
    pub fn fills(&self, bytes: usize) -> bool {
        self.is_contiguous() && !self.is_extended() && self.lanes * self.dtype.size() == bytes
    }

    /// Whether an element takes fewer bytes in memory than the `I32` lane that holds it.
    pub fn is_extended(&self) -> bool {
        self.dtype.size() < 4
    }

    /// How many lanes have an element of their own.
    pub fn distinct_lanes(&self) -> usize {
        if self.stride == 0 && !self.gathers { 1 } else { self.lanes }
    }

    pub fn operands(&self) -> impl Iterator<Item = Val> {
        self.index.terms.iter().map(|term| term.0)
    }
}

impl Inst {
    pub fn operands(&self) -> SmallVec<[Val; 4]> {
        match self {
            Self::Const(_) | Self::Bound | Self::Counter => SmallVec::new(),
            Self::Position(position, _) => position.terms.iter().map(|term| term.0).collect(),
            Self::Load(access) => access.operands().collect(),
            Self::Un(_, a) => SmallVec::from_slice(&[*a]),
            Self::Bin(_, a, b) => SmallVec::from_slice(&[*a, *b]),
            Self::MulAdd { factors: [a, b], addend, .. } => SmallVec::from_slice(&[*a, *b, *addend]),
            Self::Select(mask, yes, no) => SmallVec::from_slice(&[*mask, *yes, *no]),
            Self::SlowPath(_, operands) => (*operands).into(),
            Self::Apply(_, operands) => SmallVec::from_slice(operands),
        }
    }

    /// Its operands, but for the terms of a position or an index.
    fn values_mut(&mut self) -> SmallVec<[&mut Val; 4]> {
        match self {
            Self::Const(_) | Self::Bound | Self::Counter | Self::Position(..) | Self::Load(_) => {
                SmallVec::new()
            }
            Self::Un(_, a) => [a].into_iter().collect(),
            Self::Bin(_, a, b) => [a, b].into_iter().collect(),
            Self::MulAdd { factors: [a, b], addend, .. } => [a, b, addend].into_iter().collect(),
            Self::Select(mask, yes, no) => [mask, yes, no].into_iter().collect(),
            Self::SlowPath(_, operands) => operands.each_mut().into(),
            Self::Apply(_, operands) => operands.iter_mut().collect(),
        }
    }
}

impl Stmt {
    /// The lists of statements directly inside it.
    pub fn bodies(&self) -> SmallVec<[&[Stmt]; 2]> {
        match self {
            Self::Let(_) | Self::Store(..) | Self::Call { .. } | Self::Point(_) | Self::Part(_) => {
                SmallVec::new()
            }
            Self::For(repeat) => SmallVec::from_slice(&[&repeat.body[..]]),
            Self::While(repeat) => SmallVec::from_slice(&[&repeat.test[..], &repeat.body]),
            Self::Switch(switch) => switch.branches.iter().map(|branch| branch.0.as_slice()).collect(),
        }
    }

    pub fn bodies_mut(&mut self) -> SmallVec<[&mut Vec<Stmt>; 2]> {
        match self {
            Self::Let(_) | Self::Store(..) | Self::Call { .. } | Self::Point(_) | Self::Part(_) => {
                SmallVec::new()
            }
            Self::For(repeat) => [&mut repeat.body].into_iter().collect(),
            Self::While(repeat) => [&mut repeat.test, &mut repeat.body].into(),
            Self::Switch(switch) => switch.branches.iter_mut().map(|branch| &mut branch.0).collect(),
        }
    }

    /// The values that it sets, apart from the statements inside it.
    pub fn results(&self) -> SmallVec<[Val; 4]> {
        let bound = |carry: &Carry| [carry.current, carry.result];
        match self {
            Self::Let(value) => SmallVec::from_slice(&[*value]),
            Self::For(repeat) => repeat.carries.iter().flat_map(|(_, carry)| bound(carry)).collect(),
            Self::While(repeat) => repeat.carries.iter().flat_map(bound).collect(),
            Self::Switch(switch) => switch.results.as_slice().into(),
            Self::Store(..) | Self::Call { .. } | Self::Point(_) | Self::Part(_) => SmallVec::new(),
        }
    }

    /// The values that it uses, apart from the statements inside it.
    pub fn operands(&self, values: &[Definition]) -> SmallVec<[Val; 4]> {
        let ends = |carry: &Carry| [carry.initial, carry.next];
        match self {
            Self::Let(value) => values[value.index()].inst.operands(),
            Self::Store(access, value) => access.operands().chain([*value]).collect(),
            Self::For(repeat) => repeat.carries.iter().flat_map(|(_, carry)| ends(carry)).collect(),
            Self::While(repeat) => repeat.carries.iter().flat_map(ends).chain([repeat.goes_on]).collect(),
            Self::Switch(switch) => {
                switch.branches.iter().flat_map(|branch| &branch.1).copied().chain([switch.choice]).collect()
            }
            Self::Call { argument, unless, .. } => argument.iter().chain(unless).copied().collect(),
            Self::Point(points) => points.iter().flat_map(|(_, first)| first.operands()).collect(),
            Self::Part(_) => SmallVec::new(),
        }
    }

    /// The memory that it loads or stores.
    pub fn access<'a>(&'a self, values: &'a [Definition]) -> Option<&'a Access> {
        match self {
            Self::Let(value) => match &values[value.index()].inst {
                Inst::Load(access) => Some(access),
                _ => None,
            },
            Self::Store(access, _) => Some(access),
            _ => None,
        }
    }
}

/// Visits each statement, before those inside it.
pub(crate) fn walk<'a>(body: &'a [Stmt], visit: &mut impl FnMut(&'a Stmt)) {
    for stmt in body {
        visit(stmt);
        stmt.bodies().into_iter().for_each(|inner| walk(inner, visit));
    }
}

impl For {
    pub fn is_innermost(&self) -> bool {
        !self.body.iter().any(|stmt| matches!(stmt, Stmt::For(_)))
    }
}

impl std::ops::Index<Val> for Code {
    type Output = Definition;

    fn index(&self, value: Val) -> &Definition {
        &self.values[value.index()]
    }
}
