//! Calls that write into the caller's buffers, and what calls allocate.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use wengert::prelude::*;
use wengert::{ErrorKind, Result, placeholder, size};

use crate::common::value;

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The allocations of this thread in calls after the first.
pub fn warm_allocations(mut call: impl FnMut()) -> usize {
    call();
    let before = ALLOCATIONS.get();
    (0..10).for_each(|_| call());
    ALLOCATIONS.get() - before
}

#[test]
fn leaves_of_any_dtypes_are_read_and_written() -> Result<()> {
    let scale = tensor([[2.0_f32, 0.0], [3.0, 0.0]]).t().take(0, 0);
    let f = jit(|(x, i): &(Tensor, Tensor)| ((x * &scale).take(i, 0), x.greater(1.5)));
    let (mut picked, mut large) = (0.0_f32, vec![false; 2]);
    f.bind((zeros(2, DType::F32), tensor(0)))?.run((&[1.0_f32, 2.0][..], 1), (&mut picked, &mut large))?;
    assert_eq!((picked, large), (6.0, vec![false, true]));
    Ok(())
}

#[test]
fn slices_that_do_not_fit_are_refused() -> Result<()> {
    let mut bound = jit(|(x, i): &(Tensor, Tensor)| x.take(i, 0)).bind((zeros(2, DType::F64), tensor(0)))?;
    let mut y = 0.0;
    assert!(bound.run(([1.0], 0), &mut y).is_err());
    assert!(bound.run(([1.0_f32, 2.0], 0), &mut y).is_err());
    assert!(bound.run([1.0, 2.0], &mut y).is_err());
    assert!(bound.run(([1.0, 2.0], 0), ()).is_err());
    assert_eq!(bound.run(([1.0, 2.0], 2), &mut y).unwrap_err().kind(), ErrorKind::Index);
    bound.run(([1.0, 2.0], 1), &mut y)?;
    assert_eq!(y, 2.0);
    Ok(())
}

#[test]
fn variables_are_read_and_assigned_on_each_run() -> Result<()> {
    let total = Variable::new(&tensor(0.0))?;
    let (mut bound, mut y) =
        (jit(|x: &Tensor| total.assign_add(x).map(|()| total.read())).bind(tensor(0.0))?, 0.0);
    bound.run(2.0, &mut y)?;
    total.assign_add(10.0)?;
    bound.run(3.0, &mut y)?;
    assert_eq!((y, value(&total.read())), (15.0, 15.0));
    Ok(())
}

#[test]
fn a_function_of_named_sizes_is_bound_and_sent_to_a_thread() -> Result<()> {
    let mean = trace("mean", Tensor::mean, placeholder(size("n"), DType::F64))?;
    let (mut bound, mut y) = (mean.bind(placeholder(3, DType::F64))?, 0.0);
    std::thread::scope(|scope| scope.spawn(|| bound.run([1.0, 2.0, 6.0], &mut y)).join().unwrap())?;
    assert_eq!(y, 3.0);
    Ok(())
}

#[test]
fn a_warm_call_allocates_nothing() -> Result<()> {
    let weights = linspace(0.0, 1.0, 500, DType::F64);
    let loss = |xs: &Vec<Tensor>| for_loop(9, stack(xs, 0), |_, x| (x * &weights).softmax(-1)).square().sum();
    let (f, example) = (jit(grad(loss)), vec![weights.clone(); 40]);
    let (mut bound, xs) = (f.bind(&example)?, vec![vec![1.0; 500]; 40]);
    let mut slopes = xs.clone();
    assert_eq!(warm_allocations(|| bound.run(&xs, &mut slopes).unwrap()), 0);

    // The memory of a dropped result is used again.
    let f = jit(value_and_grad(|x: &Tensor| (x * &weights).sum()));
    assert_eq!(warm_allocations(|| drop(f.call(&weights).unwrap())), 0);
    Ok(())
}
