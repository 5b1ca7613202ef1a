//! Turns a program for the CPU into the code of one thread: its calls are inlined, and its memory is
//! interleaved with that of the other lanes, so that a warp's accesses are neighbours.

use hashbrown::HashMap;
use wengert_ir::Binary;

use super::writer::{Status, Writer};
use super::{Act, Atomic, Check, Kernel};
use crate::cpu::program::{Action, KernelId, Phase, Program};
use crate::plan::affine::Affine;
use crate::plan::buffers::Memory;
use crate::plan::buffers::Place;
use crate::plan::loops::{Access, Bin, Buffer, Builder, Code, Flow, For, Inst, Stmt, Ty, Un, Val, ops};

/// Where a lane finds the tensor of one slot.
#[derive(Clone, Copy)]
pub(super) enum Distribution {
    /// All lanes have the same elements. Only the first writes them.
    Shared(Buffer),
    /// The lanes take turns, with `inner` elements each.
    Lanes { buffer: Buffer, inner: usize, is_first_axis: bool },
    /// It is the number of the lane.
    Number,
}

struct Thread<'a> {
    w: Writer,
    program: &'a Program,
    lanes: usize,
    slots: &'a HashMap<usize, Distribution>,
    lane: Val,
    /// The arenas of all lanes, each followed by its scratch, in turns of 8 bytes.
    arena: Buffer,
    status: Buffer,
    checks: &'a mut Vec<Check>,
    /// The code being copied, and the copy of each of its values.
    code: &'a Code,
    copies: Vec<Option<Val>>,
    /// The task of a kernel being copied.
    task: Val,
}

impl Flow for Thread<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.w.b
    }
}

pub(super) fn kernel(
    program: &Program,
    (lanes, slots): (usize, &HashMap<usize, Distribution>),
    status: Status,
    checks: &mut Vec<Check>,
    memory: &mut Memory,
) -> Kernel {
    let scratch = program.kernels.iter().map(|kernel| kernel.scratch).max().unwrap_or(0);
    let arena = memory.temporary(program.layout.memory.arena.saturating_add(scratch).saturating_mul(lanes));
    let mut w = Writer::new(status, lanes, 1, 0);
    let lane = if lanes > 1 { w.live_id() } else { w.number(0) };
    let (code, status, task) = (&program.entry, status.buffer, w.number(0));
    let copies = vec![None; code.values.len()];
    let mut thread = Thread { w, program, lanes, slots, lane, arena, status, checks, code, copies, task };
    thread.body(&code.body);
    thread.w.finish(if lanes > 1 { "lanes" } else { "small" })
}

impl<'a> Thread<'a> {
    fn value(&mut self, value: Val) -> Val {
        match self.code[value].inst {
            Inst::Const(bits) => self.w.b.bits(self.code[value].ty, bits),
            // The one counter that no loop sets is the task.
            _ => self.copies[value.index()].unwrap_or(self.task),
        }
    }

    /// The copies of `values`, each of the type of the matching one of `likes`.
    fn values(&mut self, values: impl IntoIterator<Item = (Val, Val)>) -> Vec<Val> {
        let one = |(value, like): (Val, Val)| {
            let value = self.value(value);
            self.w.b.convert(value, self.code[like].ty)
        };
        values.into_iter().map(one).collect()
    }

    fn bind(&mut self, originals: impl IntoIterator<Item = Val>, copies: &[Val]) {
        originals.into_iter().zip(copies).for_each(|(value, &copy)| self.copies[value.index()] = Some(copy));
    }

    fn affine(&mut self, index: &Affine<Val>) -> Affine<Val> {
        index.terms.iter().fold(Affine::constant(index.offset), |sum, &(symbol, scale)| {
            let symbol = self.value(symbol);
            sum.plus(&self.w.symbol(symbol), scale)
        })
    }

