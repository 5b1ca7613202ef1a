//! Runs a program on [`Jet`]s, one element at a time and with Rust's own `if` and `for`.
//!
//! Absence needs no code here: an element that an op does not read gives the result no path.

use super::ball::Ball;
use super::jet::Jet;
use super::matrices;
use super::program::{Along, Binary, Block, Custom, Op, Program, Reduction, Shape, Step, Test, Unary};
use super::total::Total;

type Index = [usize; 3];

#[derive(Clone)]
pub struct Array {
    shape: Shape,
    pub elements: Vec<Jet>,
}

/// Every index of a shape, in row-major order.
fn indices([batch, rows, columns]: Shape) -> impl Iterator<Item = Index> {
    (0..batch * rows * columns).map(move |k| [k / (rows * columns), k / columns % rows, k % columns])
}

fn with(mut index: Index, axis: usize, position: usize) -> Index {
    index[axis] = position;
    index
}

fn offset([_, rows, columns]: Shape, [b, i, j]: Index) -> usize {
    (b * rows + i) * columns + j
}

impl Array {
    fn new(shape: Shape, element: impl FnMut(Index) -> Jet) -> Self {
        Self { shape, elements: indices(shape).map(element).collect() }
    }

    /// A thin axis has the same element at every position.
    fn at(&self, index: Index) -> &Jet {
        &self.elements[offset(self.shape, [0, 1, 2].map(|axis| index[axis] % self.shape[axis]))]
    }

    fn map(&self, f: impl FnMut(&Jet) -> Jet) -> Self {
        Self { shape: self.shape, elements: self.elements.iter().map(f).collect() }
    }

    /// The elements that differ from `index` only on these axes.
    fn along(&self, index: Index, axes: &[usize]) -> Vec<Jet> {
        let shape = [0, 1, 2].map(|axis| if axes.contains(&axis) { self.shape[axis] } else { 1 });
        let element =
            |at: Index| self.at([0, 1, 2].map(|k| if axes.contains(&k) { at[k] } else { index[k] })).clone();
        indices(shape).map(element).collect()
    }
}

/// The values that a step may read.
#[derive(Clone)]
pub struct Scope {
    full: Shape,
    pub values: Vec<Array>,
}

/// The elements of the program's result at `point`, with their derivatives up to `order`.
pub fn run(program: &Program, point: &[f64], order: usize) -> Vec<Jet> {
    Scope::new(program.full, point, order).result(&program.body, &[]).elements
}

fn passes(test: Test, x: &Jet) -> Option<bool> {
    let (x, zero) = (x.value, Ball::from(0.0));
    match test {
        Test::Above(threshold) => x.exceeds(threshold.into()),
        Test::NotZero => Some(x.exceeds(zero)? || zero.exceeds(x)? || x.is_nan()),
        Test::Finite => x.is_known().then_some(x.is_finite()),
        Test::NotNan => x.is_known().then_some(!x.is_nan()),
    }
}

fn select(condition: Option<bool>, yes: &Jet, no: &Jet) -> Jet {
    condition.map_or_else(Jet::unknown, |condition| if condition { yes } else { no }.clone())
}

fn unary(op: Unary, jet: &Jet) -> Jet {
    let (x, one) = (jet.value, Ball::from(1.0));
    // A rule of several terms may have terms that cancel, so that an infinite second derivative is NaN.
    let in_terms = |second: Ball| Total::from(second) + Total::OPTIONAL;
    let logistic = |x: Ball| x.map(|x| 1.0 / (1.0 + (-x).exp()));
    match op {
        Unary::Neg => Jet::chain(-x, &[(jet, (-1.0).into())], &[]),
        Unary::Square => jet * jet,
        Unary::Sqrt => jet.sqrt(),
        Unary::Rsqrt => {
            let z = x.map(|x| 1.0 / x.sqrt());
            jet.through(z, z * z * z * -0.5, z * z * z * z * z * 0.75)
        }
        Unary::Recip => &Jet::from(1.0) / jet,
        Unary::Ln => jet.ln(),
        Unary::Ln1p => (jet + &1.0.into()).ln().with_value(x.map(f64::ln_1p)),
        Unary::Exp => jet.exp(),
        Unary::Sin => jet.through(x.map(f64::sin), x.map(f64::cos), -x.map(f64::sin)),
        Unary::Cos => jet.through(x.map(f64::cos), -x.map(f64::sin), -x.map(f64::cos)),
        Unary::Asin => {
            let slope = one / ((one - x) * (one + x)).sqrt();
            // At ±1, one of the two terms of (1 − x)(1 + x) has the slope 0.
            let second = in_terms(x * slope * slope * slope);
            let second = if slope.is_finite() { second } else { second + Total::OPTIONAL_NAN };
            jet.through(x.map(f64::asin), slope, second)
        }
        Unary::Tanh => {
            let (z, slope) = (x.map(f64::tanh), logistic(x * 2.0) * logistic(x * -2.0) * 4.0);
            jet.through(z, slope, in_terms(z * slope * -2.0))
        }
        Unary::Sigmoid => {
            let (z, rest) = (logistic(x), logistic(-x));
            jet.through(z, z * rest, in_terms(z * rest * (rest - z)))
        }
        Unary::Abs => jet.abs(),
        Unary::Relu => select(x.exceeds(0.0.into()).map(|is_above| is_above || x.is_nan()), jet, &0.0.into()),
        Unary::StopGradient => x.into(),
    }
}

