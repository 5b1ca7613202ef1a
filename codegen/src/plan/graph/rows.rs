//! Moves arithmetic on values that are sized at run time into the scans that read them, a row at a time.
//!
//! ```text
//! %1 = mul %stack, %k : f64[t, 3]                  scan %stack, %k len=t, whose body starts with
//! scan %1 len=t                              =>      %1 = mul %row, %k : f64[1, 3]
//! ```
//!
//! Invariant: afterwards such a value is a *stack*, which one scan has written. It is only ever scanned over or
//! captured, so nothing copies it or needs its size. Any other use is refused here.

use hashbrown::{HashMap, HashSet};
use wengert_ir::error::locate;
use wengert_ir::{Builder, Error, Function, Node, Op, Result, Scan, Shape, Site, Type, Value, dim};

use super::unsupported;

/// A function with the results of `function`, in which only stacks are sized at run time.
pub(super) fn sink_into_scans(function: &Function) -> Result<Function> {
    if !binds_a_size(function, &mut HashSet::new()) {
        return Ok(function.clone());
    }
    rewrite(function)
}

fn binds_a_size(function: &Function, seen: &mut HashSet<usize>) -> bool {
    seen.insert(function.address())
        && function.nodes().iter().any(|node| {
            matches!(node.op, Op::WithSize(_))
                || node.op.callees().into_iter().any(|callee| binds_a_size(callee, seen))
        })
}

fn rewrite(function: &Function) -> Result<Function> {
    let rewriter = Rewriter { builder: Builder::like(function), pending: Vec::new() };
    let arguments = rewriter.builder.params().map(Item::Made).collect();
    rewriter.finish(function, arguments)
}

fn is_late(ty: &Type) -> bool {
    ty.shape.iter().any(|len| dim::number(len).is_none())
}

fn refusal(what: &str) -> Error {
    unsupported(format!("{what} on the residuals of an unbounded loop"))
}

/// Whether each row of the `result` needs only the same row of the operands that are sized at run time.
fn works_by_row(op: &Op, operands: &[&Type], result: &Type) -> bool {
    let keeps_rows = match op {
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast(_) => true,
        Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_) | Op::Pairs => true,
        Op::StopGradient | Op::Redirect | Op::Barrier => true,
        Op::Slice(span) | Op::Pad { span, .. } => span.axis > 0,
        Op::Concat { axis } => *axis > 0,
        Op::Reduce { axes, .. } => !axes.contains(0),
        _ => false,
    };
    let has_same_rows = |ty: &&Type| ty.shape[0] == result.shape[0];
    keeps_rows
        && is_late(result)
        && !is_late(&row_type(result))
        && operands.iter().copied().filter(|ty| is_late(ty)).all(|ty| has_same_rows(&ty))
}

fn row_type(ty: &Type) -> Type {
    Type::new(ty.dtype, &ty.shape[1..])
}

/// `shape` with a single row.
fn one_row(shape: &Shape) -> Shape {
    [1.into()].into_iter().chain(shape[1..].iter().cloned()).collect()
}

/// What a value of the old function has become.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Item {
    /// A value of the new function: one of a fixed size, or a stack.
    Made(Value),
    /// The result of the pending op at this position.
    Pending(usize),
}

/// An op that works by row, and waits for a scan to read it.
#[derive(Clone)]
struct Pending {
    op: Op,
    operands: Vec<Item>,
    ty: Type,
    site: Option<Site>,
}

/// What some items are computed from.
#[derive(Default)]
struct Sources {
    values: Vec<Value>,
    /// In program order.
    pending: Vec<usize>,
}

#[derive(Default)]
struct Rewriter {
    builder: Builder,
    pending: Vec<Pending>,
}

impl Rewriter {
    fn ty(&self, item: Item) -> &Type {
        match item {
            Item::Made(value) => self.builder.ty(value),
            Item::Pending(position) => &self.pending[position].ty,
        }
    }

