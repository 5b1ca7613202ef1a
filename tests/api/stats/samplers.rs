//! Samplers: their fit, the means of their derivatives, and their bits. The seeds are fixed, and each statistical bound
//! would be passed by chance about once in 10⁵ times.

use std::f64::consts::PI;

use wengert::prelude::*;
use wengert::stats::*;
use wengert::{ErrorKind, Function, placeholder, size};

use super::multivariate::covariance;
use crate::common::{assert_close, check, failure, value, values};

const DRAWS: usize = 20_000;
const INF: f64 = f64::INFINITY;

/// Kolmogorov and Smirnov's test, for sorted draws with the distribution function just below each and at it.
#[track_caller]
fn assert_gap(name: &str, below: &Tensor, at: &Tensor) {
    let steps = arange(DRAWS, DType::F64) / DRAWS as f64;
    let gap = value(&(below - &steps).maximum(steps + 1.0 / DRAWS as f64 - at).max());
    assert!(gap * (DRAWS as f64).sqrt() < 2.5, "{name} misses its distribution function by {gap}");
}

#[track_caller]
fn assert_fits(name: &str, x: Tensor, ln_cdf: impl Fn(&Tensor) -> Tensor) {
    let at = ln_cdf(&x.sort(0)).exp();
    assert_gap(name, &at, &at);
}

/// Asserts that each column's mean is within five of its standard errors of `want`.
#[track_caller]
fn assert_means(name: &str, x: &Tensor, want: &[f64]) {
    let x = x.cast(DType::F64).reshape((x.dim(0), want.len()));
    let errors = values(&(x.var_over(0, 1) / x.dim(0)).sqrt());
    for ((got, error), want) in values(&x.mean_over(0)).into_iter().zip(errors).zip(want) {
        assert!((got - want).abs() <= 5.0 * error + 1e-12, "{name} has the mean {got} ± {error}, not {want}");
    }
}

#[test]
fn continuous_samplers_fit() {
    let key = random::key(1);
    macro_rules! fit {
        ($($distribution:expr),* $(,)?) => {$(
            assert_fits(stringify!($distribution), $distribution.sample(&key, DRAWS), |x| $distribution.ln_cdf(x));
        )*};
    }
    fit!(Normal::new(1.0, 2.0), Cauchy::new(1.0, 2.0), Laplace::new(1.0, 2.0), Logistic::new(1.0, 2.0));
    fit!(LogNormal::new(1.0, 2.0), Exponential::new(3.0), Weibull::new(0.7, 2.0), Uniform::new(-1.0, 3.0));
    fit!(Gamma::new(0.05, 1.0), Gamma::new(1.0, 2.0), Gamma::new(4.5, 1.0), Gamma::new(1e4, 1.0));
    fit!(
        Beta::new(0.3, 0.5),
        Beta::new(20.0, 2.0),
        StudentT::new(0.7, 1.0, 2.0),
        StudentT::new(INF, 0.0, 1.0)
    );
    assert_fits("exponential", random::exponential(&key, DRAWS, DType::F32), |x| {
        Exponential::new(1.0).ln_cdf(x).cast(DType::F64)
    });
    // Most of these draws underflow. There the distribution function is x^α / Γ(α + 1).
    assert_fits("log_gamma", random::log_gamma(&key, DRAWS, 1e-6), |ln| ln * 1e-6);

    let standard = Normal::new(0.0, 1.0);
    for (low, high) in
        [(-1.0, 2.0), (3.0, 5.0), (-INF, INF), (-20.5, -19.9), (-INF, -20.01), (50.0, INF), (1e3, 1e3 + 1e-3)]
    {
        let x = random::truncated_normal(&key, DRAWS, low, high);
        assert!(value(&x.min()) >= low && value(&x.max()) <= high);
        assert_fits(&format!("{low} to {high}"), x, |x| {
            standard.ln_between(low, x) - standard.ln_between(low, high)
        });
    }
}

