//! The transport between the processes of an MPI job.
//!
//! A process that dies takes the job with it, which is the launcher's doing. One that is stuck does so when the
//! others have waited too long.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::request::scope;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Equivalence, Root, Source};
use wengert_ir::Op;
use wengert_ir::error::report;
use wengert_ir::{Collective, Constant, DType, Error, ErrorKind, Exchange, Result, Type};
use wengert_kernels::eval_borrowed;
use wengert_runtime::{Array, Element};

use crate::meeting::zeros_like;
use crate::{Transport, fault, lock};

/// The room for what a process says when the processes disagree.
const TEXT_BYTES: usize = 1024;
/// How long a waiting process keeps its core.
const SPIN: Duration = Duration::from_millis(20);

const STEP: &str = "is at ";
const FAILED: &str = "has failed: ";
const LEFT: &str = "has left the job";

/// This process's part in the job. Dropping it ends MPI.
pub struct Mpi {
    _universe: Universe,
    rank: usize,
    size: usize,
    timeout: Duration,
    /// Why no step can be taken any more. It is held for every call to MPI.
    ended: Mutex<Option<Error>>,
}

impl Mpi {
    /// Starts MPI. No process waits longer than `timeout` for another.
    pub fn start(timeout: Duration) -> Result<Self> {
        let (universe, threading) =
            mpi::initialize_with_threading(mpi::Threading::Serialized).ok_or_else(|| {
                fault("MPI starts only once in a process".into()).help("clone the first device")
            })?;
        if threading < mpi::Threading::Serialized {
            return Err(fault("this MPI library can be called from only one thread".into()).into());
        }
        let (rank, size) = (universe.world().rank() as usize, universe.world().size() as usize);
        Ok(Self { _universe: universe, rank, size, timeout, ended: None.into() })
    }

    fn abort(&self, reason: &str) -> ! {
        eprintln!("error: rank {} ends the job: {reason}", self.rank);
        SimpleCommunicator::world().abort(1)
    }

    /// Says `text` to the others. It fails on every process unless they all say the same.
    fn announce(&self, text: &str) -> Result<()> {
        let mut ended = lock(&self.ended);
        ended.clone().map_or(Ok(()), Err)?;
        if self.is_unanimous(text) {
            return Ok(());
        }
        let mut own = text.as_bytes()[..text.floor_char_boundary(TEXT_BYTES)].to_vec();
        own.resize(TEXT_BYTES, 0);
        let mut all = vec![0_u8; TEXT_BYTES * self.size];
        SimpleCommunicator::world().all_gather_into(&own[..], &mut all[..]);
        let read = |bytes| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
        let texts: Vec<String> = all.chunks(TEXT_BYTES).map(read).collect();
        let message = match texts.iter().position(|text| !text.starts_with(STEP)) {
            Some(rank) => format!("rank {rank} {}", texts[rank]),
            None => {
                let rank = texts.iter().position(|text| *text != texts[0]).unwrap_or(self.size - 1);
                format!(
                    "the ranks run different programs: rank 0 {}, but rank {rank} {}",
                    texts[0], texts[rank]
                )
            }
        };
        let error = Error::from(fault(message));
        *ended = texts.iter().any(|text| text == LEFT).then(|| error.clone());
        Err(error)
    }

    /// The greatest hash is also the least only if all are equal, which takes one small reduction to see.
    fn is_unanimous(&self, text: &str) -> bool {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        // Signed, because some versions of Open MPI compare unsigned 64-bit integers as signed anyway.
        let hash = hasher.finish().cast_signed();
        let (own, mut greatest, start) = ([hash, !hash], [0_i64; 2], Instant::now());
        scope(|scope| {
            let world = SimpleCommunicator::world();
            let mut request =
                world.immediate_all_reduce_into(scope, &own[..], &mut greatest[..], SystemOperation::max());
            while let Err(unfinished) = request.test() {
                request = unfinished;
                match start.elapsed() {
                    waited if waited > self.timeout => {
                        self.abort(&format!("it {text}, and has waited {:?} for the others", self.timeout))
                    }
                    waited if waited > SPIN => thread::sleep(Duration::from_micros(100)),
                    _ => thread::yield_now(),
                }
            }
        });
        greatest[0] == !greatest[1]
    }

