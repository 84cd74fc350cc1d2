//! Sprig's functions on strings and paths.

use std::iter;

use super::{Call, Function, fixed, varying};
use crate::error::{Result, failed};
use crate::value::{TEXT_MAP, Value};
use crate::{format, heap::Buffer};

pub(super) const FUNCTIONS: &[Function] = &[
    fixed("hello", 0, |call| call.give("Hello!")),
    fixed("fail", 1, |call| Err(failed(call.text(0)?.chars().take(1000).collect::<String>()))),
    fixed("toString", 1, |call| call.give(call.show(call.any(0))?)),
    fixed("toStrings", 1, |call| call.heap.texts(strings(call, 0)?)),
    fixed("sortAlpha", 1, |call| {
        let mut sorted = if call.any(0).is_nil() { vec![call.show(call.any(0))?] } else { strings(call, 0)? };
        sorted.sort();
        call.heap.texts(sorted)
    }),
    fixed("trim", 1, |call| call.give(call.text(0)?.trim())),
    fixed("trimAll trimall", 2, |call| {
        let unwanted: std::collections::BTreeSet<char> = call.text(0)?.chars().collect();
        call.give(call.text(1)?.trim_matches(|c| unwanted.contains(&c)))
    }),
    fixed("trimPrefix", 2, |call| {
        call.give(call.text(1)?.strip_prefix(call.text(0)?).unwrap_or(call.text(1)?))
    }),
    fixed("trimSuffix", 2, |call| {
        call.give(call.text(1)?.strip_suffix(call.text(0)?).unwrap_or(call.text(1)?))
    }),
    fixed("nospace", 1, |call| call.give(call.text(0)?.replace(char::is_whitespace, ""))),
    fixed("upper", 1, |call| call.give(String::from_iter(call.text(0)?.chars().map(upper)))),
    fixed("lower", 1, |call| call.give(String::from_iter(call.text(0)?.chars().map(lower)))),
    fixed("title", 1, |call| {
        let separates = |c: char| c.is_whitespace() || c.is_ascii() && !c.is_alphanumeric() && c != '_';
        change_initials(call, separates, upper)
    }),
    fixed("untitle", 1, |call| change_initials(call, char::is_whitespace, lower)),
    fixed("initials", 1, |call| {
        call.give(String::from_iter(call.text(0)?.split_whitespace().filter_map(|word| word.chars().next())))
    }),
    fixed("contains", 2, |call| Ok(Value::Bool(call.text(1)?.contains(call.text(0)?)))),
    fixed("hasPrefix", 2, |call| Ok(Value::Bool(call.text(1)?.starts_with(call.text(0)?)))),
    fixed("hasSuffix", 2, |call| Ok(Value::Bool(call.text(1)?.ends_with(call.text(0)?)))),
    fixed("trunc", 2, |call| {
        let (count, text) = (call.int(0)?, call.text(1)?);
        let length = text.len() as i64;
        let (from, to) = if count < 0 { ((length + count).max(0), length) } else { (0, count.min(length)) };
        call.give_bytes(text, from, to)
    }),
    fixed("substr", 3, |call| {
        let (from, to, text) = (call.int(0)?, call.int(1)?, call.text(2)?);
        let open_ended = from >= 0 && !(0..=text.len() as i64).contains(&to);
        call.give_bytes(text, from.max(0), if open_ended { text.len() as i64 } else { to })
    }),
    fixed("abbrev", 2, |call| match (call.int(0)?, call.text(1)?) {
        (width, text) if width < 4 || text.len() as i64 <= width => call.give(text),
        (width, text) => call.give(call.show(&call.give_bytes(text, 0, width - 3)?)? + "..."),
    }),
    fixed("repeat", 2, |call| {
        let mut out = Buffer::default();
        out.repeat(call.text(1)?, call.count(0)?)?;
        call.give(out)
    }),
    fixed("replace", 3, |call| call.give(Buffer::joined(call.text(2)?.split(call.text(0)?), call.text(1)?)?)),
    fixed("indent", 2, |call| indent(call, "")),
    fixed("nindent", 2, |call| indent(call, "\n")),
    fixed("wrap", 2, |call| wrap(call, call.text(1)?, "\n", false)),
    fixed("wrapWith", 3, |call| wrap(call, call.text(2)?, call.text(1)?, true)),
    fixed("plural", 3, |call| call.give([call.text(0)?, call.text(1)?][usize::from(call.int(2)? != 1)])),
    varying("cat", 0, |call| words(call, Ok)),
    varying("quote", 0, |call| words(call, |word| Ok(format::quoted(&word, false)?.into_string()))),
    varying("squote", 0, |call| words(call, |word| Ok(format!("'{word}'")))),
    fixed("join", 2, |call| call.give(Buffer::joined(strings(call, 1)?, call.text(0)?)?)),
    fixed("splitList", 2, |call| call.heap.texts(split(call.text(1)?, call.text(0)?, usize::MAX))),
    fixed("split", 2, |call| numbered(call, split(call.text(1)?, call.text(0)?, usize::MAX))),
    fixed("splitn", 3, |call| {
        numbered(call, split(call.text(2)?, call.text(0)?, call.int(1)?.try_into().unwrap_or(usize::MAX)))
    }),
    fixed("isAbs osIsAbs", 1, |call| Ok(Value::Bool(call.text(0)?.starts_with('/')))),
    fixed("clean osClean", 1, |call| call.give(clean(call.text(0)?))),
    fixed("dir osDir", 1, |call| call.give(clean(call.text(0)?.trim_end_matches(|c| c != '/')))),
    fixed("base osBase", 1, |call| {
        let path = call.text(0)?;
        call.give(path.rsplit('/').find(|name| !name.is_empty()).unwrap_or(if path.is_empty() {
            "."
        } else {
            "/"
        }))
    }),
    fixed("ext osExt", 1, |call| {
        let name = call.text(0)?.rsplit('/').next().unwrap_or_default();
        call.give(name.rfind('.').map_or("", |dot| &name[dot..]))
    }),
];