#[test]
fn discrete_samplers_fit() {
    let key = random::key(2);
    macro_rules! fit {
        ($($distribution:expr),* $(,)?) => {$(
            let k = $distribution.sample(&key, DRAWS).sort(0);
            let [below, at] = [&k - 1, k].map(|k| $distribution.ln_cdf(k).exp());
            assert_gap(stringify!($distribution), &below, &at);
        )*};
    }
    fit!(
        Poisson::new(0.3),
        Poisson::new(9.9),
        Poisson::new(10.0),
        Poisson::from_ln_rate(7.0),
        Bernoulli::new(0.2)
    );
    fit!(
        Binomial::new(7, 0.4),
        Binomial::new(20, 0.5),
        Binomial::new(1000, 0.995),
        Binomial::from_logits(5000, 1.0)
    );
    fit!(NegativeBinomial::new(2.5, 0.2), NegativeBinomial::from_mean(3.0, 0.4));
    fit!(Categorical::new(&tensor([0.1, 0.0, 0.6, 0.3, 0.0])));

    // The sums of plain log-probabilities would have no digits left here.
    for (k, variance) in
        [(random::poisson(&key, DRAWS, 1e15), 1e15), (random::binomial(&key, DRAWS, 4e15, 0.25), 0.75e15)]
    {
        assert_fits("a huge count", k.cast(DType::F64), |x| Normal::new(1e15, f64::sqrt(variance)).ln_cdf(x));
    }
    let rates = tensor([0.0, 2.0, 50.0]);
    assert_means("mixed rates", &random::poisson(&key, [DRAWS, 3], &rates), &values(&rates));
    assert_means(
        "sure trials",
        &random::binomial(&key, [9, 3], tensor([0, 30, 30]), tensor([0.5, 0.0, 1.0])),
        &[0.0, 0.0, 30.0],
    );
    let rows = random::categorical(&key, [DRAWS, 2], &tensor([[0.25, 0.75, 0.0], [0.0, 0.5, 0.5]]).ln());
    assert_means("rows of classes", &rows, &[0.75, 1.5]);
}

#[test]
fn orders_and_choices_are_fair() {
    let (keys, items, weights) =
        (random::keys(&random::key(3), 4000), tensor([0, 1, 2]), tensor([1.0, 3.0, 4.0]));
    let shares =
        |pairs: Tensor| (pairs.slice((.., 0..1)) * 3 + pairs.slice((.., 1..2))).equal(arange(9, DType::I64));
    let pairs = |draw: &dyn Fn(&Tensor) -> Tensor| shares(vmap(draw)(&keys).cast(DType::I64));
    let distinct = [0.0, 1.0, 1.0, 1.0, 0.0, 1.0, 1.0, 1.0, 0.0].map(|x| x / 6.0);
    assert_means("permutation", &pairs(&|key| random::permutation(key, 3)), &distinct);
    assert_means(
        "distinct",
        &pairs(&|key| random::choice_without_replacement(key, 2, &items, None)),
        &distinct,
    );
    assert_means("choice", &pairs(&|key| random::choice(key, 2, &items, None)), &[1.0 / 9.0; 9]);
    let p = [0.125, 0.375, 0.5];
    let want: Vec<f64> = (0..9).map(|k| p[k / 3] * p[k % 3]).collect();
    assert_means("weighted", &pairs(&|key| random::choice(key, 2, &items, Some(&weights))), &want);
    let want: Vec<f64> = (0..9).map(|k| if k % 4 == 0 { 0.0 } else { want[k] / (1.0 - p[k / 3]) }).collect();
    assert_means(
        "both",
        &pairs(&|key| random::choice_without_replacement(key, 2, &items, Some(&weights))),
        &want,
    );
    assert_eq!(values(&random::permutation(&keys.slice(0), 500).sort(0)), values(&arange(500, DType::I64)));
}

#[test]
fn vectors_and_matrices_fit() {
    let (key, mean) = (random::key(4), tensor([1.0, 0.0, -1.0]));
    let parts = random::dirichlet(&key, DRAWS, &tensor([0.5, 2.0, 3.5]));
    assert_fits("dirichlet", parts.slice((.., 0)), |x| Beta::new(0.5, 5.5).ln_cdf(x));
    assert_means(
        "tiny concentrations",
        &random::dirichlet(&key, DRAWS, &tensor([1e-5, 3e-5])),
        &[0.25, 0.75],
    );

    let offsets = MultivariateNormal::new(&mean, &covariance()).sample(&key, DRAWS) - &mean;
    assert_means("offsets", &offsets, &[0.0; 3]);
    assert_means("covariance", &(offsets.expand_dims(1) * offsets.expand_dims(2)), &values(&covariance()));
    let walk = random::multivariate_normal(&key, 2000, &zeros(40, DType::F64), &ones([40, 40], DType::F64));
    assert_means("a long vector", &walk.square(), &values(&(arange(40, DType::F64) + 1.0)));

    // Each correlation is 2 Beta(b, b) − 1, with b = η + (order − 2) / 2.
    let matrices = Lkj::new(0.5).sample(&key, DRAWS, 4);
    for (i, j) in [(1, 0), (2, 3)] {
        assert_fits("lkj", matrices.slice((.., i, j)), |x| Beta::new(1.5, 1.5).ln_cdf((x + 1.0) * 0.5));
    }
    let factors = LkjCholesky::new(0.5).sample(&key, 10, 4);
    assert!(value(&LkjCholesky::new(0.5).ln_pdf(&factors).sum()).is_finite());
}

