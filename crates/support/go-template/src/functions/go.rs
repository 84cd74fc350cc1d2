//! The functions that every Go template has.

use std::cmp::Ordering;

use super::{Call, Function, fixed, varying};
use crate::error::{Fault, Result, failed};
use crate::value::{List, TEXT_MAP, Value};
use crate::{format, heap::Buffer};

pub(super) const FUNCTIONS: &[Function] = &[
    fixed("not", 1, |call| Ok(Value::Bool(!call.any(0).is_true()))),
    varying("eq", 2, |call| {
        let found = call.from(1).iter().map(|other| equals(call, other)).find(|equal| *equal != Ok(false));
        found.unwrap_or(Ok(false)).map(Value::Bool)
    }),
    fixed("ne", 2, |call| Ok(Value::Bool(!equals(call, call.any(1))?))),
    fixed("lt", 2, |call| Ok(Value::Bool(order(call, call.any(1))?.is_lt()))),
    fixed("le", 2, |call| Ok(Value::Bool(order(call, call.any(1))?.is_le()))),
    fixed("gt", 2, |call| Ok(Value::Bool(order(call, call.any(1))?.is_gt()))),
    fixed("ge", 2, |call| Ok(Value::Bool(order(call, call.any(1))?.is_ge()))),
    fixed("len", 1, |call| {
        let length = call.any(0).len().ok_or_else(|| call.mistyped(0, "a string, list or dictionary"))?;
        Ok(Value::int(length as i64))
    }),
    varying("index", 1, |call| {
        (1..call.all.len()).try_fold(call.any(0).clone(), |it, key| index(call, it, key))
    }),
    varying("slice", 1, slice),
    varying("print", 0, |call| call.give(print(call, "<nil>")?)),
    varying("println", 0, |call| {
        let words = call.all.iter().map(|value| call.show(value)).collect::<Result<Vec<_>>>()?;
        call.give(Buffer::joined(words, " ")?.into_string() + "\n")
    }),
    varying("printf", 1, |call| call.give(format::printf(call.text(0)?, call.from(1), call.heap)?)),
    varying("html", 0, |call| {
        escape(call, |c| match c {
            '\0' => Some("\u{fffd}".into()),
            '"' | '\'' => Some(format!("&#{};", u32::from(c))),
            '&' => Some("&amp;".into()),
            '<' => Some("&lt;".into()),
            '>' => Some("&gt;".into()),
            _ => None,
        })
    }),
    varying("js", 0, |call| {
        escape(call, |c| match c {
            '\\' | '\'' | '"' => Some(format!("\\{c}")),
            _ if c == '\x7f' || format::is_printable(c) && !"<>&=".contains(c) => None,
            _ => Some(format!("\\u{:04X}", u32::from(c))),
        })
    }),
    varying("urlquery", 0, |call| {
        escape(call, |c| match c {
            ' ' => Some("+".into()),
            _ if c.is_ascii_alphanumeric() || "-_.~".contains(c) => None,
            _ => Some(c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect()),
        })
    }),
];

fn equals(call: &Call, other: &Value) -> Result<bool> {
    match (call.any(0), other) {
        (Value::Nil, Value::List(list)) | (Value::List(list), Value::Nil) => Ok(list.is_nil),
        (Value::Nil, value) | (value, Value::Nil) => Ok(value.is_nil()),
        (Value::Bool(a), Value::Bool(b)) => Ok(a == b),
        _ => order(call, other).map(Ordering::is_eq),
    }
}

fn order(call: &Call, other: &Value) -> Result<Ordering> {
    let order = match (call.any(0), other) {
        (Value::Int(a, _), Value::Int(b, _)) => Some(a.cmp(b)),
        (Value::Float(a), Value::Float(b)) => a.partial_cmp(b),
        (Value::Text(_), Value::Text(b)) => Some(call.text(0)?.cmp(b)),
        (Value::Float(_), Value::Int(..)) | (Value::Int(..), Value::Float(_)) => {
            return Err(failed("cannot compare float64 with int; write 3.0 for 3, or convert with int"));
        }
        _ => None,
    };
    order.ok_or_else(|| {
        failed(format!("cannot compare {} with {}", call.any(0).description(), other.description()))
    })
}

fn out_of_range() -> Fault {
    failed("the index is out of range")
}

fn position(call: &Call, argument: usize) -> Result<usize> {
    match call.any(argument) {
        Value::Int(position, _) => usize::try_from(*position).map_err(|_| out_of_range()),
        _ => Err(call.mistyped(argument, "an integer")),
    }
}

fn index(call: &Call, container: Value, key: usize) -> Result<Value> {
    match container {
        Value::List(list) => list.items.get(position(call, key)?).cloned().ok_or_else(out_of_range),
        Value::Text(text) => {
            let byte = text.as_bytes().get(position(call, key)?).ok_or_else(out_of_range)?;
            Ok(Value::Int((*byte).into(), "uint8"))
        }
        Value::Map(map) => match map.get(call.text(key)?) {
            None if map.go_type == TEXT_MAP => call.give(""),
            found => Ok(found.unwrap_or(Value::Nil)),
        },
        other => Err(failed(format!("cannot index {}", other.description()))),
    }
}

fn slice(call: &Call) -> Result<Value> {
    let bound =
        |argument, default| if argument < call.all.len() { position(call, argument) } else { Ok(default) };
    let (from, to) = (bound(1, 0)?, bound(2, call.any(0).len().unwrap_or(0))?);
    match call.any(0) {
        _ if call.all.len() > 3 => Err(failed("takes at most two positions")),
        Value::Text(text) => call.give_bytes(text, from as i64, to as i64),
        Value::List(list) => sublist(call, list, from, to),
        _ => Err(call.mistyped(0, "a string or list")),
    }
}

pub(super) fn sublist(call: &Call, list: &List, from: usize, to: usize) -> Result<Value> {
    let items = list.items.get(from..to).ok_or_else(out_of_range)?;
    call.heap.typed_list(list.go_type, items.iter().cloned().map(Ok))
}

/// Puts a space between two values if neither is a string.
fn print(call: &Call, nil: &str) -> Result<Buffer> {
    let (mut out, mut after_text) = (Buffer::default(), true);
    for value in call.all {
        let is_text = matches!(value, Value::Text(_)) || value.is_nil() && nil != "<nil>";
        out.push(if is_text || after_text { "" } else { " " })?;
        if value.is_nil() { out.push(nil) } else { format::plain(&mut out, value, call.heap) }?;
        after_text = is_text;
    }
    Ok(out)
}

fn escape(call: &Call, replacement: fn(char) -> Option<String>) -> Result<Value> {
    let mut out = Buffer::default();
    for c in print(call, "<no value>")?.as_ref().chars() {
        out.push(replacement(c).as_deref().unwrap_or(c.encode_utf8(&mut [0; 4])))?;
    }
    call.give(out)
}
