//! What may follow a variable's name, and its effect on the value.

use regex::Regex;

use super::Fault;
use crate::limits::MAX_BYTES;

pub(super) enum Operator {
    None,
    Length,
    Default(String),
    Case { change: fn(&str) -> String, whole: bool },
    Slice { start: isize, length: Option<usize> },
    TrimStart { glob: String, longest: bool },
    TrimEnd { glob: String, longest: bool },
    Replace { sign: &'static str, old: String, new: String },
}

impl Operator {
    /// clusterctl takes any operand for a default, and templates rely on that for optional values.
    pub(super) fn has_operand(&self) -> bool {
        !matches!(self, Self::None | Self::Length | Self::Case { .. })
    }

    pub(super) fn apply(self, value: &str) -> Result<String, Fault> {
        let mut chars = value.chars();
        Ok(match self {
            Self::Default(default) if value.is_empty() => default,
            Self::None | Self::Default(_) => value.into(),
            Self::Length => chars.count().to_string(),
            Self::Case { change, whole: true } => change(value),
            Self::Case { change, whole: false } => {
                change(&chars.next().into_iter().collect::<String>()) + chars.as_str()
            }
            Self::Slice { start, length } => {
                let start =
                    start.try_into().unwrap_or_else(|_| value.chars().count().saturating_add_signed(start));
                chars.skip(start).take(length.unwrap_or(usize::MAX)).collect()
            }
            Self::TrimStart { glob, longest } => keep(value, &format!("{}(.*)", pattern(&glob, longest)))?,
            Self::TrimEnd { glob, longest } => {
                keep(value, &format!("({}){}", pattern("*", !longest), pattern(&glob, true)))?
            }
            Self::Replace { sign: "/#", old, new } => {
                value.strip_prefix(&old).map_or(value.into(), |end| new + end)
            }
            Self::Replace { sign: "/%", old, new } => {
                value.strip_suffix(&old).map_or(value.into(), |start| format!("{start}{new}"))
            }
            Self::Replace { sign: "/", old, new } => value.replacen(&old, &new, 1),
            Self::Replace { old, new, .. }
                if value.matches(&old).count().saturating_mul(new.len()) > MAX_BYTES =>
            {
                return Err(Fault::TooLarge);
            }
            Self::Replace { old, new, .. } => value.replace(&old, &new),
        })
    }
}

/// The part of `value` in the pattern's one group, or all of it if the pattern does not match.
fn keep(value: &str, pattern: &str) -> Result<String, Fault> {
    let regex = Regex::new(&format!("(?s)^{pattern}$")).map_err(|_| Fault::Malformed)?;
    Ok(regex.replace(value, "$1").into_owned())
}

/// The regular expression for a shell pattern.
fn pattern(glob: &str, greedy: bool) -> String {
    let (mut out, mut in_class, mut escaped) = (String::new(), false, false);
    for c in glob.chars() {
        let literal = std::mem::take(&mut escaped);
        match (c, literal, in_class) {
            ('\\', false, _) => escaped = true,
            ('*', false, false) => out += if greedy { ".*" } else { ".*?" },
            ('?', false, false) => out.push('.'),
            ('-' | '^', false, true) => out.push(c),
            ('[', false, false) | (']', false, true) => {
                in_class = !in_class;
                out.push(c);
            }
            _ => out += &regex::escape(&c.to_string()),
        }
    }
    out
}
