//! Runs compiled code on buffers that end, and then begin, at a page that may not be touched.

use wengert_codegen::{Compiled, Input, Output};
use wengert_ir::{DType, Function, Type};
use wengert_kernels::Array;
use wengert_tracer::Host;

/// It is a multiple of every common page size.
const GUARD: usize = 64 << 10;

struct Guarded {
    mapping: *mut libc::c_void,
    mapped: usize,
    data: *mut u8,
    ty: Type,
}

impl Guarded {
    fn new(ty: &Type, is_at_end: bool) -> Self {
        let bytes = ty.bytes().unwrap();
        let (room, flags) = (bytes.next_multiple_of(GUARD), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is fresh, and only the room between its guards is opened.
        unsafe {
            let mapping = libc::mmap(std::ptr::null_mut(), room + 2 * GUARD, libc::PROT_NONE, flags, -1, 0);
            assert!(mapping != libc::MAP_FAILED);
            assert_eq!(libc::mprotect(mapping.add(GUARD), room, libc::PROT_READ | libc::PROT_WRITE), 0);
            let data = mapping.add(GUARD + if is_at_end { room - bytes } else { 0 }).cast();
            Self { mapping, mapped: room + 2 * GUARD, data, ty: ty.clone() }
        }
    }

    fn elements<T>(&mut self) -> &mut [T] {
        // SAFETY: they are inside the room, and aligned. Callers name its dtype, or bytes.
        unsafe { std::slice::from_raw_parts_mut(self.data.cast(), self.ty.bytes().unwrap() / size_of::<T>()) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        unsafe { libc::munmap(self.mapping, self.mapped) };
    }
}

macro_rules! as_slices {
    ($buffers:ident, $side:ident, $($borrow:tt)*) => {
        Vec::from_iter($buffers.iter_mut().map(|x| match x.ty.dtype {
            DType::F32 => $side::from($($borrow)* *x.elements::<f32>()),
            DType::F64 => $side::from($($borrow)* *x.elements::<f64>()),
            DType::I32 => $side::from($($borrow)* *x.elements::<i32>()),
            DType::I64 => $side::from($($borrow)* *x.elements::<i64>()),
            DType::Bool => $side::from($($borrow)* *x.elements::<bool>()),
        }))
    };
}

/// The results of `function`. A stray access kills the process, and a changed input or result fails the test.
pub fn run(function: &Function, compiled: &Compiled, arguments: &[Array]) -> Vec<Array> {
    let arguments: Vec<_> = arguments.iter().map(|x| x.contiguous().unwrap()).collect();
    let [first, second] = [true, false].map(|is_at_end| {
        let mut inputs: Vec<_> = arguments.iter().map(|x| Guarded::new(x.ty(), is_at_end)).collect();
        inputs
            .iter_mut()
            .zip(&arguments)
            .for_each(|(input, x)| input.elements().copy_from_slice(x.bytes().unwrap()));
        let mut outputs: Vec<_> = function.result_types().map(|ty| Guarded::new(ty, is_at_end)).collect();
        compiled
            .run_into(&as_slices!(inputs, Input, &), &mut as_slices!(outputs, Output, &mut), &mut Host)
            .unwrap();
        assert!(
            inputs.iter_mut().zip(&arguments).all(|(input, x)| input.elements::<u8>() == x.bytes().unwrap())
        );
        Vec::from_iter(outputs.iter_mut().map(|y| Array::from_bytes(y.ty.clone(), y.elements()).unwrap()))
    });
    assert!(
        first.iter().map(Array::bytes).eq(second.iter().map(Array::bytes)),
        "alignment has changed a result"
    );
    first
}
