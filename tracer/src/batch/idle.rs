//! Batching of branches and loops in which the examples take different paths.
//!
//! Every lane runs every path, and selects keep the right results. A lane that should be idle copies the
//! operands of one that is not. It then fails no assertion, ends its loops, and brings no NaN into the
//! gradient of a shared operand. Plain arithmetic needs no such care: a masked product protects it.

use wengert_ir::error::report;
use wengert_ir::{
    Binary, DType, ErrorKind, Function, Op, Reduction, Result, Scalar, Scan, Span, Type, Unary, Value, While,
    WithSize, dim,
};

use super::control::varying;
use super::{Batcher, Lanes};
use crate::flow::runs;
use crate::graph::{Emit, Few, Graph, build, chosen, count, is_elementwise, is_view, walk};

/// Whether `function` may run on any data, and its cotangents stay masked all the way through.
fn is_harmless(function: &Function) -> bool {
    function.nodes().iter().all(|node| match node.op {
        Op::Scalar(_) | Op::Constant(_) | Op::Size(_) | Op::Iota { .. } | Op::StopGradient => true,
        Op::Pairs | Op::Concat { .. } | Op::Pad { .. } | Op::Reduce { kind: Reduction::Sum, .. } => true,
        ref op => is_elementwise(op) || is_view(op),
    })
}

fn over_lanes(graph: &mut Graph, kind: Reduction, values: Value) -> Result<Value> {
    graph.emit(Op::Reduce { kind, axes: [0].into_iter().collect() }, &[values])
}

impl Batcher {
    /// The greatest of the lanes' integers. A named number of lanes may be 0, so it adds a lane of 0.
    fn greatest(&mut self, mut values: Value) -> Result<Value> {
        if dim::number(&self.size).is_none() {
            let span = Span { axis: 0, start: 0.into(), step: 1, len: &self.size + 1 };
            values = self.graph.emit(Op::Pad { span, fill: Scalar::I64(0) }, &[values])?;
        }
        over_lanes(&mut self.graph, Reduction::Max, values)
    }

    /// One lane of `all`, on a first axis of length 1. Unlike a slice, a gather is well typed on no lanes.
    fn lane(&mut self, all: Value, lane: Value) -> Result<Value> {
        if dim::number(&self.size).is_some() {
            return self.graph.emit(Op::DynamicSlice { axis: 0, len: 1.into() }, &[all, lane]);
        }
        let index = self.graph.reshape(lane, self.graph.shape(all).iter().map(|_| 1.into()).collect())?;
        self.graph.emit(Op::Gather { axis: 0 }, &[all, index])
    }

    /// A native loop over the examples, if `op` cannot run on idle lanes: it has an effect, or there are none.
    fn one_by_one(&mut self, op: &Op, operands: &[Lanes]) -> Result<Option<Few<Lanes>>> {
        if runs(op, |op| matches!(op, Op::Assign(_))) {
            return Err(self.diverging_assignment());
        }
        if op.waits_for().is_some() {
            let message = "`vmap` cannot run a collective in a branch or loop that examples take differently";
            let fault = report(ErrorKind::Trace, message).at(self.graph.site);
            return Err(fault.help("run the collective before or after it").into());
        }
        let shows = |op: &Op| matches!(op, Op::Print(_)) || matches!(op, Op::Foreign(op) if op.is_effect);
        (self.size == 0 || runs(op, shows)).then(|| self.lane_by_lane(op, operands)).transpose()
    }

    /// Runs `op` for each example in turn.
    pub(super) fn lane_by_lane(&mut self, op: &Op, operands: &[Lanes]) -> Result<Few<Lanes>> {
        let (scanned, site) = (varying(operands), self.graph.site);
        let shared: Vec<bool> = scanned.iter().map(|scanned| !scanned).collect();
        let order: Vec<usize> = chosen(0.., &scanned).chain(chosen(0.., &shared)).collect();
        let lane =
            |k: &usize| Type::new(self.graph.ty(operands[*k].value).dtype, self.lane_shape(operands[*k]));
        let body = build("lane", order.iter().map(lane), |graph, params| {
            let mut arguments = params.to_vec();
            order.iter().zip(params).for_each(|(&k, &param)| arguments[k] = param);
            graph.site = site;
            graph.push(op.clone(), &arguments).map(|results| results.into_vec())
        })?;
        let values = self.arrange(operands, &scanned)?;
        let values: Vec<_> = order.iter().map(|&k| values[k]).collect();
        let scan = Scan { body, len: self.size.clone(), carries: 0, xs: count(&scanned), reverse: false };
        Ok(self.graph.push(Op::Scan(scan.into()), &values)?.into_iter().map(Lanes::first).collect())
    }