fn binary(op: Binary, x: &Jet, y: &Jet) -> Jet {
    match op {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::Pow => x.powf(y),
        Binary::Hypot => Jet::norm(&[x.clone(), y.clone()]),
        Binary::Maximum => Jet::extreme(&[x.clone(), y.clone()], 1.0),
        Binary::Minimum => Jet::extreme(&[x.clone(), y.clone()], -1.0),
    }
}

/// The greatest of a row, as a constant, and the sum of the exponentials of the row less that.
fn exponentials(row: &[Jet]) -> (Jet, Jet) {
    let values = row.iter().map(|x| x.value);
    let peak = Jet::from(values.max_by(|x, y| x.centre.total_cmp(&y.centre)).expect("a row has an element"));
    let total = Jet::sum(row.iter().map(|x| (x - &peak).exp()));
    (peak, total)
}

/// A function of a whole row, whose rule may have other terms than the formula here.
fn of_row(result: &Jet, row: &[Jet]) -> Jet {
    result.mixed_with(&Jet::mixture(row.iter().map(|x| (x, 1.0.into()))), Total::OPTIONAL)
}

fn reduce(op: Reduction, row: Vec<Jet>) -> Jet {
    match op {
        Reduction::Sum => Jet::sum(row),
        Reduction::Prod => row.into_iter().reduce(|product, x| &product * &x).expect("a row has an element"),
        Reduction::Max => Jet::extreme(&row, 1.0),
        Reduction::Min => Jet::extreme(&row, -1.0),
        Reduction::Norm => Jet::norm(&row),
        Reduction::LogSumExp => match exponentials(&row) {
            _ if row.iter().any(|x| x.value.is_nan()) => Jet::open(f64::NAN.into(), &row),
            (peak, _) if !peak.value.is_finite() => Jet::open(peak.value, &row),
            (peak, total) => of_row(&(&total.ln() + &peak), &row),
        },
    }
}

/// Ascending and stable, with NaN last, unless rounding decides the order.
fn sorted(row: &[Jet]) -> Option<Vec<Jet>> {
    let mut row = row.to_vec();
    row.sort_by(|x, y| {
        let [x, y] = [x, y].map(|x| x.value.centre);
        x.partial_cmp(&y).unwrap_or(x.is_nan().cmp(&y.is_nan()))
    });
    row.windows(2).all(|pair| pair[1].value.exceeds(pair[0].value).is_some()).then_some(row)
}

fn along(op: Along, row: &[Jet], position: usize) -> Jet {
    match op {
        Along::CumSum => reduce(Reduction::Sum, row[..=position].to_vec()),
        Along::CumProd => {
            // A running product may be computed as a recurrence that adds zeros.
            let product = reduce(Reduction::Prod, row[..=position].to_vec());
            if product.value.centre == 0.0 { product.with_value(product.value.blurred(0.0)) } else { product }
        }
        Along::Sort => sorted(row).map_or_else(Jet::unknown, |sorted| sorted[position].clone()),
        Along::Softmax | Along::LogSoftmax => {
            let (peak, total) = exponentials(row);
            let shifted = &row[position] - &peak;
            of_row(&if op == Along::Softmax { &shifted.exp() / &total } else { &shifted - &total.ln() }, row)
        }
    }
}

/// A rule is given zeros for absent elements, unless all are absent. So each element that has a path may give
/// every other a computed zero, which then meets that one's partial in forward mode, and its own in reverse.
fn custom(function: Custom, x: &Array) -> Array {
    let f = |x: &Jet| match function {
        Custom::Sqrt => x.sqrt(),
        Custom::Ln => x.ln(),
        Custom::Scaled => x.through(x.value, x.value, 1.0),
    };
    let partials = |x: &Jet| match x.value {
        _ if !x.value.is_known() => Total::OPEN,
        value => {
            let alone = f(&Jet::variable(value.centre, 0, 2).with_value(value));
            Total::from(1.0) + alone.slope(0) + alone.curvature(0, 0)
        }
    };
    let mixture = Jet::mixture(x.elements.iter().map(|x| (x, partials(x))));
    x.map(|x| f(x).mixed_with(&mixture, Total::OPTIONAL * partials(x)))
}

