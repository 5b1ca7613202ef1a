//! The processors that code is made for.

use std::sync::LazyLock;

use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use wengert_ir::Result;

use crate::graph::unsupported;

/// How to compile for this machine.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whether kernels use the 256-bit emitter, where the processor has AVX2 and FMA. They do by
    /// default, unless `WENGERT_AVX2` is `0`.
    pub avx2: bool,
    /// Whether each kernel is timed, which costs some 50 ns each time that it runs.
    pub profile: bool,
}

impl Default for Options {
    fn default() -> Self {
        static AVX2: LazyLock<bool> =
            LazyLock::new(|| std::env::var_os("WENGERT_AVX2").is_none_or(|x| x != "0"));
        Self { avx2: *AVX2, profile: false }
    }
}

/// A kind of processor, running Linux. What is made for one does not depend on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// x86-64 with SSE4.2: 128-bit vectors and no fused multiply-add.
    X86_64V2,
    /// x86-64 with AVX2 and FMA.
    X86_64V3,
    /// 64-bit Arm.
    Aarch64,
}

/// What the back ends need to know of a processor.
#[derive(Clone)]
pub(crate) struct Machine {
    pub isa: OwnedTargetIsa,
    /// Whether it has a multiply-add that rounds once.
    pub fuses: bool,
    pub has_avx2: bool,
}

impl Machine {
    pub fn host(options: &Options) -> Result<Self> {
        static HOST: LazyLock<Result<Machine>> = LazyLock::new(|| {
            Machine::new(cranelift_native::builder().map_err(|why| unsupported(format!("here: {why}")))?)
        });
        HOST.clone().map(|host| Self { has_avx2: host.has_avx2 && options.avx2, ..host })
    }

    pub fn of(target: Target) -> Result<Self> {
        let (triple, level) = match target {
            Target::X86_64V2 => ("x86_64-unknown-linux-gnu", Some("x86-64-v2")),
            Target::X86_64V3 => ("x86_64-unknown-linux-gnu", Some("x86-64-v3")),
            Target::Aarch64 => ("aarch64-unknown-linux-gnu", None),
        };
        let mut builder = isa::lookup_by_name(triple).expect("both architectures are built in");
        // Cranelift's preset for the third level leaves AVX itself out.
        for feature in level.into_iter().chain((target == Target::X86_64V3).then_some("has_avx")) {
            builder.enable(feature).expect("Cranelift knows the x86-64 levels");
        }
        Self::new(builder)
    }

    fn new(builder: isa::Builder) -> Result<Self> {
        let mut flags = settings::builder();
        for (name, value) in [
            // The loop IR is optimised already, and Cranelift's optimiser would undo its interleaving.
            ("opt_level", "none"),
            ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
            ("unwind_info", "false"),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ] {
            flags.set(name, value).expect("Cranelift has these settings");
        }
        let isa =
            builder.finish(settings::Flags::new(flags)).map_err(|why| unsupported(format!("here: {why}")))?;
        let has =
            |name: &str| isa.isa_flags().iter().any(|flag| flag.name == name && flag.as_bool() == Some(true));
        let fuses = isa.name() != "x64" || (has("has_fma") && has("has_avx"));
        let has_avx2 = fuses && has("has_avx2") && isa.default_call_conv() == isa::CallConv::SystemV;
        Ok(Self { isa, fuses, has_avx2 })
    }
}