    /// The values of `items`, whose sizes must be fixed. `what` is their user.
    fn fixed(&self, items: &[Item], what: &str) -> Result<Vec<Value>> {
        let value = |&item: &Item| match item {
            Item::Made(value) if !is_late(self.ty(item)) => Ok(value),
            _ => Err(refusal(what)),
        };
        items.iter().map(value).collect()
    }

    fn finish(mut self, function: &Function, arguments: Vec<Item>) -> Result<Function> {
        let results = self.inline(function, arguments, None)?;
        let results = self.fixed(&results, "a carry or a result")?;
        self.builder.finish(function.base(), results)
    }

    fn inline(
        &mut self,
        function: &Function,
        mut items: Vec<Item>,
        caller: Option<Site>,
    ) -> Result<Vec<Item>> {
        for node in function.nodes() {
            let operands = node.operands.iter().map(|value| items[value.index()]).collect();
            let site = node.site.or(caller);
            items.extend(self.node(function, node, operands, site).map_err(|error| locate(error, site))?);
        }
        Ok(function.results().iter().map(|value| items[value.index()]).collect())
    }

    fn node(
        &mut self,
        function: &Function,
        node: &Node,
        items: Vec<Item>,
        site: Option<Site>,
    ) -> Result<Vec<Item>> {
        let (op, operands) = match &node.op {
            Op::Call(callee) | Op::Checkpoint(callee) => return self.inline(callee, items, site),
            Op::Custom(custom) => return self.inline(&custom.primal, items, site),
            Op::WithSize(_) => (node.op.map_callees(rewrite)?, self.fixed(&items, "`with_size`")?),
            Op::Scan(scan) => self.control(&node.op, &items, scan.carries, scan.xs)?,
            Op::While(_) => self.control(&node.op, &items, node.results().len(), 0)?,
            Op::Switch(_) => {
                let (op, captures) = self.control(&node.op, &items[1..], 0, 0)?;
                (op, [self.fixed(&items[..1], "`switch`")?, captures].concat())
            }
            op => {
                let types: Vec<&Type> = items.iter().map(|&item| self.ty(item)).collect();
                let result = node.results().next().map(|value| function.ty(value));
                if let Some(ty) = result.filter(|ty| works_by_row(op, &types, ty)) {
                    self.pending.push(Pending { op: op.clone(), operands: items, ty: ty.clone(), site });
                    return Ok(vec![Item::Pending(self.pending.len() - 1)]);
                }
                if types.into_iter().chain(result).any(is_late) {
                    return Err(refusal(&format!("`{}`", op.name())));
                }
                (op.clone(), self.fixed(&items, op.name())?)
            }
        };
        Ok(self.builder.push(op, &operands, site)?.into_iter().map(Item::Made).collect())
    }

    fn sources(&self, items: &[Item]) -> Sources {
        let (mut sources, mut seen) = (Sources::default(), HashSet::new());
        let mut waiting: Vec<Item> = items.iter().rev().copied().collect();
        while let Some(item) = waiting.pop() {
            match item {
                _ if !seen.insert(item) => {}
                Item::Made(value) => sources.values.push(value),
                Item::Pending(position) => {
                    sources.pending.push(position);
                    waiting.extend(&self.pending[position].operands);
                }
            }
        }
        sources.pending.sort_unstable();
        sources
    }

