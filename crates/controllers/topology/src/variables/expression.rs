//! A compiled CEL expression, and what can go wrong with one.

use kube_cel::cel::common::ast::{CallExpr, Expr, IdedExpr};

pub(super) struct Expression {
    pub(super) tree: IdedExpr,
    /// The work of going through the tree once.
    pub(super) weight: usize,
    pub(super) uses_old: bool,
}

/// Why a validation rule cannot be compiled.
#[derive(Debug, thiserror::Error)]
pub(super) enum CompileError {
    #[error("must have 1 to {limit} bytes")]
    Length { limit: usize },
    #[error("nested more than {limit} deep")]
    TooDeep { limit: usize },
    #[error("cannot be parsed now: {0}")]
    NoThread(std::io::Error),
    #[error("is not CEL")]
    ParserPanicked,
    #[error("is not CEL: {0:.200}")]
    Syntax(String),
    #[error("a sign follows another, as in !!a or --a; drop both, or write !(!a)")]
    DoubledSign,
    #[error("{0} is not defined; the value is called self")]
    UnknownName(String),
    #[error("there is no function {0} with these arguments")]
    UnknownFunction(String),
    #[error("the schema has no field {0}")]
    UnknownField(String),
    #[error("cannot construct an object of a named type")]
    NamedType,
    #[error("oldSelf cannot be used within a list, whose items have no identity")]
    OldSelfInList,
    #[error("must be one line of 1 to {limit} bytes")]
    InvalidMessage { limit: usize },
    #[error("is required for a rule of several lines")]
    MissingMessage,
    #[error("must lead to a field of the schema, as in .a['b.c']")]
    InvalidFieldPath,
}

/// Why an expression has no result. It quotes no value, which may be a secret.
#[derive(Debug, thiserror::Error)]
pub(super) enum EvaluationError {
    #[error("a field is absent; test for it with has()")]
    AbsentField,
    #[error("{function} cannot take its arguments")]
    InvalidArguments { function: String },
    #[error("division by zero")]
    DivisionByZero,
    #[error("an operand has the wrong type or is out of range")]
    InvalidOperand,
}

pub(super) fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub(super) fn call(name: &str, target: Option<IdedExpr>, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: name.to_owned(), target: target.map(Box::new), args }))
}
