//! From a closure to a recording, and from that to a function.

use wengert_ir::{Result, Site};
use wengert_tracer::Closure;
use wengert_tracer::passes::without_effects;

use crate::outputs::once;
use crate::pack::{self, Guards};
use crate::recording::{Kind, Node, Recording};
use crate::{Outputs, Real, roll, session};

/// Runs `f` at `x` and records it. With `is_blind`, a branch is an error and not a guard.
pub fn record<O: Outputs>(
    f: impl FnOnce(&[Real]) -> O,
    x: &[f64],
    is_blind: bool,
    site: Site,
) -> Result<Recording> {
    let mut input = Node::leaf(Kind::Input, 0.0, site);
    input.is_known = !is_blind;
    let empty = Recording {
        nodes: vec![input; x.len()],
        inputs: x.len(),
        outputs: Vec::new(),
        is_scalar: O::IS_SCALAR,
        is_blind,
        callees: Default::default(),
        has_effect: false,
    };
    session::run(&mut once(f), x, Some(Box::new(empty)), site, |workspace| {
        let positions: Vec<_> = workspace.outputs.iter().map(|&y| workspace.session.position(y)).collect();
        let mut recording = *workspace.session.close_recording();
        for (output, position) in workspace.outputs.iter().zip(positions) {
            let position =
                position.unwrap_or_else(|| recording.add(Node::leaf(Kind::Number, output.number, site)));
            recording.outputs.push(position);
        }
        Ok(recording)
    })
}

impl Recording {
    /// The function from an `f64` vector of the inputs to the outputs: a scalar, or a vector of them.
    ///
    /// Its hidden parameters and results are those of the tensor functions that it calls.
    pub fn closure(&self, name: &str, guards: Guards) -> Result<Closure> {
        let environment = self.callees.environment();
        let packed = pack::function(self, &environment, name, guards)?;
        // The gradient of a scan runs its steps again, which an effect whose result is used does not allow.
        let can_repeat = !self.has_effect || without_effects(&packed).is_ok();
        let function = if can_repeat { roll::roll(packed)? } else { packed };
        Ok(Closure { function, environment })
    }
}