    /// Where `element` lies, if each lane in turn has `inner` elements.
    fn interleaved(&mut self, element: Affine<Val>, inner: usize) -> Affine<Val> {
        let (size, lanes) = (inner as i64, self.lanes as i64);
        let mut spread = Affine::constant(0).plus(&self.w.symbol(self.lane), size);
        if lanes == 1 {
            return element;
        }
        if element.terms.iter().all(|term| term.1 % size == 0) {
            let within = element.offset.rem_euclid(size);
            return spread.plus(&element.shifted(-within), lanes).shifted(within);
        }
        let element = self.w.sum(&element, Ty::I64);
        let [turn, within] = self.w.divide(element, inner);
        spread = spread.plus_term(turn, size * lanes);
        spread.plus_term(within, 1)
    }

    /// Where an access goes, and whether all lanes go there. It is `None` for the number of the lane.
    fn access(&mut self, access: &Access) -> Option<(Access, bool)> {
        let (index, size) = (self.affine(&access.index), access.dtype.size());
        let start = match self.program.layout.place(access.buffer) {
            Place::Arena(offset) => offset,
            Place::Scratch(offset) => self.program.layout.memory.arena + offset,
            Place::Slot(slot) => {
                let (buffer, index) = match self.slots[&slot] {
                    Distribution::Number => return None,
                    Distribution::Shared(buffer) => {
                        return Some((self.w.at(buffer, access.dtype, index), true));
                    }
                    Distribution::Lanes { buffer, inner, is_first_axis: true } => {
                        (buffer, index.plus_term(self.lane, inner as i64))
                    }
                    Distribution::Lanes { buffer, inner, .. } => (buffer, self.interleaved(index, inner)),
                };
                return Some((self.w.at(buffer, access.dtype, index), false));
            }
        };
        let index = self.interleaved(index.shifted((start / size) as i64), 8 / size);
        Some((self.w.at(self.arena, access.dtype, index), false))
    }

