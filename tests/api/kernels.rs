//! The ways in which compiled loops save work, each held to eager code at sizes on both sides of where it applies.

use wengert::DType::{F32, F64, I32, I64};
use wengert::prelude::*;
use wengert::{ErrorKind, Profile, Scan, Stage, Target};

use crate::common::{assert_close, values};

/// Whole numbers from −5 to 5, whose sums round in no order.
fn whole(shape: &[usize], dtype: DType, seed: u64) -> Tensor {
    random::integers(&random::key(seed), shape, -5..6).cast(dtype)
}

/// Asserts that compiled code gives the bits of eager code, and returns its profile.
#[track_caller]
fn agrees<I: Tree, O: Tree>(f: impl Fn(&I) -> O + Sync, x: &I) -> Profile {
    let bits = |tree: O| -> Vec<Vec<u64>> {
        tree.leaves()
            .into_iter()
            .map(|leaf| values(&(leaf + 0)).into_iter().map(f64::to_bits).collect())
            .collect()
    };
    let compiled = jit(&f);
    assert!(bits(compiled.call(x).unwrap()) == bits(f(x)), "compiled and eager results differ");
    compiled.profile(x, 1).unwrap()
}

/// How often the kernels with `word` in their names ran.
fn runs(profile: &Profile, word: &str) -> u64 {
    profile.kernels().iter().filter(|kernel| kernel.name().contains(word)).map(|kernel| kernel.runs()).sum()
}

fn loops<I: Tree, O: Tree>(f: impl Fn(&I) -> O, x: &I) -> String {
    trace("f", f, x).unwrap().emit(Stage::Loops, Target::X86_64V3).unwrap()
}

fn shifted(x: &Tensor) -> Tensor {
    concat([x.slice(1..), x.slice(..1)], 0)
}

fn mixed(x: &Tensor) -> Tensor {
    (shifted(x) + x).remainder(7)
}

#[test]
fn a_stencil_copies_its_carry_in_no_turn() {
    let x = whole(&[50], F64, 1);
    for turns in 0..6 {
        assert!(runs(&agrees(|x: &Tensor| for_loop(turns, x, |_, u| mixed(u)), &x), "copy") <= 1);
        let counted = |(x, turns): &(Tensor, Tensor)| for_loop(turns, x, |_, u| mixed(u));
        assert!(runs(&agrees(counted, &(x.clone(), tensor(turns as i64))), "copy") <= 2);
    }
}

#[test]
fn carries_that_take_each_others_places_turn_in_a_ring() {
    let start = [1, 2, 3].map(|seed| whole(&[7, 9], F32, seed));
    let step = |_: &Tensor, [a, b, c]: &[Tensor; 3]| [b.clone(), c.clone(), mixed(&(a + shifted(c)))];
    for turns in 1..10 {
        assert!(runs(&agrees(|x: &[Tensor; 3]| for_loop(turns, x, step), &start), "copy") <= 3);
    }
    agrees(|x: &[Tensor; 3]| for_loop(&x[0].slice((0, 0)).abs().cast(I64) + 2, x, step), &start);
    // One value goes to two carries, and two trade places.
    agrees(|x: &[Tensor; 3]| for_loop(5, x, |_, [a, _, c]| [mixed(a), mixed(a), a + c]), &start);
    agrees(|x: &[Tensor; 3]| for_loop(5, x, |_, [a, b, c]| [b.clone(), a.clone(), mixed(&(c + a))]), &start);
}

#[test]
fn rings_nest_in_loops_and_branches() {
    let x = whole(&[40], F64, 4);
    for (outer, inner) in [(2, 2), (2, 3), (3, 2), (3, 3)] {
        agrees(|x: &Tensor| for_loop(outer, x, |_, u| for_loop(inner, u, |_, v| mixed(v))), &x);
        let branching = |i: &Tensor, u: &Tensor| {
            let bumped = cond(&i.equal(1), || u.dynamic_update(i, &ones(2, F64), 0), || u * 2.0);
            mixed(&for_loop(i + inner, &bumped, |_, v| mixed(v)))
        };
        agrees(|x: &Tensor| for_loop(outer, x, branching), &x);
    }
}