    /// `yes` in the lanes where the vector `mask` is true, and `no` in the others.
    fn choose(&mut self, mask: Value, yes: Lanes, no: Lanes) -> Result<Lanes> {
        let mask = self.with_rank(Lanes::first(mask), self.lane_shape(yes).len())?;
        let (yes, no) = (self.lifted(yes, 0)?, self.lifted(no, 0)?);
        self.graph.select(mask, yes, no).map(Lanes::first)
    }

    /// `value` with zeros outside `mask`. That shows a GPU that the other lanes need not compute it.
    fn masked_out(&mut self, mask: Value, value: Lanes) -> Result<Lanes> {
        let zeros = self.graph.zeros(&Type::new(self.graph.ty(value.value).dtype, self.lane_shape(value)))?;
        self.choose(mask, value, Lanes::shared(zeros))
    }

    /// Runs `function` for the lanes in `mask`, of which there is one at least.
    fn masked(&mut self, function: &Function, mask: Value, operands: &[Lanes]) -> Result<Vec<Lanes>> {
        if is_harmless(function) {
            return self.inline(function, operands);
        }
        let lanes = self.graph.emit(Op::Iota { dtype: DType::I64, len: self.size.clone() }, &[])?;
        let zero = self.graph.size(0.into())?;
        let active = self.graph.select(mask, lanes, zero)?;
        let model = self.greatest(active)?;
        let stand_in = |&x: &Lanes| {
            if !x.varies() {
                return Ok(x);
            }
            let all = self.on_axis(x, 0)?;
            let all = self.graph.emit(Op::StopGradient, &[all])?;
            let copy = self.lane(all, model)?;
            self.choose(mask, x, Lanes::first(copy))
        };
        let operands = operands.iter().map(stand_in).collect::<Result<Vec<_>>>()?;
        self.inline(function, &operands)
    }

    /// Runs `branch` for the lanes in `mask`, of which there may be none.
    fn branch(&mut self, branch: &Function, mask: Value, operands: &[Lanes]) -> Result<Vec<Lanes>> {
        if is_harmless(branch) {
            return self.inline(branch, operands);
        }
        let types = [&[Type::scalar(DType::Bool)], branch.param_types()].concat();
        let operands = [&[Lanes::first(mask)], operands].concat();
        let taken = self.function(branch.base(), &types, &varying(&operands), |inner, params| {
            let results = inner.masked(branch, params[0].value, &params[1..])?;
            inner.arrange(&results, &vec![true; results.len()])
        })?;
        let skipped = build("skip", taken.param_types().to_vec(), |graph, _| {
            taken.result_types().map(|ty| graph.zeros(ty)).collect()
        })?;
        let any = over_lanes(&mut self.graph, Reduction::Any, mask)?;
        let values = [vec![any], self.arrange(&operands, &varying(&operands))?].concat();
        Ok(self
            .graph
            .push(Op::Switch([skipped, taken].into()), &values)?
            .into_iter()
            .map(Lanes::first)
            .collect())
    }

    pub(super) fn diverging_switch(
        &mut self,
        op: &Op,
        branches: &[Function],
        operands: &[Lanes],
    ) -> Result<Few<Lanes>> {
        if let Some(results) = self.one_by_one(op, operands)? {
            return Ok(results);
        }
        let (index, site) = (operands[0].value, self.graph.site);
        let mut results: Option<Few<Lanes>> = None;
        for (k, branch) in branches.iter().enumerate() {
            self.graph.site = site;
            let mask = takes_branch(&mut self.graph, index, k, branches.len())?;
            let own = self.branch(branch, mask, &operands[1..])?;
            self.graph.site = site;
            results = Some(match results {
                None if is_harmless(branch) => own.into(),
                None => own.into_iter().map(|own| self.masked_out(mask, own)).collect::<Result<_>>()?,
                Some(earlier) => own
                    .into_iter()
                    .zip(earlier)
                    .map(|(yes, no)| self.choose(mask, yes, no))
                    .collect::<Result<_>>()?,
            });
        }
        Ok(results.unwrap_or_default())
    }

