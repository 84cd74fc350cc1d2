//! Values as Go's `fmt` package writes them, down to its notes on a verb that does not fit.

use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Fault, Result, failed};
use crate::heap::{Buffer, Heap};
use crate::value::Value;

/// As `%v`.
pub(crate) fn plain(out: &mut Buffer, value: &Value, heap: &Heap) -> Result<()> {
    Directive { verb: 'v', ..Directive::default() }.write(out, value, heap)
}

pub(crate) fn to_string(value: &Value, heap: &Heap) -> Result<String> {
    let mut out = Buffer::default();
    plain(&mut out, value, heap)?;
    heap.spend(out.as_ref().len()).map(|()| out.into_string())
}

pub(crate) fn printf(mut format: &str, arguments: &[Value], heap: &Heap) -> Result<Buffer> {
    let (mut out, mut arguments) = (Buffer::default(), Arguments { all: arguments, next: 0, indexed: false });
    while let Some((text, rest)) = format.split_once('%') {
        out.push(text)?;
        format = rest;
        let directive = Directive::parse(&mut format, &mut arguments)?;
        if directive.verb == '%' {
            out.push("%")?;
        } else if let Some(value) = arguments.take() {
            directive.write_argument(&mut out, value, heap)?;
        } else {
            out.push(&format!("%!{}(MISSING)", directive.verb))?;
        }
    }
    out.push(format)?;
    let mut opening = "%!(EXTRA ";
    while !arguments.indexed
        && let Some(value) = arguments.take()
    {
        out.push(std::mem::replace(&mut opening, ", "))?;
        Directive::default().write_with_type(&mut out, value, heap)?;
    }
    out.push(if opening == ", " { ")" } else { "" })?;
    Ok(out)
}

struct Arguments<'a> {
    all: &'a [Value],
    next: usize,
    indexed: bool,
}

impl<'a> Arguments<'a> {
    fn take(&mut self) -> Option<&'a Value> {
        self.all.get(self.next).inspect(|_| self.next += 1)
    }

    /// Reads `[2]`.
    fn select(&mut self, format: &mut &str) -> Result<()> {
        if let Some((index, rest)) = format.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let index = index.parse().ok().filter(|index| (1..=self.all.len()).contains(index));
            self.next = index.ok_or_else(|| failed("an index in the format names no argument"))? - 1;
            (*format, self.indexed) = (rest, true);
        }
        Ok(())
    }

    /// Reads a width or precision.
    fn amount(&mut self, format: &mut &str) -> Result<Option<i16>> {
        self.select(format)?;
        if let Some(rest) = format.strip_prefix('*') {
            *format = rest;
            let Some(Value::Int(amount, _)) = self.take() else { return Err(failed("* needs an integer")) };
            return i16::try_from(*amount).map(Some).map_err(|_| too_wide());
        }
        let (digits, rest) = format.split_at(format.bytes().take_while(u8::is_ascii_digit).count());
        *format = rest;
        (!digits.is_empty()).then(|| digits.parse().map_err(|_| too_wide())).transpose()
    }
}

fn too_wide() -> Fault {
    failed(format!("a width or precision is limited to {}", i16::MAX))
}

/// One `%-8.2f`.
#[derive(Clone, Copy, Default)]
struct Directive {
    left: bool,
    plus: bool,
    space: bool,
    zero: bool,
    alternate: bool,
    width: usize,
    precision: Option<usize>,
    verb: char,
}

impl Directive {
    fn parse(format: &mut &str, arguments: &mut Arguments) -> Result<Self> {
        let (flags, rest) = format.split_at(format.bytes().take_while(|c| b"-+ 0#".contains(c)).count());
        *format = rest;
        let width = arguments.amount(format)?.unwrap_or(0);
        let mut precision = None;
        if let Some(rest) = format.strip_prefix('.') {
            *format = rest;
            precision = arguments.amount(format)?.unwrap_or(0).try_into().ok();
        }
        arguments.select(format)?;
        let verb = format.chars().next().ok_or_else(|| failed("the format ends without a verb"))?;
        *format = &format[verb.len_utf8()..];
        let [left, plus, space, zero, alternate] = ['-', '+', ' ', '0', '#'].map(|flag| flags.contains(flag));
        let (left, plus, width) = (left || width < 0, plus && verb != 'v', width.unsigned_abs().into());
        Ok(Self { left, plus, space, zero: zero && !left, alternate, width, precision, verb })
    }

