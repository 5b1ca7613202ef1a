//! Guards for the decisions that are too close to call.
//!
//! Compiled code has its own `exp`, `sin` and the like, which differ from Rust's in the last digits. Where
//! a guard compares their results, as in `x.exp() < y`, a second guard says that the two sides are further
//! apart than that. If they are not, the closure itself must be asked.
//!
//! The margin is sized by the last few ops. It does not cover an error that a long computation has magnified.

use wengert_ir::{Binary, Site, Unary};

use crate::recording::{Kind, Node, Recording};

/// The greatest relative difference between two ways to compute a few maths functions.
const MARGIN: f64 = 16.0 * f64::EPSILON;

/// How many ops back to look for terms that have cancelled, and for steep functions.
const DEPTH: usize = 6;

/// Copies a recording, and puts a margin guard before each comparison or rounding that needs one.
struct Copier {
    copy: Recording,
    /// For each node of the copy, whether compiled code may give it other bits than Rust does.
    is_inexact: Vec<bool>,
    site: Site,
}

impl Recording {
    /// The same path, with guards that also fail where the last digits of a maths function decide a branch.
    pub fn with_margins(mut self) -> Self {
        let is_guarded = self.upstream_of(|node| node.kind == Kind::Guard);
        let is_in_doubt = |(node, &is_guarded): (&Node, &bool)| is_guarded && differs_from_rust(node.kind);
        if !self.nodes.iter().zip(&is_guarded).any(is_in_doubt) {
            return self;
        }
        let nodes = std::mem::take(&mut self.nodes);
        let mut copier = Copier { copy: self, is_inexact: Vec::new(), site: nodes[0].site };
        let mut copies = Vec::with_capacity(nodes.len());
        for (mut node, is_guarded) in nodes.into_iter().zip(is_guarded) {
            node.operands_mut().iter_mut().for_each(|operand| *operand = copies[*operand as usize]);
            if is_guarded {
                copier.guard_margin(&node);
            }
            copies.push(copier.add(node));
        }
        copier.copy.outputs.iter_mut().for_each(|output| *output = copies[*output as usize]);
        copier.copy
    }
}

/// Whether compiled code may round it otherwise than an eager run. The functions that `f64` lacks are the same
/// code in both.
fn differs_from_rust(kind: Kind) -> bool {
    use Unary as U;
    match kind {
        Kind::Unary(U::Exp | U::ExpM1 | U::Ln | U::Ln1p | U::Sinh | U::Cosh | U::Tanh) => true,
        Kind::Unary(U::Sin | U::Cos | U::Tan | U::Asin | U::Acos | U::Atan) => true,
        Kind::Unary(U::Cbrt | U::Exp2 | U::Log2 | U::Log10 | U::Asinh | U::Acosh | U::Atanh) => true,
        Kind::Binary(op) => matches!(op, Binary::Pow | Binary::Atan2 | Binary::Hypot),
        Kind::Returned { is_float } => is_float,
        Kind::Input | Kind::Number | Kind::Truth | Kind::Unary(_) | Kind::Select => false,
        Kind::StopGradient | Kind::Redirect | Kind::Guard | Kind::Argument | Kind::Call => false,
    }
}

impl Copier {
    fn add(&mut self, node: Node) -> u32 {
        // Once its margin holds, the result of a comparison or a rounding is Rust's. An integer has no last
        // digits to doubt.
        let is_settled = node.jumps() && node.kind != Kind::Binary(Binary::Rem)
            || node.kind == Kind::Returned { is_float: false };
        let inherits = !is_settled && node.operands().iter().any(|&operand| self.is_inexact(operand));
        self.is_inexact.push(inherits || differs_from_rust(node.kind));
        self.copy.add(node)
    }

    fn is_inexact(&self, position: u32) -> bool {
        self.is_inexact[position as usize]
    }

    fn number(&mut self, number: f64) -> u32 {
        self.add(Node::leaf(Kind::Number, number, self.site))
    }

    fn unary(&mut self, op: Unary, x: u32) -> u32 {
        self.add(Node::op(Kind::Unary(op), &[x], self.site))
    }

    fn binary(&mut self, op: Binary, x: u32, y: u32) -> u32 {
        self.add(Node::op(Kind::Binary(op), &[x, y], self.site))
    }

    /// Adds a guard that the operands of `node` are well away from where its result jumps, or becomes NaN.
    fn guard_margin(&mut self, node: &Node) {
        use Unary as U;
        let sides = node.operands();
        let doubted: Vec<u32> = sides.iter().copied().filter(|&side| self.is_inexact(side)).collect();
        if doubted.is_empty() {
            return;
        }
        self.site = node.site;
        let edge = match node.kind {
            Kind::Binary(op) if op.is_comparison() && node.jumps() => sides[1],
            Kind::Unary(U::Floor | U::Ceil | U::Logit | U::Ndtri) => self.unary(U::Round, sides[0]),
            Kind::Unary(U::Round) => {
                let (whole, half) = (self.unary(U::Floor, sides[0]), self.number(0.5));
                self.binary(Binary::Add, whole, half)
            }
            Kind::Binary(Binary::Rem | Binary::FloorDiv) => {
                let quotient = self.binary(Binary::Div, sides[0], sides[1]);
                let whole = self.unary(U::Round, quotient);
                self.binary(Binary::Mul, whole, sides[1])
            }
            Kind::Unary(U::Sqrt | U::Rsqrt | U::Ln | U::Log2 | U::Log10 | U::Log1mExp)
                if self.may_cancel(sides[0]) =>
            {
                self.number(0.0)
            }
            Kind::Unary(U::Sign) => self.number(0.0),
            Kind::Unary(U::Ln1p) => self.number(-1.0),
            Kind::Unary(U::Asin | U::Acos | U::Acosh | U::Atanh | U::Erfinv) => self.unary(U::Sign, sides[0]),
            _ => return,
        };
        let gap = self.binary(Binary::Sub, sides[0], edge);
        let (gap, scale) = (self.unary(Unary::Abs, gap), self.total_scale(&doubted, DEPTH));
        let margin = self.number(MARGIN);
        let reach = self.binary(Binary::Mul, scale, margin);
        // It is false for a NaN, and for a zero with no terms: both are the same in Rust.
        let is_close = self.binary(Binary::Lt, gap, reach);
        let never = self.add(Node::leaf(Kind::Truth, 0.0, self.site));
        self.add(Node::op(Kind::Guard, &[is_close, never], self.site));
    }

