//! Foreign functions, inside every other feature.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use wengert::foreign::Routine;
use wengert::prelude::*;
use wengert::scalar::{self, Real};
use wengert::{
    ErrorKind, Foreign, Function, Parallel, Result, Target, custom_jvp, find_nan, jacobian_forward,
    jacobian_reverse, placeholder, size,
};

use crate::common::{assert_close, assert_near, both_ways, check, slopes, values};

/// `f` of each element, and how often the routine has run.
fn counted(name: &str, f: impl Fn(f64) -> f64 + Send + Sync + 'static) -> (Foreign, Arc<AtomicUsize>) {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let function = Foreign::new(name, Tensor::clone, move |x, y| {
        counter.fetch_add(1, Relaxed);
        y[0].as_mut_slice()?.iter_mut().zip(x[0].as_slice()?).for_each(|(y, &x)| *y = f(x));
        Ok(())
    });
    (function, calls)
}

fn each(name: &str, f: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Foreign {
    counted(name, f).0
}

/// The sine, whose derivatives come from foreign functions as far as the third.
fn sine() -> Foreign {
    let chain = [("sine", f64::sin as fn(f64) -> f64), ("cosine", f64::cos), ("minus_sine", |x| -x.sin())];
    chain.into_iter().rev().fold(each("minus_cosine", |x| -x.cos()), |slope, (name, f)| {
        each(name, f).with_jvp(move |x, _, dx| slope.call(x).map(|slope| slope * dx))
    })
}

/// The square root, which fails below 0.
fn root() -> Foreign {
    Foreign::new("root", Tensor::clone, |x, y| {
        let x = x[0].as_slice::<f64>()?[0];
        y[0].as_mut_slice()?[0] =
            if x < 0.0 { return Err(format!("{x} is negative").into()) } else { x.sqrt() };
        Ok(())
    })
    .with_jvp(|_, y, dx| dx / (y * 2.0))
}

fn plainly<I: Tree + 'static>(f: &Foreign<I>) -> impl Fn(&I) -> Tensor + Sync {
    |x| f.call(x).unwrap()
}

#[test]
fn it_runs_eagerly_compiled_mapped_and_in_loops() {
    let (f, x) = (sine(), tensor([[0.5, 1.0, 2.0], [3.0, -1.0, 0.0]]));
    type Map<'a> = &'a (dyn Fn(&Tensor) -> Tensor + Sync);
    let ways: [fn(Map, &Tensor) -> Tensor; 7] = [
        |f, x| f(&x.t()),
        |f, x| vmap(vmap(f))(x),
        |f, x| for_loop(3, x, |_, x| f(x) + x),
        |f, x| while_loop(x, |x| x.sum().less(20.0), |x| f(x).abs() + x + 1.0),
        |f, x| vmap(|row: &Tensor| cond(&row.sum().greater(3.0), || f(row), || row * 2.0))(x),
        |f, x| scan(x.slice(0), x, |sum: &Tensor, row: &Tensor| (f(sum) + row, f(row))).1,
        |f, x| checkpoint(|x: &Tensor| f(&f(x)))(x),
    ];
    for way in ways {
        let (foreign, own) = (|x: &Tensor| way(&plainly(&f), x), |x: &Tensor| way(&Tensor::sin, x));
        both_ways(foreign, &x, &values(&own(&x)));
        both_ways(jacobian_forward(foreign), &x, &values(&jacobian(own)(&x)));
        both_ways(jacobian_reverse(foreign), &x, &values(&jacobian(own)(&x)));
        both_ways(
            hessian(|x: &Tensor| foreign(x).sum()),
            &x,
            &values(&hessian(|x: &Tensor| own(x).sum())(&x)),
        );
        let compiled = jit(foreign);
        let slope = grad(|x: &Tensor| compiled.call(x).map(|y| y.sum()))(&x).unwrap();
        assert_close(&slope, &values(&grad(|x: &Tensor| own(x).sum())(&x)));
    }
    slopes(&plainly(&f), 3, &mut |slope| both_ways(slope, &tensor(0.7), &[-0.7_f64.cos()]));
}