    /// An array of `len` bytes that `receive` writes. Making it checks that each `bool` is 0 or 1.
    fn received(&self, ty: Type, receive: impl Fn(&mut [u8])) -> Array {
        let array = Constant::filled(ty, &mut |bytes| {
            receive(bytes);
            Ok(())
        });
        self.or_abort(array.and_then(|constant| Array::from_constant(&constant)))
    }

    /// The others are inside a collective by now, and cannot be told of an error.
    fn or_abort<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.abort(&error.to_string()))
    }

    fn sum<T: Element + Equivalence>(&self, x: &Array) -> Result<Array> {
        let mut sums = self.or_abort(x.to_vec::<T>());
        let own = x.as_slice::<T>().expect("the operand is contiguous");
        SimpleCommunicator::world().all_reduce_into(own, &mut sums[..], SystemOperation::sum());
        Array::from_vec(sums, x.ty().shape.clone())
    }
}

impl Transport for Mpi {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn agree(&self, step: &str) -> Result<()> {
        self.announce(&format!("{STEP}{step}"))
    }

    fn fail(&self, error: &Error) {
        // The caller has a better error than the one that the others get.
        let _ = self.announce(&format!("{FAILED}{error}"));
    }

    fn exchange(&self, op: &Collective, x: &Array) -> Result<Array> {
        let (_turn, world, bytes) =
            (lock(&self.ended), SimpleCommunicator::world(), x.bytes().unwrap_or_default());
        let copies = if op.exchange == Exchange::Gather { self.size } else { 1 };
        if i32::try_from(bytes.len().saturating_mul(copies)).is_err() {
            let message = format!("`{}` of a {} would give 2 GiB or more", op.name(), x.ty());
            return Err(report(ErrorKind::Unsupported, message).help("exchange it in slices").into());
        }
        let process = |rank: usize| world.process_at_rank(rank as i32);
        match (&op.exchange, x.dtype()) {
            (Exchange::Rank, _) | (Exchange::Sum, DType::Bool) => {
                unreachable!("`{}` moves no data", op.name())
            }
            (Exchange::Sum, DType::F32) => self.sum::<f32>(x),
            (Exchange::Sum, DType::F64) => self.sum::<f64>(x),
            (Exchange::Sum, DType::I32) => self.sum::<i32>(x),
            (Exchange::Sum, DType::I64) => self.sum::<i64>(x),
            (Exchange::Sum, DType::C64) => {
                eval_borrowed(&Op::Pairs, &[&self.sum::<f32>(&eval_borrowed(&Op::Pairs, &[x])?)?])
            }
            (Exchange::Sum, DType::C128) => {
                eval_borrowed(&Op::Pairs, &[&self.sum::<f64>(&eval_borrowed(&Op::Pairs, &[x])?)?])
            }
            (Exchange::Sum, dtype @ (DType::F16 | DType::BF16 | DType::U8)) => {
                let wide = self.or_abort(eval_borrowed(&Op::Cast(dtype.widened()), &[x]));
                let sums = if dtype.is_half() { self.sum::<f32>(&wide) } else { self.sum::<i32>(&wide) };
                eval_borrowed(&Op::Cast(dtype), &[&sums?])
            }
            (Exchange::Gather, dtype) => {
                let ty = Type::new(dtype, [self.size.into()].iter().chain(&x.ty().shape));
                Ok(self.received(ty, |all| world.all_gather_into(bytes, all)))
            }
            (&Exchange::Broadcast(root), _) => Ok(self.received(x.ty().clone(), |buffer| {
                buffer.copy_from_slice(bytes);
                process(root).broadcast_into(buffer);
            })),
            (Exchange::Send(routes), _) => scope(|scope| {
                let peer = |own: usize| {
                    routes.iter().find(|route| route[own] == self.rank).map(|route| route[1 - own])
                };
                let sending = peer(0).map(|to| process(to).immediate_send(scope, bytes));
                let received = peer(1).map(|from| {
                    self.received(x.ty().clone(), |buffer| _ = process(from).receive_into(buffer))
                });
                sending.map(|request| request.wait());
                received.map_or_else(|| zeros_like(x), Ok)
            }),
        }
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        if thread::panicking() {
            self.abort("it has panicked");
        }
        // Ending MPI waits for the others, who may be waiting for this process.
        let _ = self.announce(LEFT);
    }
}
