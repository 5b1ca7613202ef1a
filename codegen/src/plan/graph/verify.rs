//! Verifies a graph. The invariants:
//!
//! - An operand comes before its reader and is not dead. Only a `Result` reads a host op, a loop or a switch.
//! - Each node has the operands that its kind takes, and the dtype and shape that they give.
//! - The operands of a map have its shape. A cast changes the dtype, and a copy does not.
//! - A view or a window stays inside what it reads or writes, before any position moves it.
//! - A whole operand, a parameter and a result have the dtype and the number of elements of what they stand for.
//! - Only a blank, a parameter, an update or a result is a stack, and only a lookup, an update, a loop or a switch
//!   reads one.
//!
//! It does not prove that positions which come from data have been clamped.

use wengert_ir::{DType, Type};

use super::{Id, Kind, Loop, Map, Node, Region, View, Window, count, extents};
use crate::plan::verifier::{Verdict, require};

pub(crate) fn verify(region: &Region) -> Verdict {
    for id in region.ids() {
        verify_node(region, id).map_err(|fault| format!("n{} = {}: {fault}", id.0, region[id].name()))?;
    }
    let has_value = |id: &Id| region.nodes.get(id.index()).is_some_and(is_value);
    require!(region.results.iter().all(has_value), "a result has no value");
    Ok(())
}

fn is_value(node: &Node) -> bool {
    !node.is_action() && !matches!(node.kind, Kind::Dead)
}

/// Whether one can stand for the other where it is taken whole.
fn is_alike(a: &Node, b: &Node) -> bool {
    a.dtype == b.dtype && a.rows == b.rows && count(&a.shape) == count(&b.shape)
}

fn has_type(node: &Node, ty: &Type) -> bool {
    node.dtype == ty.dtype.real() && extents(ty).is_ok_and(|shape| node.fixed_count() == Some(count(&shape)))
}

fn is_single(node: &Node, dtype: DType) -> bool {
    node.dtype == dtype && node.fixed_count() == Some(1)
}

fn verify_node(region: &Region, id: Id) -> Verdict {
    let node = &region[id];
    require!(node.operands.iter().all(|&operand| operand < id), "an operand does not come before it");
    let operands: Vec<&Node> = node.operands.iter().map(|&operand| &region[operand]).collect();
    let reads_action = matches!(node.kind, Kind::Result(_));
    require!(reads_action || operands.iter().copied().all(is_value), "an operand has no value");
    verify_stacks(node, &operands)?;
    let keeps_dtype = |x: &Node| x.dtype == node.dtype;
    let fits = match (&node.kind, &operands[..]) {
        (Kind::Param(_) | Kind::Dead, []) => true,
        (Kind::Scalar(value), []) => value.dtype() == node.dtype && node.shape.is_empty(),
        (Kind::Data(constant), []) => constant.bytes().len() == node.bytes(),
        (Kind::Iota, []) => node.shape.len() == 1,
        (Kind::Blank, []) => !node.is_stack(),
        (Kind::Blank, [rows]) => node.is_stack() && is_single(rows, DType::I64),
        (&Kind::Map(map), _) => return verify_map(map, node, &operands),
        (Kind::View(view), [x]) if keeps_dtype(x) => return verify_view(view, &node.shape, x),
        (Kind::Reshape, [x]) => is_alike(node, x),
        (&Kind::Join(axis), _) => {
            operands.iter().copied().all(keeps_dtype) && is_joined(node, axis, &operands)
        }
        (Kind::Lookup(window), [x, positions]) if keeps_dtype(x) => {
            return verify_window(window, &node.shape, x, Some(positions));
        }
        (Kind::Reduce(_, axes), [x]) => {
            let kept = (0..x.shape.len()).filter(|&axis| !axes.contains(axis)).map(|axis| x.shape[axis]);
            keeps_dtype(x) && kept.eq(node.shape.iter().copied())
        }
        (Kind::Update(update), [target, values, positions @ ..]) if positions.len() < 2 => {
            require!(
                is_alike(node, target) && keeps_dtype(values),
                "its target or its values have another type"
            );
            return verify_window(&update.window, &values.shape, node, positions.first().copied());
        }
        (Kind::Gemm(_), [a, b, target @ ..]) if target.len() <= 1 => {
            target.iter().all(|target| keeps_dtype(target) && target.fixed_count() == node.fixed_count())
                && [a, b].iter().all(|x| keeps_dtype(x) || (x.dtype.is_half() && node.dtype == DType::F32))
                && is_product(&node.shape, &a.shape, &b.shape)
        }
        (Kind::Host(host), _) => {
            operands.len() == host.operands.len()
                && operands.iter().zip(&host.operands).all(|(x, ty)| has_type(x, ty))
        }
        (Kind::Check(_), [ok]) => is_single(ok, DType::Bool),
        (Kind::Check(_), [ok, witness]) => is_single(ok, DType::Bool) && is_single(witness, DType::I64),
        (Kind::Loop(repeat), _) => return verify_loop(repeat, &operands),
        (Kind::Switch(branches), [choice, ..]) if is_single(choice, DType::I64) => {
            return verify_switch(branches, &operands);
        }
        (&Kind::Result(position), [action]) => is_result(region, node, position, action),
        _ => false,
    };
    require!(fits, "its operands do not give a {}", node.type_text());
    Ok(())
}

