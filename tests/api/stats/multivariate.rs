//! Distributions of classes, vectors and matrices. The figures are SciPy's.

use wengert::prelude::*;
use wengert::stats::*;
use wengert::{ErrorKind, check_grad, jacobian_reverse};

use crate::common::{assert_close, both_ways, failure, value, values};

const INF: f64 = f64::INFINITY;

pub fn covariance() -> Tensor {
    tensor([[2.0, 0.5, 0.1], [0.5, 1.0, -0.3], [0.1, -0.3, 1.5]])
}

#[test]
fn categorical_looks_up_its_classes() {
    let (p, classes) = (tensor([0.5, 0.0, 0.125, 0.375]), tensor([-1, 0, 1, 2, 3, 4]));
    for die in [Categorical::new(&p), Categorical::from_logits(&(p.ln() + 700.0))] {
        both_ways(|k: &Tensor| die.ln_pmf(k).exp(), &classes, &[0.0, 0.5, 0.0, 0.125, 0.375, 0.0]);
        assert_close(&die.ln_cdf(&classes).exp(), &[0.0, 0.5, 0.5, 0.625, 1.0, 1.0]);
        assert_close(&die.ln_sf(&classes).exp(), &[1.0, 0.5, 0.5, 0.375, 0.0, 0.0]);
        assert_eq!(value(&die.ln_pmf(0.5)), -INF);
        assert!(value(&die.ln_pmf(f64::NAN)).is_nan());
    }
    assert_close(&grad(|p: &Tensor| Categorical::new(p).ln_pmf(2))(&p), &[0.0, 0.0, 8.0, 0.0]);
    assert_close(
        &grad(|x: &Tensor| Categorical::from_logits(x).ln_pmf(0))(&p.ln()),
        &[0.5, 0.0, -0.125, -0.375],
    );
    assert_close(&Categorical::from_logits(&tensor([0.0, -2000.0])).ln_sf(0), &[-2000.0]);

    let rows = Categorical::new(&tensor([[0.25, 0.75], [0.5, 0.5]]));
    assert_close(&rows.ln_pmf(tensor([[0], [1]])).exp(), &[0.25, 0.5, 0.75, 0.5]);
    assert_close(&rows.ln_pmf(1).exp(), &[0.75, 0.5]);
    assert_eq!(failure(&rows.ln_pmf(tensor([0, 1, 0]))), ErrorKind::Shape);
    assert_eq!(failure(&Categorical::new(&tensor(1.0)).ln_pmf(0)), ErrorKind::Shape);
    for invalid in [[0.5, 0.6], [1.5, -0.5]].map(|p| Categorical::new(&tensor(p))) {
        let found = [invalid.ln_pmf(0), invalid.ln_pmf(7), invalid.ln_cdf(-1), invalid.ln_sf(0)];
        assert!(found.iter().all(|y| value(y).is_nan()));
    }
}

#[test]
fn dirichlet_has_its_density_on_the_simplex() {
    let (alpha, x) = (tensor([[0.5, 2.0, 3.5], [1.0, 2.0, 3.5]]), tensor([[0.2, 0.3, 0.5], [0.0, 0.5, 0.5]]));
    both_ways(
        |x: &Tensor| Dirichlet::new(&alpha).ln_pdf(x),
        &x,
        &[0.882_031_398_001_522_4, 2.035_573_325_550_257_7],
    );
    assert_close(
        &grad(|x: &Tensor| Dirichlet::new(&alpha).ln_pdf(x).slice(1))(&x),
        &[0.0, 0.0, 0.0, 0.0, 2.0, 5.0],
    );
    check_grad(|alpha: &Tensor| Dirichlet::new(alpha).ln_pdf(&x.slice(0)).sum(), &alpha).unwrap();
    assert_eq!(
        values(&Dirichlet::new(&alpha).ln_pdf(&tensor([[0.2, 0.3, 0.6], [-0.1, 0.6, 0.5]]))),
        [-INF; 2]
    );
    assert!(value(&Dirichlet::new(&tensor([1.0, 0.0])).ln_pdf(&tensor([2.0, 0.5]))).is_nan());
    assert_eq!(failure(&Dirichlet::new(&alpha).ln_pdf(&tensor([1.0]))), ErrorKind::Shape);
}

