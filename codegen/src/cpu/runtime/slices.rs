//! The caller's own buffers, with their element types erased.

use std::marker::PhantomData;

use wengert_ir::DType;
use wengert_runtime::Element;

#[derive(Clone, Copy, Debug)]
pub(super) struct Slice {
    pub data: *const u8,
    pub dtype: DType,
    pub len: usize,
}

/// The elements of one argument, in row-major order.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a>(pub(super) Slice, PhantomData<&'a [u8]>);

/// Room for the elements of one result.
#[derive(Debug)]
pub struct Output<'a>(pub(super) Slice, PhantomData<&'a mut [u8]>);

impl<'a, T: Element> From<&'a [T]> for Input<'a> {
    #[inline]
    fn from(elements: &'a [T]) -> Self {
        Self(Slice { data: elements.as_ptr().cast(), dtype: T::DTYPE, len: elements.len() }, PhantomData)
    }
}

impl<'a, T: Element> From<&'a mut [T]> for Output<'a> {
    #[inline]
    fn from(elements: &'a mut [T]) -> Self {
        Self(Slice { data: elements.as_mut_ptr().cast(), dtype: T::DTYPE, len: elements.len() }, PhantomData)
    }
}