    fn body(&mut self, body: &'a [Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Let(value) => self.copies[value.index()] = Some(self.define(*value)),
                Stmt::Store(access, value) => {
                    let (access, is_shared) =
                        self.access(access).expect("a parameter that is lent is not written");
                    let is_first = (is_shared && self.lanes > 1).then(|| self.w.with(Bin::Eq, self.lane, 0));
                    let value = self.value(*value);
                    self.w.when(is_first, |w| w.b.store(access.clone(), value));
                }
                Stmt::For(repeat) => self.counted(repeat),
                Stmt::While(repeat) => {
                    let carries = &repeat.carries;
                    let initial = self.values(carries.iter().map(|carry| (carry.initial, carry.current)));
                    let test = |this: &mut Self, current: &[Val]| {
                        this.bind(carries.iter().map(|carry| carry.current), current);
                        this.body(&repeat.test);
                        this.value(repeat.goes_on)
                    };
                    let results = self.repeat(&initial, test, |this, _| {
                        this.body(&repeat.body);
                        this.values(carries.iter().map(|carry| (carry.next, carry.current)))
                    });
                    self.bind(carries.iter().map(|carry| carry.result), &results);
                }
                Stmt::Switch(switch) => {
                    let choice = self.value(switch.choice);
                    let results = self.switch(choice, switch.branches.len(), |this, k| {
                        this.body(&switch.branches[k].0);
                        this.values(switch.branches[k].1.iter().copied().zip(switch.results.iter().copied()))
                    });
                    self.bind(switch.results.iter().copied(), &results);
                }
                &Stmt::Call { call, argument, unless } => {
                    let [argument, unless] = [argument, unless].map(|x| x.map(|value| self.value(value)));
                    self.call(call, argument, unless);
                }
                Stmt::Point(_) => unreachable!("a thread's program is lowered without pointers"),
                Stmt::Part(_) => unreachable!("parts are cut out when linking"),
            }
        }
    }

    fn define(&mut self, value: Val) -> Val {
        let (ty, inst) = (self.code[value].ty, &self.code[value].inst);
        let mut copy = |value: Val| self.value(value);
        let inst = match *inst {
            Inst::Load(ref access) => match self.access(access) {
                Some((access, _)) => return self.w.b.fresh(ty, Inst::Load(Box::new(access))),
                None => return self.w.b.convert(self.lane, Ty::I64),
            },
            Inst::Position(ref position, _) => {
                let position = self.affine(position);
                return self.w.sum(&position, ty);
            }
            Inst::Un(op, a) => Inst::Un(op, copy(a)),
            Inst::Bin(op, a, b) => Inst::Bin(op, copy(a), copy(b)),
            Inst::MulAdd { factors, addend, negate_product, negate_addend } => Inst::MulAdd {
                addend: copy(addend),
                factors: factors.map(copy),
                negate_product,
                negate_addend,
            },
            Inst::Select(mask, yes, no) => Inst::Select(copy(mask), copy(yes), copy(no)),
            Inst::SlowPath(routine, operands) => Inst::SlowPath(routine, operands.map(copy)),
            Inst::Const(_) | Inst::Bound | Inst::Counter => unreachable!("these have no statement"),
        };
        debug_assert!(!matches!(inst, Inst::Un(Un::Swap(_) | Un::Spread, _)), "the code is not vectorised");
        self.w.b.pure(ty, inst)
    }

    fn counted(&mut self, repeat: &'a For) {
        let [mut start, mut end] = [repeat.start, repeat.end].map(|bound| self.w.b.integer(Ty::I64, bound));
        if let Some(share) = repeat.shared {
            let first = Affine::constant(0).plus_term(self.task, share.block);
            let [first, last] =
                [0, share.block].map(|shift| self.w.sum(&first.clone().shifted(shift), Ty::I64));
            start = ops::binary(&mut self.w.b, Binary::Max, start, first);
            end = ops::binary(&mut self.w.b, Binary::Min, end, last);
        }
        let carries = || repeat.carries.iter().map(|each| each.1);
        let initial = self.values(carries().map(|carry| (carry.initial, carry.current)));
        let results = self.count((start, end, repeat.step as usize), &initial, |this, counter, current| {
            this.bind([repeat.counter], &[counter]);
            this.bind(carries().map(|carry| carry.current), current);
            this.body(&repeat.body);
            this.values(carries().map(|carry| (carry.next, carry.current)))
        });
        self.bind(carries().map(|carry| carry.result), &results);
    }

    fn call(&mut self, call: usize, argument: Option<Val>, unless: Option<Val>) {
        let call = &self.program.calls[call];
        match &call.action {
            Action::Run { phases, partition, finish } => {
                let run = |this: &mut Self, task: Val| {
                    for phase in phases {
                        let Phase::Kernel(kernel) = phase else { unreachable!("a thread has no GEMMs") };
                        this.inline(*kernel, task);
                    }
                    Vec::new()
                };
                let [first, tasks] = [0, partition.tasks].map(|bound| self.w.number(bound));
                match partition.tasks {
                    1 => run(self, first),
                    _ => self.count((first, tasks, 1), &[], |this, task, _| run(this, task)),
                };
                finish.iter().for_each(|&kernel| self.inline(kernel, first));
            }
            Action::Fail { assertion, has_witness } => {
                let (number, site) = (self.checks.len() as i64, call.sites.first().copied());
                self.checks.push(Check { assertion: assertion.clone(), has_witness: *has_witness, site });
                let (status, fails) = (self.status, unless.map(|holds| self.w.b.not(holds)));
                self.w.when(fails, |w| {
                    let own = w.b.integer(Ty::I64, number);
                    w.atomic(Atomic::Min, status, Affine::constant(0), own);
                    argument.inspect(|&witness| {
                        w.atomic(Atomic::Max, status, Affine::constant(1 + number), witness)
                    });
                    w.act(Act::Exit, None);
                });
            }
            _ => unreachable!("a thread calls nothing of the host's"),
        }
    }

    fn inline(&mut self, kernel: KernelId, task: Val) {
        let code = &self.program.kernels[kernel.index()].code;
        let copies = std::mem::replace(&mut self.copies, vec![None; code.values.len()]);
        let caller = std::mem::replace(&mut self.code, code);
        self.task = task;
        self.body(&code.body);
        (self.code, self.copies) = (caller, copies);
    }
}