#[test]
fn it_takes_and_gives_trees_of_any_types_and_named_sizes() -> Result<()> {
    let like = |(x, _): &(Tensor, Tensor)| {
        (placeholder(x.dim(0) - 1, DType::F32), tensor(false), zeros(0, DType::I32))
    };
    let steps = Foreign::new("steps", like, |x, y| {
        let ([steps, is_long, nothing], gap) = (y, x[1].as_slice::<i64>()?[0]) else { unreachable!() };
        assert_eq!(
            (x[0].shape()[0] - 1, x[1].dtype(), nothing.as_mut_slice::<i32>()?.len()),
            (steps.shape()[0], DType::I64, 0)
        );
        for (step, pair) in steps.as_mut_slice()?.iter_mut().zip(x[0].as_slice::<f64>()?.windows(2)) {
            *step = (pair[1] - pair[0]) as f32 + gap as f32;
        }
        is_long.as_mut_slice()?[0] = x[0].shape()[0] > 2;
        Ok(())
    });
    let function = trace("f", steps.as_fn(), (placeholder(size("n"), DType::F64), tensor(0_i64)))?;
    for (x, want) in [(tensor([1.0, 4.0, 9.0]), vec![4.0, 6.0]), (tensor([2.0]), vec![])] {
        for (got, is_long, _) in [function.call((&x, tensor(1_i64)))?, steps.call((&x, tensor(1_i64)))?] {
            assert_eq!((values(&got), is_long.item::<bool>()?), (want.clone(), want.len() == 2));
        }
    }
    Ok(())
}

#[test]
fn a_map_calls_it_for_each_example_unless_it_takes_a_batch() -> Result<()> {
    let ((f, calls), x) = (counted("double", |x| 2.0 * x), arange(24, DType::F64).reshape([2, 3, 4]));
    for (f, count) in [(f.clone(), 6), (f.batched(), 1)] {
        assert_close(&jit(vmap(vmap(f.as_fn()))).call(&x)?, &values(&(&x * 2.0)));
        assert_eq!(calls.swap(0, Relaxed), count);
        assert_eq!(vmap(f.as_fn())(&zeros([0, 3], DType::F64))?.shape()?, [0, 3]);
        calls.store(0, Relaxed);
    }
    let shapes = Foreign::new(
        "shapes",
        |_: &(Tensor, Tensor)| tensor(0_i64),
        |x, y| {
            assert_eq!([x[0].shape(), x[1].shape(), y[0].shape()], [&[2, 3, 4][..], &[2, 5], &[2]]);
            Ok(())
        },
    );
    let shapes = shapes.batched();
    vmap(|x: &Tensor| shapes.call((x, zeros(5, DType::F64))))(&x).map(drop)
}

#[test]
fn a_pure_call_is_shared_dropped_and_hoisted_and_an_effect_is_not() -> Result<()> {
    let (pure, calls) = counted("twice", |x| 2.0 * x);
    for (f, count) in [(pure.clone(), 1), (pure.effect(), 13)] {
        let program = |x: &Tensor| {
            let (a, b, _) = (f.call(x)?, f.call(x)?, f.call(x + 1.0)?);
            for_loop(10, a + b, |_, sum| f.call(x).map(|y| sum + y))
        };
        assert_close(&jit(program).call(tensor(1.0))?, &[24.0]);
        assert_eq!(calls.swap(0, Relaxed), count);
    }
    Ok(())
}

#[test]
fn effects_keep_their_order_and_idle_lanes_have_none() -> Result<()> {
    let seen = Arc::new(Mutex::new(Vec::<f64>::new()));
    let list = seen.clone();
    let log = Foreign::new(
        "log",
        |_: &Tensor| (),
        move |x, _| {
            list.lock().unwrap().extend(x[0].as_slice::<f64>()?);
            Ok(())
        },
    );
    let log = log.effect();
    let f = |x: &Tensor| {
        log.call(x.sum())?;
        let y =
            vmap(|x: &Tensor| cond(&x.greater(0.0), || log.call(x).map(|()| x * x), || Ok(x.clone())))(x)?;
        for_loop(2, y.sum(), |_, y| log.call(y).map(|()| y * 2.0))
    };
    let x = tensor([3.0, -1.0, 2.0]);
    assert_eq!(trace("f", f, &x)?.effects()[0], "foreign \"log\"");
    let compiled = jit(f);
    let ways: [&dyn Fn() -> Result<Tensor>; 5] =
        [&|| f(&x), &|| compiled.call(&x), &|| grad(f)(&x), &|| jit(grad(f)).call(&x), &|| {
            grad(compiled.as_fn())(&x)
        }];
    for way in ways {
        way().map(drop)?;
        assert_eq!(std::mem::take(&mut *seen.lock().unwrap()), [4.0, 3.0, 2.0, 12.0, 24.0]);
    }
    Ok(())
}

