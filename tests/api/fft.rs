//! Fourier transforms, beyond the oracle's small cases.

use std::f64::consts::TAU;

use wengert::fft::{self, Fourier, Norm};
use wengert::prelude::*;
use wengert::{Complex, ErrorKind, Function, complex, placeholder, size};

fn reals(seed: u64, shape: &[usize]) -> Tensor {
    random::normal(&random::key(seed), shape, DType::F64)
}

fn numbers(seed: u64, shape: &[usize]) -> Tensor {
    complex(reals(seed, shape), reals(seed + 100, shape))
}

#[track_caller]
fn assert_near(got: &Tensor, want: &Tensor, tolerance: f64) {
    assert_eq!(got.shape().unwrap(), want.shape().unwrap());
    let error = ((got - want).norm() / want.norm()).cast(DType::F64).item::<f64>().unwrap();
    assert!(error <= tolerance, "the relative error is {error:e}");
}

/// The definition, along the last axis.
fn by_definition(x: &Tensor) -> Tensor {
    let n = x.dim(-1).get().unwrap();
    let entries = (0..n * n).map(|at| Complex::cis(-TAU * (at / n * (at % n) % n) as f64 / n as f64));
    x.matmul(&Tensor::from_vec(entries.collect(), [n, n]))
}

#[test]
fn every_kind_of_length_follows_the_definition() {
    for n in [1, 2, 3, 16, 97, 120, 243, 262] {
        let (z, x) = (numbers(1, &[3, n]), reals(2, &[3, n]));
        assert_near(&fft::fft(&z), &by_definition(&z), 1e-14);
        assert_near(&fft::fft(&z.cast(DType::C64)), &by_definition(&z).cast(DType::C64), 1e-6);
        assert_near(&fft::rfft(&x), &by_definition(&x.cast(DType::C128)).slice((.., ..n / 2 + 1)), 1e-14);
        assert_near(&fft::ifft(&fft::fft(&z)), &z, 1e-14);
        assert_near(&fft::irfft(&fft::rfft(&x), n), &x, 1e-14);
    }
}

#[test]
fn large_batches_are_right_in_any_layout() {
    let z = numbers(3, &[5, 64, 77]);
    for view in [
        z.clone(),
        z.transpose([2, 1, 0]),
        z.flip(..),
        z.slice((.., (..).step(2), 1..)),
        z.slice(..1).broadcast_to([5, 64, 77]),
    ] {
        for axis in 0..3 {
            let want = by_definition(&view.swap_axes(axis, -1)).swap_axes(axis, -1);
            let transform = |z: &Tensor| Fourier::along(axis).fft(z);
            assert_near(&transform(&view), &want, 1e-14);
            assert_near(&jit(transform).call(&view).unwrap(), &want, 1e-14);
        }
    }
}

#[test]
fn each_gradient_is_the_adjoint() {
    let inner = |a: &Tensor, b: &Tensor| (a.conj() * b).real().sum();
    for (norm, n) in [(Norm::Backward, 10), (Norm::Forward, 11), (Norm::Ortho, 12)] {
        let fourier = Fourier::along([1, 0]).lengths([5, n]).norm(norm);
        let (z, x) = (numbers(4, &[9, 7]), reals(5, &[9, 7]));
        type Map = fn(&Fourier, &Tensor) -> Tensor;
        let maps: [(Map, _); 4] =
            [(Fourier::fft, &z), (Fourier::ifft, &z), (Fourier::rfft, &x), (Fourier::irfft, &z)];
        for (map, at) in maps {
            let weights = map(&fourier, at).sin();
            let product = |x: &Tensor| inner(&weights, &map(&fourier, x));
            // A linear function is its own gradient's product with the point.
            assert_near(&inner(&grad(product)(at), at), &product(at), 1e-12);
        }
    }
}

#[test]
fn a_line_that_is_not_picked_adds_nothing_even_nan() {
    let x = tensor([[1.0, 4.0, 9.0], [-1.0, 0.0, 1.0]]);
    let loss = |x: &Tensor| fft::rfft(&x.sqrt()).slice(0).abs_squared().sum();
    for slope in [grad(loss)(&x), jit(grad(loss)).call(&x).unwrap()] {
        assert_near(&slope.slice(0), &grad(loss)(&x.slice(..1)).slice(0), 1e-14);
        assert_eq!(slope.slice(1).to_vec::<f64>().unwrap(), [0.0; 3]);
    }
}

#[test]
fn a_split_step_loop_has_the_gradient_of_its_steps() {
    let (start, kinetic) =
        (numbers(6, &[48]), (fft::fftfreq(48, 0.1, DType::C128).square() * Complex::new(0.0, -0.1)).exp());
    let step = |psi: &Tensor, potential: &Tensor| {
        let angle = potential + 0.1 * psi.abs_squared();
        fft::ifft(&(fft::fft(&(psi * complex(angle.cos(), angle.sin()))) * &kinetic))
    };
    let left = |psi: Tensor| psi.slice(..24).abs_squared().sum();
    let looped = |potential: &Tensor| left(for_loop(6, &start, |_, psi| step(psi, potential)));
    let written_out = |potential: &Tensor| left((0..6).fold(start.clone(), |psi, _| step(&psi, potential)));
    let potentials = reals(7, &[2, 48]);
    let slopes = jit(vmap(grad(looped))).call(&potentials).unwrap();
    assert_near(&slopes.slice(1), &grad(written_out)(&potentials.slice(1)), 1e-12);
    wengert::check_grad(written_out, potentials.slice(0)).unwrap();
}

#[test]
fn a_named_length_serves_a_complex_transform_and_is_refused_by_a_real_one() {
    let function = trace("f", fft::ifft, placeholder((2, size("n")), DType::C128)).unwrap();
    let function: Function<Tensor, Tensor> = Function::from_bytes(&function.to_bytes().unwrap()).unwrap();
    for n in [1, 6, 7] {
        assert_near(&function.call(numbers(8, &[2, n])).unwrap(), &fft::ifft(&numbers(8, &[2, n])), 0.0);
    }
    assert_eq!(function.call(numbers(8, &[2, 0])).unwrap().shape().unwrap(), [2, 0]);
    let error = trace("f", fft::rfft, placeholder(size("n"), DType::F32)).unwrap_err();
    assert!(error.to_string().contains("an axis of a fixed length"), "{error}");
}

#[test]
fn a_file_cannot_give_a_real_transform_a_wrong_length() {
    let text = trace("f", |z: &Tensor| fft::irfft(z, 4), numbers(9, &[3])).unwrap().to_string();
    assert!(text.contains("length=4"), "{text}");
    for length in ["0", "-4", "6", "9223372036854775807"] {
        let edited = text.replace("length=4", &format!("length={length}"));
        assert!(Function::<Tensor, Tensor>::from_bytes(edited.as_bytes()).is_err());
    }
}

#[test]
fn frequencies_are_numpys() {
    assert_eq!(fft::fftfreq(5, 0.1, DType::F64).to_vec::<f64>().unwrap(), [0.0, 2.0, 4.0, -4.0, -2.0]);
    assert_eq!(fft::rfftfreq(5, 0.1, DType::F32).to_vec::<f32>().unwrap(), [0.0, 2.0, 4.0]);
    assert_eq!(fft::fftfreq(0, 1.0, DType::F64).check().unwrap_err().kind(), ErrorKind::Attribute);
    assert_eq!(fft::fftfreq(4, 1.0, DType::I64).check().unwrap_err().kind(), ErrorKind::DType);
}
