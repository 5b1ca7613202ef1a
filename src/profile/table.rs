//! A profile as text: its kernels totalled by name and by line, largest first.

use std::fmt;
use std::time::Duration;

use indexmap::IndexMap;
use wengert_ir::Site;

use super::{KernelProfile, Profile};

/// The rows of each table. The rest are added up in one more.
const MOST_ROWS: usize = 20;

/// Some kernels, added up over one call.
#[derive(Clone, Default)]
struct Total {
    time: Duration,
    runs: u64,
    bytes: f64,
    flops: f64,
    /// The most that any of them has.
    tasks: usize,
}

impl Total {
    fn add(&mut self, kernel: &KernelProfile) {
        let runs = kernel.totals.runs as f64 / f64::from(kernel.calls);
        self.time += kernel.time();
        self.runs += kernel.runs();
        self.bytes += runs * kernel.bytes() as f64;
        self.flops += runs * kernel.flops() as f64;
        self.tasks = self.tasks.max(kernel.tasks());
    }

    fn speed(&self) -> String {
        match self.time.as_nanos() as f64 {
            0.0 => String::new(),
            nanoseconds if self.flops > 0.0 => format!("{:.1} GFLOP/s", self.flops / nanoseconds),
            nanoseconds => format!("{:.1} GB/s", self.bytes / nanoseconds),
        }
    }
}

/// The name of a kernel without the numbers of its phases, so that the layers of a model have the same.
fn unnumbered(name: &str) -> String {
    let is_number =
        |prefix: &str| prefix.strip_prefix('k').is_some_and(|digits| digits.parse::<u32>().is_ok());
    let phases = name.split(" + ").map(|phase| match phase.split_once('_') {
        Some((prefix, rest)) if is_number(prefix) => rest,
        _ => phase,
    });
    phases.collect::<Vec<_>>().join(" + ")
}

/// The lines of a kernel, file by file.
fn lines(sites: &[Site]) -> String {
    let of_file = |sites: &[Site]| {
        let numbers: Vec<String> = sites.iter().map(|site| site.line().to_string()).collect();
        format!("  {}:{}", sites[0].file(), numbers.join(","))
    };
    sites.chunk_by(|a, b| a.file() == b.file()).map(of_file).collect()
}

impl Profile {
    fn write_time(&self, f: &mut fmt::Formatter<'_>, time: Duration) -> fmt::Result {
        write!(f, "\n{time:>10.1?} {:>5.0}%", 100.0 * time.div_duration_f64(self.call_time))
    }

    fn write_total(&self, f: &mut fmt::Formatter<'_>, total: &Total, label: &str) -> fmt::Result {
        let Total { time, runs, bytes, tasks, .. } = total;
        self.write_time(f, *time)?;
        write!(f, " {runs:>8} {tasks:>6} {bytes:>12.0} {:>14}  {label}", total.speed())
    }

    /// Writes the rows of `totals` that take longest, and the time of the others.
    fn write_largest<T>(
        &self,
        f: &mut fmt::Formatter<'_>,
        mut totals: IndexMap<String, T>,
        time: fn(&T) -> Duration,
        write: impl Fn(&mut fmt::Formatter<'_>, &T, &str) -> fmt::Result,
    ) -> fmt::Result {
        totals.sort_by_cached_key(|_, total| std::cmp::Reverse(time(total)));
        totals.iter().take(MOST_ROWS).try_for_each(|(label, total)| write(f, total, label))?;
        if totals.len() > MOST_ROWS {
            self.write_time(f, totals.values().skip(MOST_ROWS).map(time).sum())?;
            write!(f, "  in {} more", totals.len() - MOST_ROWS)?;
        }
        Ok(())
    }

    fn write_totals(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut by_name, mut by_line) =
            (IndexMap::<String, Total>::new(), IndexMap::<String, Duration>::new());
        let mut copies = Total::default();
        for kernel in self.kernels.iter().filter(|kernel| kernel.totals.runs > 0) {
            let (name, sites) = (unnumbered(kernel.name()), kernel.locations());
            match name.as_str() {
                "copy" | "assign" => copies.add(kernel),
                _ => by_name.entry(name + &lines(sites)).or_default().add(kernel),
            }
            for site in sites {
                let line = format!("{}:{}", site.file(), site.line());
                *by_line.entry(line).or_default() += kernel.time() / sites.len() as u32;
            }
        }
        self.write_largest(
            f,
            by_name,
            |total| total.time,
            |f, total, label| self.write_total(f, total, label),
        )?;
        self.write_total(f, &copies, "copies")?;
        self.write_time(f, self.time_outside_kernels())?;
        write!(f, "{:46}outside kernels\n\n{:>10} {:>6}  line", "", "time", "share")?;
        self.write_largest(
            f,
            by_line,
            |time| *time,
            |f, time, line| self.write_time(f, *time).and_then(|()| write!(f, "  {line}")),
        )
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { call_time, compile_time, arena_bytes, retraces, .. } = self;
        writeln!(
            f,
            "call {call_time:.1?}, compile {compile_time:.1?}, arena {arena_bytes} bytes, {retraces} retraces"
        )?;
        write!(
            f,
            "{:>10} {:>6} {:>8} {:>6} {:>12} {:>14}  kernel",
            "time", "share", "runs", "tasks", "bytes", "speed"
        )?;
        if !f.alternate() {
            return self.write_totals(f);
        }
        self.kernels.iter().try_for_each(|kernel| {
            let mut total = Total::default();
            total.add(kernel);
            self.write_total(f, &total, &(kernel.name().to_owned() + &lines(kernel.locations())))
        })
    }
}