#[test]
fn multivariate_normal_has_its_density_for_any_batch() {
    let (mean, x) = (tensor([1.0, 0.0, -1.0]), tensor([[0.0, 0.0, 0.0], [3.0, -2.0, 40.0]]));
    let want = [-3.956_505_312_307_641, -589.056_297_412_099_5];
    both_ways(|x: &Tensor| MultivariateNormal::new(&mean, &covariance()).ln_pdf(x), &x, &want);
    let factors = covariance().cholesky().broadcast_to([2, 3, 3]);
    both_ways(|x: &Tensor| MultivariateNormal::from_cholesky(&mean, &factors).ln_pdf(x), &x, &want);
    assert_close(&MultivariateNormal::new(0.0, &covariance()).ln_pdf(&(x.slice(1) - &mean)), &want[1..]);
    check_grad(
        |(m, c, x): &(Tensor, Tensor, Tensor)| MultivariateNormal::new(m, c).ln_pdf(x).sum(),
        &(mean.clone(), covariance(), x.clone()),
    )
    .unwrap();

    // The covariance has a rule of its own, which must agree with the factorisation's to any order.
    let by_rule = |c: &Tensor| MultivariateNormal::new(&mean, c).ln_pdf(&(&x * c.sum())).sum();
    let by_factor =
        |c: &Tensor| MultivariateNormal::from_cholesky(&mean, &c.cholesky()).ln_pdf(&(&x * c.sum())).sum();
    let want = values(&hessian(by_factor)(&covariance()));
    both_ways(hessian(by_rule), &covariance(), &want);
    both_ways(jacobian_reverse(grad(by_rule)), &covariance(), &want);
    let slopes = values(&grad(by_factor)(&covariance())).repeat(2);
    both_ways(vmap(grad(by_rule)), &covariance().broadcast_to([2, 3, 3]), &slopes);
    let with_missing = tensor([[0.0, 0.0, 0.0], [f64::NAN; 3]]);
    let of_first =
        |x: &Tensor| grad(|c: &Tensor| MultivariateNormal::new(&mean, c).ln_pdf(x).slice(0))(&covariance());
    both_ways(of_first, &with_missing, &values(&of_first(&x)));

    // Compiled, short vectors and long ones take different ways.
    for order in [6, 9] {
        let (x, factor) =
            (linspace(-2.0, 3.0, 5 * order, DType::F64).reshape([5, order]), eye(order, DType::F64) + 0.25);
        let slope = grad(|l: &Tensor| MultivariateNormal::from_cholesky(l.slice(0), l).ln_pdf(&x).sum());
        both_ways(&slope, &factor, &values(&slope(&factor)));
    }

    let indefinite = covariance() - eye(3, DType::F64);
    for invalid in
        [MultivariateNormal::new(0.0, &indefinite), MultivariateNormal::from_cholesky(0.0, &-covariance())]
    {
        let (y, slope) = value_and_grad(|x: &Tensor| invalid.ln_pdf(x))(&mean);
        assert!(value(&y).is_nan() && values(&slope).iter().all(|x| x.is_nan()));
    }
    assert_eq!(failure(&MultivariateNormal::new(&mean, &eye(2, DType::F64)).ln_pdf(&x)), ErrorKind::Shape);
}

#[test]
fn lkj_is_normalised() {
    // For two rows the correlation is 2 Beta(η, η) − 1.
    let pair = Lkj::new(2.5).ln_pdf(&tensor([[1.0, 0.4], [0.4, 1.0]]));
    assert_close(&pair, &[value(&Beta::new(2.5, 2.5).ln_pdf(0.7)) - 2_f64.ln()]);
    // The correlation matrices with 3 and 4 rows fill the volumes π²/2 and 32π²/27.
    let square = std::f64::consts::PI.powi(2);
    for (order, volume) in [(1, 1.0), (3, square / 2.0), (4, square * 32.0 / 27.0)] {
        assert_close(&Lkj::new(1.0).ln_pdf(&eye(order, DType::F64)), &[-volume.ln()]);
    }
    // The density of the factor adds up to 1 over a grid of the free numbers.
    let grid = linspace(-4.5, 4.5, 31, DType::F64);
    let axes =
        [[31, 1, 1], [1, 31, 1], [1, 1, 31]].map(|shape| grid.reshape(shape).broadcast_to([31; 3]).flatten());
    let ln_density = |free: &Tensor| {
        let (factor, ln_jacobian) = Constraint::cholesky_correlation().constrain(free);
        LkjCholesky::new(2.0).ln_pdf(&factor) + ln_jacobian
    };
    let total = value(&vmap(ln_density)(&stack(&axes, 1)).exp().sum()) * 0.3_f64.powi(3);
    assert!((total - 1.0).abs() < 1e-6, "{total}");
    check_grad(ln_density, tensor([0.3, -0.5, 0.0, 1.0, 2.0, -0.1])).unwrap();
    let factor = Constraint::cholesky_correlation().constrain(&tensor([0.3, -0.5, 1.0])).0;
    check_grad(|eta: &Tensor| LkjCholesky::new(eta).ln_pdf(&factor).sum(), tensor([0.4, 3.0])).unwrap();
}

#[test]
fn lkj_knows_its_support() {
    let outside = tensor([[[1.0, 1.5], [1.5, 1.0]], [[2.0, 0.0], [0.0, 1.0]]]);
    let (y, slope) = value_and_grad(|x: &Tensor| Lkj::new(2.0).ln_pdf(x).sum())(&outside);
    assert_eq!(
        (values(&Lkj::new(2.0).ln_pdf(&outside)), value(&y), values(&slope)),
        (vec![-INF; 2], -INF, vec![0.0; 8])
    );
    let outside = tensor([[[1.0, 0.0], [0.6, -0.8]], [[0.6, 0.8], [0.0, 1.0]], [[1.0, 0.0], [0.5, 0.5]]]);
    assert_eq!(values(&LkjCholesky::new(2.0).ln_pdf(&outside)), [-INF; 3]);
    assert!(values(&LkjCholesky::new(0.0).ln_pdf(&outside)).iter().all(|y| y.is_nan()));
    assert_eq!(failure(&Lkj::new(1.0).ln_pdf(&zeros([2, 3], DType::F64))), ErrorKind::Shape);
}
