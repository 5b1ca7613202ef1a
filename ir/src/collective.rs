//! The ops by which the replicas of a parallel device exchange values.

use std::fmt;

/// `(x)`: an op that every replica runs at the same point of its program. It is an effect with a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Collective {
    /// How many replicas there are.
    pub replicas: usize,
    /// What passes between them.
    pub exchange: Exchange,
}

/// What a [`Collective`] gives each replica.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Exchange {
    /// Its own number, as an `i64` scalar. `x` only says where to run, and nobody waits.
    Rank,
    /// The sum of every `x`.
    Sum,
    /// Every `x`, on a new first axis.
    Gather,
    /// The `x` of this replica.
    Broadcast(usize),
    /// The `x` that a route `[from, to]` brings it, or else zeros. No two routes share a start or an end.
    Send(Vec<[usize; 2]>),
}

impl Collective {
    /// Its name in the text form and in errors.
    pub fn name(&self) -> &'static str {
        match self.exchange {
            Exchange::Rank => "replica_id",
            Exchange::Sum => "all_sum",
            Exchange::Gather => "all_gather",
            Exchange::Broadcast(_) => "all_broadcast",
            Exchange::Send(_) => "send_receive",
        }
    }

    /// Another exchange among the same replicas.
    pub fn with(&self, exchange: Exchange) -> Self {
        Self { replicas: self.replicas, exchange }
    }

    /// Its attributes in the text form, each after a space.
    pub fn attributes(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            write!(f, " replicas={}", self.replicas)?;
            match &self.exchange {
                Exchange::Rank | Exchange::Sum | Exchange::Gather => Ok(()),
                Exchange::Broadcast(root) => write!(f, " root={root}"),
                Exchange::Send(routes) => write!(f, " routes={routes:?}"),
            }
        })
    }
}
