//! The losses of the twelve workloads, each written as `peers/peers.py` writes it.
//!
//! A loss takes the inputs that it is differentiated for, and then the others.

use wengert::prelude::*;

/// sin x · e^(−x²).
pub fn scalar([x]: &[Tensor; 1], []: &[Tensor; 0]) -> Tensor {
    x.sin() * (-x * x).exp()
}

/// Rosenbrock's valley in any number of dimensions.
pub fn rosenbrock([x]: &[Tensor; 1], []: &[Tensor; 0]) -> Tensor {
    (100.0 * (x.slice(1..) - x.slice(..-1).square()).square() + (1.0 - x.slice(..-1)).square()).sum()
}

/// Logistic regression with a ridge penalty.
pub fn logistic([w]: &[Tensor; 1], [x, y]: &[Tensor; 2]) -> Tensor {
    (-y * x.matmul(w)).softplus().sum() + 0.5 * (w * w).sum()
}

/// The sum of GELU, in its form with tanh.
pub fn gelu([x]: &[Tensor; 1], []: &[Tensor; 0]) -> Tensor {
    (0.5 * x * (1.0 + (0.7978845608028654 * (x + 0.044715 * x.powi(3))).tanh())).sum()
}

/// The cross-entropy of each row's softmax.
pub fn cross_entropy([logits]: &[Tensor; 1], [target]: &[Tensor; 1]) -> Tensor {
    -(logits.log_softmax(-1) * target).sum()
}

/// A weighted sum of normalised rows.
pub fn layer_norm([x, gain, bias]: &[Tensor; 3], [weight]: &[Tensor; 1]) -> Tensor {
    let centred = x - x.mean_over(keep(-1));
    let normed = &centred * ((&centred * &centred).mean_over(keep(-1)) + 1e-5).rsqrt();
    ((normed * gain + bias) * weight).sum()
}

/// A classifier with one hidden layer.
pub fn mlp([w1, b1, w2, b2]: &[Tensor; 4], [x, target]: &[Tensor; 2]) -> Tensor {
    cross_entropy(&[(x.matmul(w1) + b1).tanh().matmul(w2) + b2], std::array::from_ref(target))
}

/// A weighted sum of the outputs of attention heads.
pub fn attention([q, k, v]: &[Tensor; 3], [weight]: &[Tensor; 1]) -> Tensor {
    ((q.matmul(&k.t()) / 8.0).softmax(-1).matmul(v) * weight).sum()
}

/// The softened potential of every pair of bodies.
pub fn n_body([position]: &[Tensor; 1], []: &[Tensor; 0]) -> Tensor {
    let offset = position.expand_dims(1) - position.expand_dims(0);
    ((&offset * &offset).sum_over(-1) + 0.01).rsqrt().sum()
}

/// The angle and the speed of a pendulum.
pub type Swing = (Tensor, Tensor);

/// A way to apply a step to a state some number of times.
pub type Repeat = fn(usize, Swing, &dyn Fn(&Swing) -> Swing) -> Swing;

/// Repeats in a loop of the host's, which a trace would unroll.
pub fn host_loop(steps: usize, start: Swing, step: &dyn Fn(&Swing) -> Swing) -> Swing {
    (0..steps).fold(start, |state, _| step(&state))
}

/// Repeats in a scan.
pub fn scanned(steps: usize, start: Swing, step: &dyn Fn(&Swing) -> Swing) -> Swing {
    Scan::new().steps(steps).run(&start, (), |state, ()| (step(state), ())).0
}

/// The energy of a damped pendulum after `steps` steps.
pub fn pendulum(p: &Tensor, steps: usize, repeat: Repeat) -> Tensor {
    let (angle, speed) = repeat(steps, (p.slice(0), p.slice(1)), &|(angle, speed)| {
        let speed = speed - 0.01 * ((2.0 + p.slice(2)) * angle.sin() + 0.1 * (1.0 + p.slice(3)) * speed);
        (angle + 0.01 * &speed, speed)
    });
    &angle * &angle + &speed * &speed
}
