//! Bundle adjustment: the residuals of each observation, and their Jacobian in compressed sparse rows.

use std::array;

use serde_json::{Value, json};
use wengert::prelude::*;
use wengert::{Result, jacobian_reverse};

use super::rotation::{cross, dot, rotate};
use crate::fields::{Fields, refusal, unknown};
use crate::runs::Runs;

/// The cameras and the points, then each observation's weight, feature, camera and point.
type Scene = [Tensor; 6];

/// `x` is a camera's rotation, centre, focal length, principal point and distortions, a point and a weight.
fn reprojection(x: &[Tensor; 15], feature: &Tensor) -> [Tensor; 2] {
    let (r, v) = (array::from_fn(|k| x[k].clone()), array::from_fn(|k| &x[11 + k] - &x[3 + k]));
    let (is_still, nudge, turned) = (dot(&r, &r).equal(0.0), cross(&r, &v), rotate(&r, &v));
    let y: [Tensor; 3] = array::from_fn(|k| is_still.select(&v[k] + &nudge[k], &turned[k]));
    let u = [&y[0] * y[2].recip(), &y[1] * y[2].recip()];
    let radius = u[0].square() + u[1].square();
    let scale = &x[6] * (1.0 + &x[9] * &radius + &x[10] * radius.square());
    array::from_fn(|k| &x[14] * (&scale * &u[k] + &x[7 + k] - feature.slice(k)))
}

fn weight_residual(weight: &Tensor) -> Tensor {
    1.0 - weight.square()
}

/// Maps `f` over the observations.
fn observe(scene: &Scene, f: impl Fn(&[Tensor; 15], &Tensor) -> Tensor) -> Tensor {
    let [cameras, points, weights, features, camera_of, point_of] = scene;
    vmap(|(weight, feature, camera, point): &(Tensor, Tensor, Tensor, Tensor)| {
        let unknown = |k: usize| match k {
            ..11 => cameras.slice((.., k)).take(camera, 0),
            11..14 => points.slice((.., k - 11)).take(point, 0),
            _ => weight.clone(),
        };
        f(&array::from_fn(unknown), feature)
    })(&(weights.clone(), features.clone(), camera_of.clone(), point_of.clone()))
}

/// The row offsets, the columns and the values: of each, the reprojections' and then the weights'.
fn jacobian(scene: &Scene) -> [Tensor; 6] {
    let [cameras, points, weights, _, camera_of, point_of] = scene;
    let blocks = observe(scene, |x, feature| {
        stack(jacobian_reverse(|x| reprojection(x, feature))(x).as_flattened(), 0)
    });
    let (count, p) = (|len| arange(len, DType::I32), weights.dim(0));
    let first_point = 11 * point_of.full_like(cameras.dim(0));
    let own = &first_point + 3 * point_of.full_like(points.dim(0)) + count(p.clone());
    let slot = count(30.into()).remainder(15);
    let (camera, point) =
        (11 * camera_of.expand_dims(1) + &slot, (first_point + 3 * point_of).expand_dims(1) + (&slot - 11));
    let columns = slot.less(11).select(camera, slot.less(14).select(point, own.expand_dims(1)));
    [
        15 * count(p.clone() * 2),
        count(p.clone() + 1) + p * 30,
        columns,
        own,
        blocks,
        vmap(grad(weight_residual))(weights),
    ]
}

/// Room for a result, unless there is not that much memory.
fn room<T: Default + Clone>(len: usize) -> Result<Vec<T>> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(len).map_err(wengert::Error::other)?;
    elements.resize(len, T::default());
    Ok(elements)
}

fn ends<T: Copy>(elements: &[T]) -> Vec<T> {
    elements.iter().take(30).chain(elements.last()).copied().collect()
}

pub fn evaluate(function: &str, input: Fields<'_>, runs: &mut Runs) -> Result<Value> {
    let (n, m, p) = (input.count("n")?, input.count("m")?, input.count("p")?);
    if p == 0 || 31 * p + 11 * n + 3 * m > i32::MAX as usize {
        return Err(refusal(
            "there must be an observation, and the matrix's indices must fit 32 bits".into(),
        ));
    }
    let copies = |name, shape: &[usize]| input.reals(name)?.broadcast_to(shape).to_vec::<f64>();
    let shapes: [&[usize]; 4] = [&[n, 11], &[m, 3], &[p], &[p, 2]];
    let [cameras, points, weights, features] = [
        copies("cam", shapes[0])?,
        copies("x", shapes[1])?,
        copies("w", shapes[2])?,
        copies("feat", shapes[3])?,
    ];
    let (camera_of, point_of) = (
        arange(p, DType::I32).remainder(n).to_vec::<i32>()?,
        arange(p, DType::I32).remainder(m).to_vec::<i32>()?,
    );
    let scene: Scene = array::from_fn(|k| {
        shapes.get(k).map_or_else(
            || wengert::placeholder(p, DType::I32),
            |&shape| wengert::placeholder(shape, DType::F64),
        )
    });
    let data = (&cameras[..], &points[..], &weights[..], &features[..], &camera_of[..], &point_of[..]);
    match function {
        "objective" => {
            let residuals = |scene: &Scene| {
                (observe(scene, |x, feature| stack(reprojection(x, feature), 0)), weight_residual(&scene[2]))
            };
            let (mut f, mut errors, mut weight_errors) =
                (runs.bind(&jit(residuals), &scene)?, room::<f64>(2 * p)?, room::<f64>(p)?);
            runs.repeat(|| f.run(data, (&mut errors[..], &mut weight_errors[..])))?;
            Ok(json!({
                "reproj_error": { "elements": errors[..2], "repeated": p },
                "w_err": { "element": weight_errors[0], "repeated": p },
            }))
        }
        "jacobian" => {
            let mut f = runs.bind(&jit(jacobian), &scene)?;
            let (mut rows, mut columns, mut values) =
                (room::<i32>(3 * p + 1)?, room::<i32>(31 * p)?, room::<f64>(31 * p)?);
            runs.repeat(|| {
                let (rows, columns, values) =
                    (rows.split_at_mut(2 * p), columns.split_at_mut(30 * p), values.split_at_mut(30 * p));
                f.run(data, (rows.0, rows.1, columns.0, columns.1, values.0, values.1))
            })?;
            Ok(json!({ "rows": ends(&rows), "cols": ends(&columns), "vals": ends(&values) }))
        }
        _ => Err(unknown(function)),
    }
}