    /// A loop or a switch and its operands, given `items` that are carried, then scanned over, then captured.
    fn control(&self, op: &Op, items: &[Item], carries: usize, xs: usize) -> Result<(Op, Vec<Value>)> {
        let (carried, (xs, captures)) =
            (self.fixed(&items[..carries], "a carry")?, items[carries..].split_at(xs));
        let (of_xs, of_captures) = (self.sources(xs), self.sources(captures));
        // What a pending op broadcasts along the rows is the same in each turn, and so is captured.
        let is_scanned = |value: &Value| match op {
            Op::Scan(scan) => self.builder.ty(*value).shape.first() == Some(&scan.len),
            _ => false,
        };
        let (scanned, broadcast): (Vec<Value>, Vec<Value>) =
            of_xs.values.iter().copied().partition(is_scanned);

        let op = op.map_callees(|callee| {
            let mut inner = Self::default();
            let mut params = |values: &[Value], ty: fn(&Type) -> Type| -> Vec<Value> {
                values.iter().map(|&value| inner.builder.add_param(ty(self.builder.ty(value)))).collect()
            };
            let (own, rows) = (params(&carried, Type::clone), params(&scanned, row_type));
            let (whole, captured) =
                (params(&broadcast, Type::clone), params(&of_captures.values, Type::clone));

            let mut arguments: Vec<Item> = own.into_iter().map(Item::Made).collect();
            let rows = scanned.iter().copied().zip(rows).collect();
            let whole = broadcast.iter().copied().zip(whole).collect();
            arguments.extend(inner.compute_rows(self, xs, &of_xs.pending, &rows, whole)?);
            arguments.extend(inner.adopt(self, captures, &of_captures, &captured));
            inner.finish(callee, arguments)
        })?;
        let op = match op {
            Op::Scan(scan) => Op::Scan(Scan { xs: scanned.len(), ..Scan::clone(&scan) }.into()),
            op => op,
        };
        Ok((op, [carried, scanned, broadcast, of_captures.values].concat()))
    }

    /// One row of each of `xs`, from the `rows` of the stacks and the `whole` of the other values that they need.
    fn compute_rows(
        &mut self,
        outer: &Self,
        xs: &[Item],
        pending: &[usize],
        rows: &HashMap<Value, Value>,
        whole: HashMap<Value, Value>,
    ) -> Result<Vec<Item>> {
        // These keep a first axis, of length 1, so that the pending ops' axes stay as they are.
        let mut known: HashMap<Item, Value> =
            whole.into_iter().map(|(old, new)| (Item::Made(old), new)).collect();
        for &position in pending {
            let Pending { op, operands, site, .. } = &outer.pending[position];
            for &operand in operands {
                if let Item::Made(stack) = operand
                    && !known.contains_key(&operand)
                {
                    let reshape = Op::Reshape(one_row(&outer.ty(operand).shape));
                    known.insert(operand, self.builder.push(reshape, &[rows[&stack]], *site)?[0]);
                }
            }
            let op = match op {
                Op::Reshape(shape) => Op::Reshape(one_row(shape)),
                Op::Broadcast(shape) => Op::Broadcast(one_row(shape)),
                op => op.clone(),
            };
            let operands: Vec<Value> = operands.iter().map(|operand| known[operand]).collect();
            known.insert(Item::Pending(position), self.builder.push(op, &operands, *site)?[0]);
        }
        let row = |&x: &Item| match x {
            Item::Made(value) => Ok(Item::Made(rows[&value])),
            Item::Pending(position) => {
                let Pending { ty, site, .. } = &outer.pending[position];
                Ok(Item::Made(self.builder.push(Op::Reshape(row_type(ty).shape), &[known[&x]], *site)?[0]))
            }
        };
        xs.iter().map(row).collect()
    }

    /// The `captures` as they are seen from inside, where `params` stand for the values among their `sources`.
    fn adopt(&mut self, outer: &Self, captures: &[Item], sources: &Sources, params: &[Value]) -> Vec<Item> {
        let made = |(&old, &new): (&Value, &Value)| (Item::Made(old), Item::Made(new));
        let mut known: HashMap<Item, Item> = sources.values.iter().zip(params).map(made).collect();
        for &position in &sources.pending {
            let mut copy = outer.pending[position].clone();
            copy.operands.iter_mut().for_each(|operand| *operand = known[&*operand]);
            known.insert(Item::Pending(position), Item::Pending(self.pending.len()));
            self.pending.push(copy);
        }
        captures.iter().map(|capture| known[capture]).collect()
    }
}
