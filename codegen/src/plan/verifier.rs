//! What the verifiers of the graph, the fusion plan, the buffers and the loop IR have in common.

/// What a verifier finds: nothing, or the first broken invariant.
pub(crate) type Verdict = Result<(), String>;

/// Fails a verifier with a message, unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}
pub(crate) use require;

/// Runs a verifier, if debug assertions are on. What it rejects is a bug in the compiler, so it panics.
#[track_caller]
pub(crate) fn debug_verify(what: &str, verify: impl FnOnce() -> Verdict) {
    if cfg!(debug_assertions)
        && let Err(fault) = verify()
    {
        panic!("the compiler has made a broken {what}: {fault}");
    }
}

/// Asserts that a verifier has failed, with these words.
#[cfg(test)]
#[track_caller]
pub(crate) fn assert_rejected(verdict: Verdict, words: &str) {
    let fault = verdict.expect_err("the verifier accepts it");
    assert!(fault.contains(words), "{fault}");
}
