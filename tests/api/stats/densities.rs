//! Distributions of one number: the table of `densities.py`, and the edges of supports and parameters.

use std::collections::BTreeMap;
use std::f64::consts::{LN_2, TAU};

use wengert::prelude::*;
use wengert::stats::*;
use wengert::{ErrorKind, find_nan, placeholder, size};

use crate::common::{assert_close, both_ways, failure, slopes, value, values};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// The log-density and the two log-tails of a form. The point is the last argument.
fn evaluate(form: &str, arguments: &[Tensor]) -> [Tensor; 3] {
    let (p, x) = (arguments, &arguments[arguments.len() - 1]);
    macro_rules! three {
        ($density:ident, $distribution:expr) => {{
            let distribution = $distribution;
            [distribution.$density(x), distribution.ln_cdf(x), distribution.ln_sf(x)]
        }};
    }
    match form {
        "normal" => three!(ln_pdf, Normal::new(&p[0], &p[1])),
        "cauchy" => three!(ln_pdf, Cauchy::new(&p[0], &p[1])),
        "laplace" => three!(ln_pdf, Laplace::new(&p[0], &p[1])),
        "logistic" => three!(ln_pdf, Logistic::new(&p[0], &p[1])),
        "student_t" => three!(ln_pdf, StudentT::new(&p[0], &p[1], &p[2])),
        "log_normal" => three!(ln_pdf, LogNormal::new(&p[0], &p[1])),
        "exponential" => three!(ln_pdf, Exponential::new(&p[0])),
        "gamma" => three!(ln_pdf, Gamma::new(&p[0], &p[1])),
        "weibull" => three!(ln_pdf, Weibull::new(&p[0], &p[1])),
        "uniform" => three!(ln_pdf, Uniform::new(&p[0], &p[1])),
        "beta" => three!(ln_pdf, Beta::new(&p[0], &p[1])),
        "bernoulli" => three!(ln_pmf, Bernoulli::new(&p[0])),
        "bernoulli_logits" => three!(ln_pmf, Bernoulli::from_logits(&p[0])),
        "binomial" => three!(ln_pmf, Binomial::new(&p[0], &p[1])),
        "binomial_logits" => three!(ln_pmf, Binomial::from_logits(&p[0], &p[1])),
        "poisson" => three!(ln_pmf, Poisson::new(&p[0])),
        "poisson_ln" => three!(ln_pmf, Poisson::from_ln_rate(&p[0])),
        "negative_binomial" => three!(ln_pmf, NegativeBinomial::new(&p[0], &p[1])),
        "negative_binomial_logits" => three!(ln_pmf, NegativeBinomial::from_logits(&p[0], &p[1])),
        "negative_binomial_mean" => three!(ln_pmf, NegativeBinomial::from_mean(&p[0], &p[1])),
        "negative_binomial_ln_mean" => three!(ln_pmf, NegativeBinomial::from_ln_mean(&p[0], &p[1])),
        _ => panic!("there is no form {form}"),
    }
}

/// For each form, its lines. A line is the arguments, and then three times a value and its slopes.
fn table() -> BTreeMap<&'static str, Vec<Vec<Vec<f64>>>> {
    let mut table = BTreeMap::<_, Vec<_>>::new();
    for (form, rest) in include_str!("densities.txt").lines().filter_map(|line| line.split_once(' ')) {
        let numbers = |group: &str| {
            group.split_whitespace().map(|x| x.trim_end_matches('*').parse().unwrap()).collect()
        };
        table.entry(form).or_default().push(rest.split('|').map(numbers).collect());
    }
    table
}

fn arguments_of(lines: &[Vec<Vec<f64>>]) -> Vec<Tensor> {
    (0..lines[0][0].len()).map(|k| tensor(lines.iter().map(|line| line[0][k]).collect::<Vec<_>>())).collect()
}

/// For each of the three functions, its value and its slopes.
fn by_reverse_mode(form: &str, arguments: &Vec<Tensor>) -> Vec<Vec<Tensor>> {
    let one = |k: usize| {
        let (y, pullback) = vjp(|p: &Vec<Tensor>| evaluate(form, p)[k].clone(), arguments);
        [vec![y.clone()], pullback.call(y.ones_like())].concat()
    };
    (0..3).map(one).collect()
}

