//! Named sizes: one trace that is called at any length.

use wengert::prelude::*;
use wengert::{Dim, ErrorKind, IntoShape, Result, placeholder, size};

use crate::common::{assert_close, check, values};

fn of(shape: impl IntoShape) -> Tensor {
    placeholder(shape, DType::F64)
}

/// The type that `f` returns, as the function prints it.
fn result_type(f: impl FnOnce(&Tensor, &Tensor) -> Tensor, a: Tensor, b: Tensor) -> Result<String> {
    let text = trace("f", |(a, b): &(Tensor, Tensor)| f(a, b), (a, b))?.to_string();
    Ok(text.split_once("-> ").unwrap().1.split_once(" {").unwrap().0.to_owned())
}

#[test]
fn shapes_are_inferred_in_terms_of_names() -> Result<()> {
    let (n, m) = (size("n"), size("m"));
    let (add, join) = (|a: &Tensor, b: &Tensor| a + b, |a: &Tensor, b: &Tensor| concat([a, b], 0));
    assert_eq!(result_type(|a, b| a.matmul(b), of((&n, 3)), of([3, 5]))?, "f64[n, 5]");
    assert_eq!(result_type(add, of(&n), of(1))?, "f64[n]");
    assert_eq!(result_type(add, of((&n, 1)), of(4))?, "f64[n, 4]");
    assert_eq!(result_type(join, of((&n, 4)), of([3, 4]))?, "f64[n + 3, 4]");
    assert_eq!(result_type(join, of((2, &m)), of((3, &m)))?, "f64[5, m]");
    assert_eq!(result_type(|a, _| a.reshape(-1), of((&n, 6)), of(()))?, "f64[6*n]");
    assert_eq!(result_type(|a, _| a.reshape((-1, 4)), of([2, 6]), of(()))?, "f64[3, 4]");
    assert_eq!(result_type(|a, _| a.sum(), of((&n, &m)), of(()))?, "f64");
    Ok(())
}

#[test]
fn sizes_that_may_differ_fail_while_tracing() {
    let (n, m, product) = (size("n"), size("m"), |a: &Tensor, b: &Tensor| a * b);
    let errors = [
        result_type(|a, b| a.matmul(b), of((&n, 3)), of([4, 5])),
        result_type(product, of(&n), of(4)),
        result_type(product, of(&n), of(&m)),
        result_type(|a, b| concat([a, b], 0), of((2, &n)), of([3, 4])),
        result_type(|a, _| a.reshape((-1, 5)), of([2, 6]), of(())),
        result_type(product, of(&n * 2), of(())),
        result_type(product, of(size("two words")), of(())),
        result_type(|a, _| zeros(&m, DType::F64).sum() + a, of(&n), of(())),
        trace("f", |x: &Tensor| x.shape().map(drop), of(&n)).map(|f| f.name()),
    ];
    check("errors_of_named_sizes", errors.map(|error| error.unwrap_err().to_string()).join("\n\n"));
}

/// Checks that one trace of `f` and of its gradient does what `f` does, at each of `lengths`.
#[track_caller]
fn assert_general(f: impl Fn(&Tensor) -> Tensor, lengths: &[usize]) {
    let both = |x: &Tensor| concat([f(x).flatten(), grad(|x| f(x).sin().sum())(x).flatten()], 0);
    let traced = trace("f", both, of((size("n"), 3))).unwrap();
    for &n in lengths {
        let x = linspace(0.1, 1.0, n * 3, DType::F64).reshape((n, 3));
        assert_close(&traced.call(&x).unwrap(), &values(&both(&x)));
    }
}

