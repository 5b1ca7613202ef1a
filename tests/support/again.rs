//! Runs the test binary again, for a test that needs a process of its own.

use std::env;
use std::ffi::OsString;
use std::process::Command;

/// The emulator that this binary runs under, which `WENGERT_TEST_RUNNER` names.
pub fn runner() -> Option<OsString> {
    env::var_os("WENGERT_TEST_RUNNER")
}

/// A command that starts this binary. An emulator is not inherited.
pub fn this_binary() -> Command {
    let this = env::current_exe().unwrap();
    let Some(runner) = runner() else { return Command::new(this) };
    let mut command = Command::new(runner);
    command.arg(this);
    command
}
