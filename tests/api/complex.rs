//! Complex numbers: what the oracle's straight-line cases do not reach.

use wengert::prelude::*;
use wengert::{
    Complex, ErrorKind, Function, Stage, Target, Triangle, check_grad, complex, custom_jvp, custom_vjp,
    find_nan, implicit_root, jacobian_forward, jacobian_reverse, placeholder, size,
};

use crate::common::{assert_close, assert_near, both_ways, failure, value, values};
use crate::seeded::Random;

type C = Complex<f64>;
const I: C = C::I;

fn random(seed: u64, shape: &[usize]) -> Tensor {
    let mut random = Random(seed);
    Tensor::from_vec(
        (0..shape.iter().product()).map(|_| C::new(random.real(), random.real())).collect(),
        shape,
    )
}

fn numbers(z: &Tensor) -> Vec<C> {
    z.cast(DType::C128).to_vec().unwrap()
}

/// Each real part, and then each imaginary part.
fn parts(z: &Tensor) -> Vec<f64> {
    [values(&z.real()), values(&z.imag())].concat()
}

#[track_caller]
fn assert_same(got: &Tensor, want: &Tensor) {
    assert_eq!((got.dtype().unwrap(), got.shape().unwrap()), (want.dtype().unwrap(), want.shape().unwrap()));
    assert_near(&parts(got), &parts(want));
}

#[track_caller]
fn same_both_ways<X: Tree>(f: impl Fn(&X) -> Tensor + Sync, x: &X, want: &Tensor) {
    assert_same(&f(x), want);
    assert_same(&jit(&f).call(x).unwrap(), want);
}

#[test]
fn real_and_complex_literals_take_the_tensors_dtype() {
    let z = tensor([Complex::new(1.0_f32, 2.0)]);
    let found = (1.0 - I * &z) * 2 / Complex::new(0.0_f32, 1.0) + z.dim(0);
    assert_eq!(found.to_vec::<Complex<f32>>().unwrap(), [Complex::new(-1.0, -6.0)]);
    assert_eq!(numbers(&tensor([true, false]).select(1.0, I)), [C::ONE, I]);
    assert_eq!(numbers(&z.pad([[1, 0]], I)), [I, C::new(1.0, 2.0)]);
    assert_eq!(numbers(&arange(2, DType::C64)), [C::ZERO, C::ONE]);
    assert_eq!(failure(&(tensor(1.0) * I)), ErrorKind::DType);
    assert!(z.cast(DType::F32).check().unwrap_err().to_string().contains("needs a real operand"));
    assert_eq!(failure(&grad(|z: &Tensor| z.sum())(&z)), ErrorKind::DType);
}

#[test]
fn real_tensors_have_parts_too() {
    let x = tensor([-2.0, 3.0]);
    assert_close(
        &stack([x.real(), x.imag(), x.conj(), x.abs_squared()], 0),
        &[-2., 3., 0., 0., -2., 3., 4., 9.],
    );
    assert_close(&x.angle(), &[std::f64::consts::PI, 0.0]);
}

#[test]
fn they_print_and_survive_the_text_form_bit_for_bit() {
    let z = tensor([C::new(1.5, -0.0), C::new(f64::INFINITY, 2e-9)]);
    assert_eq!(format!("{z:?} {:.1}", z.slice(0)), "c128[2] [1.5-0i, inf+2e-9i] 1.5-0.0i");
    let odd = Complex::new(f32::from_bits(0x7fc0_0123), -0.0);
    let f = trace(
        "f",
        |z: &Tensor| concat([z.pad([[1, 0]], odd), tensor([odd, odd.conj()])], 0),
        zeros(0, DType::C64),
    );
    let f = f.unwrap();
    for bytes in [f.to_string().into_bytes(), f.to_bytes().unwrap()] {
        let loaded = Function::<Tensor, Tensor>::from_bytes(&bytes).unwrap();
        assert_eq!(loaded.name(), f.name());
        let found = loaded.call(zeros(0, DType::C64)).unwrap().to_vec::<Complex<f32>>().unwrap();
        assert_eq!(
            [found[0].re.to_bits(), found[1].im.to_bits(), found[2].im.to_bits()],
            [0x7fc0_0123, 1 << 31, 0]
        );
    }
}

