//! What the topics share.

use std::fmt::Display;

use wengert::{DType, ErrorKind, Tensor, Tree, grad, jit, jvp};

/// Compares `text` with the snapshot called `name`, in the top-level `snapshots` folder.
#[track_caller]
pub fn check(name: &str, text: impl Display) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(concat!(env!("CARGO_MANIFEST_DIR"), "/snapshots"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, without_line_numbers(&text.to_string())));
}

/// Keeps the file of each `--> file:line:column`, so that editing a test does not change its snapshot.
fn without_line_numbers(text: &str) -> String {
    let lines = text.lines().map(|line| match line.trim_start().starts_with("--> ") {
        true => line.split(':').next().unwrap_or(line).replace('\\', "/"),
        false => line.to_owned(),
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// The path of a file in `tests/fixtures`.
pub fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The elements of a tensor of any dtype.
#[track_caller]
pub fn values(x: &Tensor) -> Vec<f64> {
    x.cast(DType::F64).to_vec().unwrap()
}

/// The one element of a tensor of any dtype.
#[track_caller]
pub fn value(x: &Tensor) -> f64 {
    x.cast(DType::F64).item().unwrap()
}

/// Asserts that the elements agree to nine digits, or nine decimals below 1.
#[track_caller]
pub fn assert_close(got: &Tensor, want: &[f64]) {
    assert_near(&values(got), want);
}

/// As [`assert_close`], for slices.
#[track_caller]
pub fn assert_near(got: &[f64], want: &[f64]) {
    let agree = |(got, want): (&f64, &f64)| (got - want).abs() <= 1e-9 * want.abs().max(1.0);
    assert!(got.len() == want.len() && got.iter().zip(want).all(agree), "got {got:?}, but wanted {want:?}");
}

/// Asserts that `f` gives `want` for `x`, eagerly and compiled.
#[track_caller]
pub fn both_ways<I: Tree>(f: impl Fn(&I) -> Tensor + Sync, x: &I, want: &[f64]) {
    assert_close(&f(x), want);
    assert_close(&jit(&f).call(x).unwrap(), want);
}

type Scalar<'a> = &'a (dyn Fn(&Tensor) -> Tensor + Sync);

/// Shows `test` a derivative of the scalar function `f`, by each mix of forward and reverse mode.
pub fn slopes(f: Scalar, order: usize, test: &mut dyn FnMut(Scalar)) {
    let Some(lower) = order.checked_sub(1) else { return test(f) };
    slopes(&grad(f), lower, test);
    slopes(&|x| jvp(f, x, x.ones_like()).1, lower, test);
}

/// The kind of a failed tensor's error.
#[track_caller]
pub fn failure(x: &Tensor) -> ErrorKind {
    x.check().expect_err("the tensor should have failed").kind()
}

/// Runs `body` on a thread with a 2 MiB stack.
pub fn on_small_stack(body: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(body).unwrap().join().unwrap();
}
