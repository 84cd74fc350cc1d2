//! Evaluates CEL with Kubernetes' functions. The library counts no cost, so each read, loop and call of a
//! compiled [`Expression`] passes through a function here that pays for it first.

use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_api::cluster::VariableType;
use keelwright_go_template::Pattern;
use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::Expr;
use kube_cel::cel::objects::{Key, Map};
use kube_cel::cel::{Context, ExecutionError, FunctionContext, ResolveResult, Value, functions};
use serde_json::Value as Json;

use super::budget::{self, Budget, text_size};
use super::expression::{self, EvaluationError, Expression};
use super::schema::Schema;

/// `(value)`
pub(super) const READ: &str = "@read";
/// `(list or map, work of one iteration)`
pub(super) const LOOP: &str = "@loop";
/// `(name, arguments...)`
pub(super) const FUNCTION: &str = "@function";
/// `(name, target, arguments...)`
pub(super) const METHOD: &str = "@method";

pub(super) const TYPES: [&str; 9] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "uint"];
/// Standard functions that the library lacks.
const ADDED: [&str; 2] = ["dyn", "type"];

pub(super) struct Evaluator {
    context: Context<'static>,
    meter: Arc<Meter>,
}

struct Meter {
    budget: Budget,
    patterns: Mutex<HashMap<String, Pattern>>,
}

impl Evaluator {
    pub(super) fn new(budget: Budget) -> Self {
        let meter = Arc::new(Meter { budget, patterns: Mutex::default() });
        let mut context = Context::default().with_all();
        for entry in [READ, LOOP, FUNCTION, METHOD] {
            let meter = meter.clone();
            context.add_function(entry, move |call: &FunctionContext| meter.enter(call));
        }
        Self { context, meter }
    }

    pub(super) fn has_function(&self, name: &str) -> bool {
        // A method is looked up before its target is, so the error tells whether it was found.
        let probe = expression::call(name, Some(expression::node(Expr::Ident("@".into()))), Vec::new());
        ADDED.contains(&name)
            || self.context.resolve(&probe) == Err(ExecutionError::undeclared_reference("@"))
    }

    pub(super) fn run(
        &self,
        expression: &Expression,
        schema: &Schema,
        value: &Json,
        old: Option<&Json>,
    ) -> Result<Value, EvaluationError> {
        let evaluate = || {
            let mut scope = self.context.new_inner_scope();
            self.meter.pay(expression.weight)?;
            let old = if expression.uses_old { old } else { None };
            for (name, value) in [("self", Some(value)), ("oldSelf", old)] {
                if let Some(value) = value {
                    self.meter.pay(budget::size(value))?;
                    scope.add_variable_from_value(name, bind(value, Some(schema)));
                }
            }
            scope.resolve(&expression.tree)
        };
        // Some of the library's functions panic on arguments that they do not expect.
        match panic::catch_unwind(AssertUnwindSafe(evaluate)) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(ExecutionError::NoSuchKey(_))) => Err(EvaluationError::AbsentField),
            Ok(Err(ExecutionError::FunctionError { function, .. })) => {
                Err(EvaluationError::InvalidArguments { function })
            }
            Ok(Err(ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_))) => {
                Err(EvaluationError::DivisionByZero)
            }
            _ => Err(EvaluationError::InvalidOperand),
        }
    }
}

impl Meter {
    fn pay(&self, work: usize) -> Result<(), ExecutionError> {
        if self.budget.allows(work) { Ok(()) } else { Err(ExecutionError::function_error("budget", "spent")) }
    }

    fn enter(&self, call: &FunctionContext) -> ResolveResult {
        self.pay(0)?;
        let arguments: Vec<_> = call.args.iter().map(|it| call.ptx.resolve(it)).collect::<Result<_, _>>()?;
        self.pay(arguments.iter().map(size).sum())?;
        match (call.name, arguments.as_slice()) {
            (READ, [value]) => Ok(value.clone()),
            (LOOP, [range, Value::Int(iteration)]) => {
                self.pay(length(range).saturating_mul(*iteration as usize))?;
                let Value::Map(Map { map }) = range else { return Ok(range.clone()) };
                // In a fixed order, or a message that lists them would differ in every reconcile.
                let mut keys: Vec<_> = map.keys().collect();
                keys.sort();
                Ok(Value::List(Arc::new(keys.into_iter().map(Value::from).collect())))
            }
            (entry, [Value::String(name), operands @ ..]) => {
                self.call(call.ptx, name, entry == METHOD, operands)
            }
            _ => Err(ExecutionError::NoSuchOverload),
        }
    }