fn verify_stacks(node: &Node, operands: &[&Node]) -> Verdict {
    let may_be =
        matches!(node.kind, Kind::Blank | Kind::Param(_) | Kind::Update(_) | Kind::Result(_) | Kind::Dead);
    require!(may_be || !node.is_stack(), "it cannot be a stack");
    let may_read = node.is_control() || matches!(node.kind, Kind::Lookup(_) | Kind::Update(_));
    require!(may_read || !operands.iter().any(|x| x.is_stack()), "it cannot read a stack");
    Ok(())
}

fn verify_map(map: Map, node: &Node, operands: &[&Node]) -> Verdict {
    require!(operands.iter().all(|x| x.shape == node.shape), "an operand has another shape");
    let dtypes: Vec<DType> = operands.iter().map(|x| x.dtype).collect();
    let own = node.dtype;
    let fits = match (map, &dtypes[..]) {
        (Map::Unary(_) | Map::Copy, &[x]) => x == own,
        (Map::Cast, &[x]) => x != own,
        (Map::Binary(op), &[x, y]) => x == y && own == if op.is_comparison() { DType::Bool } else { x },
        (Map::Select, all) => all == [DType::Bool, own, own],
        (Map::MulAdd { .. }, all) => own.is_float() && all == [own; 3],
        (Map::Unary(_) | Map::Copy | Map::Cast | Map::Binary(_), _) => false,
    };
    require!(fits, "it cannot make {own} of {dtypes:?}");
    Ok(())
}

/// Checks that `view` takes each position of `domain` to one inside `viewed`.
fn verify_view(view: &View, domain: &[usize], viewed: &Node) -> Verdict {
    require!(view.len() == viewed.shape.len(), "its view has another rank");
    for (position, &extent) in view.iter().zip(&viewed.shape) {
        let (mut least, mut most) = (i128::from(position.offset), i128::from(position.offset));
        for &(axis, step) in &position.terms {
            require!(axis < domain.len(), "its view follows an axis that it lacks");
            let reach = i128::from(step) * (domain[axis] as i128 - 1);
            (least, most) = (least + reach.min(0), most + reach.max(0));
        }
        let is_inside = least >= 0 && most < extent as i128;
        require!(is_inside || count(domain) == 0, "its view reaches {least}..={most} on an axis of {extent}");
    }
    Ok(())
}

fn verify_window(window: &Window, domain: &[usize], viewed: &Node, positions: Option<&Node>) -> Verdict {
    require!(window.axis < window.view.len(), "its window moves along an axis that it lacks");
    let fits = |positions: &Node| positions.dtype == DType::I64 && *positions.shape == *domain;
    require!(positions.is_none_or(fits), "it needs an i64 position for each element");
    verify_view(&window.view, domain, viewed)
}

fn is_joined(node: &Node, axis: usize, pieces: &[&Node]) -> bool {
    let rank = node.shape.len();
    let agrees =
        |x: &&Node| x.shape.len() == rank && (0..rank).all(|k| k == axis || x.shape[k] == node.shape[k]);
    axis < rank
        && pieces.iter().all(agrees)
        && pieces.iter().map(|x| x.shape[axis]).sum::<usize>() == node.shape[axis]
}

fn is_product(result: &[usize], a: &[usize], b: &[usize]) -> bool {
    let ([batch @ .., m, n], [.., k]) = (result, a) else { return false };
    a == [batch, &[*m, *k]].concat() && b == [batch, &[*k, *n]].concat()
}

fn is_result(region: &Region, node: &Node, position: usize, action: &Node) -> bool {
    match &action.kind {
        Kind::Host(host) => host.results.get(position).is_some_and(|ty| has_type(node, ty)),
        Kind::Loop(repeat) => {
            position < repeat.body.results.len() && is_alike(node, &region[action.operands[position]])
        }
        Kind::Switch(branches) => {
            branches[0].results.get(position).is_some_and(|&id| is_alike(node, &branches[0][id]))
        }
        _ => false,
    }
}

