//! Runs an exported function for real: linked into a C program, or on XLA.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;
use wengert::{DType, Function, Result, Target, Tensor, npy, trace, zeros};

use crate::support::Job;

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/exports");

#[derive(Clone, Copy)]
pub enum Runner {
    C(Target),
    Xla,
}

impl Runner {
    /// The results of `job`. Where the export reports a failed check, the library's own error must match.
    pub fn run(self, job: &Job, arguments: &Vec<Tensor>) -> Result<Vec<Tensor>> {
        let mut types = Vec::new();
        let noting = |x: &Vec<Tensor>| {
            let results = job(x)?;
            types = results.iter().map(|y| Ok((y.shape()?, y.dtype()?))).collect::<Result<_>>()?;
            Ok(results)
        };
        let (function, folder) = (trace("job", noting, arguments)?, TempDir::new().unwrap());
        let file = |k: usize| folder.path().join(format!("{k}.npy"));
        let arrays: Vec<_> =
            arguments.iter().cloned().chain(types.iter().map(|ty| zeros(&ty.0, ty.1))).collect();
        arrays.iter().enumerate().try_for_each(|(k, x)| npy::save(file(k), x))?;
        let failure = match self {
            Self::C(target) => in_c(&function, target, &arrays, folder.path())?,
            Self::Xla => on_xla(&function, folder.path())?,
        };
        let Some(message) = failure else {
            return (arguments.len()..arrays.len()).map(|k| npy::load(file(k))).collect();
        };
        let error = function.call(arguments).expect_err(&message);
        let own = error.to_string();
        assert!(
            own.starts_with(&message) || own.escape_default().to_string().starts_with(&message),
            "{message}"
        );
        Err(error)
    }
}

/// What a command prints, if it succeeds.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

pub fn gcc(target: Target, folder: &Path) -> Command {
    let mut gcc = Command::new(if target == Target::Aarch64 { "aarch64-linux-gnu-gcc" } else { "gcc" });
    gcc.current_dir(folder).args([
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Werror",
        "-Wl,--fatal-warnings",
    ]);
    gcc
}

fn in_c(function: &Function, target: Target, arrays: &[Tensor], folder: &Path) -> Result<Option<String>> {
    function.to_object("f", target)?.save(folder.join("f.o"))?;
    let bytes = |x: &Tensor| match x.dtype().unwrap() {
        DType::Bool => x.count(),
        DType::F32 | DType::I32 => x.count() * 4,
        _ => x.count() * 8,
    };
    let macros = [
        format!("-DINPUTS={}", function.argument_names().len()),
        format!("-DSIZES={}", arrays.iter().map(|x| format!("{},", bytes(x))).collect::<String>()),
        format!("-DBUFFERS={}", (0..arrays.len()).map(|k| format!("p[{k}],")).collect::<String>()),
    ];
    output(gcc(target, folder).args(macros).args(["-I.", &format!("{HERE}/driver.c"), "f.o", "-o", "f"]));
    Ok(Some(run_program(target, folder)).filter(|message| !message.is_empty()))
}

/// What the program `f` in `folder` prints.
pub fn run_program(target: Target, folder: &Path) -> String {
    let mut program =
        Command::new(if target == Target::Aarch64 { "qemu-aarch64".into() } else { folder.join("f") });
    if target == Target::Aarch64 {
        program.args(["-L", "/usr/aarch64-linux-gnu", "./f"]);
    }
    output(program.current_dir(folder))
}

/// A Python process, which ends when its input does.
struct Xla(Child);

impl Drop for Xla {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

thread_local! {
    static XLA: RefCell<Xla> = {
        let mut python = Command::new(env::var_os("WENGERT_PYTHON").unwrap_or("python3".into()));
        let python = python.arg(format!("{HERE}/xla.py")).stdin(Stdio::piped()).stdout(Stdio::piped());
        RefCell::new(Xla(python.spawn().unwrap()))
    };
}

fn on_xla(function: &Function, folder: &Path) -> Result<Option<String>> {
    let (text, mut reply) = (function.to_stablehlo()?, String::new());
    let (inputs, results) = (function.argument_names().len(), function.result_names().len());
    fs::write(folder.join("f.mlir"), &text).unwrap();
    XLA.with_borrow_mut(|Xla(python)| {
        writeln!(python.stdin.as_mut().unwrap(), "{inputs} {}", folder.display()).unwrap();
        BufReader::new(python.stdout.as_mut().unwrap()).read_line(&mut reply).unwrap();
    });
    if reply.trim().parse::<usize>().unwrap_or_else(|_| panic!("XLA replied {reply}")) == results {
        return Ok(None);
    }
    let prefix =
        format!("//   {}: ", npy::load(folder.join(format!("{}.npy", inputs + results)))?.item::<i32>()?);
    Ok(text.lines().find_map(|line| line.strip_prefix(&prefix)).map(str::to_owned))
}
