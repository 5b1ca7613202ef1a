//! Puts a user's [`Backend`] on the seam that the GPUs use.
//!
//! Invariant: whatever a backend returns is checked against the shape rules before anything reads it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use smallvec::SmallVec;
use wengert_ir::error::{explain, locate, report};
use wengert_ir::{Builder, Collective, Error, ErrorKind, Function, Op, Type, names, shape};
use wengert_kernels::{Array, Effects, Executable, Purpose, eval_borrowed};
use wengert_tape::seam::{self, from_array, from_device, into_array};
use wengert_tape::{Device, Result, Tensor};
use wengert_tracer::rewrite::graph_of;

use crate::passes::{Graph, Passes};
use crate::program::Program;

/// The kinds of device that wengert names itself.
const RESERVED: [&str; 4] = ["cpu", "gpu", "parallel", "mpi"];

/// A device of your own: where it keeps tensors, and how it runs ops and functions on them.
///
/// [`Custom::new`] makes a [`Device`] of it. Derivatives, variables and `jit` then work there.
///
/// ```
/// use wengert::device::{Backend, Custom, Work};
/// use wengert::{Result, prelude::*};
///
/// /// Rounds whatever it holds to whole numbers.
/// struct Coarse;
///
/// impl Backend for Coarse {
///     type Buffer = Tensor;
///
///     fn upload(&self, x: &Tensor) -> Result<Tensor> {
///         Ok(if x.dtype()?.is_float() { x.round() } else { x.clone() })
///     }
///
///     fn download(&self, x: &Tensor) -> Result<Tensor> {
///         Ok(x.clone())
///     }
///
///     fn run(&self, work: &Work, operands: &[&Tensor]) -> Result<Vec<Tensor>> {
///         work.call(operands)?.iter().map(|result| self.upload(result)).collect()
///     }
/// }
///
/// let coarse = Custom::new("coarse:0", Coarse)?.device();
/// assert_eq!(tensor(7.2).to(&coarse).sqrt().item::<f64>()?, 3.0);
/// # Ok::<(), wengert::Error>(())
/// ```
pub trait Backend: Send + Sync + 'static {
    /// What it keeps for one tensor.
    type Buffer: Send + Sync + 'static;

    /// Copies in a tensor of the host's: one that is moved here, or an operand of work that runs here.
    fn upload(&self, x: &Tensor) -> Result<Self::Buffer>;

    /// Copies a tensor out, with the dtype and shape that it should have. An error refuses.
    fn download(&self, buffer: &Self::Buffer) -> Result<Tensor>;

    /// Runs an op or a function, and returns a buffer for each result.
    fn run(&self, work: &Work<'_>, operands: &[&Self::Buffer]) -> Result<Vec<Self::Buffer>>;

    /// Where work with an operand on this device should run. An error fails the work.
    fn place(&self, _work: &Work<'_>) -> Result<Placement> {
        Ok(Placement::NoOpinion)
    }

    /// Waits for the work that it has been given.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

/// The answer of [`Backend::place`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// The usual rule holds: work follows its operands.
    #[default]
    NoOpinion,
    /// On this device.
    Here,
    /// On the host. The operands are copied out first, and the results stay on the host.
    Host,
}

/// One eager op, or one call of a compiled function.
pub struct Work<'a> {
    task: Task<'a>,
    operands: &'a [&'a Array],
    results: &'a [Type],
}

type Results = SmallVec<[Array; 4]>;

enum Task<'a> {
    Op(&'a Op),
    Call { function: &'a Function, run: &'a dyn Fn(&[&Array], &mut Results) -> Result<()> },
}

