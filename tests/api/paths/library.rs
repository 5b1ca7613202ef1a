//! Runs a program through the public API.

use wengert::prelude::*;
use wengert::{
    Conv, Span, Step as _, Triangle, bounded_while_loop, custom_jvp, custom_rules, custom_vjp,
    custom_vjp_sparse, implicit_root,
};

use super::program::{
    Along, Binary, Block, Custom, Linalg, Op, Program, Reduction, Rule, Shape, Step, Test, Unary,
};

pub fn run(program: &Program, argument: &Tensor) -> Tensor {
    let values = if program.inputs == 1 { vec![argument.clone()] } else { argument.split(program.inputs, 0) };
    Scope { full: program.full, values }.result(&program.body, &[])
}

struct Scope {
    full: Shape,
    values: Vec<Tensor>,
}

fn cut(x: &Tensor, axis: usize, span: Span) -> Tensor {
    x.slice([vec![(..).step(1); axis], vec![span]].concat())
}

fn passes(test: Test, x: &Tensor) -> Tensor {
    match test {
        Test::Above(threshold) => x.greater(threshold),
        Test::NotZero => x.not_equal(0.0),
        Test::Finite => x.is_finite(),
        Test::NotNan => !x.is_nan(),
    }
}

fn unary(op: Unary, x: &Tensor) -> Tensor {
    match op {
        Unary::Neg => -x,
        Unary::Square => x.square(),
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => x.rsqrt(),
        Unary::Recip => x.recip(),
        Unary::Ln => x.ln(),
        Unary::Ln1p => x.ln_1p(),
        Unary::Exp => x.exp(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Asin => x.asin(),
        Unary::Tanh => x.tanh(),
        Unary::Sigmoid => x.sigmoid(),
        Unary::Abs => x.abs(),
        Unary::Relu => x.relu(),
        Unary::StopGradient => x.stop_gradient(),
    }
}

fn binary(op: Binary, x: &Tensor, y: impl wengert::Operand) -> Tensor {
    match op {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::Pow => x.powf(y),
        Binary::Hypot => x.hypot(y),
        Binary::Maximum => x.maximum(y),
        Binary::Minimum => x.minimum(y),
    }
}

fn reduce(op: Reduction, x: &Tensor, axes: &[usize]) -> Tensor {
    match op {
        Reduction::Sum => x.sum_over(keep(axes)),
        Reduction::Prod => x.prod_over(keep(axes)),
        Reduction::Max => x.max_over(keep(axes)),
        Reduction::Min => x.min_over(keep(axes)),
        Reduction::Norm => x.norm_over(keep(axes)),
        Reduction::LogSumExp => x.logsumexp_over(keep(axes)),
    }
}

fn custom(rule: Rule, function: Custom, x: &Tensor) -> Tensor {
    let f = move |x: &Tensor| match function {
        Custom::Sqrt => x.sqrt(),
        Custom::Ln => x.ln(),
        Custom::Scaled => x.clone(),
    };
    let scale = move |x: &Tensor, y: &Tensor, d: &Tensor| match function {
        Custom::Sqrt => d / (y * 2.0 + 0.0),
        Custom::Ln => d / x,
        Custom::Scaled => d * x,
    };
    match rule {
        Rule::Jvp => custom_jvp(f, scale)(x),
        Rule::Vjp => custom_vjp(f, scale)(x),
        Rule::Both => custom_rules(f, scale, scale)(x),
        Rule::SparseVjp => {
            let rule = move |x: &Tensor, y: &(Tensor, Tensor), dy: &[Option<Tensor>]| {
                dy[0].as_ref().map_or_else(|| x.zeros_like(), |d| scale(x, &y.0, d))
            };
            custom_vjp_sparse(|x: &Tensor| (f(x), x.sin()), rule)(x).0
        }
    }
}

impl Scope {
    fn widened(&self, x: &Tensor) -> Tensor {
        x.broadcast_to(self.full)
    }

    /// The first and the last value of a block, widened.
    fn ends(&self, block: &Block, parameters: &[&Tensor]) -> [Tensor; 2] {
        let values = self.values.iter().chain(parameters.iter().copied()).cloned().collect();
        let mut inner = Self { full: self.full, values };
        for step in block {
            inner.values.push(inner.step(step));
        }
        [block.len(), 1].map(|back| self.widened(&inner.values[inner.values.len() - back]))
    }

    fn result(&self, block: &Block, parameters: &[&Tensor]) -> Tensor {
        let [_, last] = self.ends(block, parameters);
        last
    }

    fn step(&self, step: &Step) -> Tensor {
        let given = |k: usize| &self.values[step.operands[k]];
        let wide = |k: usize| self.widened(given(k));
        let integers = |list: &[usize]| tensor(Vec::from_iter(list.iter().map(|&k| k as i64)));
        let [batch, side, _] = self.full;
        match step.op {
            Op::Same => given(0).clone(),
            Op::Constant(shape, ref elements) => Tensor::from_slice(elements, shape),
            Op::Unary(op) => unary(op, given(0)),
            Op::Binary(op) => binary(op, given(0), given(1)),
            Op::WithLiteral(op, literal) => binary(op, given(0), literal),
            Op::Clamp(low, high) => given(0).clamp(low, high),
            Op::Select(test) => passes(test, given(0)).select(given(1), given(2)),
            Op::Reduce(op, ref axes) => reduce(op, given(0), axes),
            Op::Along(Along::CumSum, axis) => given(0).cumsum(axis as isize),
            Op::Along(Along::CumProd, axis) => given(0).cumprod(axis as isize),
            Op::Along(Along::Softmax, axis) => given(0).softmax(axis as isize),
            Op::Along(Along::LogSoftmax, axis) => given(0).log_softmax(axis as isize),
            Op::Along(Along::Sort, axis) => given(0).sort(axis as isize),

            Op::Flip(axis) => given(0).flip(axis),
            Op::Transpose => given(0).t(),
            Op::Tril => wide(0).tril(0),
            Op::Diagonal => wide(0).diagonal(0, [1, 2]).expand_dims(2),
            Op::Slice { axis, at, is_dynamic: true } => wide(0).dynamic_slice(at, 1, axis as isize),
            Op::Slice { axis, at, is_dynamic: false } => cut(&wide(0), axis, span(at, at + 1)),
            Op::Shift { axis, fill } => {
                let widths = [0, 1, 2].map(|k| [0, usize::from(k == axis)]);
                cut(&wide(0), axis, span(1, self.full[axis])).pad(widths, fill)
            }
            Op::Concat { axis, at } => {
                let parts =
                    [cut(&wide(0), axis, span(0, at)), cut(&wide(1), axis, span(at, self.full[axis]))];
                concat(parts, axis as isize)
            }
            Op::Update { axis, at } => {
                wide(0).dynamic_update(at, &cut(&wide(1), axis, span(0, 1)), axis as isize)
            }
            Op::Take { axis, ref indices } => wide(0).take(integers(indices), axis as isize),
            Op::TakeAlong { axis, ref indices } => {
                wide(0).take_along_axis(&integers(indices).reshape(self.full), axis as isize)
            }
            Op::ScatterAdd { axis, ref indices } => {
                wide(0).scatter_add(&integers(indices).reshape(self.full), given(1), axis as isize)
            }

            Op::MatMul => {
                // A thin batch stays thin, so that the product broadcasts it.
                let matrices = |k: usize| given(k).broadcast_to((given(k).dim(0), side, side));
                matrices(0).matmul(&matrices(1))
            }
            Op::Einsum(equation) => einsum(equation, [&wide(0), &wide(1)]).reshape((-1, side, side)),
            Op::Conv => {
                let kernel = wide(1).slice((..1, ..side.min(2), ..side.min(2))).expand_dims(0);
                let images = wide(0).expand_dims(1).conv2d(&kernel, Conv::default().padding([1, 1]));
                images.slice((.., 0, 1..side + 1, 1..side + 1))
            }
            Op::Linalg(Linalg::Solve) => wide(0).solve(&wide(1)),
            Op::Linalg(Linalg::SolveLower) => wide(0).solve_triangular(&wide(1), Triangle::Lower),
            Op::Linalg(Linalg::Inv) => wide(0).inv(),
            Op::Linalg(Linalg::Cholesky) => wide(0).cholesky(),
            Op::Linalg(Linalg::Det) => wide(0).det().reshape([batch, 1, 1]),
            Op::Linalg(Linalg::LnAbsDet) => wide(0).slogdet().1.reshape([batch, 1, 1]),

            Op::Custom(rule, function) => custom(rule, function, given(0)),
            Op::Root => implicit_root(given(0).sqrt(), |x: &Tensor| x * x - given(0)),
            _ => self.nested(step, &wide(0)),
        }
    }

    fn nested(&self, step: &Step, x: &Tensor) -> Tensor {
        let second = || self.widened(&self.values[step.operands[1]]);
        let body = |x: &Tensor| self.result(&step.blocks[0], &[x]);
        match step.op {
            Op::Cond(test) => {
                let branch = |k: usize| self.result(&step.blocks[k], &[]);
                cond(&passes(test, &x.slice((0, 0, 0))), || branch(0), || branch(1))
            }
            Op::For { trips } => for_loop(trips, x, |_, x| body(x)),
            Op::While { test, is_bounded } => {
                let tested = second().flatten().slice(..self.full.iter().product::<usize>().min(2));
                let trips = passes(test, &tested).cast(DType::I64).sum();
                let goes_on = |(i, _): &(Tensor, Tensor)| i.less(&trips);
                let advance = |(i, x): &(Tensor, Tensor)| (i + 1, body(x));
                match is_bounded {
                    true => bounded_while_loop(3, (tensor(0_i64), x), goes_on, advance).1,
                    false => while_loop((tensor(0_i64), x), goes_on, advance).1,
                }
            }
            Op::Scan { axis, is_reversed, gives_rows, is_checkpointed } => {
                let advance = |carry: &Tensor, row: &Tensor| {
                    let [first, last] =
                        self.ends(&step.blocks[0], &[carry, &row.expand_dims(0).swap_axes(0, axis as isize)]);
                    (last, first.swap_axes(0, axis as isize).slice(0))
                };
                let scan = if is_reversed { Scan::new().reverse() } else { Scan::new() };
                let scan = if is_checkpointed { scan.checkpoint() } else { scan };
                let (carry, rows) = scan.run(x, second().swap_axes(0, axis as isize), advance);
                if gives_rows { rows.swap_axes(0, axis as isize) } else { carry }
            }
            Op::Checkpoint => checkpoint(body)(x),
            Op::Jit => jit(body).call(x).unwrap(),
            Op::Vmap { axis } => {
                let (last, axis) = (self.full[axis] as i64 - 1, axis as isize);
                vmap_axes(|part: &Tensor| body(&part.expand_dims(axis)).take(last, axis), axis, axis)(x)
            }
            _ => unreachable!("{:?} has no block", step.op),
        }
    }
}
