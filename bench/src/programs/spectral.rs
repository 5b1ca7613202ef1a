//! Gradients through Fourier transforms and complex products, and products with half floats.

use wengert::DType::{BF16, F32, F64};
use wengert::prelude::*;
use wengert::{Complex, complex, fft};

use super::{Described, Input, floats, gradient};

const LINES: usize = 64;

/// Complex numbers whose parts are within 1 of 0.
fn numbers(shape: &[usize]) -> Input {
    let pairs = floats(&[shape, &[2]].concat(), 1.0);
    Box::new(move |stream, dtype| {
        let pairs = pairs(stream, dtype);
        complex(pairs.take(0, -1), pairs.take(1, -1))
    })
}

/// The misfit of a spectrum's power.
fn power_misfit(spectrum: Tensor, target: &Tensor, points: usize) -> Tensor {
    (spectrum.abs_squared() * (1.0 / points as f64) - target).square().sum()
}

fn planes([z]: &[Tensor; 1], [target]: &[Tensor; 1]) -> Tensor {
    power_misfit(fft::fft2(z), target, z.count().get().unwrap_or(1))
}

fn lines([z]: &[Tensor; 1], [target]: &[Tensor; 1]) -> Tensor {
    power_misfit(fft::fft(z), target, z.dim(-1).get().unwrap_or(1))
}

fn product([a, b]: &[Tensor; 2], [target]: &[Tensor; 1]) -> Tensor {
    (a.matmul(b) - target).abs_squared().sum()
}

/// The misfit of 100 steps of the non-linear Schrödinger equation, as a function of the potential.
fn split_step([potential]: &[Tensor; 1], [start, waves, target]: &[Tensor; 3]) -> Tensor {
    let turn = |angle: Tensor| (complex(&angle, angle.zeros_like()) * Complex::<f64>::I).exp();
    let kinetic = turn(-waves.square());
    let step = |_: &Tensor, psi: &Tensor| {
        fft::ifft(&(fft::fft(&(psi * turn(-0.01 * (potential + psi.abs_squared())))) * &kinetic))
    };
    (for_loop(100, start, step) - target).abs_squared().sum()
}

/// A matrix of this dtype, too large for the caches, times a vector.
fn matvec(dtype: DType) -> Described {
    let exact = |shape: &[usize]| -> Input {
        let values = floats(shape, 1.0);
        Box::new(move |stream, _| (values(stream, F32) * 64.0).round().cast(dtype))
    };
    (Box::new(|x| vec![x[0].matmul(&x[1])]), F32, vec![exact(&[8192, 4096]), exact(&[4096])])
}

pub(super) fn described(name: &str) -> Option<Described> {
    let (family, dtype) = match name.rsplit_once('-')? {
        ("matvec", "f32") => return Some(matvec(F32)),
        ("matvec", "bf16") => return Some(matvec(BF16)),
        (family, "c64") => (family, F32),
        (family, "c128") => (family, F64),
        _ => return None,
    };
    let fitted = |shape: [usize; 2]| vec![numbers(&shape), floats(&shape, 1.0)];
    Some(match family.split_once('-')? {
        ("fft2", side) => (gradient(planes), dtype, fitted([side.parse().ok()?; 2])),
        ("fft", len) => (gradient(lines), dtype, fitted([LINES, len.parse().ok()?])),
        ("product", "512") => (gradient(product), dtype, (0..3).map(|_| numbers(&[512; 2])).collect()),
        ("split", "step") => {
            let (real, wave) = (|| floats(&[1024], 1.0), || numbers(&[1024]));
            (gradient(split_step), dtype, vec![real(), wave(), real(), wave()])
        }
        _ => return None,
    })
}
