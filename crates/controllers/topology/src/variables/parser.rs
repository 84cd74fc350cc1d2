//! The library's CEL parser, guarded against input that would crash it or that it would misread.

use std::{sync::LazyLock, thread};

use kube_cel::cel::common::ast::{EntryExpr, Expr, IdedExpr};
use kube_cel::cel::parser::Parser;
use regex::Regex;

use super::expression::CompileError;

const MAX_SOURCE: usize = 4096;
const MAX_DEPTH: usize = 40;
/// The parser recurses for each operator in a chain, with large frames. Only what is touched is allocated.
const STACK: usize = 256 << 20;

/// Parses on a thread of its own, which has the stack for any source and contains a panic.
pub(super) fn parse(source: &str) -> Result<IdedExpr, CompileError> {
    if source.trim().is_empty() || source.len() > MAX_SOURCE {
        return Err(CompileError::Length { limit: MAX_SOURCE });
    }
    let parse = || {
        refuse_doubled_signs(source)?;
        let mut tree = tree(source)?;
        if depth(&mut tree) > MAX_DEPTH { Err(CompileError::TooDeep { limit: MAX_DEPTH }) } else { Ok(tree) }
    };
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(STACK).spawn_scoped(scope, parse);
        parser.map_err(CompileError::NoThread)?.join().unwrap_or(Err(CompileError::ParserPanicked))
    })
}

fn tree(source: &str) -> Result<IdedExpr, CompileError> {
    Parser::new().enable_optional_syntax(true).parse(source).map_err(|errors| {
        CompileError::Syntax(errors.errors.first().map(|error| error.msg.clone()).unwrap_or_default())
    })
}

/// The library reads `!!a` as `!a` and `--a` as `-a`, and takes twice as long for each that is nested.
fn refuse_doubled_signs(source: &str) -> Result<(), CompileError> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let string = r"\b(?i:b?r)(?:Q{3}.*?Q{3}|Q[^Q]*Q)|Q{3}(?:\\.|[^\\])*?Q{3}|Q(?:\\.|[^\\Q])*Q";
        let strings = ["'", "\"", "`"].map(|quote| string.replace('Q', quote)).join("|");
        [&format!("(?s)(//[^\n]*)|{strings}"), r"(?:!|(?:^|[^\w\s)\]}]|\bin)\s*-)\s*[!-]"]
            .map(|pattern| Regex::new(pattern).expect("the expression is valid"))
    });
    let [comment_or_string, doubled] = &*PATTERNS;
    let code =
        comment_or_string.replace_all(source, |found: &regex::Captures| found.get(1).map_or("0", |_| " "));
    if doubled.is_match(&code) {
        return Err(CompileError::DoubledSign);
    }
    // Skipping past a syntax error could also join two signs. So errors are looked for in a copy that has
    // the same grammar, but a factor before each sign.
    let spaced = source.replace("!=", "==").replace('-', "-0*-").replace('!', "0*");
    if spaced == source { Ok(()) } else { tree(&spaced).map(drop) }
}

fn depth(node: &mut IdedExpr) -> usize {
    1 + children(node).into_iter().map(depth).max().unwrap_or(0)
}

pub(super) fn children(node: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut node.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Comprehension(each) => {
            vec![
                &mut each.iter_range,
                &mut each.accu_init,
                &mut each.loop_cond,
                &mut each.loop_step,
                &mut each.result,
            ]
        }
        Expr::Map(map) => map.entries.iter_mut().flat_map(|entry| entry_parts(&mut entry.expr)).collect(),
        Expr::Struct(it) => it.entries.iter_mut().flat_map(|entry| entry_parts(&mut entry.expr)).collect(),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}

fn entry_parts(entry: &mut EntryExpr) -> Vec<&mut IdedExpr> {
    match entry {
        EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
        EntryExpr::StructField(field) => vec![&mut field.value],
    }
}