    /// Whether `position` could have another sign than in Rust. The result of a maths function has not.
    fn may_cancel(&self, position: u32) -> bool {
        let node = &self.copy.nodes[position as usize];
        !differs_from_rust(node.kind) || node.operands().iter().any(|&operand| self.is_inexact(operand))
    }

    fn total_scale(&mut self, terms: &[u32], depth: usize) -> u32 {
        let first = self.scale(terms[0], depth);
        terms[1..].iter().fold(first, |total, &term| {
            let scale = self.scale(term, depth);
            self.binary(Binary::Add, total, scale)
        })
    }

    /// The magnitude that the error of `position` is relative to. Cancellation and steep functions make it great.
    fn scale(&mut self, position: u32, depth: usize) -> u32 {
        let node = self.copy.nodes[position as usize].clone();
        match (node.kind, node.operands()) {
            _ if depth == 0 || !self.is_inexact(position) => self.unary(Unary::Abs, position),
            (Kind::Binary(Binary::Add | Binary::Sub), terms) => self.total_scale(terms, depth - 1),
            (Kind::Unary(Unary::Neg | Unary::Abs) | Kind::StopGradient | Kind::Redirect, &[x, ..]) => {
                self.scale(x, depth - 1)
            }
            (Kind::Binary(Binary::Mul), &[x, y] | &[y, x]) if !self.is_inexact(y) => {
                let (x, y) = (self.scale(x, depth - 1), self.unary(Unary::Abs, y));
                self.binary(Binary::Mul, x, y)
            }
            (Kind::Binary(Binary::Div), &[x, y]) if !self.is_inexact(y) => self.scale_over(x, y, depth),
            (Kind::Binary(Binary::Div), &[x, y]) => {
                let (of_x, relative) = (self.scale_over(x, y, depth), self.scale_over(y, y, depth));
                let size = self.unary(Unary::Abs, position);
                let of_y = self.binary(Binary::Mul, relative, size);
                self.binary(Binary::Add, of_x, of_y)
            }
            (Kind::Binary(Binary::Mul), &[x, y]) => {
                let [of_x, of_y] = [[x, y], [y, x]].map(|[own, other]| {
                    let (scale, size) = (self.scale(own, depth - 1), self.unary(Unary::Abs, other));
                    self.binary(Binary::Mul, scale, size)
                });
                self.binary(Binary::Add, of_x, of_y)
            }
            (Kind::Unary(op), &[x])
                if self.is_inexact(x)
                    && let Some(run) = self.run_for_unit_rise(op, x) =>
            {
                let (carried, own) = (self.scale_over(x, run, depth), self.unary(Unary::Abs, position));
                self.binary(Binary::Add, carried, own)
            }
            // Any other function is tried at the far end of its operand's margin, towards 0.
            (Kind::Unary(op), &[x]) if self.is_inexact(x) => {
                let (scale, margin) = (self.scale(x, depth - 1), self.number(MARGIN));
                let reach = self.binary(Binary::Mul, scale, margin);
                let step = self.binary(Binary::Copysign, reach, x);
                let moved = self.binary(Binary::Sub, x, step);
                let beside = self.unary(op, moved);
                let rise = self.binary(Binary::Sub, beside, position);
                let [rise, own] = [rise, position].map(|value| self.unary(Unary::Abs, value));
                let carried = self.binary(Binary::Div, rise, margin);
                self.binary(Binary::Add, carried, own)
            }
            _ => self.unary(Unary::Abs, position),
        }
    }

    /// The scale of `x` over the magnitude of `divisor`.
    fn scale_over(&mut self, x: u32, divisor: u32, depth: usize) -> u32 {
        let (x, divisor) = (self.scale(x, depth - 1), self.unary(Unary::Abs, divisor));
        self.binary(Binary::Div, x, divisor)
    }

    /// About the reciprocal of the slope of `op` at `x`, where that is simple.
    fn run_for_unit_rise(&mut self, op: Unary, x: u32) -> Option<u32> {
        use Unary as U;
        Some(match op {
            U::Ln => x,
            U::Ln1p => {
                let one = self.number(1.0);
                self.binary(Binary::Add, one, x)
            }
            U::Sqrt => self.unary(U::Sqrt, x),
            U::Square => {
                let half = self.number(0.5);
                self.binary(Binary::Div, half, x)
            }
            U::Exp | U::ExpM1 => {
                let negated = self.unary(U::Neg, x);
                self.unary(U::Exp, negated)
            }
            U::Asin | U::Acos => {
                let (one, square) = (self.number(1.0), self.unary(U::Square, x));
                let rest = self.binary(Binary::Sub, one, square);
                self.unary(U::Sqrt, rest)
            }
            U::Tan => {
                let cosine = self.unary(U::Cos, x);
                self.unary(U::Square, cosine)
            }
            U::Sin | U::Cos | U::Tanh | U::Atan | U::Sinh => self.number(1.0),
            _ => return None,
        })
    }
}