#[test]
fn a_product_reads_and_writes_the_rows_of_a_scan_where_they_lie() {
    let inputs = (whole(&[6, 12, 10], F32, 1), whole(&[10, 11], F32, 2));
    for scan in [Scan::new(), Scan::new().reverse()] {
        let f = |(xs, w): &(Tensor, Tensor)| scan.run((), xs, |(), x: &Tensor| ((), x.matmul(w))).1;
        let profile = agrees(f, &inputs);
        assert_eq!(runs(&profile, ""), 6, "{profile}");
    }
}

#[test]
fn the_gradient_of_a_periodic_shift_takes_one_pass() {
    let sideways = |x: &Tensor| concat([x.slice((.., -1..)), x.slice((.., ..-1))], 1);
    let slope = grad(|x: &Tensor| (x * (shifted(x) + 2.0 * sideways(x))).sum());
    assert_eq!(runs(&agrees(slope, &whole(&[70, 90], F64, 1)), ""), 1);
}

#[test]
fn updates_at_the_ends_of_an_axis_fuse_and_stay_right_however_many() {
    let walled = |x: &Tensor| {
        let row = x.slice(3..4);
        (x * 2.0).dynamic_update(0, &row, 0).dynamic_update(-1, &-&row, 0) + 1.0
    };
    agrees(walled, &whole(&[30, 21], F32, 1));
    let prefixes =
        grad(|x: &Tensor| (1..12).fold(x.square().sum(), |sum, k| sum + x.slice(..k).square().sum()));
    agrees(prefixes, &whole(&[200], F64, 2));
}

#[test]
fn the_gradient_of_a_stencil_in_a_padded_cube_takes_one_pass() {
    let neighbours = |x: &Tensor| {
        let (p, mid) = (x.pad([[1, 1]; 3], 0.0), || span(1, -1));
        let along_x = p.slice((2.., mid(), mid())) + p.slice((..-2, mid(), mid()));
        let along_y = p.slice((mid(), 2.., mid())) + p.slice((mid(), ..-2, mid()));
        along_x + along_y + p.slice((mid(), mid(), 2..)) + p.slice((mid(), mid(), ..-2))
    };
    let slope = |(x, w): &(Tensor, Tensor)| grad(|x: &Tensor| (neighbours(x) * w).sum())(x);
    assert_eq!(runs(&agrees(slope, &[1, 2].map(|seed| whole(&[14, 15, 19], F32, seed)).into()), ""), 1);
}

#[test]
fn a_table_of_indices_is_checked_once_but_fails_only_in_a_turn() {
    let f =
        jit(|(x, indices, turns): &(Tensor, Tensor, Tensor)| for_loop(turns, x, |_, u| u.take(indices, 0)));
    let (x, indices) = (arange(100, F64), arange(100, I64));
    assert_eq!(runs(&f.profile((&x, &indices, tensor(9_i64)), 1).unwrap(), "all"), 1);
    assert!(f.call((&x, &indices + 3, tensor(0_i64))).is_ok());
    let error = f.call((&x, &indices + 3, tensor(1_i64))).unwrap_err();
    assert!(error.kind() == ErrorKind::Index && error.to_string().contains("102"), "{error}");
}

#[test]
fn random_numbers_have_their_eager_bits_in_narrow_lanes_and_in_pairs() {
    let key = random::key(7);
    for shape in [&[13][..], &[1003], &[37, 41]] {
        let draws = |key: &Tensor| {
            let normals = [F32, F64].map(|dtype| random::normal(key, shape, dtype));
            (normals, random::uniform(key, shape, F32), random::bernoulli(key, shape, 0.3).cast(F32))
        };
        agrees(draws, &key);
    }
    let drawn = |key: &Tensor| random::normal(key, 1024, F32);
    let in_a_loop = |key: &Tensor| scan((), random::keys(key, 3), |(), key: &Tensor| ((), drawn(key))).1;
    agrees(in_a_loop, &key);
    assert!(loops(drawn, &key).contains("; 8] = ") && loops(in_a_loop, &key).contains("; 8] = "));
}

