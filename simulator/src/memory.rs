//! Memory that knows which of its bytes are written, and which threads touched each last.
//!
//! Each allocation or array has a range of addresses to itself, far from any other.

use std::ops::Range;

use crate::{Fault, Result};

const OFFSET_BITS: u32 = 40;
/// Marks a byte as read by more than the thread that it names.
const OTHERS: u32 = 1 << 31;

/// The address of the region with this number.
pub fn address_of(number: usize) -> u64 {
    (number as u64 + 1) << OFFSET_BITS
}

/// The number of the region that `address` falls in.
pub fn number_of(address: u64) -> usize {
    ((address >> OFFSET_BITS) as usize).wrapping_sub(1)
}

/// A thread between two barriers. Tickets are drawn from one counter, so their order tells what came before what.
#[derive(Clone, Copy)]
pub struct Visitor {
    pub ticket: u32,
    /// The first tickets of its launch, of its block, and of its block since the last barrier.
    pub launch: u32,
    pub block: u32,
    pub phase: u32,
}

impl Visitor {
    /// Whether what was done under `mark` is certain to have come before this thread's present step.
    #[inline]
    fn follows(&self, mark: u32) -> bool {
        let ticket = mark & !OTHERS;
        ticket < self.launch || (self.block..self.phase).contains(&ticket) || mark == self.ticket
    }
}

/// How a byte is touched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    Read,
    /// A read through the cache that writes do not reach.
    CachedRead,
    Write,
    /// An atomic update or a volatile read, which race only with plain accesses.
    Atomic,
}

pub struct Region {
    pub bytes: Vec<u8>,
    pub is_written: Vec<bool>,
    /// For each byte, the tickets of the last plain write, of a plain read, and of an atomic access.
    marks: Vec<[u32; 3]>,
}

impl Region {
    pub fn new(len: usize) -> Self {
        Self { bytes: vec![0; len], is_written: vec![false; len], marks: vec![[0; 3]; len] }
    }

    pub fn holding(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), is_written: vec![true; bytes.len()], ..Self::new(bytes.len()) }
    }

    /// The bytes of an access by `visitor`, which is checked and noted.
    #[inline]
    pub fn touch(&mut self, range: Range<usize>, touch: Touch, visitor: &Visitor) -> Result<&mut [u8]> {
        let fault = |fault, what: &str| Err((fault, format!("byte {} {what}", range.start)));
        if !range.start.is_multiple_of(range.len()) {
            return fault(Fault::Misaligned, &format!("starts a misaligned access of {} bytes", range.len()));
        }
        for [writer, reader, atomic] in &mut self.marks[range.clone()] {
            let is_ordered = match touch {
                Touch::Read => visitor.follows(*writer) && visitor.follows(*atomic),
                Touch::CachedRead => (*writer).max(*atomic & !OTHERS) < visitor.launch,
                Touch::Write => [*writer, *reader, *atomic].into_iter().all(|mark| visitor.follows(mark)),
                Touch::Atomic => visitor.follows(*writer) && visitor.follows(*reader),
            };
            if !is_ordered {
                return fault(Fault::Race, "is in a race between threads");
            }
            let mark = match touch {
                Touch::Write => writer,
                Touch::Read | Touch::CachedRead => reader,
                Touch::Atomic => atomic,
            };
            *mark = if visitor.follows(*mark) { visitor.ticket } else { *mark | OTHERS };
        }
        if touch == Touch::Write {
            self.is_written[range.clone()].fill(true);
        } else if self.is_written[range.clone()].contains(&false) {
            return fault(Fault::Unwritten, "is read, but is unwritten");
        }
        Ok(&mut self.bytes[range])
    }
}

/// The region of `regions` that holds `len` bytes at `address`, and where they are in it.
#[inline]
pub fn find(regions: &mut [Option<Region>], address: u64, len: usize) -> Result<(&mut Region, Range<usize>)> {
    let start = (address % (1 << OFFSET_BITS)) as usize;
    match regions.get_mut(number_of(address)) {
        Some(Some(region)) if start + len <= region.bytes.len() => Ok((region, start..start + len)),
        _ => Err((Fault::OutOfBounds, format!("{len} bytes at {address:#x} are out of bounds"))),
    }
}