    fn write_argument(self, out: &mut Buffer, value: &Value, heap: &Heap) -> Result<()> {
        match (self.verb, value) {
            ('v' | 'T', Value::Nil) => self.pad(out, "", "<nil>"),
            ('T', _) => self.text(out, value.go_type()),
            (_, Value::Nil) => self.write_mismatch(out, value, heap),
            _ => self.write(out, value, heap),
        }
    }

    fn write(self, out: &mut Buffer, value: &Value, heap: &Heap) -> Result<()> {
        let _level = heap.descend()?;
        match (self.verb, value) {
            (verb, _) if self.alternate && !(matches!(value, Value::Int(..)) && "boxX".contains(verb)) => {
                Err(failed(format!("%#{verb} is not implemented")))
            }
            (_, Value::Nil) => out.push("<nil>"),
            (_, Value::List(list)) => {
                out.push("[")?;
                for (index, item) in list.items.iter().enumerate() {
                    out.push(if index == 0 { "" } else { " " })?;
                    self.write(out, item, heap)?;
                }
                out.push("]")
            }
            (_, Value::Map(map)) => {
                out.push("map[")?;
                for (index, (key, item)) in map.entries.borrow().iter().enumerate() {
                    out.push(if index == 0 { "" } else { " " })?;
                    self.write(out, &Value::Text(key.clone()), heap)?;
                    out.push(":")?;
                    self.write(out, item, heap)?;
                }
                out.push("]")
            }
            ('v' | 't', Value::Bool(truth)) => self.pad(out, "", if *truth { "true" } else { "false" }),
            ('v' | 'd' | 'b' | 'o' | 'x' | 'X', Value::Int(number, _)) => self.integer(out, *number),
            ('c', Value::Int(code, _)) => {
                let character = u32::try_from(*code).ok().and_then(char::from_u32);
                self.pad(out, "", &character.unwrap_or(char::REPLACEMENT_CHARACTER).to_string())
            }
            ('v' | 'e' | 'E' | 'f' | 'F' | 'g' | 'G', Value::Float(number)) => {
                heap.spend(self.precision.unwrap_or(0)).and_then(|()| self.float(out, *number))
            }
            ('v' | 's' | 'q' | 'x' | 'X', Value::Text(text)) => self.text(out, text),
            ('v' | 's' | 'q', Value::Version(version)) => self.text(out, &version.to_string()),
            ('q' | 'U' | 'O', Value::Int(..))
            | ('b' | 'x' | 'X', Value::Float(_))
            | (_, Value::Version(_)) => {
                Err(failed(format!("%{} is not implemented for {}", self.verb, value.go_type())))
            }
            _ => self.write_mismatch(out, value, heap),
        }
    }

    fn write_mismatch(self, out: &mut Buffer, value: &Value, heap: &Heap) -> Result<()> {
        out.push(&format!("%!{}(", self.verb))?;
        self.write_with_type(out, value, heap)?;
        out.push(")")
    }

    fn write_with_type(self, out: &mut Buffer, value: &Value, heap: &Heap) -> Result<()> {
        out.push(value.go_type())?;
        if value.is_nil() {
            return Ok(());
        }
        out.push("=")?;
        Self { verb: 'v', ..self }.write(out, value, heap)
    }

    /// Zeros go between the sign and the body.
    fn pad(self, out: &mut Buffer, sign: &str, body: &str) -> Result<()> {
        let missing = self.width.saturating_sub(sign.len() + body.chars().take(self.width).count());
        let only_if = |wanted: bool| if wanted { missing } else { 0 };
        out.repeat(" ", only_if(!self.left && !self.zero))?;
        out.push(sign)?;
        out.repeat("0", only_if(self.zero))?;
        out.push(body)?;
        out.repeat(" ", only_if(self.left))
    }