#[test]
fn functions_match_num_complex_in_whole_vectors_and_their_tails() {
    type Pair = (fn(&Tensor) -> Tensor, fn(C) -> C);
    let functions: [Pair; 12] = [
        (Tensor::exp, C::exp),
        (Tensor::exp_m1, |z| z.exp() - 1.0),
        (Tensor::ln, C::ln),
        (Tensor::ln_1p, |z| (z + 1.0).ln()),
        (Tensor::sqrt, C::sqrt),
        (Tensor::rsqrt, |z| z.sqrt().inv()),
        (Tensor::sin, C::sin),
        (Tensor::cos, C::cos),
        (Tensor::tan, C::tan),
        (Tensor::tanh, C::tanh),
        (|z| z.sinh() / z.cosh().conj(), |z| z.sinh() / z.cosh().conj()),
        (|z| z.powf(z * I) + z.powi(-19), |z| z.powc(z * I) + z.powi(-19)),
    ];
    for (k, (ours, theirs)) in functions.into_iter().enumerate() {
        for (dtype, tolerance) in [(DType::C128, 1e-13), (DType::C64, 1e-5)] {
            let z = (random(k as u64, &[291 + k]) * 3.0).cast(dtype);
            for found in [ours(&z), jit(ours).call(&z).unwrap()] {
                for (got, z) in numbers(&found).into_iter().zip(numbers(&z)) {
                    assert!(
                        (got - theirs(z)).norm() <= tolerance * theirs(z).norm(),
                        "function {k} of {z} is {got}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_part_in_range_survives_a_modulus_that_is_not() {
    let found = numbers(&tensor([C::new(710.0, 1.5), C::new(800.0, 0.0)]).exp());
    assert_near(&[found[0].re / 709_f64.exp()], &[1_f64.exp() * 1.5_f64.cos()]);
    assert_eq!(found[1], C::new(f64::INFINITY, 0.0));
    let (huge, tiny) = (C::new(f64::MAX, f64::MAX), C::new(5e-324, 5e-324));
    assert_same(&(tensor([huge, tiny]) / tensor([huge.conj(), tiny.conj()])), &tensor([I, I]));
    assert_same(&(tensor(huge).sqrt() / f64::MAX.sqrt()), &tensor(C::new(1.0, 1.0).sqrt()));
    assert_same(&tensor([I * 1e200, I * 1e200, I * 1e-300, I * 1e-100]).prod(), &tensor(C::ONE));
}

#[test]
fn a_number_times_its_conjugate_is_exactly_real() {
    let z = random(1, &[100]);
    let imaginary = |z: &Tensor| (z * z.conj()).imag().not_equal(0.0).cast(DType::F64).sum();
    both_ways(imaginary, &z, &[0.0]);
}

#[test]
fn a_chain_is_one_vectorised_loop_over_whole_vectors() {
    let chain = |(z, w): &(Tensor, Tensor)| (z * w.conj() + 1.0) * z;
    let f = trace("chain", chain, (zeros(64, DType::C128), zeros(64, DType::C128))).unwrap();
    crate::common::check("fused_complex_chain", f.emit(Stage::Fused, Target::X86_64V3).unwrap());
    let assembly = f.emit(Stage::Assembly, Target::X86_64V3).unwrap();
    assert!(assembly.contains("vshufpd") && assembly.contains("vunpcklpd") && !assembly.contains("vmovhps"));
}

#[test]
fn a_gradient_points_uphill() {
    let target = random(2, &[5]);
    let loss = |z: &Tensor| (z * I - &target).norm_squared();
    let descend = |z: &Tensor| for_loop(60, z, |_, z| z - grad(loss)(z) * 0.25);
    same_both_ways(descend, &zeros(5, DType::C128), &(&target / I));
}

#[test]
fn each_part_is_absent_by_itself() {
    // The slope of the root is infinite at 0, but no path leads from it to the result.
    let through: [fn(Tensor) -> Tensor; 5] = [
        |z| z,
        |z| z.conj(),
        |z| -z,
        |z| (&z - z.flip(0)).cumsum(0),
        |z| z.cast(DType::C64).cast(DType::C128),
    ];
    for pass in through {
        let f = |x: &Tensor| pass(complex(x.sqrt(), 1.0)).imag().sum();
        both_ways(grad(f), &tensor([0.0, 0.0]), &[0.0, 0.0]);
    }
    let z = tensor([C::ZERO, C::new(3.0, 4.0)]);
    let picked = |z: &Tensor| z.equal(0.0).select(z, (z.ln() * z.conj() / z.sqrt()).exp()).real().sum();
    for slope in [grad(picked)(&z), jit(grad(picked)).call(&z).unwrap()] {
        assert_eq!(numbers(&slope)[0], C::ONE);
    }
    assert!(parts(&hvp(picked, &z, z.ones_like())).iter().all(|x| x.is_finite()));
}

#[test]
fn a_computed_zero_stays_present_through_a_conjugate() {
    // This is x, by way of √x², whose slope at 0 is 0 · ∞.
    let f = |x: &Tensor| {
        let z = complex(1.0, x.sqrt()).conj();
        x.greater(-1.0).select(&z, 0.0).imag().square().sum()
    };
    assert!(
        value(&grad(f)(&tensor(0.0))).is_nan() && value(&jit(grad(f)).call(tensor(0.0)).unwrap()).is_nan()
    );
}

#[test]
fn a_row_that_is_left_out_of_a_product_spoils_nothing() {
    for [m, k, n] in [[12, 9, 3], [3, 9, 12], [40, 30, 1]] {
        let (a, b) = (random(3, &[m, k]), random(4, &[k, n]));
        let spoiled = concat([full([1, k], C::new(f64::NAN, f64::INFINITY)), a.slice(1..)], 0);
        let loss = |(a, b): &(Tensor, Tensor)| a.matmul(b).slice(1..).norm_squared();
        let want = a.slice(1..).adjoint().matmul(&a.slice(1..).matmul(&b)) * 2.0;
        same_both_ways(|x| grad(loss)(x).1, &(spoiled, b), &want);
    }
}

#[test]
fn products_of_any_layout_are_four_real_ones() {
    for [m, k, n] in [[33, 20, 17], [5, 40, 31], [1, 50, 50], [50, 50, 1], [3, 0, 2]] {
        let (a, b) = (random(5, &[2, k, m]), random(6, &[k, n]));
        let (p, q, r, s) = (a.real().t(), -a.imag().t(), b.real(), b.imag());
        let want = complex(p.matmul(&r) - q.matmul(&s), p.matmul(&s) + q.matmul(&r));
        let product = |(a, b): &(Tensor, Tensor)| a.adjoint().matmul(b);
        same_both_ways(product, &(a.clone(), b.clone()), &want);
        let (x, loss) = ((a, b), |x: &(Tensor, Tensor)| product(x).square().real().sum());
        check_grad(loss, &x).unwrap();
        let slopes = |x: &(Tensor, Tensor)| concat([grad(loss)(x).0.flatten(), grad(loss)(x).1.flatten()], 0);
        same_both_ways(slopes, &x, &slopes(&x));
    }
}

#[test]
fn a_matrix_is_not_copied_to_meet_a_vector_on_either_side() {
    let slope = |(a, v): &(Tensor, Tensor)| grad(|v: &Tensor| a.matmul(v).norm_squared())(v);
    let f = trace("slope", slope, (zeros([70, 90], DType::C64), zeros(90, DType::C64))).unwrap();
    let plan = f.emit(Stage::Fused, Target::X86_64V3).unwrap();
    assert_eq!(["[70, 90, 2]", "[90, 70, 2]"].map(|shape| plan.matches(shape).count()), [1, 0], "{plan}");
}

#[test]
fn matrices_are_factorised_unrolled_plainly_and_in_blocks() {
    for n in [1, 3, 6, 20] {
        let (a, b) = (random(n as u64, &[2, n, n]), random(7, &[2, n, 2]));
        same_both_ways(|a: &Tensor| a.matmul(&a.solve(&b)), &a, &b);
        same_both_ways(|a: &Tensor| a.t().matmul(&a.lu().solve_transposed(&b)), &a, &b);
        let ratio = |a: &Tensor| a.det() / a.slogdet().0 / a.slogdet().1.exp().cast(DType::C128);
        same_both_ways(ratio, &a, &ones(2, DType::C128));
        assert_close(&a.slogdet().0.abs(), &[1.0; 2]);
        let lu = a.slice(0).lu();
        assert_same(&lu.lower().matmul(&lu.upper()), &a.slice(0).take(lu.rows(), 0));
        let definite = a.matmul(&a.adjoint()) + eye(n, DType::C128);
        same_both_ways(|h: &Tensor| h.cholesky().matmul(&h.cholesky().adjoint()), &definite, &definite);
    }
}

#[test]
fn factorisations_have_derivatives_in_every_entry_that_they_read() {
    let ops: [fn(&Tensor) -> Tensor; 6] = [
        Tensor::cholesky,
        |a| a.slogdet().0,
        |a| a.slogdet().1,
        |a| a.lu().upper() + a.lu().lower(),
        |a| a.lu().solve_transposed(&a.sin()),
        |a| a.solve_triangular(&a.cos(), Triangle::Upper) * a.det(),
    ];
    // It is not Hermitian, and its diagonal is not real.
    let a = random(8, &[5, 5]) * 0.3 + eye(5, DType::C128) * 2.0;
    for op in ops {
        let loss = |a: &Tensor| (op(a) + 1.0).norm_squared();
        check_grad(loss, &a).unwrap();
        check_grad(grad(loss), &a).unwrap();
        assert_near(
            &[value(&jvp(loss, &a, a.sin()).1)],
            &[value(&(grad(loss)(&a).conj() * a.sin()).real().sum())],
        );
    }
}

#[test]
fn equal_rows_are_exactly_singular() {
    for n in [3, 6, 20] {
        let a = random(9, &[n, n]);
        let twin = concat([a.slice(1..), a.slice(-1..)], 0);
        same_both_ways(|a: &Tensor| a.det(), &twin, &tensor(C::ZERO));
        assert!(numbers(&twin.inv()).iter().all(|z| z.is_nan()));
    }
}

#[test]
fn loops_and_branches_carry_them() {
    let (start, gates) = (random(10, &[12]), random(11, &[4, 12]));
    let step = |z: &Tensor, gate: &Tensor| (z * gate + z.flip(0).conj() * 0.5).sin();
    let by_hand = |(z, gates): &(Tensor, Tensor)| (0..4).fold(z.clone(), |z, k| step(&z, &gates.slice(k)));
    let scanned =
        |(z, gates): &(Tensor, Tensor)| scan(z, gates, |z, gate| (step(z, gate), step(z, gate))).1.slice(-1);
    let unbounded = |(z, gates): &(Tensor, Tensor)| {
        let body = |(k, z): &(Tensor, Tensor)| {
            (k + 1, cond(&k.less(9), || step(z, &gates.take(k, 0)), || z.clone()))
        };
        while_loop((tensor(0), z), |(k, _)| k.less(4), body).1
    };
    let x = (start, gates);
    let slopes = |f: &dyn Fn(&(Tensor, Tensor)) -> Tensor, x: &(Tensor, Tensor)| {
        let slope = grad(|x| f(x).abs().sum());
        concat([slope(x).0, slope(x).1.flatten(), jvp(&slope, x, x).1.0], 0)
    };
    let want = slopes(&by_hand, &x);
    same_both_ways(|x| slopes(&scanned, x), &x, &want);
    same_both_ways(|x| slopes(&unbounded, x), &x, &want);
}

#[test]
fn lanes_escape_at_their_own_times() {
    let escape = |c: &Tensor| {
        let test = |(k, z): &(Tensor, Tensor)| k.less(20) & z.abs_squared().less(4.0);
        while_loop((tensor(0), c.zeros_like()), test, |(k, z)| (k + 1, z.square() + c)).0
    };
    let points = random(12, &[37]);
    let count = |c: C| {
        std::iter::successors(Some(C::ZERO), |z| Some(z * z + c))
            .take(20)
            .take_while(|z| z.norm() < 2.0)
            .count()
    };
    let want: Vec<f64> = numbers(&points).into_iter().map(|c| count(c) as f64).collect();
    both_ways(vmap(escape), &points, &want);
}

#[test]
fn a_jacobian_needs_one_real_side() {
    let (x, z) = (tensor([0.5, 2.0]), tensor([C::new(1.0, 2.0)]));
    let phases = |x: &Tensor| complex(0.0, x).exp();
    let want = eye(2, DType::C128) * phases(&x) * I;
    same_both_ways(jacobian(phases), &x, &want);
    assert_same(&jacobian_reverse(phases)(&x), &want);
    let reals = |z: &Tensor| concat([z.abs_squared(), z.imag()], 0);
    assert_same(&jacobian_forward(reals)(&z), &tensor([[C::new(2.0, 4.0)], [I]]));
    assert_eq!(failure(&jacobian(Tensor::exp)(&z)), ErrorKind::DType);
    assert_close(
        &hessian(|x: &Tensor| phases(x).real().sum())(&x),
        &[-0.5_f64.cos(), 0.0, 0.0, -2_f64.cos()],
    );
    let mut sparse = wengert::sparse::jacobian(|x: &Tensor| phases(x).cumsum(0).imag(), &x).unwrap();
    assert_near(sparse.evaluate(&[0.5, 2.0]).unwrap().values(), &[0.5_f64.cos(), 0.5_f64.cos(), 2_f64.cos()]);
}

#[test]
fn custom_and_implicit_rules_take_them() {
    let z = random(13, &[3]) + 2.0;
    let slope =
        |f: &dyn Fn(&Tensor) -> Tensor, z: &Tensor| grad(|z: &Tensor| (f(z) * I + z).norm_squared())(z);
    let want = slope(&Tensor::sqrt, &z);
    same_both_ways(|z| slope(&custom_jvp(Tensor::sqrt, |_, y, t| t / (y * 2.0)), z), &z, &want);
    same_both_ways(
        |z| slope(&custom_vjp(Tensor::sqrt, |_, y, d| (d.conj() / (y * 2.0)).conj()), z),
        &z,
        &want,
    );
    same_both_ways(|z| slope(&|z| implicit_root(z.sqrt(), |y: &Tensor| y * y - z), z), &z, &want);
}

#[test]
fn sizes_may_be_named() {
    let f = |z: &Tensor| z.mean() * z.prod() + z.matmul(&z.conj()) + z.norm().cast(DType::C128);
    let traced =
        trace("f", grad(|z: &Tensor| f(z).abs_squared()), placeholder(size("n"), DType::C128)).unwrap();
    for len in [1, 9] {
        let z = random(14, &[len]);
        assert_same(&traced.call(&z).unwrap(), &grad(|z: &Tensor| f(z).abs_squared())(&z));
    }
}

#[test]
fn a_nan_in_either_part_is_found() {
    let z = tensor([C::new(1.0, f64::NAN), C::new(1.0, f64::INFINITY), I]);
    assert_close(&stack([z.is_nan(), z.is_finite()], 0), &[1.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
    assert_eq!(failure(&find_nan(|| tensor(C::ZERO) / 0.0)), ErrorKind::Nan);
}

#[test]
fn normal_draws_share_a_variance_of_one_between_their_parts() {
    let z = random::normal(&random::key(1), 20_000, DType::C64);
    let moments = stack([z.real().var(0), z.imag().var(0), z.square().mean().abs() + 0.5], 0);
    assert!(values(&moments).iter().all(|moment| (moment - 0.5).abs() < 0.03), "{moments}");
}
