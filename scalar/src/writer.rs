//! Writes nodes, and takes given positions from a vector by the cheapest op that can: a view if they are regular.

use wengert_ir::{
    Builder, Constant, DType, Dim, Op, Reduction, Result, Scalar, Site, Span, Type, Value, Window,
};

/// A function under construction. A vector whose elements are all one value may be held as a scalar.
pub(crate) struct Writer {
    pub builder: Builder,
    pub site: Option<Site>,
}

/// The positions `start + i * step`, for `i` below `len`.
#[derive(Clone, Copy)]
struct Progression {
    start: i64,
    step: i64,
    len: usize,
}

impl Progression {
    /// The longest that `positions` begin with.
    fn along(positions: impl IntoIterator<Item = i64>) -> Self {
        let mut positions = positions.into_iter().peekable();
        let start = positions.next().unwrap_or(0);
        let step = positions.peek().map_or(0, |second| second - start);
        let len = 1 + (1..).zip(positions).take_while(|&(i, position)| position == start + i * step).count();
        Self { start, step, len }
    }
}

impl Writer {
    pub fn op(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        Ok(self.builder.push(op, operands, self.site)?[0])
    }

    pub fn is_scalar(&self, value: Value) -> bool {
        self.builder.ty(value).rank() == 0
    }

    pub fn reshape<const N: usize>(&mut self, x: Value, shape: [usize; N]) -> Result<Value> {
        self.op(Op::Reshape(shape.into_iter().map(Dim::from).collect()), &[x])
    }

    fn broadcast<const N: usize>(&mut self, x: Value, shape: [usize; N]) -> Result<Value> {
        self.op(Op::Broadcast(shape.into_iter().map(Dim::from).collect()), &[x])
    }

    /// `x` as a true vector.
    pub fn vector(&mut self, x: Value, len: usize) -> Result<Value> {
        match (self.is_scalar(x), len) {
            (false, _) => Ok(x),
            (true, 1) => self.reshape(x, [1]),
            (true, _) => self.broadcast(x, [len]),
        }
    }

    /// Whether all of `mask` is true.
    pub fn all(&mut self, mask: Value) -> Result<Value> {
        match self.is_scalar(mask) {
            true => Ok(mask),
            false => self.op(Op::Reduce { kind: Reduction::All, axes: [0].into_iter().collect() }, &[mask]),
        }
    }

    pub fn constants(&mut self, dtype: DType, elements: &[Scalar]) -> Result<Value> {
        if let [first, rest @ ..] = elements
            && rest.iter().all(|element| element.to_bits() == first.to_bits())
        {
            return self.op(Op::Scalar(*first), &[]);
        }
        let bytes = |element: &Scalar| element.to_bits().to_le_bytes().into_iter().take(dtype.size());
        let bytes: Vec<u8> = elements.iter().flat_map(bytes).collect();
        self.op(Op::Constant(Constant::new(Type::new(dtype, [elements.len()]), &bytes)?), &[])
    }

    /// The elements of `x` at a progression of positions. With the step 0, it is the one element as a scalar.
    fn slice(&mut self, x: Value, Progression { start, step, len }: Progression) -> Result<Value> {
        if step == 0 {
            let element = self.slice(x, Progression { start, step: 1, len: 1 })?;
            return self.reshape(element, []);
        }
        if step == 1 && self.builder.ty(x).shape[0] == len {
            return Ok(x);
        }
        self.op(Op::Slice(Span { axis: 0, start: start.into(), step, len: len.into() }), &[x])
    }

    /// The elements of the vector `x` at `positions`, of which there is one at least.
    pub fn pick(&mut self, x: Value, positions: &[i64]) -> Result<Value> {
        let row = Progression::along(positions.iter().copied());
        if row.len == positions.len() {
            return self.slice(x, row);
        }
        // The positions may form a grid: rows like the first, whose starts are a progression too.
        let column = Progression::along(positions.iter().copied().step_by(row.len));
        let is_row = |part: &[i64]| (0..).zip(part).all(|(j, position)| position - part[0] == j * row.step);
        let is_grid = column.len * row.len == positions.len() && positions.chunks(row.len).all(is_row);
        let grid = match (column.step, row.step) {
            // Every row is the same.
            (0, _) if is_grid => self.slice(x, row)?,
            // Each row repeats one element.
            (_, 0) if is_grid => self.slice(x, column).and_then(|x| self.reshape(x, [column.len, 1]))?,
            // The rows are sliding windows.
            (step @ 1.., dilation @ 1..) if is_grid => {
                let len = (positions[positions.len() - 1] - row.start + 1) as usize;
                let covered = self.slice(x, Progression { start: row.start, step: 1, len })?;
                let window = Window { axis: 0, step: step as usize, dilation: dilation as usize };
                self.op(Op::Unfold { window, count: column.len.into(), size: row.len }, &[covered])?
            }
            _ => return self.gather(x, positions),
        };
        let grid = self.broadcast(grid, [column.len, row.len])?;
        self.reshape(grid, [positions.len()])
    }

    fn gather(&mut self, x: Value, positions: &[i64]) -> Result<Value> {
        let indices: Vec<_> = positions.iter().map(|&position| Scalar::I64(position)).collect();
        let indices = self.constants(DType::I64, &indices)?;
        self.op(Op::Gather { axis: 0 }, &[x, indices])
    }
}