    fn sign(self, negative: bool) -> &'static str {
        [(negative, "-"), (self.plus, "+"), (self.space, " ")].iter().find(|it| it.0).map_or("", |it| it.1)
    }

    fn integer(self, out: &mut Buffer, number: i64) -> Result<()> {
        let (sign, size) = (self.sign(number < 0), number.unsigned_abs());
        let filled = if self.zero { self.width.saturating_sub(sign.len()) } else { 0 };
        let least = self.precision.unwrap_or(filled);
        let (prefix, digits) = match self.verb {
            _ if self.precision == Some(0) && number == 0 => return out.repeat(" ", self.width),
            'b' => ("0b", format!("{size:0least$b}")),
            'o' => ("0", format!("{size:0least$o}")),
            'x' => ("0x", format!("{size:0least$x}")),
            'X' => ("0X", format!("{size:0least$X}")),
            _ => ("", format!("{size:0least$}")),
        };
        let prefixed = self.alternate && !(self.verb == 'o' && digits.starts_with('0'));
        Self { zero: false, ..self }.pad(out, sign, &[if prefixed { prefix } else { "" }, &digits].concat())
    }

    fn float(self, out: &mut Buffer, number: f64) -> Result<()> {
        let (size, places) = (number.abs(), self.precision.unwrap_or(6));
        let body = match self.verb {
            _ if !number.is_finite() => return Err(failed("the number is not finite")),
            'f' | 'F' => format!("{size:.places$}"),
            'e' | 'E' => with_long_exponent(&format!("{size:.places$e}")),
            _ => general(size, self.precision),
        };
        let body = if self.verb.is_uppercase() { body.to_uppercase() } else { body };
        self.pad(out, self.sign(number.is_sign_negative()), &body)
    }

    fn text(self, out: &mut Buffer, text: &str) -> Result<()> {
        let end = self.precision.and_then(|count| text.char_indices().nth(count));
        let cut = end.map_or(text, |(end, _)| &text[..end]);
        let bytes = text.bytes().take(self.precision.unwrap_or(usize::MAX));
        let between = if self.space { " " } else { "" };
        let encoded = match self.verb {
            'q' => quoted(cut, self.plus)?,
            'x' => Buffer::joined(bytes.map(|byte| format!("{byte:02x}")), between)?,
            'X' => Buffer::joined(bytes.map(|byte| format!("{byte:02X}")), between)?,
            _ => return self.pad(out, "", cut),
        };
        self.pad(out, "", encoded.as_ref())
    }
}

/// `%g`, under which a million is `1e+06`.
fn general(size: f64, precision: Option<usize>) -> String {
    let digits = precision.map(|digits| digits.max(1));
    let rounded = digits.map_or(size, |digits| format!("{size:.*e}", digits - 1).parse().unwrap_or(size));
    let scientific = digits.map_or(format!("{size:e}"), |digits| format!("{size:.*e}", digits - 1));
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let mantissa = if mantissa.contains('.') { mantissa.trim_end_matches('0') } else { mantissa };
    let (mantissa, exponent) = (mantissa.trim_end_matches('.'), exponent.parse::<i64>().unwrap_or(0));
    if exponent < -4 || exponent >= digits.unwrap_or(6) as i64 {
        return with_long_exponent(&format!("{mantissa}e{exponent}"));
    }
    let decimals = mantissa.len().saturating_sub(2) as i64 - exponent;
    format!("{rounded:.*}", decimals.max(0) as usize)
}

/// Go writes an exponent with a sign and at least two digits.
fn with_long_exponent(scientific: &str) -> String {
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}

/// As `%q`.
pub(crate) fn quoted(text: &str, ascii_only: bool) -> Result<Buffer> {
    let mut out = Buffer::default();
    out.push("\"")?;
    for c in text.chars() {
        let code = u32::from(c);
        match c {
            '"' | '\\' => out.push(&format!("\\{c}")),
            _ if is_printable(c) && (c.is_ascii() || !ascii_only) => out.push(c.encode_utf8(&mut [0; 4])),
            '\x07'..='\r' => out.push(["\\a", "\\b", "\\t", "\\n", "\\v", "\\f", "\\r"][code as usize - 7]),
            ..='\x7f' => out.push(&format!("\\x{code:02x}")),
            '\u{80}'..='\u{ffff}' => out.push(&format!("\\u{code:04x}")),
            _ => out.push(&format!("\\U{code:08x}")),
        }?;
    }
    out.push("\"").map(|()| out)
}

pub(crate) fn is_printable(c: char) -> bool {
    static VISIBLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\pL\pM\pN\pP\pS]").expect("the expression is valid"));
    if c.is_ascii() { !c.is_ascii_control() } else { VISIBLE.is_match(c.encode_utf8(&mut [0; 4])) }
}
