//! Regular expressions in Go's syntax.

use regex::{Regex, RegexBuilder};

const MAX_SOURCE: usize = 4096;
/// Compiled sizes are tried in turn, since the one that fits tells how costly a search can be.
const SIZES: [usize; 3] = [16 << 10, 128 << 10, 2 << 20];
const CLASSES: [(char, &str); 3] = [('d', "0-9"), ('w', "0-9A-Za-z_"), ('s', r"\t\n\f\r\x20")];

/// A regular expression that means what it means in Go, where `\d`, `\w`, `\s` and `\b` know only ASCII
/// and more punctuation stands for itself.
#[derive(Debug)]
pub struct Pattern {
    pub(crate) regex: Regex,
    size: usize,
}

impl Pattern {
    /// The error says what is wrong, without quoting the expression.
    pub fn new(source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE {
            return Err(format!("a regular expression is limited to {MAX_SOURCE} bytes"));
        }
        let source = respell(source);
        for size in SIZES {
            match RegexBuilder::new(&source).octal(true).size_limit(size).dfa_size_limit(4 * size).build() {
                Ok(regex) => return Ok(Self { regex, size }),
                Err(regex::Error::Syntax(report)) => {
                    let cause = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    return Err(format!("bad regular expression: {cause}"));
                }
                Err(_) => {}
            }
        }
        Err("the regular expression repeats too much".into())
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    /// The most that it takes, with its caches.
    pub fn memory(&self) -> usize {
        8 * self.size
    }

    /// The work of searching one byte, at worst.
    pub fn weight(&self) -> usize {
        self.size >> 11
    }
}

fn respell(mut rest: &str) -> String {
    let mut out = String::new();
    // Inside brackets, what was left of the source at the first member.
    let mut class = None;
    while let Some(c) = rest.chars().next() {
        let (after, is_first) = (&rest[c.len_utf8()..], class == Some(rest.len()));
        let verbatim = match c {
            '\\' => {
                rest = escape(after, class.is_some(), &mut out);
                continue;
            }
            '[' if class.is_none() => {
                let opening = 1 + usize::from(after.starts_with('^'));
                class = Some(rest.len() - opening);
                Some(opening)
            }
            '[' => after.strip_prefix(':').and_then(|name| name.find(":]")).map(|end| end + 4),
            ']' if is_first => None,
            ']' => class.take().map(|_| 1),
            '&' | '~' => None,
            '-' if is_first || out.ends_with('-') || after.starts_with(']') => None,
            '{' => after.split_once('}').filter(|(count, _)| is_count(count)).map(|it| it.0.len() + 2),
            _ => Some(c.len_utf8()),
        };
        match verbatim {
            Some(length) => out.push_str(&rest[..length]),
            None => literal(c, &mut out),
        }
        rest = &rest[verbatim.unwrap_or(c.len_utf8())..];
    }
    out
}

fn is_count(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        && text.replacen(',', "", 1).bytes().all(|byte| byte.is_ascii_digit())
}

fn literal(c: char, out: &mut String) {
    out.push_str(&format!("\\x{{{:x}}}", u32::from(c)));
}

/// Respells what follows a backslash, and gives the rest.
fn escape<'a>(source: &'a str, in_class: bool, out: &mut String) -> &'a str {
    let Some(c) = source.chars().next() else {
        out.push('\\');
        return source;
    };
    let mut rest = &source[c.len_utf8()..];
    match (c, CLASSES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&c))) {
        (_, Some((_, members))) => {
            out.push_str(&format!("[{}{members}]", if c.is_uppercase() { "^" } else { "" }));
            // In `[\w-.]` the dash is no range.
            if in_class && let Some(after) = rest.strip_prefix('-') {
                literal('-', out);
                rest = after;
            }
        }
        ('b' | 'B', _) => out.push_str(&format!("(?-u:\\{c})")),
        ('Q', _) => {
            let (quoted, after) = rest.split_once("\\E").unwrap_or((rest, ""));
            quoted.chars().for_each(|c| literal(c, out));
            rest = after;
        }
        ('p' | 'P' | 'x', _) if rest.starts_with('{') => {
            let (name, after) = rest.split_at(rest.find('}').unwrap_or(rest.len()));
            out.push_str(&format!("\\{c}{name}"));
            rest = after;
        }
        // Go refuses a backreference. With octal escapes on, it would be taken for one of those.
        ('1'..='7', _) if !rest.starts_with(|c: char| c.is_digit(8)) => out.push_str("\\9"),
        _ if c.is_ascii_punctuation() => literal(c, out),
        _ => out.extend(['\\', c]),
    }
    rest
}
