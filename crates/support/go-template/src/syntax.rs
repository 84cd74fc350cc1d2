//! A parsed template. Function names and variables are already resolved.

use std::{collections::BTreeMap, sync::Arc};

use crate::functions::Callee;

pub(crate) struct Tree {
    pub(crate) main: Vec<Node>,
    pub(crate) defined: BTreeMap<Arc<str>, Vec<Node>>,
    pub(crate) strict: bool,
}

pub(crate) struct Node {
    pub(crate) line: usize,
    pub(crate) kind: NodeKind,
}

pub(crate) enum NodeKind {
    Text(String),
    Action(Pipeline),
    /// `if`, or `with` when it `moves_dot`, and each `else if` or `else with` after it.
    Choice {
        arms: Vec<Arm>,
        otherwise: Vec<Node>,
        moves_dot: bool,
    },
    Range {
        arm: Arm,
        otherwise: Vec<Node>,
    },
    Include {
        name: Arc<str>,
        data: Option<Pipeline>,
    },
    Break,
    Continue,
}

pub(crate) struct Arm {
    pub(crate) pipeline: Pipeline,
    pub(crate) body: Vec<Node>,
}

/// A variable's place among those in scope. `$` is 0.
pub(crate) type Slot = usize;

pub(crate) struct Pipeline {
    pub(crate) line: usize,
    /// The variables that receive the result.
    pub(crate) targets: Vec<Slot>,
    pub(crate) commands: Vec<Command>,
}

pub(crate) struct Command {
    pub(crate) head: Operand,
    pub(crate) arguments: Vec<Operand>,
}

/// A term and the fields that follow it, as in `$cluster.network.pods`.
pub(crate) struct Operand {
    pub(crate) term: Term,
    pub(crate) fields: Vec<String>,
}

pub(crate) enum Term {
    Dot,
    Variable(Slot),
    Constant(Constant),
    Call(Callee),
    Nested(Pipeline),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Constant {
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Arc<str>),
}