#[test]
fn derivatives_are_unbiased() {
    type Draw = fn(&Tensor, &Tensor) -> Tensor;
    // The slope of the mean of a normal that is cut off below at 1 is h (h − 1), where h is the hazard there.
    let hazard = 1.525_135_276_160_981;
    let cases: [(&str, Draw, f64, f64); 12] = [
        ("ln gamma", |key, a| random::gamma(key, (), a).ln(), 1.0, PI * PI / 6.0),
        ("small gamma", |key, a| random::log_gamma(key, (), a), 0.5, PI * PI / 2.0),
        ("gamma", |key, a| random::gamma(key, (), a).square(), 30.0, 61.0),
        ("rate", |key, rate| Gamma::new(3.0, rate).sample(key, ()), 2.0, -0.75),
        ("beta", |key, a| random::beta(key, (), a, 3.0), 0.7, 3.0 / (3.7 * 3.7)),
        ("beta's second", |key, b| random::beta(key, (), 2.0, b), 3.0, -0.08),
        ("student_t", |key, df| random::student_t(key, (), df).square(), 12.0, -0.02),
        (
            "dirichlet",
            |key, a| random::dirichlet(key, (), &stack([a, &a.ones_like()], 1)).slice((.., 1)),
            3.0,
            -0.0625,
        ),
        ("lower bound", |key, low| random::truncated_normal(key, (), low, INF), 1.0, hazard * (hazard - 1.0)),
        ("far bound", |key, high| random::truncated_normal(key, (), -INF, high), -100.0, 0.999_900_059_95),
        ("lkj", |key, eta| Lkj::new(eta).sample(key, (), 2).slice((.., 1, 0)).square(), 2.0, -0.08),
        (
            "multivariate_normal",
            |key, s| {
                random::multivariate_normal(key, (), &tensor([0.0]), &s.reshape([-1, 1, 1]))
                    .square()
                    .flatten()
            },
            1.5,
            3.0,
        ),
    ];
    let key = random::key(5);
    for (name, draw, at, want) in cases {
        let at = full(DRAWS, at);
        let slopes = grad(|p: &Tensor| draw(&key, p).sum())(&at);
        assert_means(name, &slopes, &[want]);
        let (_, forward) = jvp(|p: &Tensor| draw(&key, p), at.slice(..50), ones(50, DType::F64));
        assert_close(&forward, &values(&slopes.slice(..50)));
    }
    // The second derivative of E[ln x] is the tetragamma function, which is −2 ζ(3) at 1.
    let slopes = grad(|a: &Tensor| random::gamma(&key, (), a).ln().sum());
    let curvatures = jit(grad(|a: &Tensor| slopes(a).sum())).call(full(DRAWS, 1.0)).unwrap();
    assert_means("curvature", &curvatures, &[-2.404_113_806_319_188]);
}

