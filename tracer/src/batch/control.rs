//! Batching of calls, branches and loops in which every example takes the same path.

use wengert_ir::{Binary, Custom, Op, Reduction, Result, Scan, Value, While};

use super::{Batcher, Lanes};
use crate::flow::{dependents_through_callees, of_results};
use crate::graph::{Emit, Few};

pub(super) fn varying(operands: &[Lanes]) -> Vec<bool> {
    operands.iter().map(Lanes::varies).collect()
}

impl Batcher {
    /// Appends `op`, whose `params` and `results` that are set have the examples first.
    fn batched(
        &mut self,
        op: Op,
        operands: &[Lanes],
        params: &[bool],
        results: &[bool],
    ) -> Result<Few<Lanes>> {
        let values = self.arrange(operands, params)?;
        let values = self.graph.push(op, &values)?;
        Ok(values.into_iter().zip(results).map(|(value, &varies)| Lanes::first_if(value, varies)).collect())
    }

    /// For an op whose callees take its operands but for the first `skipped`, and give its results.
    pub(super) fn call(&mut self, op: &Op, operands: &[Lanes], skipped: usize) -> Result<Few<Lanes>> {
        let params = varying(operands);
        let mut results = vec![false; op.callees()[0].results().len()];
        for callee in op.callees() {
            let own = of_results(callee, &dependents_through_callees(callee, &params[skipped..], 0));
            results.iter_mut().zip(own).for_each(|(any, own)| *any |= own);
        }
        let op = op.map_callees(|callee| self.callee(callee, &params[skipped..], &results))?;
        self.batched(op, operands, &params, &results)
    }

    /// The reduction of `x` over the examples, which they all share.
    pub(super) fn reduced(&mut self, kind: Reduction, x: Lanes) -> Result<Lanes> {
        let each = self.on_axis(x, 0)?;
        self.graph.emit(Op::Reduce { kind, axes: [0].into_iter().collect() }, &[each]).map(Lanes::shared)
    }

    /// Each direction keeps the type of its operand. So one that the examples share moves by the mean of their directions.
    pub(super) fn probed(&mut self, op: &Custom, operands: &[Lanes]) -> Result<Few<Lanes>> {
        let mut matched = operands.to_vec();
        let (own, directions) = matched.split_at_mut(operands.len() / 2);
        for (x, direction) in own.iter().zip(directions) {
            let dtype = self.graph.ty(x.value).dtype;
            if x.varies() {
                *direction = Lanes::first(self.on_axis(*direction, 0)?);
            } else if direction.varies() && dtype.is_inexact() {
                let count = self.graph.size(self.size.clone())?;
                let mut count = self.graph.emit(Op::Cast(dtype.real()), &[count])?;
                if dtype.is_complex() {
                    let zero = self.graph.number(dtype.real(), 0.0)?;
                    count = self.graph.binary(Binary::Complex, count, zero)?;
                }
                let total = self.reduced(Reduction::Sum, *direction)?;
                *direction = Lanes::shared(self.graph.binary(Binary::Div, total.value, count)?);
            }
        }
        self.custom(op, &matched)
    }

    /// Each rule is batched too. The cotangent of a shared input is the sum over the examples.
    pub(super) fn custom(&mut self, op: &Custom, operands: &[Lanes]) -> Result<Few<Lanes>> {
        let op = &(self.ready_rules)(op)?;
        let (mut params, results) = (varying(operands), vec![true; op.primal.results().len()]);
        if op.system.is_some() {
            params[..op.inputs].fill(true);
        }
        let system = op.system.as_ref().map(|system| system.map(|own| self.callee(own, &params, &results)));
        let inputs = &params[..op.inputs];
        let jvp =
            op.jvp.as_ref().map(|rule| self.callee(rule, &[&params, &results, inputs].concat(), &results));
        let vjp = op.vjp.as_ref().map(|rule| {
            let varying = [&params[..], &results, &results].concat();
            self.function(rule.base(), rule.param_types(), &varying, |inner, params| {
                let cotangents = inner.inline(rule, params)?;
                let total = |(&cotangent, &varies): (&Lanes, &bool)| {
                    let each = inner.on_axis(cotangent, 0)?;
                    let sum = Op::Reduce { kind: Reduction::Sum, axes: [0].into_iter().collect() };
                    match inner.graph.ty(each).dtype.is_inexact() {
                        _ if varies => Ok(each),
                        true => inner.graph.emit(sum, &[each]),
                        false => inner.graph.zeros(&wengert_ir::Type::new(
                            inner.graph.ty(each).dtype,
                            inner.lane_shape(cotangent),
                        )),
                    }
                };
                cotangents.iter().zip(inputs).map(total).collect()
            })
        });
        let primal = self.callee(&op.primal, &params, &results)?;
        let op = Custom {
            primal,
            inputs: op.inputs,
            jvp: jvp.transpose()?,
            vjp: vjp.transpose()?,
            marked: op.marked,
            linear: op.linear,
            system: system.transpose()?,
        };
        self.batched(Op::Custom(op.into()), operands, &params, &results)
    }

    pub(super) fn repeat(&mut self, op: &Op, repeat: &While, operands: &[Lanes]) -> Result<Few<Lanes>> {
        let carries = repeat.body.results().len();
        let mut params = dependents_through_callees(&repeat.body, &varying(operands), carries);
        params.truncate(operands.len());
        if of_results(&repeat.test, &dependents_through_callees(&repeat.test, &params, 0))[0] {
            return self.diverging_loop(op, repeat, operands);
        }
        let test = self.callee(&repeat.test, &params, &[false])?;
        let body = self.callee(&repeat.body, &params, &params[..carries])?;
        self.batched(Op::While(While { test, body }.into()), operands, &params, &params[..carries])
    }

    /// The steps stay on the first axis of `xs` and `ys`, and the examples go on the second.
    pub(super) fn scan(&mut self, op: &Scan, operands: &[Lanes]) -> Result<Few<Lanes>> {
        let reached = dependents_through_callees(&op.body, &varying(operands), op.carries);
        let (params, mut results) = (&reached[..operands.len()], of_results(&op.body, &reached));
        results[..op.carries].copy_from_slice(&params[..op.carries]);
        let body = self.callee(&op.body, params, &results)?;
        let xs = op.carries..op.carries + op.xs;
        let place = |(k, &x): (usize, &Lanes)| match params[k] {
            true => self.on_axis(x, usize::from(xs.contains(&k))),
            false => Ok(x.value),
        };
        let values = operands.iter().enumerate().map(place).collect::<Result<Vec<Value>>>()?;
        let values = self.graph.push(Op::Scan(Scan { body, ..op.clone() }.into()), &values)?;
        let lanes = |(k, value)| Lanes {
            value,
            axis: results.get(k).and_then(|v: &bool| v.then_some(usize::from(k >= op.carries))),
        };
        Ok(values.into_iter().enumerate().map(lanes).collect())
    }
}