#[test]
fn counters_that_outgrow_32_bits_do_not_wrap() {
    let f = |x: &Tensor| {
        let count = arange(100, I64);
        let steps = [1, 1 << 20, 21_691_753, 21_691_754, -21_691_754, 1_i64 << 40];
        steps.map(|step| {
            (&count * step + 100).cast(F64)
                + (&count * step).less(5).cast(F64)
                + (!&count - step).cast(F64)
                + x
        })
    };
    agrees(f, &tensor(0.0));
}

#[test]
fn transposes_are_tiled_with_their_edges() {
    for (dtype, [rows, columns]) in [(F32, [64, 64]), (F32, [83, 101]), (F64, [300, 517]), (I64, [17, 250])] {
        let inputs = [[columns, rows], [rows, columns], [rows, 1]].map(|shape| whole(&shape, dtype, 3));
        agrees(
            |[x, y, column]: &[Tensor; 3]| [x.t() * y + column, x.t().greater(0).select(y, column)],
            &inputs,
        );
    }
    agrees(|x: &Tensor| x.swap_axes(1, 2).cast(F64), &whole(&[5, 70, 90], F32, 1));
    assert!(!loops(|x: &Tensor| x.t() + 1.0, &zeros([128, 128], F32)).contains("8 by 128"));
}

#[test]
fn reversed_rows_and_windows_side_by_side_move_as_whole_vectors() {
    for (dtype, shape) in [(F32, [2, 3, 9, 35]), (F64, [1, 2, 8, 16])] {
        let x = whole(&shape, dtype, 1);
        agrees(|x: &Tensor| (x.flip(3) * x, x.flip(3).greater(0).flip(2).select(x, 1.0)), &x);
        agrees(
            grad(|x: &Tensor| {
                (x.flip(3).square() * x).sum() + x.max_pool2d([2, 2], [2, 2], [0, 0]).sum() * 12.0
            }),
            &x,
        );
    }
    assert!(!loops(|x: &Tensor| x.flip(0) + 1.0, &zeros(64, F32)).contains("by -1"));
}

#[test]
fn distances_have_a_sum_for_each_lane_in_many_dimensions() {
    let distances = |x: &Tensor| (x.expand_dims(1) - x.expand_dims(0)).square().sum_over(-1);
    for dimensions in [16, 17, 33, 64, 65] {
        let x = whole(&[24, dimensions], F32, 1);
        agrees(distances, &x);
        assert_eq!(loops(distances, &x).contains("swap"), dimensions > 64);
    }
}

#[test]
fn long_scatters_are_shared_among_tasks() {
    for (table, count) in [(&[10][..], 70_003), (&[5, 3], 30_001), (&[900, 32], 4000), (&[40, 192], 700)] {
        let shape = [&[count], &table[1..]].concat();
        let indices = random::integers(&random::key(1), count, -(table[0] as i64)..table[0] as i64);
        let indices = if table.len() > 1 { indices.expand_dims(1) } else { indices };
        for dtype in [F32, I64] {
            let f = |(table, values): &(Tensor, Tensor)| table.scatter_add(&indices, values, 0);
            let profile = agrees(f, &(whole(table, dtype, 2), whole(&shape, dtype, 3)));
            let mut scatters = profile.kernels().iter().filter(|kernel| kernel.name().contains("update"));
            assert!(scatters.any(|kernel| kernel.tasks() > 1), "{profile}");
        }
    }
}

#[test]
fn a_shared_scatter_leaves_what_it_does_not_reach_absent() {
    let indices = random::integers(&random::key(1), 40_000, 1..4);
    let slope = jit(grad(|x: &Tensor| x.sqrt().take(&indices, 0).sum())).call(arange(5, F64)).unwrap();
    assert_eq!([0, 4].map(|k| values(&slope)[k]), [0.0; 2]);
}

