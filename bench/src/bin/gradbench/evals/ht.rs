//! Hand tracking: how far some points are from their places on a posed, skinned mesh.

use std::array;

use serde_json::Value;
use wengert::Result;
use wengert::prelude::*;

use super::rotation::{dot, rotate};
use crate::fields::{Fields, nested, refusal, unknown};
use crate::runs::Runs;

const BONES: usize = 22;

#[derive(Tree)]
struct Problem {
    theta: Tensor,
    us: Option<Tensor>,
    points: Tensor,
    correspondences: Tensor,
    triangles: Tensor,
    relatives: Tensor,
    inverses: Tensor,
    positions: Tensor,
    weights: Tensor,
    /// What each coordinate is multiplied by.
    mirror: Tensor,
}

/// For each bone, `Rz(ψ) Rx(φ)` as a 4 × 4 matrix.
fn joints(theta: &Tensor) -> Tensor {
    // Each finger is a fixed bone and three that bend, of which the first also turns.
    let fingers = theta.slice(6..).reshape([5, 4]);
    let each_bone =
        |angles: Tensor, after| angles.pad([[0, 0], [0, after]], 0.0).flatten().pad([[2, 0]], 0.0);
    let (phi, psi) =
        (each_bone(fingers.take(tensor([0, 2, 3]), 1), 1), each_bone(fingers.slice((.., 1..2)), 3));
    let (zero, one) = (phi.zeros_like(), phi.ones_like());
    let rows = [
        [psi.cos(), -psi.sin() * phi.cos(), psi.sin() * phi.sin(), zero.clone()],
        [psi.sin(), psi.cos() * phi.cos(), -psi.cos() * phi.sin(), zero.clone()],
        [zero.clone(), phi.sin(), phi.cos(), zero.clone()],
        [zero.clone(), zero.clone(), zero, one],
    ];
    stack(rows.as_flattened(), 1).reshape([BONES, 4, 4])
}

/// The posed vertices, before the hand is moved.
fn pose(theta: &Tensor, problem: &Problem, parents: &[i32]) -> Tensor {
    let (relatives, mut absolutes) = (problem.relatives.matmul(&joints(theta)), Vec::<Tensor>::new());
    for (bone, &parent) in parents.iter().enumerate() {
        absolutes.push(
            usize::try_from(parent)
                .map_or(relatives.slice(bone), |parent| absolutes[parent].matmul(&relatives.slice(bone))),
        );
    }
    let bones = stack(absolutes, 0).matmul(&problem.inverses).slice((.., ..3));

    let (r, unit) = (array::from_fn(|k| theta.slice(k)), eye(3, DType::F64));
    let turned = stack(rotate(&r, &array::from_fn(|k| unit.slice(k))), 0);
    let rotation = dot(&r, &r).sqrt().less(1e-4).select(unit, turned) * &problem.mirror;

    // Skinning is linear in the bones' matrices, so it is one product over bones and coordinates.
    let influences =
        (problem.weights.expand_dims(2) * problem.positions.expand_dims(1)).reshape((-1, 4 * BONES));
    influences.matmul(&rotation.matmul(&bones).t().reshape((-1, 3)))
}

fn residuals(theta: &Tensor, us: Option<&Tensor>, problem: &Problem, parents: &[i32]) -> Tensor {
    let (vertices, points) = (pose(theta, problem, parents), &problem.points - theta.slice(3..6));
    let Some(us) = us else {
        return points - vertices.take(&problem.correspondences, 0);
    };
    let corner =
        |k: i32| vertices.take(problem.triangles.slice((.., k)).take(&problem.correspondences, 0), 0);
    let (u, v) = (us.slice((.., ..1)), us.slice((.., 1..)));
    points - (&u * corner(0) + &v * corner(1) + (1.0 - u - v) * corner(2))
}

/// A residual depends on only its own row of `us`, so moving all the rows together gives every slope.
fn jacobian(problem: &Problem, parents: &[i32]) -> Tensor {
    let shifts = if problem.us.is_some() { 2 } else { 0 };
    let moved = |x: &Tensor| {
        let us = problem.us.as_ref().map(|us| us + x.slice(..shifts));
        residuals(&x.slice(shifts..), us.as_ref(), problem, parents)
    };
    let x = problem.theta.pad([[shifts, 0]], 0.0);
    vmap_axes(|direction: &Tensor| jvp(moved, &x, direction).1, 0, -1)(&eye(x.dim(0), DType::F64))
}

pub fn evaluate(function: &str, input: Fields<'_>, runs: &mut Runs) -> Result<Value> {
    let (data, model) = (input.get("data")?, input.get("data")?.get("model")?);
    let (us, parents) = (input.reals("us")?, model.indices("parents")?.to_vec::<i32>()?);
    if parents.len() != BONES || (0..).zip(&parents).any(|(bone, &parent)| parent >= bone) {
        return Err(refusal(format!("there must be {BONES} bones, each after its parent")));
    }
    let problem = Problem {
        theta: input.reals("theta")?,
        us: (us.count() != 0).then_some(us),
        points: data.reals("points")?,
        correspondences: data.indices("correspondences")?,
        triangles: model.indices("triangles")?,
        relatives: model.reals("base_relatives")?,
        inverses: model.reals("inverse_base_absolutes")?,
        positions: model.reals("base_positions")?,
        weights: model.reals("weights")?,
        mirror: tensor([if model.flag("is_mirrored")? { -1.0 } else { 1.0 }, 1.0, 1.0]),
    };
    match function {
        "objective" => nested(
            &runs
                .compiled(|x: &Problem| residuals(&x.theta, x.us.as_ref(), x, &parents), &problem)?
                .flatten(),
        ),
        "jacobian" => {
            nested(&runs.compiled(|x| jacobian(x, &parents), &problem)?.reshape((problem.points.count(), -1)))
        }
        _ => Err(unknown(function)),
    }
}