/// Something from each sampler, and from each of its methods.
fn everything(key: &Tensor, len: usize) -> Vec<(&'static str, Tensor)> {
    let cycle = |numbers: [f64; 3]| tensor(numbers).take(arange(len, DType::I64).remainder(3), 0);
    let (shapes, items) = (cycle([0.3, 1.0, 25.0]), arange(len + 2, DType::F64));
    vec![
        ("exponential", random::exponential(key, len, DType::F64)),
        ("gamma", random::gamma(key, (), &shapes)),
        ("gamma in f32", random::gamma(key, len, tensor(2.0_f32))),
        ("log_gamma", random::log_gamma(key, (), &shapes)),
        ("beta", random::beta(key, (), &shapes, 2.0)),
        ("student_t", StudentT::new(&shapes, 0.3, 1.7).sample(key, ())),
        ("dirichlet", random::dirichlet(key, (), &shapes)),
        ("poisson", random::poisson(key, (), cycle([3.0, 12.0, 1e6]))),
        ("binomial", random::binomial(key, (), cycle([9.0, 100.0, 1e6]), cycle([0.3, 0.8, 0.1]))),
        ("negative_binomial", NegativeBinomial::from_mean(20.0, &shapes).sample(key, ())),
        ("bernoulli", Bernoulli::new(0.5).sample(key, len)),
        ("categorical", random::categorical(key, len, &tensor([0.0, 1.0, 0.5, 0.2]))),
        ("permutation", random::permutation(key, len + 2)),
        ("choice", random::choice(key, len, &items, None)),
        ("weighted choice", random::choice(key, len, &items, Some(&items))),
        ("distinct choice", random::choice_without_replacement(key, len, &items, Some(&items))),
        (
            "truncated_normal",
            random::truncated_normal(key, (), cycle([-1.0, 2.0, 30.0]), cycle([0.5, INF, 31.0])),
        ),
        (
            "multivariate_normal",
            random::multivariate_normal(key, len / 3, &tensor([1.0, 0.0, -1.0]), &covariance()),
        ),
        ("lkj", Lkj::new(2.0).sample(key, len / 3, 3).slice((.., 2))),
        ("normal", Normal::new(0.3, 1.7).sample(key, len)),
        ("cauchy", Cauchy::new(0.3, 1.7).sample(key, len)),
        ("laplace", Laplace::new(0.3, 1.7).sample(key, len)),
        ("logistic", Logistic::new(0.3, 1.7).sample(key, len)),
        ("log_normal", LogNormal::new(0.3, 1.7).sample(key, len)),
        ("weibull", Weibull::new(0.3, 1.7).sample(key, len)),
        ("uniform", Uniform::new(0.3, 1.7).sample(key, len)),
    ]
}

#[test]
fn a_key_gives_the_same_numbers_in_every_release() {
    let line = |(name, x): &(&str, Tensor)| {
        let numbers: Vec<_> = values(x).iter().map(|x| format!("{x:.9e}")).collect();
        format!("{name}: {}", numbers.join(" "))
    };
    check(
        "numbers_of_samplers",
        everything(&random::key(2026), 3).iter().map(line).collect::<Vec<_>>().join("\n"),
    );
}

#[test]
fn a_key_gives_the_same_bits_eagerly_compiled_and_batched() {
    let draws = |key: &Tensor| everything(key, 99).into_iter().map(|(_, x)| x).collect::<Vec<_>>();
    let keys = random::keys(&random::key(6), 3);
    let (compiled, batch) = (jit(draws), jit(vmap(draws)).call(&keys).unwrap());
    for lane in 0..3 {
        let compiled = compiled.call(keys.slice(lane)).unwrap();
        for (k, (name, want)) in everything(&keys.slice(lane), 99).iter().enumerate() {
            assert_eq!(values(&compiled[k]), values(want), "{name}");
            assert_eq!(values(&batch[k].slice(lane)), values(want), "{name}");
        }
    }
}

#[test]
fn a_draw_does_not_depend_on_how_many_there_are() {
    // A named length never gathers its last rounds, as a long fixed one does.
    let draws = |(key, p): &(Tensor, Tensor)| [random::gamma(key, (), p), random::poisson(key, (), p * 9.0)];
    let (key, p) = (random::key(7), linspace(0.5, 3.0, 10_000, DType::F64).reshape([5000, 2]));
    let any_length = trace("draws", draws, &(key.clone(), placeholder((size("n"), 2), DType::F64))).unwrap();
    let argument = (key.clone(), p.clone());
    let want = any_length.call(&argument).unwrap();
    let batched = vmap_axes(draws, (0, None), 0)(&(stack([&key + 1, key.clone()], 0), p.clone()));
    for found in [draws(&argument), jit(draws).call(&argument).unwrap(), batched.map(|x| x.slice(1))] {
        assert!(found.iter().zip(&want).all(|(got, want)| values(got) == values(want)));
    }
    assert_eq!(values(&draws(&(key, p.slice(..5)))[1]), values(&want[1].slice(..5)));
}

