//! Peak memory: with and without `checkpoint`, and at ten times each workload.
//!
//! Freed buffers are kept for reuse, so each figure comes from a process of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::env;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use wengert::prelude::*;
use wengert_bench::loops::whole_state;
use wengert_bench::workloads::{Mode, WORKLOADS, fill, named};

const STEPS: usize = 10_000;
const ELEMENTS: usize = 10_000;

struct Counting;

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Compiles and runs one gradient: of a workload at a scale, or of a scan.
fn run(name: &str, setting: &str) -> wengert::Result<()> {
    if let Some(workload) = named(name) {
        let gradient = workload.prepare(Mode::Jit, setting.parse().map_err(wengert::Error::other)?);
        PEAK.store(HELD.load(Relaxed), Relaxed);
        return gradient.run();
    }
    let scan = if setting == "checkpoint" { Scan::new().checkpoint() } else { Scan::new() }.steps(STEPS);
    jit(grad(|x: &Tensor| whole_state(x, &scan))).call(tensor(fill(ELEMENTS, 1, 1.0))).map(drop)
}

fn peak_megabytes(name: &str, setting: &str) -> f64 {
    let output = Command::new(env::current_exe().unwrap()).args(["--one", name, setting]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).parse::<f64>().unwrap() / 1e6
}

fn table<'a>(heading: &str, names: impl IntoIterator<Item = &'a str>, settings: [&str; 2]) {
    println!("{heading:32}{:>12}{:>12}{:>8}", settings[0], settings[1], "ratio");
    for name in names {
        let [first, second] = settings.map(|setting| peak_megabytes(name, setting));
        println!("  {name:30}{first:12.2}{second:12.2}{:8.1}", second / first);
    }
}

fn main() -> wengert::Result<()> {
    if let [_, flag, name, setting] = &env::args().collect::<Vec<_>>()[..]
        && flag == "--one"
    {
        return run(name, setting).map(|()| print!("{}", PEAK.load(Relaxed)));
    }
    table(
        "peak MB of a scan's gradient",
        [&*format!("{STEPS} steps × {ELEMENTS} elements")],
        ["checkpoint", "plain"],
    );
    table("peak MB with inputs, at scale", WORKLOADS.iter().map(|workload| workload.name), ["1", "10"]);
    Ok(())
}