    fn call(&self, context: &Context, name: &str, is_method: bool, operands: &[Value]) -> ResolveResult {
        let product = |a: usize, b: usize| a.saturating_mul(b);
        // What takes or gives more than the sum of its operands.
        self.pay(match (name, operands) {
            ("dyn", [value]) => return Ok(value.clone()),
            ("type", [value]) => return Ok(type_value(type_name(value)).into()),
            ("size", [Value::String(text)]) => return Ok(Value::Int(text.chars().count() as i64)),
            ("matches", [Value::String(text), Value::String(source)]) => {
                return self.matches(name, source, text);
            }
            ("find" | "findAll", [Value::String(text), Value::String(source), ..]) => {
                self.matches(name, source, text)?;
                // The library compiles the expression anew, and each search may read to the end of the text.
                1000 + if name == "find" { 0 } else { product(text.len(), text.len()) / 256 }
            }
            ("replace" | "join", [whole, .., _]) => {
                product(length(whole), operands[1..].iter().map(length).sum()) / 16
            }
            ("split", [text, ..]) => length(text),
            ("indexOf" | "lastIndexOf", [whole, part, ..]) => product(size(whole), size(part)),
            ("distinct", [list]) => product(length(list), size(list)) / 16,
            ("sets.contains" | "sets.equivalent" | "sets.intersects", [a, b]) => {
                product(size(a), size(b)) / 16
            }
            ("lists.range", [Value::Int(count)]) => (*count).try_into().unwrap_or(0),
            ("format", [Value::String(format), ..]) => {
                let precisions = format
                    .split("%.")
                    .skip(1)
                    .filter_map(|it| it.split(|c: char| !c.is_ascii_digit()).next());
                precisions.map(|digits| digits.parse().unwrap_or(0)).fold(0, usize::saturating_add)
            }
            _ => 0,
        })?;
        let mut scope = context.new_inner_scope();
        let mut arguments = operands.iter().enumerate().map(|(index, operand)| {
            scope.add_variable_from_value(format!("@{index}"), operand.clone());
            expression::node(Expr::Ident(format!("@{index}")))
        });
        let target = if is_method { arguments.next() } else { None };
        let call = expression::call(name, target, arguments.collect());
        scope.resolve(&call)
    }

    fn matches(&self, function: &str, source: &str, text: &str) -> ResolveResult {
        let mut patterns = self.patterns.lock().unwrap_or_else(PoisonError::into_inner);
        if !patterns.contains_key(source) {
            let pattern = Pattern::new(source);
            self.pay(pattern.as_ref().map_or(budget::MAX_WORK / 16, |pattern| pattern.memory() / 128))?;
            patterns.insert(
                source.into(),
                pattern.map_err(|cause| ExecutionError::function_error(function, cause))?,
            );
        }
        self.pay(text_size(text.len() * patterns[source].weight()))?;
        Ok(Value::Bool(patterns[source].is_match(text)))
    }
}

fn length(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 1,
        Value::List(items) => items.len(),
        Value::Map(Map { map }) => map.len(),
        _ => 0,
    }
}

fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text_size(text.len()),
        Value::Bytes(bytes) => text_size(bytes.len()),
        Value::List(items) => 1 + items.iter().map(size).sum::<usize>(),
        Value::Map(Map { map }) => {
            1 + map.iter().map(|(key, it)| size(&key.into()) + size(it)).sum::<usize>()
        }
        Value::Opaque(opaque) => {
            let optional = opaque.downcast_ref::<kube_cel::cel::objects::OptionalValue>();
            1 + optional.and_then(|optional| optional.value()).map_or(0, size)
        }
        _ => 1,
    }
}

/// The library has no values for types, so a string that no variable would hold stands for each.
pub(super) fn type_value(name: &str) -> String {
    format!("\0{name}")
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Bool(_) => "bool",
        Value::Bytes(_) => "bytes",
        Value::Float(_) => "double",
        Value::Int(_) => "int",
        Value::List(_) => "list",
        Value::Map(_) => "map",
        Value::Null => "null_type",
        Value::String(_) => "string",
        Value::UInt(_) => "uint",
        _ => "other",
    }
}

/// The schema decides the type: `3` is a double if it is a `number`, and `5m` may be a duration.
fn bind(json: &Json, schema: Option<&Schema>) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => Value::Bool(*truth),
        Json::Number(number) => match number.as_i64() {
            Some(whole) if schema.is_none_or(|it| it.type_ != Some(VariableType::Number)) => {
                Value::Int(whole)
            }
            _ => Value::Float(number.as_f64().unwrap_or_default()),
        },
        Json::String(text) => {
            let typed = match schema.map_or("", |schema| &schema.format) {
                "byte" => BASE64_STANDARD.decode(text).ok().map(|bytes| Value::Bytes(bytes.into())),
                "duration" => functions::duration(text.clone().into()).ok(),
                "date-time" => functions::timestamp(text.clone().into()).ok(),
                "date" => functions::timestamp(format!("{text}T00:00:00Z").into()).ok(),
                _ => None,
            };
            typed.unwrap_or_else(|| text.as_str().into())
        }
        Json::Array(items) => {
            let schema = schema.and_then(|schema| schema.items.as_deref());
            Value::List(Arc::new(items.iter().map(|item| bind(item, schema)).collect()))
        }
        Json::Object(fields) => {
            let entry = |(name, field): (&String, _)| {
                (Key::from(name.as_str()), bind(field, schema.and_then(|schema| schema.field(name))))
            };
            Value::Map(Map { map: Arc::new(fields.iter().map(entry).collect()) })
        }
    }
}