#[test]
fn short_inner_axes_are_walked_as_one() {
    let f = |(x, gain): &(Tensor, Tensor)| {
        let scaled = x * gain.reshape((-1, 1, 1));
        [scaled.sum_over([0, 2, 3]), &scaled - scaled.max_over(keep([2, 3]))]
    };
    let inputs = (whole(&[6, 5, 7, 9], F32, 1), whole(&[5], F32, 2));
    agrees(f, &inputs);
    agrees(
        |x: &Tensor| [x.slice((.., .., 1..)).sum_over([2, 3]), x.slice((.., .., .., 1..)).sum_over([2, 3])],
        &inputs.0,
    );
    assert!(trace("f", f, &inputs).unwrap().emit(Stage::Fused, Target::X86_64V3).unwrap().contains("for 63"));
}

#[test]
fn a_chain_of_marked_products_keeps_zeros_apart_from_what_is_absent() {
    let x = tensor([-2.0, -0.0, 0.0, 1e-300, 3.0, f64::INFINITY, f64::NAN].repeat(5));
    let slope = grad(|x: &Tensor| {
        let y = (x * 1e-200).sqrt() / (x - 3.0);
        x.greater_equal(0.0).select(&y * x + y.square(), 0.0).sum()
    });
    let text = |x: Tensor| values(&x).iter().map(|x| format!("{x:.9e}")).collect::<Vec<_>>();
    assert_eq!(text(jit(&slope).call(&x).unwrap()), text(slope(&x)));
}

#[test]
fn a_profile_totals_kernels_by_their_work_and_by_line() {
    let layers = |(x, w): &(Tensor, Tensor)| (0..30).fold(x.clone(), |x, _| x.matmul(w).tanh());
    let profile = jit(layers).profile((ones([20, 30], F32), eye(30, F32)), 3).unwrap();
    let text = profile.to_string();
    assert_eq!(text.matches("matmul_20x30x30").count(), 1, "{text}");
    assert!(
        ["GFLOP/s", "GB/s", "copies", "outside kernels", "line"].iter().all(|word| text.contains(word)),
        "{text}"
    );
    assert_eq!(format!("{profile:#}").matches("matmul_20x30x30").count(), 30);
    assert_eq!(profile.kernels().iter().map(|kernel| kernel.flops()).sum::<usize>(), 30 * 2 * 20 * 30 * 30);

    let patch = jit(|(x, at): &(Tensor, Tensor)| x.dynamic_slice(at, 100, 0).exp());
    let profile = patch.profile((zeros(100_000, F64), tensor(5_i64)), 1).unwrap();
    assert_eq!(profile.kernels()[0].bytes(), 2 * 800 + 8);
    assert_close(&patch.call((zeros(100_000, F64), tensor(5_i64))).unwrap(), &[1.0; 100]);
}

#[test]
fn a_long_body_keeps_its_stores_in_order_and_more_totals_than_there_are_registers() -> wengert::Result<()> {
    for (len, dtype) in [(1003, DType::F64), (77, DType::F32), (5, DType::F64)] {
        let step = |[x, y, totals]: &[Tensor; 3]| {
            let (next, wave) = ((x.tanh().exp() + y.square()).ln(), (y.sin() + x).erf());
            // Whole numbers add up exactly, in any order.
            let total = |k: i32| ((&next + &wave * k) * 100.0).round().sum();
            [next.clone(), wave.clone(), totals + stack((0..40).map(total), 0)]
        };
        let f = |x: &Tensor| for_loop(3, &[x.clone(), -x, zeros(40, dtype)], |_, state| step(state));
        let x = linspace(-2.0, 2.0, len, dtype);
        for (compiled, eager) in jit(f).call(&x)?.iter().zip(f(&x)) {
            let error: f64 = (compiled - eager).abs().max().cast(DType::F64).item()?;
            assert!(error < 1e-5, "{error} at {len}");
        }
    }
    Ok(())
}