/// Checks a region whose parameters are `operands`, and whose results are like `results`.
fn verify_inner(region: &Region, operands: &[&Node], results: Option<&[&Node]>) -> Verdict {
    verify(region)?;
    for node in &region.nodes {
        if let Kind::Param(position) = node.kind {
            require!(
                operands.get(position).is_some_and(|x| is_alike(node, x)),
                "parameter {position} is unlike its operand"
            );
        }
    }
    let agrees = |likes: &[&Node]| {
        likes.len() == region.results.len()
            && region.results.iter().zip(likes).all(|(&id, like)| is_alike(&region[id], like))
    };
    require!(results.is_none_or(agrees), "a region has results of other types");
    Ok(())
}

fn verify_loop(Loop { test, body }: &Loop, operands: &[&Node]) -> Verdict {
    require!(body.results.len() <= operands.len(), "it has more carries than operands");
    verify_inner(test, operands, None)?;
    require!(
        matches!(test.results[..], [flag] if is_single(&test[flag], DType::Bool)),
        "its test gives no bool"
    );
    verify_inner(body, operands, Some(&operands[..body.results.len()]))
}

fn verify_switch(branches: &[Region], operands: &[&Node]) -> Verdict {
    let Some((first, others)) = branches.split_first() else { return Err("it has no branch".into()) };
    verify_inner(first, operands, None)?;
    let likes: Vec<&Node> = first.results.iter().map(|&id| &first[id]).collect();
    others.iter().try_for_each(|branch| verify_inner(branch, operands, Some(&likes)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use wengert_ir::{Binary, Reduction, Unary};

    use super::super::build::Graph;
    use super::*;
    use crate::plan::affine::Affine;
    use crate::plan::verifier::assert_rejected;

    /// `n0 = param; n1 = n0[i0 + 1]; n2 = exp(n1); n3 = sum(n2)`.
    fn broken(damage: impl FnOnce(&mut Region)) -> Verdict {
        let mut graph = Graph::default();
        let x = graph.add(Kind::Param(0), &[], DType::F32, &[10]);
        let tail = graph.view(x, &[Affine::symbol(0).shifted(1)], &[9]);
        let exp = graph.map(Map::Unary(Unary::Exp), &[tail], DType::F32, &[9]);
        let results = vec![graph.reduce_all(Reduction::Sum, exp)];
        let mut region = Region { results, ..graph.region };
        assert_eq!(verify(&region), Ok(()));
        damage(&mut region);
        verify(&region)
    }

    #[test]
    fn operands_come_first_and_have_values() {
        assert_rejected(
            broken(|region| region[Id(2)].operands[0] = Id(3)),
            "n2 = exp: an operand does not come",
        );
        assert_rejected(broken(|region| region[Id(0)].kind = Kind::Dead), "an operand has no value");
        assert_rejected(broken(|region| region.results.push(Id(4))), "a result has no value");
        assert_rejected(broken(|region| region[Id(3)].kind = Kind::Result(0)), "do not give a f32");
    }

    #[test]
    fn types_follow_from_the_operands() {
        assert_rejected(broken(|region| region[Id(2)].operands[0] = Id(0)), "another shape");
        assert_rejected(broken(|region| region[Id(2)].kind = Kind::Map(Map::Cast)), "cannot make f32");
        assert_rejected(
            broken(|region| region[Id(2)].kind = Kind::Map(Map::Binary(Binary::Add))),
            "cannot make",
        );
        assert_rejected(broken(|region| region[Id(3)].shape.push(9)), "do not give a f32[9]");
        assert_rejected(
            broken(|region| region[Id(0)].rows = super::super::Rows::AtRunTime),
            "cannot read a stack",
        );
    }

    #[test]
    fn a_view_stays_inside_its_operand() {
        assert_rejected(broken(|region| region[Id(0)].shape[0] = 9), "reaches 1..=9 on an axis of 9");
    }

    #[test]
    fn a_branch_takes_what_it_is_given() {
        let with_switch = |len: usize| {
            broken(|region| {
                let mut branch = Graph::default();
                let results = vec![branch.add(Kind::Param(1), &[], DType::F32, &[len])];
                let mut graph = Graph::default();
                std::mem::swap(&mut graph.region, region);
                let (choice, branches) = (graph.integer(0), Arc::new([Region { results, ..branch.region }]));
                graph.add(Kind::Switch(branches), &[choice, Id(0)], DType::Bool, &[0]);
                *region = graph.region;
            })
        };
        assert_eq!(with_switch(10), Ok(()));
        assert_rejected(with_switch(11), "parameter 1 is unlike its operand");
    }
}
