//! The device itself: its components, and its eager ops.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use wengert_ir::error::report;
use wengert_ir::{Collective, ErrorKind, Exchange, Function, Op, Result, shape};
use wengert_kernels::{Array, Device, Executable, Purpose, eval_borrowed};

use crate::call::Spread;
use crate::crew::Crew;
use crate::meeting::{combine, rank, step};
use crate::{Transport, fault};

/// An op on fewer elements than this is done before a thread could wake.
const THREADED_ELEMENTS: usize = 1 << 15;

/// Makes a function ready for the host, such that its loops can be cancelled.
pub type HostCompiler = fn(&Function, Purpose) -> Result<Box<dyn Executable>>;

/// A parallel device.
pub struct Replicas {
    name: String,
    /// The device of each replica of this process, or `None` for the host.
    pub(crate) homes: Vec<Option<Arc<dyn Device>>>,
    /// The way to the other replicas, if this process has only one.
    pub(crate) transport: Option<Box<dyn Transport>>,
    pub(crate) crew: Crew,
    pub(crate) compiler: HostCompiler,
}

impl Replicas {
    /// A replica on each of `homes`.
    pub fn on_threads(
        name: String,
        homes: Vec<Option<Arc<dyn Device>>>,
        compiler: HostCompiler,
    ) -> Result<Self> {
        if homes.is_empty() {
            return Err(report(ErrorKind::Attribute, "a parallel device needs a component").into());
        }
        Ok(Self { name, crew: Crew::new(homes.len())?, homes, transport: None, compiler })
    }

    /// One replica on `home`, with the others behind `transport`.
    pub fn across(
        name: String,
        home: Option<Arc<dyn Device>>,
        transport: Box<dyn Transport>,
        compiler: HostCompiler,
    ) -> Result<Self> {
        Ok(Self { transport: Some(transport), ..Self::on_threads(name, vec![home], compiler)? })
    }

    /// The number of replicas, in all processes.
    pub fn size(&self) -> usize {
        self.transport.as_ref().map_or(self.homes.len(), |transport| transport.size())
    }

    /// The ranks of this process's replicas.
    pub fn local_ranks(&self) -> Range<usize> {
        let first = self.transport.as_ref().map_or(0, |transport| transport.rank());
        first..first + self.homes.len()
    }

    /// The array of these components, each moved to its replica's device.
    pub fn pack(self: &Arc<Self>, components: impl IntoIterator<Item = Array>) -> Result<Array> {
        let moved = components.into_iter().zip(&self.homes).map(|(x, home)| x.moved(home.as_ref()));
        Array::of_components(self.clone(), moved.collect::<Result<_>>()?)
    }

    /// Refuses a collective that is meant for another number of replicas, or that could not be told whom to join.
    pub(crate) fn check(&self, op: &Collective) -> Result<()> {
        let (name, own) = (op.name(), &self.name);
        if op.replicas != self.size() {
            let message = format!("`{name}` needs {} replicas, but {own} has {}", op.replicas, self.size());
            return Err(fault(message).into());
        }
        Ok(())
    }

    /// Whether a component is itself parallel, so that a collective would belong to two devices.
    pub(crate) fn refuse_nested(&self) -> Result<()> {
        match self.homes.iter().flatten().any(|home| (&**home as &dyn Any).is::<Self>()) {
            true => {
                let message = format!("{} has a parallel component, and so no collectives", self.name);
                Err(report(ErrorKind::Unsupported, message).into())
            }
            false => Ok(()),
        }
    }

    fn communicate(self: &Arc<Self>, op: &Collective, components: &[Array]) -> Result<Array> {
        self.check(op).and_then(|()| self.refuse_nested())?;
        if op.exchange == Exchange::Rank {
            return self.pack(self.local_ranks().map(rank));
        }
        let xs = components.iter().map(Array::to_host).collect::<Result<Vec<_>>>()?;
        let Some(transport) = &self.transport else { return self.pack(combine(&op.exchange, &xs)?) };
        let x = xs[0].contiguous()?;
        transport.agree(&step(op, &x))?;
        self.pack([transport.exchange(op, &x)?])
    }
}

impl Device for Replicas {
    fn name(&self) -> &str {
        &self.name
    }

    fn description(&self) -> String {
        let homes: Vec<_> =
            self.homes.iter().map(|home| home.as_ref().map_or("cpu", |home| home.name())).collect();
        format!("replicas {:?} of {}, on {}", self.local_ranks(), self.size(), homes.join(", "))
    }

    fn upload(self: Arc<Self>, array: &Array) -> Result<Array> {
        self.pack(std::iter::repeat(array.clone()))
    }

    fn download(&self, array: &Array) -> Result<Array> {
        let message =
            format!("a {} on {} has a value for each replica, and none for the host", array.ty(), self.name);
        Err(fault(message).help("`unpack` it").into())
    }

    fn apply(self: Arc<Self>, op: &Op, operands: &[&Array]) -> Result<Array> {
        let ty = shape::infer(op, &operands.iter().map(|x| x.ty()).collect::<Vec<_>>())?;
        if let Op::Collective(op) = op {
            return self.communicate(op, operands[0].components().expect("its operand placed the op"));
        }
        let work = operands.iter().map(|x| x.count()).fold(ty.count().get()?, usize::max);
        let (op, operands) = (op.clone(), operands.iter().copied().cloned().collect::<Vec<_>>());
        let own = move |k| eval_borrowed(&op, &operands.iter().map(|x| x.component(k)).collect::<Vec<_>>());
        let results = match work < THREADED_ELEMENTS {
            true => (0..self.homes.len()).map(own).collect(),
            false => self.crew.run(own),
        };
        self.pack(results.into_iter().collect::<Result<Vec<_>>>()?)
    }

    fn compile(self: Arc<Self>, function: &Function, purpose: Purpose) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Spread::new(self, function, purpose)?))
    }

    fn synchronize(&self) -> Result<()> {
        self.homes.iter().flatten().try_for_each(|home| home.synchronize())
    }
}
