//! Between JSON and values, as Go's `encoding/json` has it.

use serde_json::Value as Json;

use crate::error::{Result, failed};
use crate::heap::{Buffer, Heap};
use crate::value::{ANY_LIST, Value};

/// The Go type of the whole numbers in a template's data.
#[derive(Clone, Copy, PartialEq)]
pub enum Numbers {
    /// `int`.
    AsGiven,
    /// `float64`, as when Go has decoded the data from JSON.
    Floats,
}

pub(crate) fn import(json: &Json, numbers: Numbers, heap: &Heap) -> Result<Value> {
    let _level = heap.descend()?;
    let import = |json| import(json, numbers, heap);
    match json {
        Json::Null => Ok(Value::Nil),
        Json::Bool(truth) => Ok(Value::Bool(*truth)),
        Json::Number(number) => Ok(match number.as_i64() {
            Some(whole) if numbers == Numbers::AsGiven => Value::int(whole),
            _ => Value::Float(number.as_f64().unwrap_or_default()),
        }),
        Json::String(text) => heap.text(text),
        Json::Array(items) => heap.typed_list(ANY_LIST, items.iter().map(import)),
        Json::Object(fields) => {
            heap.map(fields.iter().map(|(key, it)| Ok((key.as_str().into(), import(it)?))))
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Compact,
    Pretty,
    /// Compact, with `<`, `>` and `&` as they are.
    Raw,
}

pub(crate) fn export(value: &Value, style: Style, heap: &Heap) -> Result<Value> {
    let mut writer = Writer { out: Buffer::default(), style, heap };
    writer.value(value, 0)?;
    heap.text(writer.out)
}

struct Writer<'a> {
    out: Buffer,
    style: Style,
    heap: &'a Heap,
}

impl Writer<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        let _level = self.heap.descend()?;
        match value {
            Value::Nil => self.out.push("null"),
            Value::List(list) if list.is_nil => self.out.push("null"),
            Value::Bool(truth) => self.out.push(&truth.to_string()),
            Value::Int(number, _) => self.out.push(&number.to_string()),
            Value::Float(number) => self.out.push(&match number.abs() {
                size if !size.is_finite() => return Err(failed("the number is not finite")),
                size if size >= 1e21 => format!("{number:e}").replace('e', "e+"),
                size if size < 1e-6 && size != 0.0 => format!("{number:e}"),
                _ => number.to_string(),
            }),
            Value::Text(text) => self.text(text),
            Value::Version(version) => self.text(&version.to_string()),
            Value::List(list) => self.members(["[", "]"], list.items.iter().map(|item| (None, item)), depth),
            Value::Map(map) => {
                let entries = map.entries.borrow();
                self.members(["{", "}"], entries.iter().map(|(key, item)| (Some(&**key), item)), depth)
            }
        }
    }

    fn members<'v>(
        &mut self,
        [open, close]: [&str; 2],
        members: impl Iterator<Item = (Option<&'v str>, &'v Value)>,
        depth: usize,
    ) -> Result<()> {
        self.out.push(open)?;
        let mut before = "";
        for (key, item) in members {
            self.out.push(std::mem::replace(&mut before, ","))?;
            self.new_line(depth + 1)?;
            if let Some(key) = key {
                self.text(key)?;
                self.out.push(if self.style == Style::Pretty { ": " } else { ":" })?;
            }
            self.value(item, depth + 1)?;
        }
        if !before.is_empty() {
            self.new_line(depth)?;
        }
        self.out.push(close)
    }

    fn new_line(&mut self, depth: usize) -> Result<()> {
        if self.style != Style::Pretty {
            return Ok(());
        }
        self.out.push("\n").and_then(|()| self.out.repeat("  ", depth))
    }

    fn text(&mut self, text: &str) -> Result<()> {
        let unsafe_in_html: &[char] = if self.style == Style::Raw { &[] } else { &['<', '>', '&'] };
        let mut quoted = Json::from(text).to_string();
        for c in unsafe_in_html.iter().chain(&['\u{2028}', '\u{2029}']) {
            quoted = quoted.replace(*c, &format!("\\u{:04x}", u32::from(*c)));
        }
        self.out.push(&quoted)
    }
}
