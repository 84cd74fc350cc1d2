//! Checks a CEL expression against its schema, and rewrites it so that [`Evaluator`] sees all its work.

use kube_cel::cel::common::ast::{CallExpr, Expr, IdedExpr, LiteralValue, operators};

use super::budget::text_size;
use super::evaluator::{self, Evaluator};
use super::expression::{CompileError, Expression, call, node};
use super::parser::{children, parse};
use super::schema::Schema;

const RESERVED: &str = "as break const continue else false for function if import in let loop namespace \
    null package return true var void while";

pub(super) fn compile(
    source: &str,
    schema: &Schema,
    evaluator: &Evaluator,
) -> Result<Expression, CompileError> {
    let mut tree = parse(source)?;
    let scope = vec![("self".to_owned(), Some(schema)), ("oldSelf".to_owned(), Some(schema))];
    let mut rewriter = Rewriter { evaluator, scope, weight: 0, uses_old: false };
    rewriter.value(&mut tree)?;
    Ok(Expression { tree, weight: rewriter.weight, uses_old: rewriter.uses_old })
}

fn literal(text: &str) -> IdedExpr {
    node(Expr::Literal(LiteralValue::String(text.into())))
}

/// The property that an identifier stands for: `a__dash__b` is `a-b`, and `__if__` is `if`.
fn unescape(name: &str) -> String {
    let inner = name.strip_prefix("__").and_then(|name| name.strip_suffix("__"));
    if let Some(word) = inner.filter(|inner| RESERVED.split(' ').any(|word| word == *inner)) {
        return word.to_owned();
    }
    let escapes = [("__dot__", "."), ("__dash__", "-"), ("__slash__", "/"), ("__underscores__", "__")];
    escapes.into_iter().fold(name.to_owned(), |name, (escape, meaning)| name.replace(escape, meaning))
}

/// The schema of an expression's value, where that is plain to see.
type KnownSchema<'a> = Option<&'a Schema>;

struct Rewriter<'a> {
    evaluator: &'a Evaluator,
    scope: Vec<(String, KnownSchema<'a>)>,
    weight: usize,
    uses_old: bool,
}