impl Work<'_> {
    /// The op's name in the [text form](Graph::ops), or the function's without its hash.
    pub fn name(&self) -> &str {
        match self.task {
            Task::Op(op) => op.name(),
            Task::Call { function, .. } => function.base(),
        }
    }

    /// What it computes, after the passes. An op is a graph of one node.
    pub fn graph(&self) -> Result<Graph> {
        Ok(graph_of(match self.task {
            Task::Call { function, .. } => function.clone(),
            Task::Op(op) => {
                let mut builder = Builder::new(self.operands.iter().map(|x| x.ty().clone()));
                let results = builder.push(op.clone(), &builder.params().collect::<Vec<_>>(), None)?;
                builder.finish(op.name(), results.into_vec())?
            }
        }))
    }

    /// Does it on ordinary tensors, where they are: on the host, or on another device. A function is compiled once.
    pub fn call(&self, operands: &[&Tensor]) -> Result<Vec<Tensor>> {
        let arrays = operands.iter().map(|&x| into_array(x.clone())).collect::<Result<Vec<_>>>()?;
        Ok(self.run(&arrays)?.into_iter().map(from_array).collect())
    }

    fn run(&self, arrays: &[Array]) -> Result<Results> {
        if !arrays.iter().map(Array::ty).eq(self.operands.iter().map(|x| x.ty())) {
            let given: Vec<_> = arrays.iter().map(Array::ty).collect();
            return Err(report(ErrorKind::Shape, format!("`{self}` is called on {given:?}")).into());
        }
        let (arrays, mut results) = (arrays.iter().collect::<Vec<_>>(), SmallVec::new());
        match &self.task {
            Task::Op(op) => results.push(eval_borrowed(op, &arrays)?),
            Task::Call { run, .. } => run(&arrays, &mut results)?,
        }
        Ok(results)
    }
}

/// As `add(f64[2], f64) -> (f64[2])`.
impl fmt::Display for Work<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |types: &mut dyn Iterator<Item = &Type>| {
            types.map(Type::to_string).collect::<Vec<_>>().join(", ")
        };
        let operands = list(&mut self.operands.iter().map(|x| x.ty()));
        write!(f, "{}({operands}) -> ({})", self.name(), list(&mut self.results.iter()))
    }
}

impl fmt::Debug for Work<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Passes effects on. A new value goes by way of the host, since it may have been made on a third device.
struct Relay<'a>(&'a mut dyn Effects);

impl Effects for Relay<'_> {
    fn print(&mut self, label: &str, values: &[Array]) -> Result<()> {
        self.0.print(label, values)
    }

    fn assign(&mut self, variable: i64, value: Array) -> Result<()> {
        self.0.assign(variable, value.to_host()?)
    }

    fn communicate(&mut self, op: &Collective, x: Array) -> Result<Array> {
        self.0.communicate(op, x)
    }
}

/// A [`Backend`] that has been made a device. Cloning it is cheap.
pub struct Custom<B>(Arc<Adapter<B>>);

struct Adapter<B> {
    name: Name,
    backend: B,
}

/// A name that no other device has while this lives.
struct Name(String);

fn taken_names() -> MutexGuard<'static, BTreeSet<String>> {
    static TAKEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Name {
    fn new(name: &str) -> Result<Self> {
        let is_number = |text: &str| text.parse::<u32>().is_ok_and(|number| number.to_string() == text);
        let fault = match name
            .split_once(':')
            .filter(|(kind, number)| names::is_identifier(kind) && is_number(number))
        {
            None => "is not a kind, `:` and a number, such as \"log:0\"",
            Some((kind, _)) if RESERVED.contains(&&*kind.to_ascii_lowercase()) => {
                "belongs to a device of wengert's"
            }
            Some(_) if !taken_names().insert(name.to_owned()) => "is taken",
            Some(_) => return Ok(Self(name.to_owned())),
        };
        Err(report(ErrorKind::Device, format!("the name {name:?} {fault}")).into())
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        taken_names().remove(&self.0);
    }
}

impl<B: Backend> Custom<B> {
    /// Makes a device called `name`, which is a kind and a number, such as `log:0`.
    ///
    /// The name is taken for as long as the device, a tensor on it or a function that has run on it lives.
    #[track_caller]
    pub fn new(name: &str, backend: B) -> Result<Self> {
        let site = seam::site();
        Ok(Self(Arc::new(Adapter { name: Name::new(name).map_err(|error| locate(error, site))?, backend })))
    }

    /// The device, for [`Tensor::to`].
    pub fn device(&self) -> Device {
        from_device(self.0.clone())
    }

    /// What it was made of.
    pub fn backend(&self) -> &B {
        &self.0.backend
    }

    /// What the backend keeps for `x`, if that is on this device.
    pub fn buffer<'a>(&self, x: &'a Tensor) -> Option<&'a B::Buffer> {
        let seam::Content::Array(array) = seam::content(x) else { return None };
        self.0.buffer(array)
    }
}