/// Go maps one character to one, so `ß` stays.
fn upper(c: char) -> char {
    Some(c.to_uppercase()).filter(|upper| upper.len() == 1).and_then(|mut upper| upper.next()).unwrap_or(c)
}

fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn change_initials(call: &Call, separates: fn(char) -> bool, change: fn(char) -> char) -> Result<Value> {
    let text = call.text(0)?;
    let pairs = iter::once(' ').chain(text.chars()).zip(text.chars());
    call.give(String::from_iter(pairs.map(|(before, c)| if separates(before) { change(c) } else { c })))
}

/// A list's items as text, without the nulls. Any other value is a list of one.
fn strings(call: &Call, index: usize) -> Result<Vec<String>> {
    let values = match call.any(index) {
        Value::List(_) => call.list(index)?,
        single => std::slice::from_ref(single),
    };
    values.iter().filter(|value| !value.is_nil()).map(|value| call.show(value)).collect()
}

fn words(call: &Call, decorate: fn(String) -> Result<String>) -> Result<Value> {
    let words = call.all.iter().filter(|value| !value.is_nil()).map(|value| decorate(call.show(value)?));
    call.give(Buffer::joined(words.collect::<Result<Vec<_>>>()?, " ")?)
}

fn indent(call: &Call, first: &str) -> Result<Value> {
    let (mut out, spaces) = (Buffer::default(), call.count(0)?);
    for (before, line) in iter::once(first).chain(iter::repeat("\n")).zip(call.text(1)?.split('\n')) {
        out.push(before)?;
        out.repeat(" ", spaces)?;
        out.push(line)?;
    }
    call.give(out)
}

fn wrap(call: &Call, mut rest: &str, line_end: &str, cuts_words: bool) -> Result<Value> {
    let (mut lines, width) = (Vec::new(), call.int(0)?.max(1) as usize);
    while rest.len() > width {
        let last_space = || rest.as_bytes()[..=width].iter().rposition(|byte| *byte == b' ');
        let (end, gap) = match rest.strip_prefix(' ') {
            Some(trimmed) => {
                rest = trimmed;
                continue;
            }
            None => match last_space().or_else(|| if cuts_words { None } else { rest.find(' ') }) {
                Some(space) => (space, 1),
                None if cuts_words => (width, 0),
                None => break,
            },
        };
        lines.push(rest.get(..end).ok_or_else(|| failed("a line would end inside a character"))?);
        rest = &rest[end + gap..];
    }
    lines.push(rest);
    call.give(Buffer::joined(lines, if line_end.is_empty() { "\n" } else { line_end })?)
}

/// At most `limit` parts. An empty separator splits into characters.
fn split<'a>(text: &'a str, separator: &'a str, limit: usize) -> Box<dyn Iterator<Item = &'a str> + 'a> {
    if separator.is_empty() {
        let parts = text.splitn(limit.saturating_add(1), "");
        return Box::new(parts.filter(move |part| limit > 0 && !part.is_empty()));
    }
    Box::new(text.splitn(limit, separator))
}

fn numbered<'a>(call: &Call, parts: impl Iterator<Item = &'a str>) -> Result<Value> {
    let entry = |(index, part)| Ok((format!("_{index}").into(), call.give(part)?));
    call.heap.typed_map(TEXT_MAP, parts.enumerate().map(entry))
}

fn clean(path: &str) -> String {
    let (mut names, root) = (Vec::new(), if path.starts_with('/') { "/" } else { "" });
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        let went_up = name == ".." && (names.pop_if(|last| *last != "..").is_some() || root == "/");
        if !went_up {
            names.push(name);
        }
    }
    if names.is_empty() && root.is_empty() { ".".into() } else { format!("{root}{}", names.join("/")) }
}
