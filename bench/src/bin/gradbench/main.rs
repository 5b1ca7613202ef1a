//! A GradBench tool: it answers each line of JSON on its input with one on its output.

mod evals;
mod fields;
mod runs;

use std::io::{self, BufRead, Write};

use clap::Parser;
use serde_json::{Value, json};

use crate::fields::{Fields, refusal};
use crate::runs::Runs;

/// Speaks GradBench's protocol on the standard streams.
#[derive(Parser)]
struct Args {
    /// Uses every core, rather than one.
    #[arg(long)]
    multithreaded: bool,
    /// Prints each compiled function's fusion plan and profile to the standard error.
    #[arg(long)]
    explain: bool,
}

fn answer(request: &Value, explains: bool) -> wengert::Result<Value> {
    let fields = Fields(request);
    Ok(match fields.text("kind")? {
        "start" => json!({ "tool": "wengert" }),
        "define" => evals::named(fields.text("module")?).map(|_| json!({ "success": true }))?,
        "evaluate" => {
            let (eval, input) = (evals::named(fields.text("module")?)?, fields.get("input")?);
            let mut runs = Runs::of(input, explains);
            let output = eval(fields.text("function")?, input, &mut runs)?;
            json!({ "success": true, "output": output, "timings": runs.timings() })
        }
        _ => json!({}),
    })
}

fn reply(line: &[u8], explains: bool) -> Value {
    let request = serde_json::from_slice::<Value>(line)
        .map_err(|why| refusal(format!("the request is not JSON: {why}")));
    let id = request.as_ref().map_or(Value::Null, |request| request["id"].clone());
    let answered = request.and_then(|request| answer(&request, explains));
    let mut reply = answered.unwrap_or_else(|error| json!({ "success": false, "error": error.to_string() }));
    reply["id"] = id;
    reply
}

fn main() -> io::Result<()> {
    let args = Args::parse();
    if !args.multithreaded {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("WENGERT_THREADS", "1") };
    }
    let mut output = io::BufWriter::new(io::stdout().lock());
    for line in io::stdin().lock().split(b'\n') {
        let line = line?;
        if !line.trim_ascii().is_empty() {
            writeln!(output, "{}", reply(&line, args.explain))?;
            output.flush()?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