/// The derivative is one dense solve, which fails as a whole where any root is 0 or not finite.
fn root(x: &Array) -> Array {
    let is_regular = |x: &Jet| x.value.is_finite() && x.value.exceeds(0.0.into()) == Some(true);
    match x.elements.iter().all(is_regular) {
        true => x.map(|element| of_row(&element.sqrt(), &x.elements)),
        false => x.map(|element| Jet::open(element.value.sqrt(), &x.elements)),
    }
}

impl Scope {
    /// The inputs of a program with this full shape.
    pub fn new(full: Shape, point: &[f64], order: usize) -> Self {
        let variables = Vec::from_iter(point.iter().enumerate().map(|(k, &x)| Jet::variable(x, k, order)));
        let inputs = variables.chunks(full.iter().product());
        Self {
            full,
            values: inputs.map(|elements| Array { shape: full, elements: elements.into() }).collect(),
        }
    }

    pub fn widened(&self, x: &Array) -> Array {
        Array::new(self.full, |at| x.at(at).clone())
    }

    /// The first and the last value of a block, widened.
    fn ends(&self, block: &Block, parameters: &[&Array]) -> [Array; 2] {
        let mut inner = self.clone();
        inner.values.extend(parameters.iter().copied().cloned());
        for step in block {
            inner.values.push(inner.step(step));
        }
        [block.len(), 1].map(|back| self.widened(&inner.values[inner.values.len() - back]))
    }

    fn result(&self, block: &Block, parameters: &[&Array]) -> Array {
        let [_, last] = self.ends(block, parameters);
        last
    }

    pub fn step(&self, step: &Step) -> Array {
        let given = Vec::from_iter(step.operands.iter().map(|&k| &self.values[k]));
        let broadcast = [0, 1, 2].map(|axis| given.iter().fold(1, |len, x| x.shape[axis].max(len)));
        let (full, side) = (self.full, self.full[1]);
        let (x, y) = (|at: Index| given[0].at(at).clone(), |at: Index| given[1].at(at).clone());
        match step.op {
            Op::Same => given[0].clone(),
            Op::Constant(shape, ref elements) => Array::new(shape, |at| elements[offset(shape, at)].into()),
            Op::Unary(op) => given[0].map(|x| unary(op, x)),
            Op::Binary(op) => Array::new(broadcast, |at| binary(op, &x(at), &y(at))),
            Op::WithLiteral(op, literal) => given[0].map(|x| binary(op, x, &literal.into())),
            Op::Clamp(low, high) => given[0]
                .map(|x| binary(Binary::Minimum, &binary(Binary::Maximum, x, &low.into()), &high.into())),
            Op::Select(test) => {
                Array::new(broadcast, |at| select(passes(test, &x(at)), &y(at), given[2].at(at)))
            }
            Op::Reduce(op, ref axes) => {
                let shape = axes.iter().fold(broadcast, |shape, &axis| with(shape, axis, 1));
                Array::new(shape, |at| reduce(op, given[0].along(at, axes)))
            }
            Op::Along(op, axis) => {
                Array::new(broadcast, |at| along(op, &given[0].along(at, &[axis]), at[axis]))
            }

            Op::Flip(axis) => Array::new(broadcast, |at| x(with(at, axis, broadcast[axis] - 1 - at[axis]))),
            Op::Transpose => Array::new([broadcast[0], broadcast[2], broadcast[1]], |[b, i, j]| x([b, j, i])),
            Op::Tril => Array::new(full, |at| if at[2] <= at[1] { x(at) } else { 0.0.into() }),
            Op::Diagonal => Array::new(with(full, 2, 1), |[b, i, _]| x([b, i, i])),
            Op::Slice { axis, at: position, .. } => {
                Array::new(with(full, axis, 1), |at| x(with(at, axis, position)))
            }
            Op::Shift { axis, fill } => Array::new(full, |at| match at[axis] + 1 {
                next if next < full[axis] => x(with(at, axis, next)),
                _ => fill.into(),
            }),
            Op::Concat { axis, at: seam } => {
                Array::new(full, |at| if at[axis] < seam { x(at) } else { y(at) })
            }
            Op::Update { axis, at: position } => {
                Array::new(full, |at| if at[axis] == position { y(with(at, axis, 0)) } else { x(at) })
            }
            Op::Take { axis, ref indices } => Array::new(full, |at| x(with(at, axis, indices[at[axis]]))),
            Op::TakeAlong { axis, ref indices } => {
                Array::new(full, |at| x(with(at, axis, indices[offset(full, at)])))
            }
            Op::ScatterAdd { axis, ref indices } => Array::new(full, |at| {
                let sources = (0..full[axis]).map(|k| with(at, axis, k));
                Jet::sum(
                    sources.filter(|&from| indices[offset(full, from)] == at[axis]).map(y).chain([x(at)]),
                )
            }),

            Op::MatMul => Array::new([broadcast[0], side, side], |[b, i, j]| {
                Jet::sum((0..side).map(|k| &x([b, i, k]) * &y([b, k, j])))
            }),
            Op::Einsum(equation) => self.einsum(equation, given[0], given[1]),
            Op::Conv => Array::new(full, |[b, i, j]| {
                // The padding is a computed zero.
                let pixel = |i: usize, j: usize| if i.max(j) < side { x([b, i, j]) } else { 0.0.into() };
                let taps = indices([1, side.min(2), side.min(2)]);
                Jet::sum(taps.map(|tap| &pixel(i + tap[1], j + tap[2]) * &y(tap)))
            }),
            Op::Linalg(op) => {
                let wide = Vec::from_iter(given.iter().map(|x| self.widened(x)));
                let each = |b| {
                    matrices::apply(
                        op,
                        side,
                        &Vec::from_iter(wide.iter().map(|x| x.along([b, 0, 0], &[1, 2]))),
                    )
                };
                let elements = Vec::from_iter((0..full[0]).flat_map(each));
                Array { shape: if elements.len() == full[0] { [full[0], 1, 1] } else { full }, elements }
            }

            Op::Custom(_, function) => custom(function, given[0]),
            Op::Root => root(given[0]),
            _ => self.nested(step, &Vec::from_iter(given.iter().map(|x| self.widened(x)))),
        }
    }

