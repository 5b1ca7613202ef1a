//! What the compiler makes of a function: fusion plans, loops, CLIF, assembly and profiles.

use wengert::prelude::*;
use wengert::{Function, Stage, Target, placeholder};

use crate::common::check;

fn traced(f: impl Fn(&Vec<Tensor>) -> Vec<Tensor>, dtype: DType, shapes: &[&[usize]]) -> Function {
    let inputs: Vec<Tensor> = shapes.iter().map(|&shape| placeholder(shape, dtype)).collect();
    trace("f", f, &inputs).unwrap()
}

fn plan(f: impl Fn(&Vec<Tensor>) -> Vec<Tensor>, shapes: &[&[usize]]) -> String {
    traced(f, DType::F32, shapes).emit(Stage::Fused, Target::X86_64V3).unwrap()
}

#[test]
fn softmax_crosses_memory_once() {
    check("fusion_of_softmax", plan(|x| vec![x[0].softmax(-1)], &[&[100, 300]]));
}

#[test]
fn several_results_and_column_sums_share_a_loop() {
    let f = |x: &Vec<Tensor>| {
        let y = x[0].exp();
        vec![y.sum_over(0), y.sum_over(1), &y * &x[0]]
    };
    check("fusion_of_row_and_column_sums", plan(f, &[&[100, 300]]));
}

#[test]
fn a_short_last_axis_is_unrolled_and_the_pairs_are_never_stored() {
    let nearest =
        |x: &Vec<Tensor>| vec![(x[0].expand_dims(1) - x[1].expand_dims(0)).square().sum_over(-1).min_over(1)];
    check("fusion_of_pairwise_distances", plan(nearest, &[&[100, 3], &[200, 3]]));
}

#[test]
fn a_bias_and_an_activation_follow_each_block_of_a_product() {
    let layer = |x: &Vec<Tensor>| vec![(x[0].matmul(&x[1].t()) + &x[2]).tanh()];
    check("fusion_of_a_dense_layer", plan(layer, &[&[256, 100], &[50, 100], &[50]]));
}

#[test]
fn transposing_a_product_moves_nothing() {
    check("fusion_of_a_transposed_product", plan(|x| vec![x[0].matmul(&x[1]).t()], &[&[30, 40], &[40, 50]]));
}

#[test]
fn a_scan_keeps_its_carry_in_registers() {
    let running = |x: &Vec<Tensor>| {
        vec![scan(&x[0], &x[1], |total: &Tensor, row: &Tensor| (total * row, total.sum())).1]
    };
    check("fusion_of_a_scan", plan(running, &[&[2], &[1000, 2]]));
}

#[test]
fn shifted_slices_leave_no_branch_in_the_loop() {
    let roughness = |x: &Vec<Tensor>| (x[0].slice(1..) - x[0].slice(..-1)).square().sum();
    let slope = traced(grad(roughness), DType::F64, &[&[50]]);
    check("loops_of_shifted_slices", slope.emit(Stage::Loops, Target::X86_64V3).unwrap());
}

#[test]
fn the_sums_of_a_few_columns_stay_in_registers() {
    let sums = traced(|x| vec![x[0].sum_over(0)], DType::F64, &[&[100, 6]]);
    check("loops_of_column_sums", sums.emit(Stage::Loops, Target::X86_64V3).unwrap());
}

#[test]
fn each_target_has_its_own_code() {
    let dot = traced(|x| vec![(&x[0] * &x[1]).sum()], DType::F64, &[&[10], &[10]]);
    check("clif_of_a_dot_product_for_x86_64_v2", dot.emit(Stage::Clif, Target::X86_64V2).unwrap());
    check("clif_of_a_dot_product_for_aarch64", dot.emit(Stage::Clif, Target::Aarch64).unwrap());
    check("assembly_of_a_dot_product_for_x86_64_v3", dot.emit(Stage::Assembly, Target::X86_64V3).unwrap());
}