#[test]
fn a_derivative_does_not_repeat_an_effect() -> Result<()> {
    let (draw, calls) = counted("draw", |_| 3.0);
    let draw = draw.effect();
    let f = |x: &Tensor| draw.call(x.stop_gradient()).map(|noise| noise * x);
    assert_close(&jit(grad(f)).call(tensor(1.0))?, &[3.0]);
    assert_eq!(calls.load(Relaxed), 1);
    let error = grad(|x: &Tensor| for_loop(3, x, |_, x| f(x)))(&tensor(1.0)).unwrap_err();
    assert!(error.to_string().contains("would have to call `draw` again"), "{error}");
    Ok(())
}

#[test]
fn it_is_not_run_on_operands_that_the_program_would_not_give_it() {
    let (root, x) = (root(), tensor([4.0, -1.0, 9.0]));
    let guarded = |x: &Tensor| cond(&x.greater(0.0), || plainly(&root)(x), || x * 0.0);
    both_ways(vmap(guarded), &x, &[2.0, 0.0, 3.0]);
    both_ways(vmap(grad(guarded)), &x, &[0.25, 0.0, 1.0 / 6.0]);
    let no_steps = |x: &Tensor| while_loop(x, |y| y.greater(0.0), |y| y - plainly(&root)(x));
    both_ways(no_steps, &tensor(-1.0), &[-1.0]);
}

#[test]
fn its_errors_and_panics_are_errors_of_the_call() {
    let (root, wild) = (root(), each("wild", |x| panic!("no root of {x}")));
    let single = Foreign::new("single", Tensor::clone, |x, _| Ok(x[0].as_slice::<f32>().map(drop)?));
    let unnamed = each("no name", |x| x);
    let mut messages = Vec::new();
    for f in [root, wild, single, unnamed] {
        let looped = |x: &Tensor| for_loop(2, x, |_, x| f.call(x));
        let x = tensor(-1.0);
        let errors =
            [f.call(&x), jit(f.as_fn()).call(&x), looped(&x), jit(vmap(looped)).call(tensor([-1.0]))];
        let errors = errors.map(|result| result.unwrap_err());
        assert!(errors.iter().all(|error| error.location().unwrap().file() == file!()), "{errors:?}");
        assert!(
            errors
                .iter()
                .all(|error| error.to_string().lines().next() == errors[0].to_string().lines().next())
        );
        messages.push(errors[0].to_string());
    }
    let nan = find_nan(|| each("ln", f64::ln).call(tensor(-1.0)));
    let no_rule = grad(each("ln", f64::ln).as_fn())(&tensor(1.0));
    let typed = |f: &Foreign| trace("f", f.as_fn(), tensor(1.0)).unwrap();
    let stablehlo = typed(&each("ln", f64::ln)).to_stablehlo();
    let unbound = Function::<Tensor, Tensor>::from_bytes(&typed(&sine()).to_bytes().unwrap());
    messages.extend(
        [nan.unwrap_err(), no_rule.unwrap_err(), stablehlo.unwrap_err(), unbound.unwrap_err()]
            .map(|error| error.to_string()),
    );
    check("errors_of_foreign_functions", messages.join("\n\n"));
}

#[test]
fn without_a_rule_only_a_derivative_through_it_is_an_error() {
    let (f, x) = (each("ln", f64::ln), tensor(2.0));
    let through = |x: &Tensor| f.call(x);
    let looped = |x: &Tensor| for_loop(2, x, |_, x| f.call(x));
    let compiled = jit(through);
    for g in [&through as &(dyn Fn(&Tensor) -> Result<Tensor> + Sync), &looped, &compiled.as_fn()] {
        for result in [grad(g)(&x), jit(grad(g)).call(&x), jacobian_forward(g)(&x)] {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::Derivative);
        }
    }
    let around = |x: &Tensor| x * plainly(&f)(x).stop_gradient() + plainly(&f)(x).greater(0.0).select(x, 0.0);
    slopes(&around, 1, &mut |slope| both_ways(slope, &x, &[2_f64.ln() + 1.0]));
}