#[test]
fn one_trace_serves_every_length() {
    let any = [1, 2, 7];
    assert_general(|x| x.slice(1..) * x.slice(..-1), &any);
    assert_general(|x| x.slice((..).step(2)).flip(0).cumsum(0), &any);
    assert_general(|x| x.reshape((3, -1)).t().softmax(0), &any);
    assert_general(|x| x.mean_over(0) + x.var(0) / x.dim(0), &any);
    assert_general(|x| x.matmul(&x.t()).tril(0).max_over(1), &any);
    assert_general(|x| (x.matmul(&x.t()) + eye(x.dim(0), DType::F64)).solve(x), &any);
    assert_general(|x| x.take(arange(x.dim(0), DType::I64).flip(0), 0).pad([[1, 2], [0, 0]], 0.0), &any);
    assert_general(|x| jacobian(|x: &Tensor| x.square().sum_over(1))(x), &any);
}

#[test]
fn loops_and_maps_take_named_lengths() {
    let step = |c: &Tensor, row: &Tensor| ((c * row.sum()).sin(), c * row);
    assert_general(|x| scan(tensor(1.0), x, step).1, &[0, 1, 7]);
    assert_general(|x| Scan::new().checkpoint().reverse().run(tensor(1.0), x, step).1, &[0, 5, 128, 300]);
    assert_general(|x| for_loop(x.dim(0), tensor(1.0), |i, p| p * x.take(i, 0).mean()), &[1, 7]);
    assert_general(|x| while_loop(x, |y| y.mean().less(5.0), |y| y * x.exp()), &[1, 7]);
    assert_general(
        vmap(|row: &Tensor| while_loop(row, |y| y.sum().less(5.0), |y| y * row.exp())),
        &[0, 1, 7],
    );
    assert_general(
        vmap(|row: &Tensor| cond(&row.sum().less(1.5), || row.softmax(0), || row.sqrt())),
        &[0, 1, 7],
    );
}

#[test]
fn a_function_of_named_sizes_is_called_differentiated_and_mapped() -> Result<()> {
    let rise = trace("rise", |x: &Tensor| (x.slice(1..) - x.slice(..-1)).square().mean(), of(size("n")))?;
    let x = tensor([1.0, 2.0, 4.0]);
    assert_close(&grad(rise.as_fn())(&x)?, &[-1.0, -1.0, 2.0]);
    assert_close(&vmap(rise.as_fn())(&stack([&x, &(&x * 2.0)], 0))?, &[2.5, 10.0]);
    let of_tail = trace("of_tail", |x: &Tensor| rise.call(x.slice(1..)), of(size("n")))?;
    assert_close(&of_tail.call(&x)?, &[4.0]);
    check("trace_with_named_sizes", of_tail);
    Ok(())
}

#[test]
fn a_call_checks_what_the_trace_assumed() {
    let n: Dim = size("n");
    let product = trace("product", |(a, b): &(Tensor, Tensor)| a * b, (of(&n), of(&n))).unwrap();
    let (empty, of_vector) =
        (zeros(0, DType::F64), |f: fn(&Tensor) -> Tensor| trace("f", f, of(&n)).unwrap());
    let errors = [
        product.call((tensor([2.0]), tensor([1.0, 2.0, 3.0]))),
        product.call((tensor(2.0), tensor(2.0))),
        of_vector(|x| x.slice(..-1)).call(&empty),
        of_vector(|x| x.slice(..3)).call(tensor([1.0, 2.0])),
        of_vector(Tensor::max).call(&empty),
    ];
    check(
        "errors_of_calls_with_named_sizes",
        errors.map(|error| error.unwrap_err().to_string()).join("\n\n"),
    );
    assert_eq!(of_vector(|x| x.take(2, 0)).call(tensor([1.0])).unwrap_err().kind(), ErrorKind::Index);
}

