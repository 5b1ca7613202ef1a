//! Taking trees apart and putting them together again.
//!
//! Invariant: a [`Structure`] is built back into the type of tree that it came from. What that type
//! fixes, such as the length of a tuple, is not stored.

use std::any::Any;
use std::sync::Arc;

use wengert_ir::{Error, Result};

use super::{Arg, Output, Tree};
use crate::Tensor;
use crate::tensor::failed;

/// What walks a tree.
pub trait Visitor<'a> {
    /// Meets a tensor.
    fn leaf(&mut self, tensor: &'a Tensor);

    /// Meets the length of a collection, or the variant of an enum.
    #[inline]
    fn count(&mut self, _count: usize) {}

    /// Meets a key or a static field.
    #[inline]
    fn fixed<T: Clone + PartialEq + Send + Sync + 'static>(&mut self, _value: &T) {}
}

impl<'a, F: FnMut(&'a Tensor)> Visitor<'a> for F {
    #[inline]
    fn leaf(&mut self, tensor: &'a Tensor) {
        self(tensor);
    }
}

pub(super) trait Fixed: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: PartialEq + Send + Sync + 'static> Fixed for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

#[derive(Clone)]
pub(super) enum Token {
    Count(usize),
    Fixed(Arc<dyn Fixed>),
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Count(a), Self::Count(b)) => a == b,
            (Self::Fixed(a), Self::Fixed(b)) => (**a).equals(&**b),
            _ => false,
        }
    }
}

/// All of a tree but its leaves.
#[derive(Clone, Default, PartialEq)]
pub struct Structure {
    pub(super) tokens: Vec<Token>,
}

/// The leaves and structure of a tree. For `tree: T`, call it as `flatten(&&tree)`.
pub fn flatten<T>(tree: &impl Arg<T>) -> (Vec<Tensor>, Structure) {
    struct Flatten(Vec<Tensor>, Vec<Token>);
    impl Visitor<'_> for Flatten {
        fn leaf(&mut self, tensor: &Tensor) {
            self.0.push(tensor.clone());
        }
        fn count(&mut self, count: usize) {
            self.1.push(Token::Count(count));
        }
        fn fixed<T: Clone + PartialEq + Send + Sync + 'static>(&mut self, value: &T) {
            self.1.push(Token::Fixed(Arc::new(value.clone())));
        }
    }
    let mut flat = Flatten(Vec::new(), Vec::new());
    tree.visit_arg(&mut flat);
    (flat.0, Structure { tokens: flat.1 })
}

pub(super) fn leaves<'a, T: Tree>(tree: &&'a T) -> Vec<&'a Tensor> {
    let mut leaves = Vec::new();
    T::visit(tree, &mut |leaf| leaves.push(leaf));
    leaves
}

/// The first failure among the leaves.
pub(crate) fn check(tree: &impl Tree) -> Result<()> {
    let mut first = Ok(());
    tree.visit(&mut |leaf: &Tensor| {
        if first.is_ok() {
            first = leaf.check();
        }
    });
    first
}

/// What a transform returns for a closure that returns `O`. Where that is no `Result`, an error
/// becomes the tree that `failed` makes of it.
pub fn wrap<O: Output, U: Tree>(result: Result<U>, failed: impl FnOnce(Error) -> U) -> O::With<U> {
    match result {
        Ok(tree) => O::with(tree, check),
        Err(error) => O::fail(error, failed),
    }
}

impl Structure {
    /// The tree with these leaves, of which there must be enough.
    #[inline]
    pub fn build<T: Tree>(&self, leaves: impl IntoIterator<Item = Tensor>) -> T {
        T::build(&mut Parts { tokens: self.tokens.iter(), leaves: &mut leaves.into_iter() })
    }

    /// The tree whose every leaf has failed with `error`.
    pub fn failed<T: Tree>(&self, error: &Error) -> T {
        self.build(std::iter::repeat(failed(error.clone())))
    }

    /// Whether `tree` has this structure. It shows each leaf to `leaf`, and allocates nothing.
    #[inline]
    pub fn matches<'a, T>(&self, tree: &'a impl Arg<T>, leaf: impl FnMut(&'a Tensor)) -> bool {
        struct Match<'s, F>(std::slice::Iter<'s, Token>, bool, F);
        impl<'a, F: FnMut(&'a Tensor)> Visitor<'a> for Match<'_, F> {
            #[inline]
            fn leaf(&mut self, tensor: &'a Tensor) {
                (self.2)(tensor);
            }
            fn count(&mut self, count: usize) {
                self.1 &= self.0.next() == Some(&Token::Count(count));
            }
            fn fixed<T: Clone + PartialEq + Send + Sync + 'static>(&mut self, value: &T) {
                self.1 &= matches!(self.0.next(), Some(Token::Fixed(own)) if (**own).equals(value));
            }
        }
        let mut matcher = Match(self.tokens.iter(), true, leaf);
        tree.visit_arg(&mut matcher);
        matcher.1 && matcher.0.len() == 0
    }
}

/// What a tree is built from.
pub struct Parts<'a> {
    tokens: std::slice::Iter<'a, Token>,
    leaves: &'a mut dyn Iterator<Item = Tensor>,
}

const MISFIT: &str = "a structure is built into the type that it came from";

impl Parts<'_> {
    /// The next leaf.
    #[inline]
    pub fn leaf(&mut self) -> Tensor {
        self.leaves.next().expect("a tree is built from as many leaves as it had")
    }

    /// The next count.
    pub fn count(&mut self) -> usize {
        let Some(&Token::Count(count)) = self.tokens.next() else { unreachable!("{MISFIT}") };
        count
    }

    /// The next key or static field.
    pub fn fixed<T: Clone + 'static>(&mut self) -> T {
        let Some(Token::Fixed(value)) = self.tokens.next() else { unreachable!("{MISFIT}") };
        (&**value as &dyn Any).downcast_ref::<T>().expect(MISFIT).clone()
    }
}
