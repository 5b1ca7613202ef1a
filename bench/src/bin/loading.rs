//! Times the loading of saved functions, each in a fresh process, and reports that process's peak memory.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use clap::Parser;
use wengert::prelude::*;
use wengert::{Function, Result};
use wengert_bench::workloads::{self, Mode};

#[derive(Parser)]
struct Arguments {
    /// A folder for the files, which need up to 1 GiB
    folder: PathBuf,
    /// Load just this file of the folder
    #[arg(long, hide = true)]
    load: Option<String>,
}

fn main() -> Result<()> {
    let Arguments { folder, load } = Arguments::parse();
    if let Some(name) = load {
        return measure(&folder.join(&name), &name);
    }
    let time = |name: String, function: &Function| {
        function.save(folder.join(&name))?;
        let child = env::current_exe()
            .and_then(|own| Command::new(own).arg(&folder).args(["--load", &name]).status());
        child.and_then(|_| fs::remove_file(folder.join(&name))).map_err(wengert::Error::other)
    };
    let mlp = workloads::named("mlp").expect("it is a workload").prepare(Mode::Jit, 1.0).trace()?;
    (0..5).try_for_each(|_| time("mlp.wgt".into(), &mlp))?;
    for ops in [10_000, 100_000, 1_000_000] {
        let chain =
            trace("chain", |x: &Tensor| (0..ops / 2).fold(x.clone(), |y, _| y.sin() * x), tensor(1.0))?;
        ["wgt", "wir"].iter().try_for_each(|kind| time(format!("{ops}_ops.{kind}"), &chain.flattened()))?;
    }
    for mebibytes in [16, 128, 1024] {
        let weights = arange(mebibytes << 17, DType::F64).sin();
        let scaled = trace("scaled", |x: &Tensor| x * &weights, tensor(1.0))?;
        time(format!("{mebibytes}_MiB.wgt"), &scaled.flattened())?;
    }
    Ok(())
}

fn measure(path: &Path, name: &str) -> Result<()> {
    let start = Instant::now();
    let function: Function = Function::load(path)?;
    let load = start.elapsed();
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
    print!("{name:>16}  load {load:>8.1?}  peak {peak:>10}");
    if name.starts_with("mlp") {
        let start = Instant::now();
        function.bind(function.example())?;
        print!("  load and compile {:.1?}", load + start.elapsed());
    }
    println!();
    Ok(())
}