    /// Carries a flag for each lane, and runs until none is set.
    pub(super) fn diverging_loop(
        &mut self,
        op: &Op,
        repeat: &While,
        operands: &[Lanes],
    ) -> Result<Few<Lanes>> {
        if let Some(results) = self.one_by_one(op, operands)? {
            return Ok(results);
        }
        let (carries, site) = (repeat.body.results().len(), self.graph.site);
        let types = [&[Type::scalar(DType::Bool)], repeat.body.param_types()].concat();
        let mut params = [vec![true], varying(operands)].concat();
        params[..=carries].fill(true);
        let test = self.function("any_lane", &types, &params, |inner, params| {
            Ok(vec![over_lanes(&mut inner.graph, Reduction::Any, params[0].value)?])
        })?;
        let body = self.function(repeat.body.base(), &types, &params, |inner, params| {
            let (active, mut state) = (params[0].value, params[1..].to_vec());
            for (k, next) in inner.masked(&repeat.body, active, &state)?.into_iter().enumerate() {
                state[k] = inner.choose(active, next, state[k])?;
            }
            // An idle lane's test is false anyway. Saying so shows a GPU that each lane can stop by itself.
            let goes_on = inner.inline(&repeat.test, &state)?[0];
            let goes_on = inner.on_axis(goes_on, 0)?;
            let active = Lanes::first(inner.graph.binary(Binary::And, active, goes_on)?);
            inner.arrange(&[&[active], &state[..carries]].concat(), &vec![true; carries + 1])
        })?;
        let active = self.inline(&repeat.test, operands)?;
        self.graph.site = site;
        let values = self.arrange(&[&active, operands].concat(), &params)?;
        let results = self.graph.push(Op::While(While { test, body }.into()), &values)?;
        Ok(results[1..].iter().copied().map(Lanes::first).collect())
    }

    /// Binds the size to the greatest of the lanes', and idles each lane in the steps past its own.
    pub(super) fn diverging_size(
        &mut self,
        op: &Op,
        sized: &WithSize,
        operands: &[Lanes],
    ) -> Result<Few<Lanes>> {
        if let Some(results) = self.one_by_one(op, operands)? {
            return Ok(results);
        }
        let longest = Lanes::shared(self.greatest(operands[0].value)?);
        let sizes = [Type::scalar(DType::I64), Type::scalar(DType::I64)];
        let body = build(sized.body.base(), [&sizes, sized.body.param_types()].concat(), |graph, params| {
            walk(&sized.body, params[2..].iter().copied(), |node, operands| match &node.op {
                Op::Scan(scan) if scan.len == dim::named(&sized.name) => {
                    graph.site = node.site;
                    shortened_scan(graph, scan, &operands, params[0], params[1])
                }
                _ => graph.copy(node, &operands),
            })
        })?;
        let op = Op::WithSize(WithSize { body, name: sized.name.clone() }.into());
        self.call(&op, &[&[longest, longest], operands].concat(), 1)
    }
}

/// Whether `index`, once it is clamped, picks branch `k` of `branches`.
fn takes_branch(graph: &mut Graph, index: Value, k: usize, branches: usize) -> Result<Value> {
    if graph.ty(index).dtype == DType::Bool && branches == 2 {
        return if k == 1 { Ok(index) } else { graph.emit(Op::Unary(Unary::Not), &[index]) };
    }
    let index = graph.emit(Op::Cast(DType::I64), &[index])?;
    let (zero, last, k) = (graph.size(0.into())?, graph.size((branches - 1).into())?, graph.size(k.into())?);
    let index = graph.binary(Binary::Max, index, zero)?;
    let index = graph.binary(Binary::Min, index, last)?;
    graph.binary(Binary::Eq, index, k)
}

/// `scan`, which has `len` steps, changed to do nothing at the positions from `used` on.
fn shortened_scan(
    graph: &mut Graph,
    scan: &Scan,
    operands: &[Value],
    len: Value,
    used: Value,
) -> Result<Few<Value>> {
    let (step, counter, site) = (&scan.body, [Type::scalar(DType::I64)], graph.site);
    let idle = build("idle", step.param_types().to_vec(), |graph, params| {
        let ys = step.result_types().skip(scan.carries).map(|ty| graph.zeros(ty));
        params[..scan.carries].iter().copied().map(Ok).chain(ys).collect()
    })?;
    let body = build(step.base(), [&counter, step.param_types(), &counter].concat(), |graph, params| {
        graph.site = site;
        let (position, last) = (params[0], params.len() - 1);
        let stride = graph.size(if scan.reverse { -1 } else { 1 }.into())?;
        let (next, live) =
            (graph.binary(Binary::Add, position, stride)?, graph.binary(Binary::Lt, position, params[last])?);
        let results =
            graph.push(Op::Switch([idle, step.clone()].into()), &[&[live], &params[1..last]].concat())?;
        Ok([&[next], &results[..]].concat())
    })?;
    let one = graph.size(1.into())?;
    let start = if scan.reverse { graph.binary(Binary::Sub, len, one)? } else { graph.size(0.into())? };
    let scan = Scan { body, carries: scan.carries + 1, ..scan.clone() };
    Ok(graph.push(Op::Scan(scan.into()), &[&[start], operands, &[used]].concat())?[1..].into())
}