#[test]
fn a_linear_one_has_every_derivative_and_serves_in_rules() {
    let differences = Foreign::new(
        "differences",
        |x: &Tensor| x.slice(1..),
        |x, y| {
            let pairs = x[0].as_slice::<f64>()?.windows(2);
            y[0].as_mut_slice()?.iter_mut().zip(pairs).for_each(|(y, pair)| *y = pair[1] - pair[0]);
            Ok(())
        },
    );
    let transpose = Foreign::new(
        "spread",
        |y: &Tensor| placeholder(y.dim(0) + 1, DType::F64),
        |y, x| {
            let x = x[0].as_mut_slice::<f64>()?;
            y[0].as_slice::<f64>()?
                .iter()
                .enumerate()
                .for_each(|(k, y)| (x[k], x[k + 1]) = (x[k] - y, x[k + 1] + y));
            Ok(())
        },
    );
    let (linear, x) = (differences.clone().with_transpose(&transpose), tensor([0.3, 1.0, -2.0, 0.5]));
    let in_rule = linear.clone();
    let ruled =
        custom_jvp(plainly(&differences), move |_: &Tensor, _: &Tensor, dx: &Tensor| in_rule.call(dx));
    let energy = |step: &dyn Fn(&Tensor) -> Tensor, x: &Tensor| step(&x.sin()).powi(4).sum();
    let want = values(&hessian(|x: &Tensor| energy(&|x| x.slice(1..) - x.slice(..-1), x))(&x));
    for step in [&plainly(&linear) as &(dyn Fn(&Tensor) -> Tensor + Sync), &ruled] {
        let f = |x: &Tensor| energy(step, x);
        let compiled = jit(f);
        both_ways(hessian(f), &x, &want);
        both_ways(jacobian_reverse(grad(f)), &x, &want);
        both_ways(hessian(|x: &Tensor| compiled.call(x).unwrap()), &x, &want);
    }
}

#[test]
fn a_reverse_rule_keeps_residuals_which_have_no_derivative() -> Result<()> {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let f = Foreign::with_residuals(
        "sine",
        |x: &Tensor| (x.clone(), x.clone()),
        move |x, y| {
            counter.fetch_add(1, Relaxed);
            (y[0].as_mut_slice()?[0], y[1].as_mut_slice()?[0]) = x[0].as_slice::<f64>()?[0].sin_cos();
            Ok(())
        },
        |_, _, cosine, dy| cosine * dy,
    );
    let (x, compiled) = (tensor(0.4), jit(f.as_fn()));
    for slope in [grad(f.as_fn())(&x), jit(grad(f.as_fn())).call(&x), jacobian_forward(f.as_fn())(&x)] {
        assert_close(&slope?, &[0.4_f64.cos()]);
    }
    assert_eq!(calls.swap(0, Relaxed), 3);
    let looped = jit(value_and_grad(|x: &Tensor| for_loop(5, x, |_, x| f.call(x)))).call(&x)?.1;
    assert_close(&looped, &values(&grad(|x: &Tensor| for_loop(5, x, |_, x| x.sin()))(&x)));
    assert_eq!(calls.load(Relaxed), 5);
    for second in [hessian(f.as_fn())(&x), grad(grad(f.as_fn()))(&x), jit(hessian(compiled.as_fn())).call(&x)]
    {
        assert!(second.unwrap_err().to_string().contains("residual"));
    }
    Ok(())
}

#[test]
fn it_may_call_wengert_and_even_the_function_that_calls_it() -> Result<()> {
    static FACTORIAL: OnceLock<Function<Tensor, Tensor>> = OnceLock::new();
    let before = Foreign::new("before", Tensor::clone, |x, y| {
        let n = x[0].as_slice::<f64>()?[0];
        // Enough work for the pool, and a derivative of its own.
        let one = grad(|x: &Tensor| x.exp().sum())(&zeros(100_000, DType::F64)).mean();
        let inner = if n > 1.0 { FACTORIAL.get().unwrap().call(tensor(n - 1.0))? } else { one };
        y[0].as_mut_slice()?[0] = inner.item::<f64>()?;
        Ok(())
    });
    let function = trace("factorial", |n: &Tensor| before.call(n).map(|rest| rest * n), tensor(0.0))?;
    let function = FACTORIAL.get_or_init(|| function);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_close(&function.call(tensor(6.0)).unwrap(), &[720.0]));
        }
    });
    Ok(())
}

#[test]
fn a_compiled_function_keeps_its_routine_alive_and_no_longer() -> Result<()> {
    let (f, calls) = counted("half", |x| x / 2.0);
    let function = trace("f", f.as_fn(), tensor(0.0))?;
    drop(f);
    assert_close(&function.call(tensor(3.0))?, &[1.5]);
    drop(function);
    assert_eq!(Arc::strong_count(&calls), 1);
    Ok(())
}