#[test]
fn a_failed_index_leaves_the_entry_by_returning() {
    let pick =
        trace("f", |(x, k): &(Tensor, Tensor)| x.take(k, 0), (&zeros([20], DType::F64), &tensor(0i64)))
            .unwrap();
    check("clif_of_a_checked_index_for_x86_64_v3", pick.emit(Stage::Clif, Target::X86_64V3).unwrap());
}

#[test]
fn a_profile_has_each_kernel_with_its_bytes_and_lines() {
    let line = line!() + 2;
    let f = jit(|x: &Tensor| {
        let y = x.exp().cumsum(0);
        &y * &y
    });
    _ = f.call(ones([50], DType::F64)).unwrap();
    let profile = f.profile(ones([100], DType::F64), 3).unwrap();
    let describe = |kernel: &wengert::KernelProfile| {
        let lines: Vec<u32> = kernel.locations().iter().map(|site| site.line() - line).collect();
        (kernel.name().to_owned(), kernel.runs(), kernel.bytes(), lines)
    };
    let expected = [("k0_exp", 0), ("cumsum", 0), ("k1_mul", 1)]
        .map(|(name, line)| (name.to_owned(), 1, 1600, vec![line]));
    assert_eq!(profile.kernels().iter().map(describe).collect::<Vec<_>>(), expected);
    assert_eq!((profile.retraces(), profile.arena_bytes()), (1, 2 * 832));
}

/// The directions are computed first and returned last, so the table is transposed before it is gathered from.
#[test]
fn a_jacobian_through_gathers_fetches_whole_rows() {
    let [first, second] = [3, 5].map(|step| (arange(40, DType::I64) * step).remainder(11) - 5);
    let basis = linspace(0.0, 9.0, 11 * 3 * 13, DType::F64).sin().reshape([11, 3, 13]);
    let f = |x: &Tensor| {
        let table = basis.matmul(x).tanh();
        table.take(&first, 0) * table.take(&second, 0) - 0.5 * table.take(&second, 0)
    };
    let (x, slopes) = (linspace(-1.0, 1.0, 13, DType::F64), wengert::jacobian_forward(f));
    crate::common::both_ways(&slopes, &x, &crate::common::values(&wengert::jacobian_reverse(f)(&x)));
    let plan = trace("slopes", slopes, &x).unwrap().emit(wengert::Stage::Fused, wengert::Target::X86_64V3);
    crate::common::check("fused_jacobian_of_gathers", plan.unwrap());
}

/// The update and the other result share a kernel, and each could take the buffer of the zeros.
#[test]
fn a_result_beside_an_update_has_a_buffer_of_its_own() {
    let f = |x: &Tensor| {
        let wide = x.broadcast_to([100, 49]);
        let every_third = |y: &Tensor| y.slice((.., (..).step(3)));
        vec![wide.clone(), vjp(every_third, &wide).1.call(every_third(&wide))]
    };
    let x = arange(100, DType::F64).expand_dims(1) + 1.0;
    let (got, want) = (jit(f).call(&x).unwrap(), f(&x));
    assert!(got.iter().map(crate::common::values).eq(want.iter().map(crate::common::values)));
}

#[test]
fn a_product_takes_a_matrix_that_is_one_literal() {
    let (x, halves) = (arange(40 * 40, DType::F64).reshape([40, 40]).sin(), || full([40, 40], 0.5));
    let sides = |x: &Tensor| stack([halves().matmul(x), x.matmul(&halves()), halves().matmul(&halves())], 0);
    crate::common::both_ways(sides, &x, &crate::common::values(&sides(&x)));
    let slope = grad(|x: &Tensor| x.matmul(&x.exp()).sum());
    crate::common::both_ways(&slope, &x, &crate::common::values(&slope(&x)));
}