#[test]
fn a_sampler_can_be_saved_differentiated_and_exported() -> wengert::Result<()> {
    let draws = |(key, a): &(Tensor, Tensor)| {
        random::beta(key, 5, a, 2.0) * random::binomial(key, 5, 50, 0.5).cast(DType::F64)
    };
    let argument = (random::key(8), tensor(0.5));
    let loaded =
        Function::<(Tensor, Tensor), Tensor>::from_bytes(&trace("draws", draws, &argument)?.to_bytes()?)?;
    assert_eq!(values(&loaded.call(&argument)?), values(&draws(&argument)));
    let slope = grad(|x: &(Tensor, Tensor)| loaded.as_fn()(x).map(|y| y.sum()))(&argument)?.1;
    assert_close(&slope, &values(&grad(|x: &(Tensor, Tensor)| draws(x).sum())(&argument).1));
    assert!(!cfg!(feature = "stablehlo") || loaded.to_stablehlo()?.contains("stablehlo.while"));
    Ok(())
}

#[test]
fn halves_are_rounded_once() {
    let (key, a) = (random::key(9), tensor([0.5, 3.0, 200.0]));
    let results = |a: &Tensor| {
        let (weights, ln_jacobian) = Constraint::simplex().constrain(&(a / 256.0));
        let vectors = MultivariateNormal::new(0.0, &(eye(3, a.dtype().unwrap()) * a));
        let densities = [Normal::new(1.0, a).ln_sf(20.0), Poisson::new(a).ln_pmf(190), vectors.ln_pdf(a)];
        [densities, [random::gamma(&key, (), a), weights, ln_jacobian]].concat()
    };
    for dtype in [DType::F16, DType::BF16] {
        for (got, want) in results(&a.cast(dtype)).iter().zip(results(&a)) {
            assert_eq!((got.dtype().unwrap(), values(got)), (dtype, values(&want.cast(dtype))));
        }
    }
}

#[test]
fn invalid_parameters_give_nan_or_an_error() {
    let (key, bad) = (random::key(0), tensor([0.0, -1.0, f64::NAN, -INF]));
    let floats = [
        random::gamma(&key, (), &bad),
        random::gamma(&key, (), INF),
        random::beta(&key, (), 1.0, &bad),
        random::student_t(&key, (), &bad),
        random::dirichlet(&key, (), &tensor([1.0, 0.0])),
        random::truncated_normal(&key, (), 1.0, &bad),
        Normal::new(0.0, &bad).sample(&key, ()),
        grad(|a: &Tensor| random::gamma(&key, (), a).sum())(&bad),
    ];
    floats.iter().for_each(|x| assert!(values(x).iter().all(|x| x.is_nan()), "{x:?}"));

    let items = tensor([1, 2, 3]);
    let refused = [
        random::poisson(&key, 2, -1.0),
        random::poisson(&key, 2, INF),
        random::binomial(&key, 2, 2.5, 0.5),
        random::binomial(&key, 2, 5, f64::NAN),
        random::categorical(&key, 2, &tensor([-INF, -INF])),
        random::choice(&key, 2, &items, Some(&tensor([1.0, -1.0, 1.0]))),
        random::choice_without_replacement(&key, 2, &items, Some(&tensor([1, 0, 0]))),
    ];
    refused.iter().for_each(|x| assert_eq!(failure(x), ErrorKind::Assertion));
    let compiled = jit(|rate: &Tensor| random::poisson(&key, 2, rate)).call(tensor(f64::NAN));
    assert_eq!(compiled.unwrap_err().kind(), ErrorKind::Assertion);

    assert_eq!(failure(&random::gamma(&key, 3, &bad)), ErrorKind::Shape);
    assert_eq!(failure(&random::gamma(&key, -3, 1.0)), ErrorKind::Shape);
    assert_eq!(failure(&random::gamma(&tensor(1.0), 3, 1.0)), ErrorKind::DType);
    assert_eq!(failure(&random::exponential(&key, 3, DType::I32)), ErrorKind::DType);
    assert_eq!(failure(&random::choice_without_replacement(&key, 4, &items, None)), ErrorKind::Shape);
    assert_eq!(failure(&random::choice(&key, 1, &items.slice(..0), None)), ErrorKind::Empty);
    for empty in [random::poisson(&key, 0, 20.0), random::gamma(&key, 0, 1.0), random::permutation(&key, 0)] {
        assert_eq!(empty.shape().unwrap(), [0]);
    }
}