#[test]
fn small_products_in_a_loop_stay_on_the_thread_of_its_kernels() {
    let states = |[w, h]: &[Tensor; 2]| for_loop(3, h, |_, h| h.matmul(w).matmul(&w.t()).clamp(-2.0, 2.0));
    let profile = agrees(states, &[whole(&[64, 512], F32, 1), whole(&[8, 64], F32, 2)]);
    assert_eq!(runs(&profile, "matmul"), 6);
    assert!(profile.kernels().iter().all(|kernel| kernel.tasks() == 1), "{profile}");
}

#[test]
fn each_loop_of_a_kernel_has_the_lanes_that_its_own_values_need() {
    let f = |x: &Tensor| {
        let centred = x - x.max_over(keep(1));
        let wide = centred.cast(F64).square();
        let (total, least) = (wide.sum_over(keep(1)), (wide + 1.0).cast(F32).min_over(keep(1)));
        centred * total.cast(F32) + least
    };
    for len in [5, 8, 31, 64, 100, 333] {
        agrees(f, &whole(&[40, len], F32, 1));
    }
    let text = loops(f, &whole(&[40, 64], F32, 1));
    let rows_of_x =
        |lanes: &str| text.lines().any(|line| line.contains("f32 = b0[") && line.ends_with(lanes));
    assert!(rows_of_x("; 8]") && rows_of_x("; 4]"), "{text}");
}

#[test]
fn an_index_that_is_clamped_in_32_bits_is_read_as_any_other() {
    let table = arange(100, F32);
    let edges = tensor([f32::NAN, f32::INFINITY, -f32::INFINITY, 2e9, -2e9, 3e9, -2147483648.0, -0.9, 99.9]);
    let places = concat([edges, whole(&[91], F32, 1) * 30.5], 0);
    for (low, high) in [(0, 99), (0, 4), (-100, 99), (-7, -2), (-3, 0)] {
        agrees(|x: &Tensor| table.take(x.cast(I32).clamp(low, high), 0), &places);
    }
    agrees(|x: &Tensor| table.take(x.cast(I32).clamp(0, 9) * -10 + 3, 0), &places);
    agrees(|x: &Tensor| [x.cast(I32), x.cast(I32).maximum(0).cast(I64).less(0).cast(I32)], &places);
    // The product wraps, so the bounds of its factor say nothing of it.
    agrees(|x: &Tensor| (x.cast(I32).clamp(0, 99) * (1 << 30)).cast(I64).less(0).cast(I32), &places);
    let beyond = jit(|x: &Tensor| table.take(x.cast(I32).clamp(0, 100), 0)).call(&places);
    assert_eq!(beyond.unwrap_err().kind(), ErrorKind::Index);
}

#[test]
fn maxima_through_indices_are_those_of_a_plain_loop_however_threads_share_them() -> wengert::Result<()> {
    for (rows, len) in [(7, 70_001), (40_000, 70_001), (80_000, 70_001)] {
        let indices = random::integers(&random::key(1), len, 0..rows as i64);
        let updates = random::normal(&random::key(2), len, F64);
        let updates = arange(len, I64).remainder(30_011).equal(30_010).select(f64::NAN, updates);
        let start = random::normal(&random::key(3), rows, F64);
        let mut expected = values(&start);
        for (index, x) in indices.to_vec::<i64>()?.into_iter().zip(values(&updates)) {
            let so_far = &mut expected[index as usize];
            *so_far = if x.is_nan() || x > *so_far { x } else { *so_far };
        }
        for found in [start.index_max(&indices, &updates), -(-&start).index_min(&indices, -&updates)] {
            let is_same = |(a, b): (f64, &f64)| a == *b || (a.is_nan() && b.is_nan());
            assert!(values(&found).into_iter().zip(&expected).all(is_same));
        }
    }
    Ok(())
}
