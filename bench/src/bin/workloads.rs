//! Times the gradient workloads, and prints a line of JSON for each.

use clap::Parser;
use clap::builder::PossibleValuesParser;
use serde_json::json;
use wengert::{DType, Device, Stage, Target, Tensor};
use wengert_bench::timing::{elapsed_ns, median_ns};
use wengert_bench::workloads::{Gradient, Mode, WORKLOADS, named};

/// Times the gradient workloads, and prints a line of JSON for each.
#[derive(Parser)]
struct Args {
    mode: Mode,
    /// The workloads to run, or else all twelve.
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)))]
    workloads: Vec<String>,
    /// Multiplies the work of each by growing one of its sizes.
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    scale: f64,
    /// Where they run. On a GPU each call is waited for.
    #[arg(long, default_value = "cpu", value_parser = ["cpu", "gpu"])]
    device: String,
    /// Prints this for each workload, in place of its times.
    #[arg(long)]
    show: Option<Show>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Show {
    Ir,
    Fused,
    Loops,
    Asm,
    Ptx,
    Profile,
    /// The speed of each kernel, as a share of that of a copy of as many bytes on the same device.
    Bandwidth,
}

fn bandwidth(gradient: &dyn Gradient, device: &Device) -> wengert::Result<String> {
    const CALLS: u32 = 10;
    let (copy, mut lines) = (wengert::jit(Tensor::clone), String::new());
    for kernel in gradient.profile(CALLS)?.kernels().iter().filter(|kernel| kernel.bytes() >= 1024) {
        let source = wengert::zeros(kernel.bytes() / 8, DType::F32).to(device);
        let time = kernel.time().as_secs_f64() / kernel.runs() as f64;
        let share = 100.0 * copy.profile(&source, CALLS)?.kernels()[0].time().as_secs_f64() / time;
        let speed = kernel.bytes() as f64 / time / 1e9;
        lines += &format!("\n{speed:10.2} GB/s {share:4.0}% of a copy  {}", kernel.name());
    }
    Ok(lines)
}

fn show(gradient: &dyn Gradient, device: &Device, what: Show) -> wengert::Result<String> {
    let stage = match what {
        Show::Ir => return Ok(gradient.trace()?.optimised()?.to_string()),
        Show::Profile => return Ok(gradient.profile(300)?.to_string()),
        Show::Bandwidth => return bandwidth(gradient, device),
        Show::Fused => Stage::Fused,
        Show::Loops => Stage::Loops,
        Show::Asm => Stage::Assembly,
        Show::Ptx => Stage::Ptx,
    };
    gradient.trace()?.emit(stage, Target::X86_64V3)
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (1e-6..=1e6).contains(scale)).ok_or("it must be from 1e-6 to 1e6")
}

fn main() -> wengert::Result<()> {
    let args = Args::parse();
    let chosen: Vec<_> = match args.workloads.is_empty() {
        true => WORKLOADS.iter().collect(),
        false => args.workloads.iter().filter_map(|name| named(name)).collect(),
    };
    let device = if args.device == "gpu" { wengert::gpu(0)? } else { Device::cpu() };
    // This keeps the start of the driver and of cuBLAS out of the first call.
    device.description();
    for workload in chosen {
        let gradient = workload.prepare_on(&device, args.mode, args.scale);
        if let Some(what) = args.show {
            println!("{}: {}", workload.name, show(&*gradient, &device, what)?);
            continue;
        }
        let mut first = Ok(());
        let first_ns = elapsed_ns(1, || first = gradient.run());
        first?;
        let ns = median_ns(|| gradient.run());
        let line = json!({
            "workload": workload.name,
            "tool": "wengert",
            "ns": ns.round() as u64,
            "first_ns": first_ns as u64,
            "norm": gradient.norm()?,
        });
        println!("{line}");
    }
    Ok(())
}