#[test]
fn a_named_size_gives_what_a_fixed_one_does_or_an_error() {
    fn image(x: &Tensor) -> Tensor {
        x.t().reshape((1, 1, 2, x.dim(0)))
    }
    fn gram(x: &Tensor) -> Tensor {
        x.matmul(&x.t()) + eye(x.dim(0), DType::F64)
    }
    macro_rules! cases {
        ($x:ident: $($case:expr),* $(,)?) => { [$((stringify!($case), (|$x| $case) as fn(&Tensor) -> Tensor)),*] };
    }
    let cases = cases![x:
        x.sum_over(0), x.prod_over(0), x.max_over(0), x.argmin().cast(DType::F64), x.mean_over(0), x.norm_over(0),
        x.logsumexp_over(0), x.var(0), x.var_over(0, 1), x.var_over(0, 3), x.softmax(0), x.log_softmax(0),
        x.cumsum(0), x.cumprod(0), x.sort(0), x.flip(0), x.tril(-1), x.pad([[1, 2], [0, 0]], 0.5),
        x.slice(2), x.slice(-2), x.slice(2..), x.slice(..2), x.slice(-2..), x.slice(..-2), x.slice(wengert::span(1, -2)),
        x.slice(x.dim(0) - 2), x.slice(x.dim(0) - 2..), x.slice(..x.dim(0) - 2), x.slice(wengert::span(x.dim(0) - 3, -3)),
        x.slice((2..).step(3)), x.slice((..4).step(3)), x.slice((..-3).step(3)), x.slice((-3..).step(2)),
        x.slice((..x.dim(0) - 3).step(2)), x.slice((x.dim(0) - 3..).step(-1)), x.slice((..x.dim(0) - 3).step(-1)),
        x.slice((3..).step(-2)), x.slice((..2).step(-2)), x.slice((..-4).step(-3)), x.slice((-3..).step(-2)),
        x.reshape(-1), x.reshape((x.dim(0), -1)), x.reshape((2, -1)), x.split(2, 1).remove(1),
        gram(x).diagonal(0, [0, 1]), gram(x).diagonal(2, [0, 1]), gram(x).diagonal(-1, [0, 1]),
        x.take(1, 0), x.take(tensor([0, -2]), 0), x.take(zeros(0, DType::I64), 0), x.dynamic_slice(1, 2, 0),
        x.dynamic_slice(0, x.dim(0) - 1, 0), x.dynamic_update(-1, &x.slice(..1), 0),
        x.scatter_add(&tensor([[1, 0]]), 1.0, 0), x.t().matmul(x), einsum("ij,ik->jk", [x, x]),
        gram(x).det(), gram(x).slogdet().1, gram(x).solve(x), gram(x).inv(), gram(x).cholesky(),
        grad(Tensor::det)(&gram(x)), image(x).max_pool2d([1, 3], [1, 1], [0, 0]), image(x).avg_pool2d([1, 4], [1, 3], [0, 0]),
        image(x).avg_pool2d([2, 3], [1, 2], [0, 1]),
        image(x).conv2d(&ones([1, 1, 1, 2], DType::F64), wengert::Conv::default().dilation([1, 2]).stride([1, 2])),
        linspace(1.0, 2.0, x.dim(0), DType::F64), linspace(1.0, 2.0, x.dim(0) - 2, DType::F64), x / x.dim(0),
        random::uniform(&random::key(1), x.dim(0) - 1, DType::F64),
        (tensor(1) + x.dim(0) * (1 << 30)).cast(DType::F64), tensor(7).remainder(x.dim(0)).cast(DType::F64),
    ];
    for (case, f) in cases {
        let both = |x: &Tensor| (f(x), grad(|x| f(x).sin().sum())(x));
        let named = trace("f", both, of((size("n"), 2))).unwrap_or_else(|error| panic!("{case}: {error}"));
        for n in [0, 1, 2, 3, 6] {
            let x = (arange(2 * n, DType::F64) + 1.0).sin().reshape((n, 2));
            let (Ok(got), want) = (named.call(&x), both(&x)) else {
                assert!(n < 6 || f(&x).check().is_err(), "{case} is refused at a length that is not short");
                continue;
            };
            for (got, want) in [(got.0, want.0), (got.1, want.1)] {
                assert_eq!(got.shape().ok(), want.shape().ok(), "{case} at the length {n}");
                let is_near =
                    (&got - &want).abs().less(1e-9) | got.equal(&want) | got.is_nan() & want.is_nan();
                assert!(
                    is_near.all().item::<bool>().unwrap(),
                    "{case} at the length {n} is {got}, not {want}"
                );
            }
        }
    }
}