/// Checks the compiled `f` against the eager one, and gives the fewest tasks of a kernel with `op` in its name.
fn tasks_of(op: &str, f: impl Fn(&Tensor) -> Tensor + Sync, shape: [usize; 2]) -> usize {
    let x = arange(shape[0] * shape[1], DType::F64).sin().reshape(shape);
    crate::common::both_ways(&f, &x, &crate::common::values(&f(&x)));
    let profile = jit(&f).profile(&x, 1).unwrap();
    let named = profile.kernels().iter().filter(|kernel| kernel.name().contains(op));
    named.map(|kernel| kernel.tasks()).min().unwrap_or_else(|| panic!("{profile}"))
}

#[test]
fn threads_share_a_few_dear_rows_with_totals() {
    assert!(tasks_of("sum", |x| x.tanh().erf().sum_over(0), [32, 4096]) > 1);
}

#[test]
fn threads_share_a_narrow_product_with_a_dear_activation() {
    let weights = linspace(-1.0, 1.0, 64, DType::F64).reshape([8, 8]);
    assert!(tasks_of("matmul", |x| x.matmul(&weights).tanh().erf(), [4096, 8]) > 1);
}

#[test]
fn threads_share_a_scatter_only_if_their_rows_never_meet() {
    let picks = arange(500 * 500, DType::I64).square().remainder(500).reshape([500, 500]);
    let along = |axis| {
        tasks_of("update", grad(|x: &Tensor| x.take_along_axis(&picks, axis).square().sum()), [500, 500])
    };
    assert!(along(1) > 1);
    assert_eq!(along(0), 1);
}

#[test]
fn integer_divisions_and_truncations_leave_their_kernel_vectorised() {
    let f = |x: &Vec<Tensor>| vec![x[0].cast(DType::I64).remainder(x[1].cast(DType::I64))];
    let loops = traced(f, DType::F64, &[&[64], &[64]]).emit(Stage::Loops, Target::X86_64V3).unwrap();
    assert!(loops.contains("; 4]"), "{loops}");
}

/// Each `text` block of the page is output of the compiler, in which a line of `…` stands for any lines.
#[test]
fn the_listings_of_the_compilers_manual_are_true() {
    fn shares(x: &Tensor) -> Tensor {
        let y = x.sqrt() / x.sqrt().sum_over(1).expand_dims(1);
        &y - y.sum_over(0)
    }
    let f = trace("shares", shares, placeholder([50, 64], DType::F32)).unwrap();
    let optimised = f.optimised().unwrap().to_string();
    let function = wengert_ir::parse(&optimised, &[]).unwrap();
    let mut stages = vec![f.to_string(), optimised];
    stages.push(wengert_codegen::describe_graph(&function).unwrap());
    stages.push(wengert_codegen::describe_buffers(&function).unwrap());
    stages.extend(
        [Stage::Fused, Stage::Loops, Stage::Assembly].map(|stage| f.emit(stage, Target::X86_64V3).unwrap()),
    );
    let layer = |x: &Vec<Tensor>| vec![(x[0].matmul(&x[1].t()) + &x[2]).tanh()];
    stages.push(plan(layer, &[&[256, 100], &[50, 100], &[50]]));
    let running = |x: &Vec<Tensor>| {
        vec![scan(&x[0], &x[1], |total: &Tensor, row: &Tensor| (total * row, total.sum())).1]
    };
    stages.push(plan(running, &[&[2], &[1000, 2]]));

    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/compiler.md")).unwrap();
    let page = page.replace('\r', "");
    let listings: Vec<&str> =
        page.split("```text\n").skip(1).filter_map(|rest| rest.split("\n```").next()).collect();
    assert!(listings.len() >= stages.len(), "a stage has no listing:\n{}", stages.join("\n"));
    for listing in listings {
        let is_in = |stage: &String| listing.split("\n…\n").all(|lines| stage.contains(lines));
        assert!(
            stages.iter().any(is_in),
            "the compiler no longer prints\n{listing}\nbut\n{}",
            stages.join("\n")
        );
    }
}
