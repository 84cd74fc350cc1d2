//! Writes the small part of YAML on which all readers agree.
//!
//! Readers differ over what a bare word means and which characters break a line, so text goes
//! unquoted only when it matches a short list of what is known to be safe.

use serde_json::{Number, Value};

use super::scalar;

/// Readers look no further than 1024 characters for the colon after a key.
const LONGEST_SIMPLE_KEY: usize = 1000;

pub(super) fn document(value: &Value) -> String {
    let mut out = String::new();
    write(&mut out, value, 0);
    out
}

/// Continues the current line with `value`; further lines start at column `indent`.
fn write(out: &mut String, value: &Value, indent: usize) {
    let margin = " ".repeat(indent);
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                out.extend([if index == 0 { "" } else { &margin }, "- "]);
                write(out, item, indent + 2);
            }
        }
        Value::Object(fields) if !fields.is_empty() => {
            for (index, (key, value)) in fields.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { &margin });
                write_field(out, key, value, &margin);
            }
        }
        Value::String(text) if indent > 0 && (suits_block(text) || needs_block(text)) => {
            let keeps_blank_lines = text.ends_with("\n\n");
            let chomping = if keeps_blank_lines {
                "+"
            } else if text.ends_with('\n') {
                ""
            } else {
                "-"
            };
            out.extend(["|", if text.starts_with(char::is_whitespace) { "2" } else { "" }, chomping, "\n"]);
            for line in text.lines() {
                out.extend([if line.is_empty() { "" } else { &margin }, line, "\n"]);
            }
            if ends_with_jinja_tag(text) && !keeps_blank_lines {
                out.push('\n');
            }
        }
        Value::String(text) => out.extend([&one_line(text), "\n"]),
        Value::Number(number) => out.extend([&numeral(number), "\n"]),
        other => out.extend([&other.to_string(), "\n"]),
    }
}

fn write_field(out: &mut String, key: &str, value: &Value, margin: &str) {
    let key = one_line(key);
    if key.len() > LONGEST_SIMPLE_KEY {
        out.extend(["? ", &key, "\n", margin, ":"]);
    } else {
        out.extend([&key, ":"]);
    }
    let mut indent = margin.len() + 2;
    match value {
        Value::Array(items) if !items.is_empty() => {
            indent = margin.len();
            out.extend(["\n", margin]);
        }
        Value::Object(fields) if !fields.is_empty() => out.extend(["\n", margin, "  "]),
        _ => out.push(' '),
    }
    write(out, value, indent);
}

/// YAML 1.1 takes a float for text unless it has a dot, and its exponent a sign.
fn numeral(number: &Number) -> String {
    let text = number.to_string();
    let Some((mantissa, exponent)) = text.split_once('e') else { return text };
    let dot = if mantissa.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with(['+', '-']) { "" } else { "+" };
    format!("{mantissa}{dot}e{sign}{exponent}")
}

fn one_line(text: &str) -> String {
    if suits_plain(text) {
        return text.to_owned();
    }
    // cloud-init runs Jinja before it reads the YAML, and escaping would break `{{ ds.meta_data["id"] }}`.
    if text.contains('"') && !text.contains('\'') && text.chars().all(is_printable) {
        return format!("'{text}'");
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            '\t' => quoted.push_str("\\t"),
            _ if is_printable(c) => quoted.push(c),
            _ => quoted.push_str(&format!("\\u{:04x}", u32::from(c))),
        }
    }
    quoted + "\""
}

fn suits_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c == ' ' || c.is_ascii_graphic())
        && !text.ends_with([' ', ':'])
        && !ends_with_jinja_tag(text)
        && !text.contains(": ")
        && !text.contains(" #")
        && matches!(scalar::plain(text), Ok(Value::String(_)))
}

/// Whether a literal block needs no indentation or keep indicator, and no space that an editor would trim.
fn suits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && text.split('\n').all(|line| line.chars().all(is_printable) && !line.ends_with(' '))
}

/// Whether quoting would put escapes into text that Jinja reads before the YAML is. A literal block has none.
fn needs_block(text: &str) -> bool {
    ["{{", "{%"].iter().any(|open| text.contains(open))
        && text.chars().all(|c| is_printable(c) || "\n\t".contains(c))
        && !one_line(text).contains(text)
}

/// cloud-init's Jinja drops the newline after such a tag, which must not be the one that ends the value.
fn ends_with_jinja_tag(text: &str) -> bool {
    ["%}", "#}"].iter().any(|end| text.trim_end().ends_with(end))
}

fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}
