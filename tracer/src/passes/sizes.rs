//! Gives named sizes their values. The shape rules run again, and so judge the bounds that they put off.

use std::cell::Cell;

use wengert_ir::{Dim, Foreign, Function, Op, Result, Scan, Span, Type, WithSize, dim};

use super::Rewritten;
use crate::graph::{build, walk};

/// `function` with each name for which `lookup` has a size replaced by it.
pub fn bind_sizes(function: &Function, lookup: &dyn Fn(&str) -> Option<Dim>) -> Result<Function> {
    bind_within(function, lookup, &mut Rewritten::default())
}

/// Binds sizes within a `with_size`. Its own name hides an outer one, and is changed if it would capture another.
fn bind_under(op: &WithSize, lookup: &dyn Fn(&str) -> Option<Dim>) -> Result<WithSize> {
    let mut own = op.name.clone();
    loop {
        let captures = Cell::new(false);
        let body = bind_sizes(&op.body, &|name| {
            if name == &*op.name {
                return Some(dim::named(&own));
            }
            let size = lookup(name).unwrap_or_else(|| dim::named(name));
            captures.set(captures.get() || dim::mentions(&size, &own));
            Some(size)
        });
        if !captures.get() {
            return Ok(WithSize { name: own, body: body? });
        }
        own = format!("_{own}").into();
    }
}

fn bind_within(
    function: &Function,
    lookup: &dyn Fn(&str) -> Option<Dim>,
    callees: &mut Rewritten,
) -> Result<Function> {
    let bind = |size: &Dim| dim::substitute(size, lookup);
    let span = |span: &Span| Span { start: bind(&span.start), len: bind(&span.len), ..*span };
    let params = function.param_types().iter().map(|ty| Type::new(ty.dtype, ty.shape.iter().map(bind)));
    build(function.base(), params, |graph, params| {
        walk(function, params.iter().copied(), |node, operands| {
            let op = match &node.op {
                Op::WithSize(inner) => Op::WithSize(bind_under(inner, lookup)?.into()),
                Op::Custom(custom) => {
                    let mut custom = (**custom).clone();
                    for function in custom.jvp.iter_mut().chain(&mut custom.vjp).chain([&mut custom.primal]) {
                        *function = bind_within(function, lookup, callees)?;
                    }
                    let system = custom.system.map(|system| system.map(|f| bind_within(f, lookup, callees)));
                    custom.system = system.transpose()?;
                    Op::Custom(custom.into())
                }
                op => callees.callees(op, |callee, callees| bind_within(callee, lookup, callees))?,
            };
            let op = match op {
                Op::Size(size) => Op::Size(bind(&size)),
                Op::Iota { dtype, len } => Op::Iota { dtype, len: bind(&len) },
                Op::Reshape(shape) => Op::Reshape(shape.iter().map(bind).collect()),
                Op::Broadcast(shape) => Op::Broadcast(shape.iter().map(bind).collect()),
                Op::Slice(old) => Op::Slice(span(&old)),
                Op::Pad { span: old, fill } => Op::Pad { span: span(&old), fill },
                Op::Unfold { window, count, size } => Op::Unfold { window, count: bind(&count), size },
                Op::Fold { window, len } => Op::Fold { window, len: bind(&len) },
                Op::DynamicSlice { axis, len } => Op::DynamicSlice { axis, len: bind(&len) },
                Op::Convolve(op) => {
                    let lengths = op.lengths.iter().map(bind).collect();
                    Op::Convolve(wengert_ir::Convolution { lengths, ..(*op).clone() }.into())
                }
                Op::Foreign(op) => {
                    let results =
                        op.results.iter().map(|ty| Type::new(ty.dtype, ty.shape.iter().map(bind))).collect();
                    Op::Foreign(Foreign { results, ..(*op).clone() }.into())
                }
                Op::Scan(scan) => Op::Scan(Scan { len: bind(&scan.len), ..(*scan).clone() }.into()),
                op => op,
            };
            graph.site = node.site;
            graph.push(op, &operands)
        })
    })
}
