//! What a GEMM on the CPU takes over from the nodes around it: the widening of halves, and some of a loop's work.
//!
//! A sum of products over the turns of a loop, such as the gradient of a weight, is added up in the carry's own buffer. A right
//! operand that the loop captures is flagged, so that it is packed only at the first turn.
//!
//! ```text
//! n4 = matmul(n2, n3)
//! n5 = add(carry, n4)     =>     n5 = matmul(n2, n3, carry)
//! ```

use std::sync::Arc;

use wengert_ir::{Binary, DType, Marks};

use super::build::Graph;
use super::prune::remove;
use super::{Id, Kind, Map, PerNode, Region, identity};

/// The attributes of a GEMM.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub marks: Marks,
    /// Whether the right operand is the same at each turn of the loop whose body this is.
    pub is_right_fixed: bool,
}

impl Graph {
    /// The halves that `x` has been widened from, if there are any, since a GEMM on the CPU widens its own operands.
    pub(super) fn before_widening(&mut self, x: Id) -> Id {
        let (cast, view) = self.through_view(x, identity(&self[x].shape));
        let (Kind::Map(Map::Cast), &[halves]) = (&self[cast].kind, &self[cast].operands[..]) else {
            return x;
        };
        let is_in_memory = !matches!(self[self.region.base(halves)].kind, Kind::Scalar(_));
        match self[halves].dtype.is_half() && self[cast].dtype == DType::F32 && is_in_memory {
            true => self.view(halves, &view, &self.shape(x)),
            false => x,
        }
    }
}

/// Whether a loop's body has a GEMM that may keep its right operand packed.
pub(crate) fn keeps_packed(body: &Region) -> bool {
    body.nodes.iter().any(|node| matches!(node.kind, Kind::Gemm(Product { is_right_fixed: true, .. })))
}

/// Rewrites the body of each loop in `region`, however deep.
pub(super) fn tune_loops(region: &mut Region) {
    for node in &mut region.nodes {
        match &mut node.kind {
            Kind::Loop(repeat) => {
                let body = &mut Arc::get_mut(repeat).expect("a loop has one owner until it is planned").body;
                tune_loops(body);
                if body.nodes.iter().any(|node| matches!(node.kind, Kind::Gemm(_))) {
                    add_in_place(body);
                    flag_fixed_operands(body);
                }
            }
            Kind::Switch(branches) => {
                let branches = Arc::get_mut(branches).expect("a switch has one owner until it is planned");
                branches.iter_mut().for_each(tune_loops);
            }
            _ => {}
        }
    }
}

fn add_in_place(body: &mut Region) {
    let mut uses = PerNode::filled(body, 0_u32);
    body.nodes.iter().flat_map(|node| &node.operands).chain(&body.results).for_each(|read| uses[read] += 1);
    for id in body.ids() {
        let (Kind::Map(Map::Binary(Binary::Add)), &[x, y]) = (&body[id].kind, &body[id].operands[..]) else {
            continue;
        };
        let is_gemm = |id: Id, operands: usize| {
            matches!(body[id].kind, Kind::Gemm(_)) && body[id].operands.len() == operands
        };
        let is_total = |id: Id| {
            is_gemm(id, 3) || matches!(body[id].kind, Kind::Param(position) if position < body.results.len())
        };
        let pair = [(x, y), (y, x)].into_iter().find(|&(total, term)| is_total(total) && is_gemm(term, 2));
        // If anything else read the total, it would have to be copied.
        let Some((total, term)) = pair.filter(|_| uses[x] == 1 && uses[y] == 1) else { continue };
        body[id] = body[term].clone();
        body[id].operands.push(total);
        remove(&mut body[term]);
    }
}

fn flag_fixed_operands(body: &mut Region) {
    for id in body.ids() {
        let Kind::Gemm(product) = body[id].kind else { continue };
        let is_right_fixed = match body[body.base(body[id].operands[1])].kind {
            Kind::Param(position) => position >= body.results.len(),
            Kind::Data(_) => true,
            _ => false,
        };
        body[id].kind = Kind::Gemm(Product { is_right_fixed, ..product });
    }
}
