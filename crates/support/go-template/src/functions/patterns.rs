//! Sprig's functions with regular expressions, and its URL parser.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Call, Function, fixed};
use crate::error::{Fault, Result, failed};
use crate::heap::Buffer;
use crate::value::{TEXT_LIST, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    fixed("regexMatch mustRegexMatch", 2, |call| Ok(Value::Bool(!matches(call, 1)?.is_empty()))),
    fixed("regexFind mustRegexFind", 2, |call| call.give(matches(call, 1)?.first().map_or("", |it| &it[0]))),
    fixed("regexFindAll mustRegexFindAll", 3, |call| match matches(call, limit(call)?)? {
        none if none.is_empty() => call.heap.nil_list(TEXT_LIST),
        found => call.heap.texts(found.iter().map(|found| &found[0])),
    }),
    fixed("regexReplaceAll mustRegexReplaceAll", 3, |call| replace(call, expand)),
    fixed("regexReplaceAllLiteral mustRegexReplaceAllLiteral", 3, |call| {
        replace(call, |_, with, out| out.push(with))
    }),
    fixed("regexSplit mustRegexSplit", 3, split),
    fixed("regexQuoteMeta", 1, |call| {
        let escape = |c| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c]);
        call.give(String::from_iter(call.text(0)?.chars().flat_map(escape)))
    }),
    fixed("urlParse", 1, url),
];

fn limit(call: &Call) -> Result<usize> {
    Ok(call.int(2)?.try_into().unwrap_or(usize::MAX))
}

/// The matches of the first argument in the second.
fn matches<'a>(call: &Call<'a>, limit: usize) -> Result<Vec<Captures<'a>>> {
    let (pattern, text) = (call.heap.pattern(call.text(0)?)?, call.text(1)?);
    call.heap.spend(text.len() * pattern.weight())?;
    let charged = pattern.regex.captures_iter(text).take(limit).map(|found| {
        // Each search can read on to the end of the text before it settles for a short match.
        call.heap.spend((text.len() - found.get_match().end()) * pattern.weight() / 8)?;
        call.heap.spend_values(2 + found.len()).map(|()| found)
    });
    charged.collect()
}

fn replace(call: &Call, write: fn(&Captures, &str, &mut Buffer) -> Result<()>) -> Result<Value> {
    let (text, with, mut out, mut done) = (call.text(1)?, call.text(2)?, Buffer::default(), 0);
    for found in matches(call, usize::MAX)? {
        out.push(&text[done..found.get_match().start()])?;
        call.heap.spend(with.len())?;
        write(&found, with, &mut out)?;
        done = found.get_match().end();
    }
    out.push(&text[done..])?;
    call.give(out)
}

/// Fills in `$1`, `${name}` and `$$`.
fn expand(found: &Captures, mut rest: &str, out: &mut Buffer) -> Result<()> {
    while let Some((text, after)) = rest.split_once('$') {
        out.push(text)?;
        let inner = after.strip_prefix('{').unwrap_or(after);
        let (name, tail) =
            inner.split_at(inner.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(inner.len()));
        let tail = if after.starts_with('{') { tail.strip_prefix('}') } else { Some(tail) };
        rest = match tail.filter(|_| !name.is_empty()) {
            Some(tail) => {
                let group = name.parse().map_or_else(|_| found.name(name), |number| found.get(number));
                out.push(group.map_or("", |group| group.as_str())).map(|()| tail)
            }
            None => out.push("$").map(|()| after.strip_prefix('$').unwrap_or(after)),
        }?;
    }
    out.push(rest)
}

fn split(call: &Call) -> Result<Value> {
    let (expression, text, limit) = (call.text(0)?, call.text(1)?, limit(call)?);
    if limit == 0 {
        return call.heap.nil_list(TEXT_LIST);
    }
    // An empty match at either end divides nothing.
    let gaps = matches(call, usize::MAX)?.into_iter().map(|found| found.get_match());
    let gaps = gaps.filter(|gap| gap.end() > 0 && gap.start() < text.len());
    let (mut parts, mut done) = (Vec::new(), 0);
    for gap in gaps.take(limit - 1) {
        parts.push(&text[done..gap.start()]);
        done = gap.end();
    }
    if !(expression.is_empty() && text.is_empty()) {
        parts.push(&text[done..]);
    }
    call.heap.texts(parts)
}

fn url(call: &Call) -> Result<Value> {
    static URL: LazyLock<Regex> = LazyLock::new(|| {
        let parts = [
            r"^(?:(?<scheme>[A-Za-z][A-Za-z0-9+.-]*):)?",
            r"(?://(?:(?<userinfo>[A-Za-z0-9._~$&+,;=%-]*(?::[A-Za-z0-9._~$&+,;=%-]*)?)@)?",
            r"(?<host>(?:\[(?<address>[0-9A-Fa-f:.]+)\]|(?<name>[^/?#:@\[\]% ]*))(?::[0-9]*)?))?",
            r"(?<path>[^?#]*)(?:\?(?<query>[^#]*))?(?:#(?<fragment>.*))?$",
        ];
        Regex::new(&parts.concat()).expect("the expression is valid")
    });
    let text = call.text(0)?;
    let found = URL.captures(text).filter(|_| !text.contains(char::is_control)).ok_or_else(not_a_url)?;
    let part = |name| found.name(name).map_or("", |part| part.as_str());
    let (opaque, path) = match part("path") {
        path if path.is_empty() || path.starts_with('/') => ("", path),
        _ if found.name("host").is_some() => return Err(not_a_url()),
        opaque if found.name("scheme").is_some() => (opaque, ""),
        path if path.split('/').next().is_some_and(|first| first.contains(':')) => return Err(not_a_url()),
        path => ("", path),
    };
    let fields = [
        ("scheme", part("scheme").to_lowercase()),
        ("userinfo", part("userinfo").into()),
        ("host", part("host").into()),
        ("hostname", [part("address"), part("name")].concat()),
        ("opaque", opaque.into()),
        ("path", unescape(path).ok_or_else(not_a_url)?),
        ("query", part("query").into()),
        ("fragment", unescape(part("fragment")).ok_or_else(not_a_url)?),
    ];
    call.heap.map(fields.map(|(name, text)| Ok((name.into(), call.give(text)?))))
}

fn not_a_url() -> Fault {
    failed("the text is not a URL")
}

fn unescape(text: &str) -> Option<String> {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (code, plain) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(plain.as_bytes());
    }
    String::from_utf8(bytes).ok()
}
