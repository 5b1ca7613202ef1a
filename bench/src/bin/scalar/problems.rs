//! Three functions of ordinary generic Rust, and two gradients by hand.

use nalgebra::{Isometry3, Point3, RealField, Translation3, UnitQuaternion, Vector3, convert};
use num_traits::Float;

fn number<T: Float>(value: f64) -> T {
    T::from(value).expect("every float type holds an f64")
}

pub fn rosenbrock<T: Float>(x: &[T]) -> T {
    let mut sum = T::zero();
    for pair in x.windows(2) {
        let (valley, slope) = (pair[1] - pair[0] * pair[0], T::one() - pair[0]);
        sum = sum + (number::<T>(100.0) * valley * valley + slope * slope);
    }
    sum
}

pub fn rosenbrock_by_hand(x: &[f64], slopes: &mut [f64]) -> f64 {
    let (mut sum, mut from_before) = (0.0, 0.0);
    for (pair, out) in x.windows(2).zip(&mut *slopes) {
        let (valley, slope) = (pair[1] - pair[0] * pair[0], 1.0 - pair[0]);
        sum += 100.0 * valley * valley + slope * slope;
        *out = from_before - 400.0 * valley * pair[0] - 2.0 * slope;
        from_before = 200.0 * valley;
    }
    slopes[x.len() - 1] = from_before;
    sum
}

/// The squared distance from the tip of an arm, with these angles at its joints, to a target.
pub fn arm<T: RealField + Copy>(angles: &[T]) -> T {
    let axes = [Vector3::z_axis(), Vector3::y_axis(), Vector3::x_axis()];
    let link = Translation3::new(convert(0.1), convert(0.05), convert(0.3));
    let mut pose = Isometry3::<T>::identity();
    for (&angle, axis) in angles.iter().zip(axes.iter().cycle()) {
        pose *= Isometry3::from_parts(link, UnitQuaternion::from_axis_angle(axis, angle));
    }
    (pose * Point3::origin() - Point3::new(convert(1.0), convert(0.5), convert(2.0))).norm_squared()
}

const STEP: f64 = 0.005;

/// A ball under gravity and drag, on a floor that is a damped spring: its energy after `steps` steps.
///
/// The inputs are its first height and speed, gravity, drag, and the floor's stiffness and damping.
pub fn ball<T: Float>(x: &[T], steps: usize) -> T {
    let [mut height, mut speed, gravity, drag, stiffness, damping] = x[..] else {
        panic!("a ball has six inputs")
    };
    for _ in 0..steps {
        let mut force = -gravity - drag * speed * speed.abs();
        if height < T::zero() {
            force = force - stiffness * height - damping * speed;
        }
        speed = speed + number::<T>(STEP) * force;
        height = height + number::<T>(STEP) * speed;
    }
    gravity * height + number::<T>(0.5) * speed * speed
}

pub const BALL: [f64; 6] = [2.0, 0.5, 9.81, 0.05, 400.0, 1.0];
pub const BALL_STEPS: usize = 1000;

pub fn ball_by_hand(x: &[f64], slopes: &mut [f64]) -> f64 {
    let [mut height, mut speed, gravity, drag, stiffness, damping] = x[..] else {
        panic!("a ball has six inputs")
    };
    let mut states = [(0.0, 0.0); BALL_STEPS];
    for state in &mut states {
        *state = (height, speed);
        let mut force = -gravity - drag * speed * speed.abs();
        if height < 0.0 {
            force = force - stiffness * height - damping * speed;
        }
        speed += STEP * force;
        height += STEP * speed;
    }
    let [mut d_height, mut d_speed, mut d_gravity] = [gravity, speed, height];
    let [mut d_drag, mut d_stiffness, mut d_damping] = [0.0; 3];
    for &(height, speed) in states.iter().rev() {
        d_speed += STEP * d_height;
        let d_force = STEP * d_speed;
        d_gravity -= d_force;
        d_drag -= d_force * (speed * speed.abs());
        d_speed -= d_force * (2.0 * drag * speed.abs());
        if height < 0.0 {
            d_stiffness -= d_force * height;
            d_damping -= d_force * speed;
            d_height -= d_force * stiffness;
            d_speed -= d_force * damping;
        }
    }
    slopes.copy_from_slice(&[d_height, d_speed, d_gravity, d_drag, d_stiffness, d_damping]);
    gravity * height + 0.5 * speed * speed
}
