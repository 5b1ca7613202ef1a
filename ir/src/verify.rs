//! The checks that need a whole function. The [`Builder`](crate::Builder) has made all the others.
//!
//! - Each named size is an identifier, and is bound by the signature or by a `with_size` around it.
//! - A size that a `with_size` binds is only ever a whole first axis or the length of a scan, and is
//!   never the length of a part of another axis, since no rule could judge whether that fits.

use hashbrown::HashSet;

use crate::error::{ErrorKind, Result, report};
use crate::{Dim, Function, Node, Op, Span, dim, names};

/// Checks that `function` can be run once the sizes in its signature are given.
pub fn verify(function: &Function) -> Result<()> {
    let signature = function.param_types().iter().flat_map(|ty| &ty.shape);
    let bound = signature.flat_map(dim::names).filter(|name| names::is_identifier(name)).collect();
    Verifier { bound, seen: HashSet::new() }.function(function, None)
}

struct Verifier<'a> {
    bound: HashSet<&'a str>,
    seen: HashSet<(usize, Option<&'a str>)>,
}

impl<'a> Verifier<'a> {
    /// `late` is the size that the nearest `with_size` binds.
    fn function(&mut self, function: &'a Function, late: Option<&'a str>) -> Result<()> {
        if !self.seen.insert((function.address(), late)) {
            return Ok(());
        }
        for (position, node) in function.nodes().iter().enumerate() {
            if let Some(fault) = self.fault(function, node, late) {
                let place = format!("node {position} of `{}`, a `{}`", function.base(), node.op.name());
                return Err(report(ErrorKind::Malformed, format!("{place}, {fault}")).at(node.site).into());
            }
            let late = if let Op::WithSize(op) = &node.op { Some(&*op.name) } else { late };
            node.op.functions().into_iter().try_for_each(|inner| self.function(inner, late))?;
        }
        Ok(())
    }

    fn fault(&self, function: &Function, node: &Node, late: Option<&str>) -> Option<String> {
        let attribute = match &node.op {
            Op::Size(dim) => Some((dim, false)),
            Op::Slice(span) | Op::Pad { span, .. } => Some((&span.start, false)),
            Op::Scan(scan) => Some((&scan.len, true)),
            Op::WithSize(op) if !names::is_identifier(&op.name) => {
                return Some(format!("binds {:?}, which is not an identifier", op.name));
            }
            _ => None,
        };
        let part = match &node.op {
            Op::Slice(Span { len, .. })
            | Op::Pad { span: Span { len, .. }, .. }
            | Op::Unfold { count: len, .. }
            | Op::Fold { len, .. }
            | Op::DynamicSlice { len, .. }
            | Op::Iota { len, .. } => Some((len, false)),
            _ => None,
        };
        let axes = node.results().flat_map(|value| function.ty(value).shape.iter().enumerate());
        let mut sizes = axes.map(|(axis, dim)| (dim, axis == 0)).chain(attribute).chain(part);
        sizes.find_map(|(dim, may_be_late): (&Dim, bool)| {
            dim::names(dim).into_iter().find_map(|name| match late == Some(name) {
                true if may_be_late && *dim == dim::named(name) => None,
                true => Some(format!("uses `{name}` other than as a whole first axis")),
                false if self.bound.contains(name) => None,
                false => Some(format!("uses the size {name:?}, which nothing binds")),
            })
        })
    }
}