impl<B> Clone for Custom<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B> fmt::Debug for Custom<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Custom").field(&self.0.name.0).finish()
    }
}

impl<B: Backend> Adapter<B> {
    fn buffer<'a>(&self, array: &'a Array) -> Option<&'a B::Buffer> {
        array
            .held()
            .filter(|_| array.device().is_some_and(|device| std::ptr::addr_eq(Arc::as_ptr(device), self)))
    }

    /// Calls the backend, whose own ops must run and not be recorded, and names it in its errors.
    fn ask<T>(&self, question: impl FnOnce(&B) -> Result<T>) -> Result<T> {
        let answer = seam::outside_traces(|| seam::ignoring_nans(|| question(&self.backend)));
        answer.map_err(|error| explain(error, &self.name.0))
    }

    fn broken(&self, message: String) -> Error {
        report(ErrorKind::Device, format!("{} {message}", self.name.0)).into()
    }

    fn perform(self: &Arc<Self>, work: &Work<'_>) -> Result<Results> {
        if self.ask(|backend| backend.place(work))? == Placement::Host {
            return work.run(&work.operands.iter().map(|x| x.to_host()).collect::<Result<Vec<_>>>()?);
        }
        let device: Arc<dyn wengert_kernels::Device> = self.clone();
        let operands = work.operands.iter().map(|x| x.moved(Some(&device))).collect::<Result<Vec<_>>>()?;
        let buffers: Vec<_> = operands.iter().filter_map(|x| self.buffer(x)).collect();
        let results = self.ask(|backend| backend.run(work, &buffers))?;
        if results.len() != work.results.len() {
            return Err(self.broken(format!("gave {} results for `{work}`", results.len())));
        }
        work.results
            .iter()
            .zip(results)
            .map(|(ty, buffer)| Array::holding(ty, device.clone(), buffer))
            .collect()
    }
}

impl<B: Backend> wengert_kernels::Device for Adapter<B> {
    fn name(&self) -> &str {
        &self.name.0
    }

    fn description(&self) -> String {
        std::any::type_name::<B>().to_owned()
    }

    fn upload(self: Arc<Self>, array: &Array) -> Result<Array> {
        let buffer = self.ask(|backend| backend.upload(&from_array(array.clone())))?;
        Array::holding(array.ty(), self, buffer)
    }

    fn download(&self, array: &Array) -> Result<Array> {
        let buffer = self.buffer(array).expect("an array is downloaded by its own device");
        let copy = self.ask(|backend| into_array(backend.download(buffer)?))?;
        match self.buffer(&copy) {
            None if copy.ty() == array.ty() => copy.to_host(),
            None => Err(self.broken(format!("copied out a {} for a {}", copy.ty(), array.ty()))),
            Some(_) => Err(self.broken("copied out a tensor that is still on it".to_owned())),
        }
    }

    fn apply(self: Arc<Self>, op: &Op, operands: &[&Array]) -> Result<Array> {
        let results = &[shape::infer(op, &operands.iter().map(|x| x.ty()).collect::<Vec<_>>())?];
        self.perform(&Work { task: Task::Op(op), operands, results }).map(|mut results| results.remove(0))
    }

    fn compile(self: Arc<Self>, function: &Function, _: Purpose) -> Result<Box<dyn Executable>> {
        let (program, results) =
            (Program::new(function.clone(), Passes::none()), function.result_types().cloned());
        Ok(Box::new(Prepared {
            adapter: self,
            function: function.clone(),
            program,
            results: results.collect(),
        }))
    }

    fn synchronize(&self) -> Result<()> {
        self.ask(B::synchronize)
    }
}

struct Prepared<B> {
    adapter: Arc<Adapter<B>>,
    function: Function,
    program: Program,
    results: Vec<Type>,
}

impl<B: Backend> Executable for Prepared<B> {
    fn run(&self, operands: &[&Array], outputs: &mut Results, effects: &mut dyn Effects) -> Result<()> {
        let effects = RefCell::new(Relay(effects));
        let run = &|inputs: &[&Array], results: &mut Results| {
            self.program.run(inputs, results, &mut *effects.borrow_mut())
        };
        let task = Task::Call { function: &self.function, run };
        self.adapter
            .perform(&Work { task, operands, results: &self.results })
            .map(|results| outputs.extend(results))
    }
}
