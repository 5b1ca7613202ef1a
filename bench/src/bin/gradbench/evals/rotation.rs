//! Vectors of three components, and their rotation about an axis.

use std::array;

use wengert::prelude::*;

pub type Vector = [Tensor; 3];

pub fn dot(a: &Vector, b: &Vector) -> Tensor {
    &a[0] * &b[0] + &a[1] * &b[1] + &a[2] * &b[2]
}

pub fn cross(a: &Vector, b: &Vector) -> Vector {
    array::from_fn(|k| &a[(k + 1) % 3] * &b[(k + 2) % 3] - &a[(k + 2) % 3] * &b[(k + 1) % 3])
}

/// Turns `v` about `r` by the length of `r`, with Rodrigues' formula. It is NaN if that is 0.
pub fn rotate(r: &Vector, v: &Vector) -> Vector {
    let angle = dot(r, r).sqrt();
    let axis = r.each_ref().map(|component| component * angle.recip());
    let (across, along) = (cross(&axis, v), dot(&axis, v) * (1.0 - angle.cos()));
    array::from_fn(|k| &v[k] * angle.cos() + &across[k] * angle.sin() + &axis[k] * &along)
}
