//! Keeps what only a pipeline reads in one block of memory for each thread, which stays in its cache.
//!
//! The arena ends with a *thread arena* for each thread. A task claims a free one, and notes its number in a table
//! for its kernels to read.
//!
//! ```text
//! b3[i]    =>    b3[i - block * task + pitch * table[task]]
//! ```

use wengert_ir::DType;

use crate::cpu::program::{Partition, ThreadArenas};
use crate::plan::affine::Affine;
use crate::plan::buffers::{LINE, Memory};
use crate::plan::graph::Node;
use crate::plan::loops::{Access, Buffer, Code, Definition, Inst, Stmt, Ty, Val};

impl ThreadArenas {
    pub(super) fn new(memory: &mut Memory, partition: Partition) -> Self {
        Self { table: memory.temporary(8 * partition.tasks), pitch: 0, buffers: Vec::new() }
    }

    /// Room in each thread arena for one block of the rows of `node`.
    pub(super) fn add(&mut self, memory: &mut Memory, node: &Node, partition: Partition) -> Buffer {
        let block = node.count() / node.shape[0] * partition.block;
        let (offset, bytes) = (self.pitch, (block * node.dtype.size()).next_multiple_of(LINE));
        self.pitch += bytes;
        self.buffers.push((memory.in_thread_arena(offset, bytes), block));
        self.buffers[self.buffers.len() - 1].0
    }

    /// Makes a kernel's accesses to these buffers go to the thread arena of its task.
    pub(super) fn redirect(&self, code: &mut Code) {
        let (task, thread_arena) = (Val(0), Val(code.values.len() as u32));
        let mut shift = |access: &mut Access| {
            if let Some(&(_, block)) = self.buffers.iter().find(|known| known.0 == access.buffer) {
                let index = access.index.clone().plus_term(task, -(block as i64));
                access.index = index.plus_term(thread_arena, (self.pitch / access.dtype.size()) as i64);
            }
        };
        for definition in &mut code.values {
            if let Inst::Load(access) = &mut definition.inst {
                shift(access);
            }
        }
        each_store(&mut code.body, &mut shift);
        let entry = Access::new(self.table, DType::I64, Affine::symbol(task));
        code.values.push(Definition { ty: Ty::I64, inst: Inst::Load(Box::new(entry)) });
        code.body.insert(0, Stmt::Let(thread_arena));
    }
}

fn each_store(body: &mut [Stmt], visit: &mut impl FnMut(&mut Access)) {
    for stmt in body {
        match stmt {
            Stmt::Store(access, _) => visit(access),
            _ => stmt.bodies_mut().into_iter().for_each(|inner| each_store(inner, visit)),
        }
    }
}