fn by_forward_mode(form: &str, arguments: &[Tensor]) -> Vec<Vec<Tensor>> {
    let mut found: Vec<_> = evaluate(form, arguments).map(|y| vec![y]).into();
    for (k, x) in arguments.iter().enumerate() {
        let with = |x: &Tensor| {
            evaluate(form, &[&arguments[..k], std::slice::from_ref(x), &arguments[k + 1..]].concat())
        };
        found.iter_mut().zip(jvp(with, x, x.ones_like()).1).for_each(|(all, slope)| all.push(slope));
    }
    found
}

#[test]
fn values_and_slopes_match_the_table() {
    let mut faults = Vec::new();
    for (form, lines) in table() {
        let arguments = arguments_of(&lines);
        let compiled = jit(|p: &Vec<Tensor>| by_reverse_mode(form, p)).call(&arguments).unwrap();
        let modes = [by_reverse_mode(form, &arguments), by_forward_mode(form, &arguments), compiled];
        for (mode, function, k) in (0..9 * (arguments.len() + 1)).map(|i| (i % 3, i / 3 % 3, i / 9)) {
            for (got, line) in values(&modes[mode][function][k]).into_iter().zip(&lines) {
                let (want, size) = (line[1 + function][k], line[1 + function][0].abs());
                // A slope may be a difference of terms as large as the value, for a relative step in its argument.
                let step = |k: usize| if line[0][k] == 0.0 { 1.0 } else { line[0][k].abs() };
                let margin =
                    if k == 0 { 2e-12 * size } else { 1e-9 * want.abs() + 1e-12 * size / step(k - 1) };
                // The slope of a tail that is within 10⁻²⁰⁰ of 1 may underflow on the way.
                let underflows = k > 0 && got == 0.0 && size < 1e-200 && want.abs() < 1e-100;
                if got != want && !underflows && !((got - want).abs() <= margin + 1e-300 && want.is_finite())
                {
                    faults.push(format!(
                        "{form} {:?}, mode {mode}, function {function}, {k}: {got:e}, not {want:e}",
                        line[0]
                    ));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn f32_is_near_f64() {
    for (form, mut lines) in table() {
        lines.retain(|line| line[0].iter().all(|&x| x == 0.0 || (1e-6..1e16).contains(&x.abs())));
        let narrow = arguments_of(&lines).map_leaves(|x| x.cast(DType::F32));
        for (got, want) in
            evaluate(form, &narrow).iter().zip(evaluate(form, &narrow.map_leaves(|x| x.cast(DType::F64))))
        {
            assert_eq!(got.dtype().unwrap(), DType::F32);
            for (got, want) in values(got).into_iter().zip(values(&want.cast(DType::F32))) {
                assert!(
                    got == want || (got - want).abs() <= 2e-5 * want.abs() + 1e-37,
                    "{form}: {got}, not {want}"
                );
            }
        }
    }
}

/// The values and slopes at one point.
fn at(form: &str, arguments: &[f64]) -> Vec<Vec<f64>> {
    let found = by_reverse_mode(form, &arguments.iter().map(|&x| tensor(x)).collect());
    found.iter().map(|group| group.iter().map(value).collect()).collect()
}

#[test]
fn beyond_the_support_all_is_constant() {
    for (form, lines) in table() {
        let (parameters, flat) = (&lines[0][0][..lines[0][0].len() - 1], vec![0.0; lines[0][0].len()]);
        let is_whole_line = ["normal", "cauchy", "laplace", "logistic", "student_t"].contains(&form);
        let is_bounded = ["uniform", "be", "bi"].iter().any(|start| form.starts_with(start));
        let mut points = vec![(-INF, [-INF, 0.0]), (INF, [0.0, -INF])];
        points.extend((!is_whole_line).then_some((-2.0, [-INF, 0.0])));
        points.extend(is_bounded.then_some((11.0, [0.0, -INF])));
        for (x, [lower, upper]) in points {
            let found = at(form, &[parameters, &[x]].concat());
            assert_eq!([found[0][0], found[1][0], found[2][0]], [-INF, lower, upper], "{form} at {x}");
            assert!(
                found[usize::from(is_whole_line)..].iter().all(|group| group[1..] == flat),
                "{form} at {x}: {found:?}"
            );
        }
    }
    let between = Poisson::new(2.0);
    assert_eq!(value(&between.ln_pmf(1.5)), -INF);
    assert_eq!(value(&between.ln_cdf(1.5)), value(&between.ln_cdf(1)));
}

#[test]
fn nan_and_invalid_parameters_give_nan() {
    for (form, lines) in table() {
        for (k, x) in (0..lines[0][0].len()).flat_map(|k| [(k, 1.0), (k, -2.0)]) {
            let mut arguments = lines[0][0].clone();
            *arguments.last_mut().unwrap() = x;
            arguments[k] = NAN;
            let found = evaluate(form, &arguments.iter().map(|&x| tensor(x)).collect::<Vec<_>>());
            assert!(found.iter().all(|y| value(y).is_nan()), "{form} at {arguments:?}: {found:?}");
        }
    }
    // Each with the position of an argument in which the slope is not simply 0.
    let invalid: &[(&str, &[f64], usize)] = &[
        ("normal", &[0.0, 0.0], 0),
        ("cauchy", &[0.0, -1.0], 1),
        ("laplace", &[0.0, INF], 1),
        ("logistic", &[0.0, -1.0], 0),
        ("student_t", &[0.0, 0.0, 1.0], 1),
        ("log_normal", &[0.0, -1.0], 1),
        ("exponential", &[0.0], 0),
        ("gamma", &[-0.5, 1.0], 0),
        ("gamma", &[1.0, 0.0], 1),
        ("weibull", &[0.0, 1.0], 0),
        ("uniform", &[1.0, 1.0], 0),
        ("uniform", &[0.0, INF], 1),
        ("beta", &[1.0, 0.0], 1),
        ("bernoulli", &[1.5], 0),
        ("binomial", &[2.5, 0.5], 1),
        ("binomial", &[0.0, -0.1], 1),
        ("poisson", &[-1.0], 0),
        ("poisson_ln", &[INF], 0),
        ("negative_binomial", &[2.0, 0.0], 1),
        ("negative_binomial_mean", &[1.0, 0.0], 1),
    ];
    for (&(form, parameters, k), x) in
        invalid.iter().flat_map(|case| [(case, 0.0), (case, 1.0), (case, -2.0)])
    {
        let found = at(form, &[parameters, &[x]].concat());
        assert!(
            found.iter().all(|group| group[0].is_nan() && group[1 + k].is_nan()),
            "{form} {parameters:?} {x}: {found:?}"
        );
    }
}

#[test]
fn the_ends_of_supports_and_parameters_have_their_limits() {
    // A form, its arguments, one of the three functions, and its value and slopes. NaN stands for any.
    let cases: &[(&str, &[f64], usize, &[f64])] = &[
        ("exponential", &[2.0, 0.0], 0, &[LN_2, 0.5, -2.0]),
        ("gamma", &[1.0, 2.0, 0.0], 0, &[LN_2, NAN, 0.5, -2.0]),
        ("gamma", &[0.5, 2.0, 0.0], 0, &[INF]),
        ("gamma", &[20.0, 2.0, 0.0], 0, &[-INF]),
        ("gamma", &[0.5, 2.0, 0.0], 2, &[0.0, 0.0, 0.0]),
        ("weibull", &[1.0, 0.5, 0.0], 0, &[LN_2, NAN, -2.0, -2.0]),
        ("weibull", &[0.5, 2.0, 0.0], 0, &[INF]),
        ("weibull", &[3.0, 2.0, 0.0], 0, &[-INF]),
        ("weibull", &[0.5, 2.0, 0.0], 2, &[0.0, 0.0, 0.0]),
        ("log_normal", &[0.0, 1.0, 0.0], 0, &[-INF, 0.0, 0.0, 0.0]),
        ("beta", &[1.0, 2.0, 0.0], 0, &[LN_2, NAN, 0.5, -1.0]),
        ("beta", &[2.0, 1.0, 1.0], 0, &[LN_2, 0.5, NAN, 1.0]),
        ("uniform", &[1.0, 3.0, 3.0], 0, &[-LN_2, 0.5, -0.5]),
        ("bernoulli", &[0.0, 0.0], 0, &[0.0, -1.0]),
        ("bernoulli", &[1.0, 1.0], 0, &[0.0, 1.0]),
        ("bernoulli", &[1.0, 0.0], 0, &[-INF]),
        ("bernoulli_logits", &[INF, 1.0], 0, &[0.0, 0.0]),
        ("bernoulli_logits", &[INF, 0.0], 0, &[-INF, -1.0]),
        ("binomial", &[5.0, 0.0, 0.0], 0, &[0.0, 0.0, -5.0]),
        ("binomial", &[5.0, 0.0, 0.0], 1, &[0.0, 0.0, -5.0]),
        ("binomial", &[5.0, 0.0, 2.0], 1, &[0.0, 0.0, 0.0]),
        ("binomial", &[5.0, 1.0, 5.0], 0, &[0.0, 0.0, 5.0]),
        ("binomial", &[5.0, 1.0, 4.0], 2, &[0.0, 0.0, 5.0]),
        ("binomial", &[0.0, 0.5, 0.0], 0, &[0.0, 0.0, 0.0]),
        ("binomial_logits", &[5.0, -INF, 0.0], 0, &[0.0, 0.0, 0.0]),
        ("poisson", &[0.0, 0.0], 0, &[0.0, -1.0]),
        ("poisson", &[0.0, 0.0], 1, &[0.0, -1.0]),
        ("poisson", &[0.0, 20.0], 0, &[-INF]),
        ("poisson", &[0.0, 3.0], 2, &[-INF]),
        ("poisson", &[1e15, 1e15], 0, &[-0.5 * (TAU * 1e15).ln(), 0.0]),
        ("poisson_ln", &[-INF, 0.0], 0, &[0.0, 0.0]),
        ("negative_binomial", &[3.0, 1.0, 0.0], 0, &[0.0, 0.0, 3.0]),
        ("negative_binomial_mean", &[0.0, 3.0, 0.0], 0, &[0.0, -1.0, 0.0]),
        ("negative_binomial_mean", &[0.0, 3.0, 0.0], 1, &[0.0, -1.0, 0.0]),
        ("negative_binomial_ln_mean", &[-INF, 3.0, 0.0], 0, &[0.0, 0.0, 0.0]),
        ("student_t", &[INF, 0.0, 1.0, 2.0], 0, &[-2.0 - 0.5 * TAU.ln(), 0.0, 2.0, 3.0, -2.0]),
        ("student_t", &[INF, 0.0, 1.0, -2.0], 1, &[-3.783_184_333_682_032, 0.0]),
    ];
    for &(form, arguments, function, want) in cases {
        let found = &at(form, arguments)[function];
        let agree = |(got, want): (&f64, &f64)| want.is_nan() || got == want || (got - want).abs() < 1e-12;
        assert!(
            found.iter().zip(want).all(agree),
            "{form} {arguments:?} {function}: {found:?}, not {want:?}"
        );
    }
}

#[test]
fn second_derivatives_are_right_where_formulas_change() {
    type Formula = fn(&Tensor) -> Tensor;
    let cases: [(Formula, f64, f64); 6] = [
        (|x| Logistic::new(0.0, 1.0).ln_pdf(x), 0.0, -0.5),
        (|x| Bernoulli::from_logits(x).ln_pmf(1), 0.0, -0.25),
        (|x| Cauchy::new(0.0, 1.0).ln_cdf(x), 0.0, -16.0 / (TAU * TAU)),
        (|x| StudentT::new(1.0, 0.0, 1.0).ln_cdf(x), 0.0, -16.0 / (TAU * TAU)),
        (|x| Poisson::new(x).ln_pmf(40), 40.0, -1.0 / 40.0),
        // Minus the trigamma function.
        (|shape| Gamma::new(shape, 1.0).ln_pdf(3.0), 16.0, -0.064_493_783_403_239_36),
    ];
    for (f, x, want) in cases {
        slopes(&f, 2, &mut |curvature| assert_close(&curvature(&tensor(x)), &[want]));
    }
}

#[test]
fn the_probability_between_two_points_is_accurate_in_both_tails() {
    let standard = Normal::new(0.0, 1.0);
    let (low, high) = (tensor([-1.0, 40.0, -INF, -INF, -41.0]), tensor([1.0, INF, -40.0, INF, -40.0]));
    let far = value(&standard.ln_sf(40.0));
    assert_close(&standard.ln_between(&low, &high), &[0.682_689_492_137_085_9_f64.ln(), far, far, 0.0, far]);
    assert_eq!(values(&standard.ln_between(tensor([1.0, 2.0, INF]), tensor([1.0, 1.0, INF]))), [-INF; 3]);
    assert_close(&Binomial::new(4, 0.5).ln_between(0, 2), &[(10.0_f64 / 16.0).ln()]);

    // A half-normal's constant does not depend on its scale, although one end is infinite.
    let half = |scale: &Tensor| Normal::new(0.0, scale).ln_between(0.0, INF);
    (1..3).for_each(|order| slopes(&half, order, &mut |slope| assert_eq!(value(&slope(&tensor(2.0))), 0.0)));
    let interval =
        |p: &Tensor| Gamma::new(p.slice(0), p.slice(1)).ln_between(tensor([0.0, 1.0, 9.0]), 10.0).sum();
    wengert::check_grad(interval, tensor([2.5, 1.5])).unwrap();
}

#[test]
fn literals_adapt_and_shapes_broadcast() {
    let narrow = Normal::new(0, 2.0).ln_pdf(tensor([1.0_f32, 2.0]));
    assert_eq!((narrow.dtype().unwrap(), narrow.shape().unwrap()), (DType::F32, vec![2]));
    let counts = Binomial::new(tensor([[2], [3]]), tensor(0.5_f32)).ln_pmf(tensor([0_i64, 1, 2]));
    assert_eq!((counts.dtype().unwrap(), counts.shape().unwrap()), (DType::F32, vec![2, 3]));
    assert_eq!(Uniform::new(0.0, 1.0).ln_pdf(zeros([0, 3], DType::F64)).shape().unwrap(), [0, 3]);
    assert_close(&Bernoulli::new(0.25).ln_pmf(true), &[0.25_f64.ln()]);

    assert_eq!(failure(&Normal::new(tensor(0.0_f32), 1.0).ln_pdf(tensor(1.0))), ErrorKind::DType);
    assert_eq!(failure(&Normal::new(0.0, 1.0).ln_pdf(tensor(1))), ErrorKind::DType);
    let error = Gamma::new(tensor([1.0, 2.0]), 1.0).ln_sf(tensor([1.0, 2.0, 3.0])).check().unwrap_err();
    assert!(error.to_string().starts_with("`Gamma` needs shapes that broadcast together"), "{error}");
    assert_eq!(error.location().unwrap().file(), file!());
}

#[test]
fn a_censored_likelihood_runs_under_every_transform() {
    let ln_likelihood = |(shape, x): &(Tensor, Tensor)| {
        let lifetime = Gamma::new(shape, 2.0);
        x.less(3.0).select(lifetime.ln_pdf(x), lifetime.ln_sf(3.0)).sum()
    };
    let (slope, x) = (|p: &(Tensor, Tensor)| grad(ln_likelihood)(p).0, tensor([0.5, 1.0, 3.0]));
    let want = [1.5, 30.0].map(|shape| value(&slope(&(tensor(shape), x.clone()))));
    both_ways(
        |shapes: &Tensor| vmap_axes(slope, (0, None), 0)(&(shapes.clone(), x.clone())),
        &tensor([1.5, 30.0]),
        &want,
    );
    let any_length = trace("slope", slope, &(tensor(0.0), placeholder(size("n"), DType::F64))).unwrap();
    assert_close(&any_length.call((tensor(1.5), x)).unwrap(), &want[..1]);
}

#[test]
fn points_outside_the_support_make_no_nan_on_the_way() {
    let x = tensor([-1.0, 0.5, 2.0]);
    let total = || {
        LogNormal::new(0.0, 1.0).ln_pdf(&x) + Beta::new(2.0, 2.0).ln_pdf(&x) + Poisson::new(1.0).ln_pmf(&x)
    };
    assert_eq!(values(&find_nan(total)), [-INF; 3]);
}

#[test]
fn an_interval_that_holds_everything_loses_probability_as_a_parameter_leaves_its_bound() {
    let only_zero = |p: &Tensor| {
        Poisson::new(p.slice(0)).ln_between(-1, 0)
            + Bernoulli::new(p.slice(1)).ln_between(-1, 0)
            + Binomial::new(5, p.slice(2)).ln_between(-1, 0)
            + NegativeBinomial::new(3.0, p.slice(3)).ln_between(-1, 0)
            + Binomial::new(5, p.slice(4)).ln_between(4, 5)
    };
    let (at, expected) = (tensor([0.0, 0.0, 0.0, 1.0, 1.0]), [-1.0, -1.0, -5.0, 3.0, 5.0]);
    assert_eq!(value(&only_zero(&at)), 0.0);
    assert_close(&grad(only_zero)(&at), &expected);
    assert_close(&jit(grad(only_zero)).call(&at).unwrap(), &expected);
    let curvature = |f: fn(&Tensor) -> Tensor| value(&grad(grad(f))(&tensor(0.0)));
    assert_eq!(curvature(|x| Bernoulli::new(x.square()).ln_between(-1, 0)), -2.0);
    // The tails of this family have no second derivative at a rate of 0.
    assert!(curvature(|x| Poisson::new(x.square()).ln_between(-1, 0)).is_nan());
}
