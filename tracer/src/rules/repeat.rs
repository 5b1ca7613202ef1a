//! Rules for `while`. In reverse it counts its trips, and is then a scan of that length.

use wengert_ir::{Binary, DType, Function, Op, Result, Scalar, Scan, Type, While, WithSize, dim};
use wengert_tape::Tensor;
use wengert_tape::seam::{self, Linearized, Sums, Transpose, Want};

use super::scan::{Pushed, pushed};
use super::{Deltas, branch, take_sums};
use crate::derive;
use crate::graph::{Emit, build};
use crate::loops::{Role, Roles};

/// The name of a trip count. No user's size starts with `_`, and an inner one hides an outer one.
pub(super) const TRIPS: &str = "_trips";

/// `test` with the parameters of `body`, which start with its own.
fn widened(test: &Function, body: &Function) -> Result<Function> {
    build(test.base(), body.param_types().to_vec(), |graph, params| graph.inline(test, params))
}

pub(super) fn push(op: &While, operands: Vec<Tensor>, tangents: Deltas) -> Result<(Vec<Tensor>, Deltas)> {
    let Pushed { body, roles, operands, flows } =
        pushed(&op.body, Roles::of(&op.body, op.body.results().len(), 0), operands, tangents)?;
    let results = roles.repeat(&widened(&op.test, &body)?, &body, operands)?;
    Ok(derive::split_tangents(results, &flows))
}

/// A carry that each trip adds 1 to.
fn own_counter(body: &Function) -> Option<usize> {
    let maker = |value| body.nodes().iter().find(|node| node.results().any(|result| result == value));
    let is_one = |value| maker(value).is_some_and(|node| node.op == Op::Scalar(Scalar::I64(1)));
    body.params().zip(body.results()).position(|(param, &result)| {
        *body.ty(param) == Type::scalar(DType::I64)
            && maker(result).is_some_and(|node| {
                node.op == Op::Binary(Binary::Add) && node.operands[0] == param && is_one(node.operands[1])
            })
    })
}

/// The loop's results, and the number of its trips.
fn counted(op: &While, mut operands: Vec<Tensor>) -> Result<(Vec<Tensor>, Tensor)> {
    // A loop that is left as it is can be shared with its other copies, such as that in an enclosing scan.
    if let Some(k) = own_counter(&op.body) {
        let first = operands[k].clone();
        let results = super::apply(Op::While(op.clone().into()), operands)?;
        let trips = &results[k] - first;
        return Ok((results, trips));
    }
    let types = [op.body.param_types(), &[Type::scalar(DType::I64)]].concat();
    let body = build(op.body.base(), types, |graph, params| {
        let mut results = graph.inline(&op.body, params)?;
        let one = graph.size(1.into())?;
        results.push(graph.binary(Binary::Add, params[params.len() - 1], one)?);
        Ok(results)
    })?;
    let mut roles = Roles::of(&op.body, op.body.results().len(), 0);
    roles.params.push(Role::Carried);
    roles.results.push(Role::Carried);
    operands.push(seam::apply(Op::Scalar(Scalar::I64(0)), []));
    let mut results = roles.repeat(&widened(&op.test, &body)?, &body, operands)?;
    let trips = results.pop().expect("the count is the last carry");
    Ok((results, trips))
}

pub(super) fn linearize(op: &While, operands: Vec<Tensor>, wanted: &[bool]) -> Result<Linearized> {
    let (results, trips) = counted(op, operands.clone())?;
    let connected = super::connected(&Op::While(op.clone().into()), wanted);
    let operands = [vec![trips], operands].concat();
    let transpose = Box::new(Counted { body: op.body.clone(), operands, wanted: wanted.to_vec() });
    Ok(Linearized { results, connected, transpose })
}

struct Counted {
    body: Function,
    /// The number of trips, and then the loop's operands.
    operands: Vec<Tensor>,
    wanted: Vec<bool>,
}

impl Transpose for Counted {
    fn transpose(&self, cotangents: Deltas, sums: &mut Sums<'_>) -> Result<Deltas> {
        let (body, carries) = (self.body.clone(), self.body.results().len());
        let scan = Op::Scan(Scan { body, len: dim::named(TRIPS), carries, xs: 0, reverse: false }.into());
        let body = build("trips", self.body.param_types().to_vec(), |graph, params| {
            graph.site = Some(seam::site());
            graph.push(scan, params).map(|results| results.into_vec())
        })?;
        let op = Op::WithSize(WithSize { name: TRIPS.into(), body }.into());
        let wants = [vec![Want::Nothing], sums.wants()].concat();
        let sums = [vec![None], take_sums(sums, &self.wanted)].concat();
        branch::transpose(&op, &self.operands, &wants, cotangents, sums).map(|mut found| found.split_off(1))
    }
}
