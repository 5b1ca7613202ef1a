//! Where a tensor lives, and the differentiable op that moves it.

use std::fmt;
use std::sync::Arc;

use wengert_ir::error::{locate, report};
use wengert_ir::{ErrorKind, Result};

use crate::diff::custom::{Differentiable, Linearized, apply_custom};
use crate::diff::delta::Delta;
use crate::tensor::{failed, from_array};
use crate::{Tensor, context};

/// The CPU, a GPU, a parallel device or one of your own. It prints as its name, such as `cpu` or `gpu:0`, and cloning it is cheap.
#[derive(Clone, Default)]
pub struct Device(Option<Arc<dyn wengert_runtime::Device>>);

/// The handle that users hold for `device`.
pub fn from_device(device: Arc<dyn wengert_runtime::Device>) -> Device {
    Device(Some(device))
}

/// What `device` stands for, unless it is the host.
pub fn device_within(device: &Device) -> Option<&Arc<dyn wengert_runtime::Device>> {
    device.0.as_ref()
}

/// Whether it has a component for each replica of a parallel device.
#[inline]
pub fn is_packed(x: &Tensor) -> bool {
    x.value.get().is_ok_and(|array| array.components().is_some())
}

/// Refuses to share an operand among replicas if it `is_wanted`. Its gradient could be their sum or each one's own.
#[inline(always)]
pub(crate) fn check_replicated(operands: &[Tensor], is_wanted: impl Fn(usize) -> bool) -> Result<()> {
    #[cold]
    fn ambiguous() -> wengert_ir::Error {
        let message = "an unpacked tensor that is being differentiated meets a packed one";
        report(ErrorKind::Device, message).help("give each replica its own with `replicate`").into()
    }
    let is_shared = |(k, x)| is_wanted(k) && !is_packed(x);
    match operands.iter().any(is_packed) && operands.iter().enumerate().any(is_shared) {
        true => Err(ambiguous()),
        false => Ok(()),
    }
}

impl Device {
    /// The host, where every tensor starts.
    pub fn cpu() -> Self {
        Self(None)
    }

    /// What it is, for people to read: the model of a GPU, its memory and what multiplies its matrices.
    pub fn description(&self) -> String {
        self.0.as_ref().map_or_else(|| std::env::consts::ARCH.to_owned(), |device| device.description())
    }

    /// Waits for the work that it has been given. Reading a tensor waits too, so this is for timing.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        let site = context::site();
        self.0.as_ref().map_or(Ok(()), |device| device.synchronize()).map_err(|error| locate(error, site))
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        let address = |device: &Self| device.0.as_ref().map(|own| Arc::as_ptr(own).cast::<()>());
        address(self) == address(other)
    }
}

impl Eq for Device {}
impl std::panic::UnwindSafe for Device {}
impl std::panic::RefUnwindSafe for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.as_ref().map_or("cpu", |device| device.name()))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Tensor {
    /// The same elements on `device`. Ops and compiled functions then run there, and their results stay there.
    ///
    /// A gradient moves back to where the tensor came from. It fails inside a trace, which has no device.
    #[track_caller]
    pub fn to(&self, device: &Device) -> Tensor {
        apply_custom(&Move(device.clone()), vec![self.clone()])
            .map_or_else(failed, |mut moved| moved.remove(0))
    }

    /// Where its elements are. It is an error if it is traced or has failed.
    #[track_caller]
    pub fn device(&self) -> Result<Device> {
        let site = context::site();
        self.array().map(|array| Device(array.device().cloned())).map_err(|error| locate(error, site))
    }
}

struct Move(Device);

fn moved(deltas: Vec<Option<Delta>>, device: &Device) -> Result<Vec<Option<Delta>>> {
    let one = |delta: Delta| {
        let tensor = delta.tensor.to(device);
        tensor.check().map(|()| Delta::new(tensor, delta.is_marked))
    };
    deltas.into_iter().map(|delta| delta.map(one).transpose()).collect()
}

fn outside_traces() -> Result<()> {
    if context::open_trace().is_none() {
        return Ok(());
    }
    let fault = report(ErrorKind::Trace, "a tensor is moved to a device inside a trace");
    Err(fault.help("move the arguments before the call: the function follows them").into())
}

impl Differentiable for Move {
    fn name(&self) -> &'static str {
        "to"
    }

    fn evaluate(&self, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        outside_traces()?;
        Ok(vec![from_array(operands[0].array()?.moved(self.0.0.as_ref())?)])
    }

    fn push(
        &self,
        operands: Vec<Tensor>,
        tangents: Vec<Option<Delta>>,
    ) -> Result<(Vec<Tensor>, Vec<Option<Delta>>)> {
        Ok((apply_custom(self, operands)?, moved(tangents, &self.0)?))
    }

    fn linearize(&self, operands: Vec<Tensor>, _: &[bool]) -> Result<Linearized> {
        outside_traces()?;
        let origin = operands[0].device()?;
        // A traced reverse sweep has no devices, and follows its operands like any function.
        let transpose = Box::new(move |cotangents| match context::open_trace() {
            Some(_) => Ok(cotangents),
            None => moved(cotangents, &origin),
        });
        Ok(Linearized { results: apply_custom(self, operands)?, connected: vec![true], transpose })
    }
}
