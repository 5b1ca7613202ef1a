//! An array or something else, in one word.
//!
//! A tensor is then two words, which travel in registers. Three would go through memory, where a wide
//! load that follows narrow stores stalls for longer than a small kernel runs.

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, transmute};
use std::ptr::NonNull;

use crate::{Array, Counted};

/// An [`Array`], or else a shared `T`.
#[repr(transparent)]
pub struct ArrayOr<T>(
    /// The array's own pointer, or a byte past that of a [`Counted`]. Both are even.
    NonNull<u8>,
    PhantomData<Counted<T>>,
);

// SAFETY: it is one of two things that are `Send` and `Sync`.
unsafe impl<T: Send + Sync> Send for ArrayOr<T> {}
// SAFETY: the same.
unsafe impl<T: Send + Sync> Sync for ArrayOr<T> {}

impl<T> ArrayOr<T> {
    /// The array.
    #[inline]
    pub fn array(array: Array) -> Self {
        // SAFETY: an array is a transparent pointer.
        Self(unsafe { transmute::<Array, NonNull<u8>>(array) }, PhantomData)
    }

    /// The other thing.
    pub fn other(value: T) -> Self {
        // SAFETY: an owner is a transparent pointer to more than one byte.
        Self(unsafe { transmute::<Counted<T>, NonNull<u8>>(Counted::new(|| value)).add(1) }, PhantomData)
    }

    #[inline]
    fn owner(&self) -> Option<ManuallyDrop<Counted<T>>> {
        // SAFETY: this undoes `other`.
        let owner = || unsafe { transmute::<NonNull<u8>, ManuallyDrop<Counted<T>>>(self.0.sub(1)) };
        (self.0.addr().get() % 2 == 1).then(owner)
    }

    /// Whichever it is.
    #[inline]
    pub fn get(&self) -> Result<&Array, &T> {
        // SAFETY: `self` keeps the value alive, and has the layout of an array if it is one.
        unsafe {
            match self.owner() {
                None => Ok(&*std::ptr::from_ref(self).cast()),
                Some(owner) => Err(&*std::ptr::from_ref::<T>(&owner)),
            }
        }
    }

    /// As [`ArrayOr::get`], with an array that can be replaced.
    #[inline]
    pub fn get_mut(&mut self) -> Result<&mut Array, &T> {
        // SAFETY: as in `get`, and any array is a valid `Self`.
        unsafe {
            match self.owner() {
                None => Ok(&mut *std::ptr::from_mut(self).cast()),
                Some(owner) => Err(&*std::ptr::from_ref::<T>(&owner)),
            }
        }
    }
}

impl<T> Clone for ArrayOr<T> {
    #[inline]
    fn clone(&self) -> Self {
        match self.get() {
            Ok(array) => std::mem::forget(array.clone()),
            Err(_) => std::mem::forget(self.owner().as_deref().cloned()),
        }
        Self(self.0, PhantomData)
    }
}

impl<T> Drop for ArrayOr<T> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn drop_other<T>(owner: ManuallyDrop<Counted<T>>) {
            drop(ManuallyDrop::into_inner(owner));
        }
        match self.owner() {
            // SAFETY: it is an array, and is not used again.
            None => drop(unsafe { transmute::<NonNull<u8>, Array>(self.0) }),
            Some(owner) => drop_other(owner),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use wengert_ir::Scalar;

    use super::*;

    #[test]
    fn clones_share_either_side_and_drops_release_it() {
        let token = Arc::new(());
        let other = ArrayOr::other(token.clone());
        let twin = other.clone();
        drop(other);
        assert!(twin.get().is_err_and(|held| Arc::ptr_eq(held, &token) && Arc::strong_count(held) == 2));
        drop(twin);
        assert_eq!(Arc::strong_count(&token), 1);

        let mut array = ArrayOr::<()>::array(Array::scalar(Scalar::I32(7)));
        let twin = array.clone();
        assert!(!array.get_mut().unwrap().is_exclusive());
        assert_eq!(twin.get().unwrap().as_slice(), Some(&[7][..]));
        drop(twin);
        assert!(array.get_mut().unwrap().is_exclusive());
    }
}
