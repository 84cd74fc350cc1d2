//! Durations in Go's notation.

use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration: write numbers with the units h, m, s, ms, us or ns, as in 1m30s")]
pub struct InvalidDuration(String);

/// Reads text such as `1h30m` or `1.5s`. Negative durations and those over 292 years are refused.
pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    nanoseconds(text.strip_prefix('+').unwrap_or(text))
        .and_then(|total| i64::try_from(total).ok())
        .map(|total| Duration::from_nanos(total.unsigned_abs()))
        .ok_or_else(|| InvalidDuration(text.to_owned()))
}

fn nanoseconds(mut rest: &str) -> Option<u128> {
    if rest == "0" {
        return Some(0);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0u128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        total = total.checked_add(scale(number, unit)?)?;
        if tail.is_empty() {
            return Some(total);
        }
        rest = tail;
    }
}

fn scale(number: &str, unit: &str) -> Option<u128> {
    let unit: u128 = match unit {
        "ns" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(unit)? / 10u128.checked_pow(fraction.len().try_into().ok()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_add_up() {
        for (text, millis) in
            [("0", 0), ("0s", 0), ("1h2m3s", 3_723_000), ("1.5s", 1500), (".5m", 30_000), ("+2000µs", 2)]
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "5", "s", ".s", "-1s", "1d", "1s2", "1.2.3s", "1 s", "9999999h", &"9".repeat(50)] {
            assert_eq!(parse(text), Err(InvalidDuration(text.into())));
        }
    }
}
