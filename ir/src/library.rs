//! Library ops: factorisations, solves, sorts and running sums, which no planner looks into.
//!
//! Each is declared once, in `wengert_library` or in `wengert_tape`'s `library` folder. The [`Signature`] of a
//! declaration gives the op its shape rule, its text form, its batching rule and its pattern of sparsity.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};

use crate::{DType, Dim, Op};

/// The most integer attributes of one op.
const MOST_INTEGERS: usize = 2;

/// All that there is to know of one library op.
pub struct Declaration {
    /// Its name in the text form and in errors.
    pub name: &'static str,
    /// What it takes and gives.
    pub signature: Signature,
    /// A `wengert_kernels::library::Kernel`, which this crate cannot name.
    pub kernel: &'static (dyn Any + Send + Sync),
    /// Its derivative and its decomposition: a `Definition` of `wengert_tape`.
    pub definition: &'static (dyn Any + Send + Sync),
}

/// The operands and results of a library op.
///
/// The op works on the *core* axes of each. The others are *batch* axes, and each of their positions is an *item*
/// that is computed by itself.
#[derive(Clone, Copy)]
pub struct Signature {
    /// Where the core axes are.
    pub core: Core,
    /// The names of its switches, in the order of the text form.
    pub flags: &'static [&'static str],
    /// The names of its integer attributes, at most two, which come before the switches in the text form.
    pub integers: &'static [&'static str],
    /// The letters of core axes whose lengths follow from the others and from the attributes.
    pub derived: &'static [Derived],
    /// Whether the first operand may have a dtype. A [narrow](DType::is_narrow) one is widened before the kernel, the rule or
    /// the decomposition sees it.
    pub takes: fn(DType) -> bool,
    /// One at least.
    pub operands: &'static [Slot],
    /// One at least.
    pub results: &'static [Slot],
    /// The operand that it is linear in while the others stay fixed.
    pub linear_in: Option<usize>,
    /// The op that factorises its first operand, if it starts with that.
    ///
    /// It then takes those results, the *factors*, after its own operands. If they are left out it computes them, so
    /// passing them changes nothing but lets ops share them.
    pub factorisation: Option<&'static Declaration>,
    /// Whether it is the factorisation of other ops. Eager code then remembers its last results.
    pub gives_factors: bool,
}

/// A length that an op whose core axes come [last](Core::Last) works out, such as the lesser of two others.
#[derive(Clone, Copy)]
pub struct Derived {
    /// The letter that stands for it. An operand that has the letter too must agree.
    pub letter: char,
    /// The length, from the op and the lengths of the operands' letters, or else what the op needs, in words.
    ///
    /// A file may hold any attributes, so this is where they are checked. It runs again once sizes have numbers.
    pub length: fn(&Library, LengthOf<'_>) -> Result<Dim, &'static str>,
}

/// The length that a letter of a signature stands for.
pub type LengthOf<'a> = &'a dyn Fn(char) -> Dim;

/// Where the core axes of an op are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Core {
    /// They come last. Every operand has as many batch axes, and those broadcast.
    Last,
    /// The op's one `axis`. Every operand and result has the same shape.
    Along,
    /// As `Along`, and an element depends only on those before it, or after it with the flag `reverse`.
    Running,
}

/// One operand or result.
#[derive(Clone, Copy)]
pub struct Slot {
    /// A character for each core axis. A digit is its length, and a letter has one length wherever it stands.
    pub axes: &'static str,
    /// Its dtype.
    pub dtype: SlotDType,
}

/// How the dtype of a slot follows from that of the first operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotDType {
    /// It is the same.
    Same,
    /// It is [`DType::real`] of that.
    Real,
    /// It is [`DType::complex`] of that.
    Complex,
    /// It is [`DType::widest`] of that, which kernels compute in.
    Widest,
    /// It does not follow.
    Fixed(DType),
}

impl Slot {
    /// With these core axes, and the dtype of the first operand.
    pub const fn of(axes: &'static str) -> Self {
        Self { axes, dtype: SlotDType::Same }
    }

    /// With these core axes, and the dtype of the first operand's real part.
    pub const fn real(axes: &'static str) -> Self {
        Self { axes, dtype: SlotDType::Real }
    }

    /// With these core axes, and the complex dtype of the first operand's precision.
    pub const fn complex(axes: &'static str) -> Self {
        Self { axes, dtype: SlotDType::Complex }
    }

    /// With these core axes, and the widest dtype of the first operand's kind.
    pub const fn widest(axes: &'static str) -> Self {
        Self { axes, dtype: SlotDType::Widest }
    }

    /// With these core axes and this dtype.
    pub const fn typed(dtype: DType, axes: &'static str) -> Self {
        Self { axes, dtype: SlotDType::Fixed(dtype) }
    }

    /// Its dtype, where the first operand has the dtype `first`.
    pub const fn dtype_beside(&self, first: DType) -> DType {
        match self.dtype {
            SlotDType::Same => first,
            SlotDType::Real => first.real(),
            SlotDType::Complex => first.complex(),
            SlotDType::Widest => first.widest(),
            SlotDType::Fixed(dtype) => dtype,
        }
    }
}

