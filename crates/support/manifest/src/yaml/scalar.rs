//! What an unquoted or tagged scalar means.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Fault;

/// The meaning of a scalar that has neither quotes nor a tag.
pub(super) fn plain(text: &str) -> Result<Value, Fault> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        ".nan" | ".NaN" | ".NAN" => return Err(Fault::NotFinite),
        _ if matches!(without_sign(text), ".inf" | ".Inf" | ".INF") => return Err(Fault::NotFinite),
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

/// The meaning of a scalar tagged `!!tag`.
pub(super) fn tagged(tag: &str, text: &str) -> Result<Value, Fault> {
    let value = match tag {
        "null" => Some(plain(text)?).filter(Value::is_null),
        "bool" => Some(plain(text)?).filter(Value::is_boolean),
        "int" => number(text).filter(|number| !number.is_f64()),
        "float" => number(text),
        "binary" => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
            bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok()).map(Value::from)
        }
        _ => Some(text.into()),
    };
    value.ok_or_else(|| Fault::WrongTag(tag.to_owned()))
}

fn without_sign(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| float(&text))
}

fn integer(text: &str) -> Option<Value> {
    let (radix, digits) = match without_sign(text).split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        Some((start, _)) if start.starts_with('0') => (8, without_sign(text)),
        _ => (10, without_sign(text)),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') {
        0_i64.checked_sub_unsigned(magnitude).map(Value::from)
    } else {
        Some(magnitude.into())
    }
}

fn float(text: &str) -> Option<Value> {
    /// Above this, a float no longer tells neighbouring integers apart.
    const EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
    // JSON has one kind of number, so `3.0` reaches the API server as the integer 3.
    Some(if float.fract() == 0.0 && float.abs() < EXACT { (float as i64).into() } else { float.into() })
}