#[test]
fn a_file_names_its_routines_and_loading_binds_them() -> Result<()> {
    let (folder, x) = (tempfile::tempdir().unwrap(), tensor(0.5));
    let weight = tensor(3.0);
    let make = || {
        let f = sine();
        trace("f", |x: &Tensor| f.call(x).map(|y| y * &weight), &x)
    };
    let (function, again) = (make()?, make()?);
    assert_eq!((function.name(), function.to_bytes()?), (again.name(), again.to_bytes()?));
    for path in ["f.wir", "f.wgt"].map(|name| folder.path().join(name)) {
        function.save(&path)?;
        let loaded = Function::<Tensor, Tensor>::load_with(&path, &again.routines())?;
        assert_close(&hessian(loaded.as_fn())(&x)?, &[-3.0 * 0.5_f64.sin()]);
        let missing = Function::<Tensor, Tensor>::load_with(&path, &again.routines()[..3]).unwrap_err();
        assert!(
            missing.kind() == ErrorKind::NotFound
                && missing.to_string().contains("bound: \"minus_cosine\"\n")
        );
        let unbound = Function::<Tensor, Tensor>::load_unbound(&path)?;
        assert!(unbound.to_bytes()? == function.to_bytes()? && unbound.call(&x).is_err());
    }
    let twins = trace("f", |x: &Tensor| each("g", f64::sin).call(each("g", f64::cos).call(x)?), &x)?;
    assert_close(&twins.call(&x)?, &[0.5_f64.cos().sin()]);
    assert_eq!(twins.to_bytes().unwrap_err().kind(), ErrorKind::Attribute);
    assert_eq!(twins.to_object("f", Target::Aarch64).unwrap_err().kind(), ErrorKind::Attribute);

    let _alive = Routine::new("g", |_, _| Ok(()));
    let forged = "fn f() -> f64 { %0 = scalar 1 : i64 %1 = foreign %0 name=\"g\" : f64 return %1 }";
    let forged: Function = Function::from_bytes(forged.as_bytes())?;
    assert_eq!(forged.call(Vec::<Tensor>::new()).unwrap_err().kind(), ErrorKind::Malformed);
    Ok(())
}

#[test]
fn replicas_sparse_derivatives_and_scalar_code_call_it() -> Result<()> {
    let (f, world) = (sine(), Parallel::new(vec![Device::cpu(); 2])?);
    let packed = world.pack(&[tensor(1.0), tensor(2.0)])?;
    for sines in [f.call(&packed)?, jit(f.as_fn()).call(&packed)?] {
        assert_close(&stack(world.unpack(&sines)?, 0), &[1_f64.sin(), 2_f64.sin()]);
    }

    let (x, mut dense) = ([1.0, 2.0], [0.0; 4]);
    wengert::sparse::jacobian(f.as_fn(), &tensor(x))?.evaluate(&x)?.write_dense(&mut dense)?;
    assert_near(&dense, &[1_f64.cos(), 0.0, 0.0, 2_f64.cos()]);

    let total = |x: &[Real]| scalar::call_tensor_fn(f.as_fn(), x).map(|y| y[0] * y[1]);
    let (mut fast, mut slope) = (scalar::compile(total), [0.0; 2]);
    for x in [[1.0_f64, 2.0], [-3.0, 0.5]] {
        let want = [x[0].cos() * x[1].sin(), x[0].sin() * x[1].cos()];
        scalar::gradient(total, &x, &mut slope).map(|_| assert_near(&slope, &want))?;
        fast.gradient(&x, &mut slope).map(|_| assert_near(&slope, &want))?;
    }
    assert_eq!(fast.compilations(), 1);
    Ok(())
}

#[test]
fn a_forward_jacobian_makes_the_effects_of_a_loop_once() -> Result<()> {
    let (tick, calls) = counted("tick", |x| x);
    let tick = tick.effect();
    let turn = |c: &Tensor| cond(&c.sum().greater(0.0), || c.sin(), || c.cos());
    let ticked = |x: &Tensor| for_loop(3, x, |_, c| tick.call(c.stop_gradient()).map(|_| turn(c)));
    let x = tensor([0.5, 1.0, 1.5, 2.0]);
    let wanted = values(&jacobian_reverse(|x: &Tensor| turn(&turn(&turn(x))))(&x));
    assert_close(&jacobian_forward(ticked)(&x)?, &wanted);
    assert_eq!(calls.swap(0, Relaxed), 3);
    // Here the tangent starts as zeros that every seed shares.
    let scaled = |rate: &Tensor| {
        let step = |c: &Tensor| tick.call(c.stop_gradient()).map(|_| checkpoint(|c: &Tensor| c * rate)(c));
        for_loop(2, &x, |_, c| step(c))
    };
    assert_close(&jit(jacobian_forward(scaled)).call(&x)?.sum_over(1), &values(&(x.square() * 2.0)));
    assert_eq!(calls.load(Relaxed), 2);
    Ok(())
}

#[test]
fn an_export_cannot_have_the_name_of_its_foreign_function() -> Result<()> {
    let f = trace("f", each("same", |x| x).as_fn(), tensor(1.0))?;
    assert_eq!(f.to_object("same", Target::X86_64V3).unwrap_err().kind(), ErrorKind::Attribute);
    Ok(())
}