impl<'a> Rewriter<'a> {
    /// A node whose whole value is used. What it reads from a variable is paid for by size.
    fn value(&mut self, tree: &mut IdedExpr) -> Result<KnownSchema<'a>, CompileError> {
        let known = self.path(tree)?;
        let reads = match &tree.expr {
            Expr::Call(call) => [operators::INDEX, operators::OPT_INDEX].contains(&call.func_name.as_str()),
            other => matches!(other, Expr::Ident(_)),
        };
        if reads {
            *tree = call(evaluator::READ, None, vec![std::mem::take(tree)]);
        }
        Ok(known)
    }

    /// A node of which only a part may be used.
    fn path(&mut self, tree: &mut IdedExpr) -> Result<KnownSchema<'a>, CompileError> {
        self.weight += 1;
        match &mut tree.expr {
            Expr::Ident(name) => match self.scope.iter().rposition(|(bound, _)| bound == name) {
                Some(position) => {
                    self.uses_old |= position == 1;
                    return Ok(self.scope[position].1);
                }
                None if evaluator::TYPES.contains(&name.as_str()) => {
                    *tree = literal(&evaluator::type_value(name))
                }
                None => return Err(CompileError::UnknownName(name.clone())),
            },
            // The library's own selection gives `false` for what is not a map, and copies all that it passes.
            Expr::Select(select) => {
                let mut owner = std::mem::take(&mut *select.operand);
                let (key, known) = field(self.path(&mut owner)?, &select.field)?;
                if select.test {
                    *tree = call(operators::IN, None, vec![key, owner]);
                    return Ok(None);
                }
                *tree = call(operators::INDEX, None, vec![owner, key]);
                return Ok(known);
            }
            Expr::Call(given) => {
                let known;
                (*tree, known) = self.call(std::mem::take(given))?;
                return Ok(known);
            }
            Expr::Comprehension(each) => {
                let item = self.value(&mut each.iter_range)?.and_then(|list| list.items.as_deref());
                self.value(&mut each.accu_init)?;
                let outer = self.scope.len();
                let before = self.weight;
                self.scope.extend([(each.accu_var.clone(), None), (each.iter_var.clone(), item)]);
                for part in [&mut each.loop_cond, &mut each.loop_step, &mut each.result] {
                    self.value(part)?;
                }
                self.scope.truncate(outer);
                let iteration =
                    node(Expr::Literal(LiteralValue::Int(((self.weight - before) as i64).into())));
                each.iter_range =
                    call(evaluator::LOOP, None, vec![std::mem::take(&mut each.iter_range), iteration]);
            }
            Expr::Literal(LiteralValue::String(text)) => self.weight += text_size(text.inner().len()),
            Expr::Literal(LiteralValue::Bytes(bytes)) => self.weight += text_size(bytes.inner().len()),
            Expr::Struct(_) | Expr::Unspecified => {
                return Err(CompileError::NamedType);
            }
            Expr::Literal(_) | Expr::List(_) | Expr::Map(_) => {
                children(tree).into_iter().try_for_each(|child| self.value(child).map(drop))?;
            }
        }
        Ok(None)
    }

    fn call(&mut self, given: CallExpr) -> Result<(IdedExpr, KnownSchema<'a>), CompileError> {
        let CallExpr { func_name: mut name, mut target, mut args } = given;
        match (name.as_str(), args.as_mut_slice()) {
            // The library's own `.?` fails on a missing field.
            (
                operators::OPT_SELECT,
                [owner, IdedExpr { expr: Expr::Literal(LiteralValue::String(name)), .. }],
            ) => {
                let (key, known) = field(self.path(owner)?, name.inner())?;
                return Ok((call(operators::OPT_INDEX, None, vec![std::mem::take(owner), key]), known));
            }
            (operators::INDEX | operators::OPT_INDEX, [owner, key]) => {
                let known = self
                    .path(owner)?
                    .and_then(|it| it.items.as_deref().or(it.additional_properties.as_deref()));
                self.value(key)?;
                return Ok((call(&name, None, args), known));
            }
            _ => {}
        }
        // In `sets.contains(a, b)`, `sets` is part of the function's name.
        if let Some(IdedExpr { expr: Expr::Ident(prefix), .. }) = target.as_deref()
            && self.evaluator.has_function(&format!("{prefix}.{name}"))
        {
            (name, target) = (format!("{prefix}.{name}"), None);
        }
        let is_operator = !name.starts_with(char::is_alphabetic);
        if !is_operator && !self.evaluator.has_function(&name) {
            return Err(CompileError::UnknownFunction(name));
        }
        let entry = if target.is_some() { evaluator::METHOD } else { evaluator::FUNCTION };
        let mut operands: Vec<_> = target.map(|target| *target).into_iter().chain(args).collect();
        operands.iter_mut().try_for_each(|operand| self.value(operand).map(drop))?;
        if is_operator {
            return Ok((call(&name, None, operands), None));
        }
        operands.insert(0, literal(&name));
        Ok((call(entry, None, operands), None))
    }
}

/// The key that a field name stands for, and the schema of its value.
fn field<'a>(owner: KnownSchema<'a>, name: &str) -> Result<(IdedExpr, KnownSchema<'a>), CompileError> {
    let is_map = owner.is_some_and(|owner| owner.additional_properties.is_some());
    let key = if is_map { name.to_owned() } else { unescape(name) };
    match owner.map(|owner| (owner.field(&key), owner.keeps_unknown_fields)) {
        Some((None, false)) => Err(CompileError::UnknownField(key)),
        found => Ok((literal(&key), found.and_then(|(known, _)| known))),
    }
}