    /// The label `b` runs over the batch, and `i`, `j` and `k` over a side.
    fn einsum(&self, equation: &str, x: &Array, y: &Array) -> Array {
        let labels = Vec::from_iter(equation.split([',', '-', '>']).filter(|labels| !labels.is_empty()));
        let shape = if labels[2].len() == 3 { self.full } else { with(self.full, 0, 1) };
        let mut terms = vec![Vec::new(); shape.iter().product()];
        let last = if equation.contains('k') { self.full[1] } else { 1 };
        for ([b, i, j], k) in indices(self.full).flat_map(|at| (0..last).map(move |k| (at, k))) {
            let [left, right, result] = [0, 1, 2].map(|operand| {
                let positions =
                    labels[operand].chars().map(|label| [b, i, j, k]["bijk".find(label).unwrap()]);
                positions.fold([0; 3], |[_, second, third], next| [second, third, next])
            });
            terms[offset(shape, result)].push(x.at(left) * y.at(right));
        }
        Array { shape, elements: terms.into_iter().map(Jet::sum).collect() }
    }

    fn nested(&self, step: &Step, given: &[Array]) -> Array {
        let (full, x) = (self.full, &given[0]);
        let body = |x: &Array| self.result(&step.blocks[0], &[x]);
        let repeated = |trips: usize| (0..trips).fold(x.clone(), |carry, _| body(&carry));
        let part = |x: &Array, axis, k| Array::new(with(full, axis, 1), |at| x.at(with(at, axis, k)).clone());
        let unknown = || Array::new(full, |_| Jet::unknown());
        match step.op {
            Op::Cond(test) => passes(test, &x.elements[0])
                .map_or_else(unknown, |is_first| self.result(&step.blocks[usize::from(!is_first)], &[])),
            Op::For { trips } => repeated(trips),
            Op::While { test, .. } => {
                let passed = given[1].elements.iter().take(2).map(|x| passes(test, x).map(usize::from));
                passed.sum::<Option<usize>>().map_or_else(unknown, repeated)
            }
            Op::Scan { axis, is_reversed, gives_rows, .. } => {
                let (mut carry, mut rows) = (x.clone(), vec![x.clone(); full[axis]]);
                for k in (0..full[axis]).map(|k| if is_reversed { full[axis] - 1 - k } else { k }) {
                    [rows[k], carry] = self.ends(&step.blocks[0], &[&carry, &part(&given[1], axis, k)]);
                }
                if gives_rows {
                    Array::new(full, |at| rows[at[axis]].at(with(at, axis, 0)).clone())
                } else {
                    carry
                }
            }
            Op::Checkpoint | Op::Jit => body(x),
            Op::Vmap { axis } => {
                let lanes = Vec::from_iter((0..full[axis]).map(|k| body(&part(x, axis, k))));
                Array::new(full, |at| lanes[at[axis]].at(with(at, axis, full[axis] - 1)).clone())
            }
            _ => unreachable!("{:?} has no block", step.op),
        }
    }
}
