//! Collectives among replicas that share memory.

use std::sync::{Condvar, Mutex, PoisonError};

use wengert_ir::error::report;
use wengert_ir::{Binary, Collective, ErrorKind, Exchange, Op, Result, Scalar, Shape};
use wengert_kernels::eval_borrowed;
use wengert_runtime::Array;

use crate::{fault, lock};

/// What each replica gets for these operands. A sum is taken in the order of the ranks.
pub(crate) fn combine(exchange: &Exchange, xs: &[Array]) -> Result<Vec<Array>> {
    let for_all = |x: Array| vec![x; xs.len()];
    Ok(match exchange {
        Exchange::Rank => (0..xs.len()).map(rank).collect(),
        Exchange::Sum => {
            let add = |sum: Array, x| eval_borrowed(&Op::Binary(Binary::Add), &[&sum, x]);
            for_all(xs[1..].iter().try_fold(xs[0].clone(), add)?)
        }
        Exchange::Gather => {
            let row: Shape = [1.into()].iter().chain(&xs[0].ty().shape).cloned().collect();
            let rows = xs.iter().map(|x| eval_borrowed(&Op::Reshape(row.clone()), &[x]));
            let rows = rows.collect::<Result<Vec<_>>>()?;
            for_all(eval_borrowed(&Op::Concat { axis: 0 }, &rows.iter().collect::<Vec<_>>())?)
        }
        &Exchange::Broadcast(root) => for_all(xs[root].clone()),
        Exchange::Send(routes) => {
            let mut received = for_all(zeros_like(&xs[0])?);
            routes.iter().for_each(|&[from, to]| received[to] = xs[from].clone());
            received
        }
    })
}

pub(crate) fn rank(rank: usize) -> Array {
    Array::scalar(Scalar::I64(rank as i64))
}

pub(crate) fn zeros_like(x: &Array) -> Result<Array> {
    eval_borrowed(&Op::Broadcast(x.ty().shape.clone()), &[&Array::scalar(Scalar::zero(x.dtype()))])
}

/// A collective as replicas compare it.
pub(crate) fn step(op: &Collective, x: &Array) -> String {
    format!("`{}{}` of {}", op.name(), op.attributes(), x.ty())
}

/// Where the replicas of one call meet. No other call uses it, so a failure leaves nothing to mend.
pub(crate) struct Meeting {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    offers: Vec<Option<(Collective, Array)>>,
    results: Vec<Option<Result<Array>>>,
    /// The first replica to leave, and whether it had failed.
    gone: Option<(usize, bool)>,
}

impl Meeting {
    pub fn new(replicas: usize) -> Self {
        let state = State { offers: vec![None; replicas], results: vec![None; replicas], gone: None };
        Self { state: state.into(), changed: Condvar::new() }
    }

    /// Waits for the others, and gives this replica's result.
    pub fn join(&self, replica: usize, op: &Collective, x: Array) -> Result<Array> {
        let mut state = lock(&self.state);
        state.offers[replica] = Some((op.clone(), x));
        if state.gone.is_none() && state.offers.iter().all(Option::is_some) {
            let offers: Vec<_> = state.offers.iter_mut().filter_map(Option::take).collect();
            let results = settle(offers);
            let own = |k: usize| results.as_ref().map(|results| results[k].clone()).map_err(Clone::clone);
            state.results.iter_mut().enumerate().for_each(|(k, result)| *result = Some(own(k)));
            self.changed.notify_all();
        }
        let is_waiting = |state: &mut State| state.results[replica].is_none() && state.gone.is_none();
        let mut state = self.changed.wait_while(state, is_waiting).unwrap_or_else(PoisonError::into_inner);
        state.results[replica].take().unwrap_or_else(|| {
            let ((peer, has_failed), name) = (state.gone.unwrap_or_default(), op.name());
            Err(match has_failed {
                true => {
                    report(ErrorKind::Cancelled, format!("`{name}` was cancelled: replica {peer} failed"))
                }
                false => fault(format!("`{name}` waits for replica {peer}, which has ended")),
            }
            .into())
        })
    }

    /// Tells the others that this replica will join nothing more.
    pub fn leave(&self, replica: usize, has_failed: bool) {
        lock(&self.state).gone.get_or_insert((replica, has_failed));
        self.changed.notify_all();
    }
}

fn settle(offers: Vec<(Collective, Array)>) -> Result<Vec<Array>> {
    let (ops, xs): (Vec<_>, Vec<_>) = offers.into_iter().unzip();
    match (1..ops.len()).find(|&k| ops[k] != ops[0] || xs[k].ty() != xs[0].ty()) {
        None => combine(&ops[0].exchange, &xs),
        Some(k) => {
            let (first, other) = (step(&ops[0], &xs[0]), step(&ops[k], &xs[k]));
            Err(fault(format!("the replicas are out of step: 0 runs {first}, but {k} runs {other}")).into())
        }
    }
}