impl Signature {
    /// From a square matrix of floats to another. A declaration says how it differs from this or from `LINE`.
    pub const MATRIX: Self = Self {
        core: Core::Last,
        flags: &[],
        integers: &[],
        derived: &[],
        takes: DType::is_wide_float,
        operands: &[Slot::of("nn")],
        results: &[Slot::of("nn")],
        linear_in: None,
        factorisation: None,
        gives_factors: false,
    };

    /// From numbers along an axis to as many others.
    pub const LINE: Self = Self {
        core: Core::Along,
        takes: DType::is_number,
        operands: &[Slot::of("n")],
        results: &[Slot::of("n")],
        ..Self::MATRIX
    };

    /// Its own operands, and then the factors that it may take.
    pub fn operand_slots(&self) -> impl Iterator<Item = &'static Slot> + use<> {
        self.operands.iter().chain(self.factorisation.map_or(&[][..], |op| op.signature.results))
    }

    /// Whether the last axis of operand `k` only counts right-hand sides, each of which gives a column of every result.
    pub fn has_sides(&self, k: usize) -> bool {
        let Some(letter) = self.operands[k].axes.chars().last() else { return false };
        let uses = |slot: &Slot| slot.axes.matches(letter).count();
        self.core == Core::Last
            && self.linear_in == Some(k)
            && self.operands.iter().map(uses).sum::<usize>() == 1
            && self.results.iter().all(|slot| slot.axes.ends_with(letter) && uses(slot) == 1)
    }
}

/// A library op with its attributes.
#[derive(Clone, Copy)]
pub struct Library {
    /// Which op it is.
    pub declaration: &'static Declaration,
    /// Its core axis, unless those come [last](Core::Last).
    pub axis: usize,
    /// A bit for each of the declaration's flags.
    flags: u8,
    /// The value of each of the declaration's integers.
    integers: [i64; MOST_INTEGERS],
}

impl Declaration {
    /// The op with no flag set and every integer 0, along the first axis if it has one.
    pub fn op(&'static self) -> Library {
        Library { declaration: self, axis: 0, flags: 0, integers: [0; MOST_INTEGERS] }
    }
}

impl Library {
    /// That of its declaration.
    pub fn signature(&self) -> &'static Signature {
        &self.declaration.signature
    }

    /// The same op along another axis.
    pub fn along(self, axis: usize) -> Self {
        Self { axis, ..self }
    }

    /// The same op with a flag set or cleared.
    ///
    /// # Panics
    /// If it has no such flag. So does [`has`](Self::has).
    pub fn with(self, flag: &str, is_set: bool) -> Self {
        let bit = self.bit(flag);
        Self { flags: if is_set { self.flags | bit } else { self.flags & !bit }, ..self }
    }

    /// Whether a flag is set.
    pub fn has(&self, flag: &str) -> bool {
        self.flags & self.bit(flag) != 0
    }

    /// The same op with a flag the other way.
    pub fn flipped(self, flag: &str) -> Self {
        self.with(flag, !self.has(flag))
    }

    /// The same op with an integer attribute set.
    ///
    /// # Panics
    /// If it has no such attribute. So does [`integer`](Self::integer).
    pub fn with_integer(mut self, name: &str, value: i64) -> Self {
        self.integers[self.place(name)] = value;
        self
    }

    /// The value of an integer attribute.
    pub fn integer(&self, name: &str) -> i64 {
        self.integers[self.place(name)]
    }

    fn place(&self, name: &str) -> usize {
        let position = self.signature().integers.iter().position(|own| *own == name);
        position.unwrap_or_else(|| panic!("`{}` has no attribute `{name}`", self.declaration.name))
    }

    fn bit(&self, flag: &str) -> u8 {
        let position = self.signature().flags.iter().position(|own| *own == flag);
        1 << position.unwrap_or_else(|| panic!("`{}` has no flag `{flag}`", self.declaration.name))
    }

    /// The op that would give its factors, if it takes some and so many `operands` leave them out.
    pub fn missing_factors(&self, operands: usize) -> Option<Self> {
        self.signature()
            .factorisation
            .filter(|_| operands == self.signature().operands.len())
            .map(Declaration::op)
    }

    /// Its axis, its integers and its flags, as the text form has them.
    pub(crate) fn attributes(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            if self.signature().core != Core::Last {
                write!(f, " axis={}", self.axis)?;
            }
            for (name, value) in self.signature().integers.iter().zip(self.integers) {
                write!(f, " {name}={value}")?;
            }
            self.signature()
                .flags
                .iter()
                .filter(|flag| self.has(flag))
                .try_for_each(|flag| write!(f, " {flag}"))
        })
    }

    fn key(&self) -> (&'static str, usize, u8, [i64; MOST_INTEGERS]) {
        (self.declaration.name, self.axis, self.flags, self.integers)
    }
}

impl From<Library> for Op {
    fn from(op: Library) -> Self {
        Self::Library(op)
    }
}

impl PartialEq for Library {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Library {}

impl Hash for Library {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.declaration.name, self.attributes())
    }
}
