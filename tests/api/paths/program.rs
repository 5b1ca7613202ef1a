//! The programs, as data that the reference and the library each run.
//!
//! A program has a *full* shape, which is a batch of square matrices. Each axis of a value has its full length
//! or is *thin*, of length 1. Elementwise ops broadcast as usual, and most others widen their operands first.

use std::fmt;

pub type Shape = [usize; 3];

/// A function of one tensor. That tensor holds `inputs` values of the full shape, one after the other.
#[derive(Clone)]
pub struct Program {
    pub full: Shape,
    pub inputs: usize,
    pub body: Block,
}

/// Its result is its last value, widened. It sees the values before it, and then its own parameters.
pub type Block = Vec<Step>;

#[derive(Clone)]
pub struct Step {
    pub op: Op,
    /// Positions among the values in scope.
    pub operands: Vec<usize>,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// Stands in for a step that shrinking has removed.
    Same,
    Constant(Shape, Vec<f64>),
    Unary(Unary),
    Binary(Binary),
    /// With a literal on the right.
    WithLiteral(Binary, f64),
    Clamp(f64, f64),
    /// The second operand where the first passes the test, and the third elsewhere.
    Select(Test),
    /// Leaves these axes thin.
    Reduce(Reduction, Vec<usize>),
    Along(Along, usize),

    Flip(usize),
    Transpose,
    Tril,
    /// Leaves the last axis thin.
    Diagonal,
    /// One position of an axis, by `slice` or by `dynamic_slice`.
    Slice {
        axis: usize,
        at: usize,
        is_dynamic: bool,
    },
    /// Drops the first position of an axis, and pads its end.
    Shift {
        axis: usize,
        fill: f64,
    },
    /// The first operand before the position, and the second from there on.
    Concat {
        axis: usize,
        at: usize,
    },
    /// Overwrites one position of the first operand with the first position of the second.
    Update {
        axis: usize,
        at: usize,
    },
    /// With an index for each position of the axis.
    Take {
        axis: usize,
        indices: Vec<usize>,
    },
    /// With an index for each element, as has the next.
    TakeAlong {
        axis: usize,
        indices: Vec<usize>,
    },
    ScatterAdd {
        axis: usize,
        indices: Vec<usize>,
    },

    MatMul,
    /// With three labels for each operand. A result with two labels has a thin first axis.
    Einsum(&'static str),
    /// Each matrix of the first operand, with a corner of the second's first matrix as the kernel.
    Conv,
    Linalg(Linalg),

    /// An elementwise function with the user's rules.
    Custom(Rule, Custom),
    /// The square root, as the `implicit_root` of `x² − operand`.
    Root,

    /// One of two blocks without parameters, by a test of the operand's first element.
    Cond(Test),
    /// Its block takes the carry, as does the next one's.
    For {
        trips: usize,
    },
    /// With a trip for each of the second operand's first two elements that passes the test.
    While {
        test: Test,
        is_bounded: bool,
    },
    /// Its block takes the carry, which starts as the first operand, and a position of the second. A step's row
    /// is the first position of the block's first value.
    Scan {
        axis: usize,
        is_reversed: bool,
        gives_rows: bool,
        is_checkpointed: bool,
    },
    Checkpoint,
    Jit,
    /// Its block takes each position of the axis, and the last position of its result is kept.
    Vmap {
        axis: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Neg,
    Square,
    Sqrt,
    Rsqrt,
    Recip,
    Ln,
    Ln1p,
    Exp,
    Sin,
    Cos,
    Asin,
    Tanh,
    Sigmoid,
    Abs,
    Relu,
    StopGradient,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Hypot,
    Maximum,
    Minimum,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    Above(f64),
    NotZero,
    Finite,
    NotNan,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    Sum,
    Prod,
    Max,
    Min,
    Norm,
    LogSumExp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Along {
    CumSum,
    CumProd,
    Softmax,
    LogSoftmax,
    Sort,
}

/// The solves take two operands. The determinants leave the last two axes thin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Linalg {
    Solve,
    SolveLower,
    Inv,
    Cholesky,
    Det,
    LnAbsDet,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Jvp,
    Vjp,
    Both,
    /// By `custom_vjp_sparse`, beside a second result that nothing uses.
    SparseVjp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Custom {
    /// Its rule divides by twice the result.
    Sqrt,
    /// Its rule divides by the operand.
    Ln,
    /// The identity, with a rule that multiplies by the operand. So it shows whether the rule ran.
    Scaled,
}

impl Op {
    /// How many parameters each of its blocks has.
    pub fn parameters(&self) -> usize {
        match self {
            Self::Cond(_) => 0,
            Self::Scan { .. } => 2,
            _ => 1,
        }
    }
}

impl Program {
    pub fn argument_shape(&self) -> Shape {
        [self.inputs * self.full[0], self.full[1], self.full[2]]
    }

    /// The programs that have one of an op's operands in its place.
    pub fn simpler(&self) -> Vec<Self> {
        simpler(&self.body).into_iter().map(|body| Self { body, ..*self }).collect()
    }
}

fn simpler(block: &Block) -> Vec<Block> {
    let mut found = Vec::new();
    for (k, step) in block.iter().enumerate().rev().filter(|(_, step)| step.op != Op::Same) {
        let mut with = |step| found.push([&block[..k], &[step], &block[k + 1..]].concat());
        for &operand in step.operands.iter().chain(&[0]) {
            with(Step { op: Op::Same, operands: vec![operand], blocks: Vec::new() });
        }
        for (position, inner) in step.blocks.iter().enumerate() {
            for inner in simpler(inner) {
                let mut step = step.clone();
                step.blocks[position] = inner;
                with(step);
            }
        }
    }
    found
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter((0..self.inputs).map(|k| format!("x{k}")));
        writeln!(f, "|{}: {:?}| {{", names.join(", "), self.full)?;
        write_block(f, &self.body, names, 1)
    }
}

fn write_block(
    f: &mut fmt::Formatter<'_>,
    block: &Block,
    mut names: Vec<String>,
    depth: usize,
) -> fmt::Result {
    let indent = "    ".repeat(depth);
    for Step { op, operands, blocks } in block {
        let operands = Vec::from_iter(operands.iter().map(|&k| names[k].clone())).join(", ");
        if *op == Op::Same {
            names.push(operands);
            continue;
        }
        writeln!(f, "{indent}v{} = {op:?} of ({operands})", names.len())?;
        for inner in blocks {
            let parameters = Vec::from_iter((0..op.parameters()).map(|k| format!("p{}", names.len() + k)));
            writeln!(f, "{indent}|{}| {{", parameters.join(", "))?;
            write_block(f, inner, [names.clone(), parameters].concat(), depth + 1)?;
        }
        names.push(format!("v{}", names.len()));
    }
    writeln!(f, "{indent}{}\n{}}}", names[names.len() - 1], &indent[4..])
}
