//! Each eval on a small input, with its derivative checked by finite differences, and the protocol.

use serde_json::{Value, json};
use wengert_bench::workloads::fill;

fn ask(request: &Value) -> Value {
    super::reply(request.to_string().as_bytes(), false)
}

fn evaluate(module: &str, function: &str, input: &Value) -> Value {
    let mut reply =
        ask(&json!({ "id": 1, "kind": "evaluate", "module": module, "function": function, "input": input }));
    assert_eq!(reply["success"], true, "{reply}");
    reply["output"].take()
}

fn numbers(value: &Value) -> Vec<f64> {
    value
        .as_array()
        .map_or_else(|| vec![value.as_f64().unwrap()], |items| items.iter().flat_map(numbers).collect())
}

fn reals(shape: &[usize], stream: u64) -> Value {
    let shifted = fill(shape.iter().product(), stream, 0.4).into_iter().map(|x| x + 0.5).collect();
    crate::fields::nested(&wengert::Tensor::from_vec(shifted, shape)).unwrap()
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

/// For each number in these fields, the slope by it of each of `f`'s results.
fn differences(input: &Value, fields: &[&str], f: impl Fn(&Value) -> Vec<f64>) -> Vec<Vec<f64>> {
    const STEP: f64 = 1e-6;
    let column = |(field, position): (&str, usize)| {
        let [up, down] = [STEP, -STEP].map(|step| {
            let mut moved = input.clone();
            let leaf = leaves(&mut moved[field]).swap_remove(position);
            *leaf = (leaf.as_f64().unwrap() + step).into();
            f(&moved)
        });
        up.iter().zip(down).map(|(up, down)| (up - down) / (2.0 * STEP)).collect()
    };
    fields
        .iter()
        .flat_map(|&field| (0..numbers(&input[field]).len()).map(move |k| (field, k)))
        .map(column)
        .collect()
}

#[track_caller]
fn assert_close(got: &[f64], want: &[f64]) {
    let agree = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-6 * b.abs().max(1.0);
    assert!(got.len() == want.len() && got.iter().zip(want).all(agree), "got {got:?}, but wanted {want:?}");
}

#[test]
fn gradients_match_finite_differences() {
    let lstm = json!({
        "main_params": reals(&[2, 8], 1), "extra_params": reals(&[3, 2], 2), "state": reals(&[2, 2], 3),
        "sequence": [[0, 1], [1, 1], [1, 0], [0, 1]],
    });
    for (module, [primal, gradient], input, fields) in [
        ("lse", ["primal", "gradient"], json!({ "x": reals(&[5], 1) }), &["x"][..]),
        ("llsq", ["primal", "gradient"], json!({ "x": reals(&[4], 1), "n": 11 }), &["x"]),
        ("det", ["primal", "gradient"], json!({ "A": reals(&[16], 1), "ell": 4 }), &["A"]),
        ("ode", ["primal", "gradient"], json!({ "x": reals(&[5], 1), "s": 3 }), &["x"]),
        ("lstm", ["objective", "jacobian"], lstm, &["main_params", "extra_params"]),
    ] {
        let last = |input: &Value| numbers(&evaluate(module, primal, input)).pop().into_iter().collect();
        assert_close(
            &numbers(&evaluate(module, gradient, &input)),
            &differences(&input, fields, last).concat(),
        );
    }
}

#[test]
fn values_match_those_worked_by_hand() {
    assert_eq!(evaluate("hello", "double", &evaluate("hello", "square", &json!(3))), 18.0);
    assert_eq!(evaluate("det", "primal", &json!({ "ell": 3, "A": [2, 0, 1, 1, 3, 2, 1, 1, 4] })), 18.0);
    let clusters = json!({ "points": [[0], [2], [10], [14]], "centroids": [[0], [10]] });
    assert_eq!(evaluate("kmeans", "cost", &clusters), 20.0);
    assert_eq!(numbers(&evaluate("kmeans", "dir", &clusters)), [-1.0, -2.0]);
}

#[test]
fn the_mixture_s_gradient_matches_finite_differences() {
    let input = json!({
        "m": 1, "gamma": 1.5, "x": reals(&[4, 3], 1),
        "alpha": reals(&[2], 2), "mu": reals(&[2, 3], 3), "q": reals(&[2, 3], 4), "l": reals(&[2, 3], 5),
    });
    let (fields, slopes) = (["alpha", "mu", "q", "l"], evaluate("gmm", "jacobian", &input));
    let wanted = differences(&input, &fields, |input| numbers(&evaluate("gmm", "objective", input)));
    assert_close(&fields.map(|field| numbers(&slopes[field])).concat(), &wanted.concat());
}

#[test]
fn the_bundle_s_first_rows_match_finite_differences() {
    let input = json!({ "n": 2, "m": 3, "p": 15, "cam": reals(&[11], 1), "x": [1.0, 0.5, 4.0], "w": 0.7, "feat": [0.1, 0.2] });
    let errors = |input: &Value| numbers(&evaluate("ba", "objective", input)["reproj_error"]["elements"]);
    let (columns, matrix) =
        (differences(&input, &["cam", "x", "w"], errors), evaluate("ba", "jacobian", &input));
    let wanted: Vec<f64> =
        (0..2).flat_map(|row| columns.iter().map(move |column| column[row])).chain([-1.4]).collect();
    assert_close(&numbers(&matrix["vals"]), &wanted);
    assert_eq!(numbers(&matrix["cols"])[10..16], [10.0, 22.0, 23.0, 24.0, 31.0, 0.0]);
    assert_eq!(numbers(&matrix["rows"])[29..], [435.0, 465.0]);
}

#[test]
fn the_hand_s_jacobian_matches_finite_differences() {
    let model = json!({
        "parents": (-1..21).map(|bone| if bone % 4 == 0 { 0 } else { bone }).collect::<Vec<i32>>(),
        "base_relatives": reals(&[22, 4, 4], 1), "inverse_base_absolutes": reals(&[22, 4, 4], 2),
        "base_positions": reals(&[4, 4], 3), "weights": reals(&[4, 22], 4),
        "triangles": [[0, 1, 2], [3, 1, 0]], "is_mirrored": true,
    });
    let data = json!({ "points": reals(&[1, 3], 5), "correspondences": [1], "model": model });
    let input = json!({ "theta": reals(&[26], 6), "us": [[0.2, 0.3]], "data": data });
    let columns = differences(&input, &["us", "theta"], |input| numbers(&evaluate("ht", "objective", input)));
    let wanted: Vec<f64> = (0..3).flat_map(|row| columns.iter().map(move |column| column[row])).collect();
    assert_close(&numbers(&evaluate("ht", "jacobian", &input)), &wanted);
}

#[test]
fn the_nested_evals_agree_in_every_mode() {
    let outputs =
        |module, input| ["ff", "fr", "rf", "rr"].map(|modes| numbers(&evaluate(module, modes, &input)));
    let (particle, saddle) =
        (outputs("particle", json!({ "w": 0.1 })), outputs("saddle", json!({ "start": [0.5, -2] })));
    particle.iter().for_each(|output| assert_close(output, &particle[0]));
    assert!((particle[0][0] - 0.207).abs() < 0.01, "{particle:?}");
    assert!(saddle.concat().iter().all(|x| x.abs() < 1e-4), "{saddle:?}");
}

#[test]
fn each_run_is_timed_apart_from_compiling() {
    let input = json!({ "x": [3, 3], "min_runs": 2, "min_seconds": 0 });
    let reply =
        ask(&json!({ "id": 7, "kind": "evaluate", "module": "lse", "function": "gradient", "input": input }));
    let names: Vec<&Value> =
        reply["timings"].as_array().unwrap().iter().map(|timing| &timing["name"]).collect();
    assert_eq!(
        json!([reply["id"], reply["output"], names]),
        json!([7, [0.5, 0.5], ["compile", "evaluate", "evaluate"]])
    );
    assert_eq!(ask(&json!({ "id": 8, "kind": "analysis", "of": 7, "valid": true })), json!({ "id": 8 }));
}

#[test]
fn a_malformed_request_gets_a_failure_that_names_the_cause() {
    let evaluate = |module, function, input| {
        json!({ "id": 1, "kind": "evaluate", "module": module, "function": function, "input": input })
            .to_string()
    };
    for (request, cause) in [
        ("{\"id\": 1".to_owned(), "not JSON"),
        ("[1]".to_owned(), "`kind` is missing"),
        (json!({ "id": 1, "kind": "define", "module": "nonesuch" }).to_string(), "no eval \"nonesuch\""),
        (evaluate("lse", "hessian", json!({ "x": [1] })), "no function \"hessian\""),
        (evaluate("lse", "primal", json!({ "x": [[1], [2, 3]] })), "rectangular"),
        (evaluate("det", "primal", json!({ "ell": 2, "A": [1] })), "`A` must have"),
        (evaluate("ode", "primal", json!({ "x": [1], "s": -1 })), "`s` must be a whole number"),
        (
            evaluate("kmeans", "cost", json!({ "points": [[1, 2]], "centroids": [[1, 2, 3]] })),
            "as many columns",
        ),
    ] {
        let reply = super::reply(request.as_bytes(), false);
        assert!(reply["success"] == false && reply["error"].as_str().unwrap().contains(cause), "{reply}");
    }
}
