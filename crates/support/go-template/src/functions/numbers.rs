//! Sprig's arithmetic. What is no number counts as 0, and integers wrap around.

use super::{Call, Function, fixed, varying};
use crate::error::{Result, failed};
use crate::{heap::Buffer, scan, value::Value};

/// How far Sprig carries a division.
const QUOTIENT_PLACES: i32 = 16;

pub(super) const FUNCTIONS: &[Function] = &[
    fixed("int", 1, |call| whole(call, call.any(0)).map(Value::int)),
    fixed("int64", 1, |call| whole(call, call.any(0)).map(Value::int64)),
    fixed("float64", 1, |call| real(call, call.any(0)).map(Value::Float)),
    fixed("atoi", 1, |call| Ok(Value::int(call.text(0)?.parse().unwrap_or(0)))),
    fixed("toDecimal", 1, |call| {
        Ok(Value::int64(i64::from_str_radix(&call.show(call.any(0))?, 8).unwrap_or(0)))
    }),
    fixed("add1", 1, |call| Ok(Value::int64(whole(call, call.any(0))?.wrapping_add(1)))),
    varying("add", 0, |call| integers(call, |a, b| Some(a.wrapping_add(b)))),
    fixed("sub", 2, |call| integers(call, |a, b| Some(a.wrapping_sub(b)))),
    varying("mul", 1, |call| integers(call, |a, b| Some(a.wrapping_mul(b)))),
    fixed("div", 2, |call| integers(call, |a, b| (b != 0).then(|| a.wrapping_div(b)))),
    fixed("mod", 2, |call| integers(call, |a, b| (b != 0).then(|| a.wrapping_rem(b)))),
    varying("max biggest", 1, |call| integers(call, |a, b| Some(a.max(b)))),
    varying("min", 1, |call| integers(call, |a, b| Some(a.min(b)))),
    varying("maxf", 1, |call| reals(call, f64::max)),
    varying("minf", 1, |call| reals(call, f64::min)),
    fixed("add1f", 1, |call| decimals(call, &[Value::int(1)], Decimal::plus)),
    varying("addf", 0, |call| decimals(call, call.from(1), Decimal::plus)),
    varying("subf", 1, |call| decimals(call, call.from(1), |a, b| a.plus(Decimal(-b.0, b.1)))),
    varying("mulf", 1, |call| decimals(call, call.from(1), Decimal::times)),
    varying("divf", 1, |call| decimals(call, call.from(1), Decimal::over)),
    fixed("ceil", 1, |call| Ok(Value::Float(real(call, call.any(0))?.ceil()))),
    fixed("floor", 1, |call| Ok(Value::Float(real(call, call.any(0))?.floor()))),
    varying("round", 2, |call| {
        let threshold = match call.all.get(2) {
            None => 0.5,
            Some(number @ (Value::Int(_, "int") | Value::Float(_))) => real(call, number)?,
            Some(_) => return Err(call.mistyped(2, "a number")),
        };
        let scale = 10_f64.powf(call.int(1)? as f64);
        let scaled = real(call, call.any(0))? * scale;
        Ok(Value::Float(if scaled.fract() >= threshold { scaled.ceil() } else { scaled.floor() } / scale))
    }),
    fixed("until", 1, |call| series(call, 0, call.int(0)?, call.int(0)?.signum())),
    fixed("untilStep", 3, |call| series(call, call.int(0)?, call.int(1)?, call.int(2)?)),
    varying("seq", 0, |call| {
        let (from, step, to) =
            match (0..call.all.len()).map(|index| call.int(index)).collect::<Result<Vec<_>>>()?[..] {
                [to] => (1, None, to),
                [from, to] => (from, None, to),
                [from, step, to] => (from, Some(step), to),
                _ => return call.give(""),
            };
        let direction = if to < from { -1 } else { 1 };
        let numbers = steps(from, to.saturating_add(direction), step.unwrap_or(direction));
        call.give(Buffer::joined(numbers.map(|number| number.to_string()), " ")?)
    }),
];

pub(super) fn whole(call: &Call, value: &Value) -> Result<i64> {
    Ok(match value {
        Value::Int(number, _) => *number,
        Value::Text(text) => {
            call.heap.spend(text.len())?;
            let (digits, fraction) = text.split_once('.').unwrap_or((text, ""));
            scan::integer(digits).filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit())).unwrap_or(0)
        }
        other => real(call, other)? as i64,
    })
}

fn real(call: &Call, value: &Value) -> Result<f64> {
    Ok(match value {
        Value::Bool(true) => 1.0,
        Value::Int(number, _) => *number as f64,
        Value::Float(number) => *number,
        Value::Text(text) => call.heap.spend(text.len()).map(|()| text.parse().unwrap_or(0.0))?,
        _ => 0.0,
    })
}

fn integers(call: &Call, combine: fn(i64, i64) -> Option<i64>) -> Result<Value> {
    let next = |total, value| combine(total, whole(call, value)?).ok_or_else(|| failed("division by zero"));
    call.from(1).iter().try_fold(whole(call, call.any(0))?, next).map(Value::int64)
}

fn reals(call: &Call, combine: fn(f64, f64) -> f64) -> Result<Value> {
    let next = |total, value| real(call, value).map(|value| combine(total, value));
    call.from(1).iter().try_fold(real(call, call.any(0))?, next).map(Value::Float)
}

fn decimals(
    call: &Call,
    others: &[Value],
    combine: fn(Decimal, Decimal) -> Option<Decimal>,
) -> Result<Value> {
    let mut total = Decimal::of(real(call, call.any(0))?);
    for value in others {
        total = total.zip(Decimal::of(real(call, value)?)).and_then(|(total, value)| combine(total, value));
    }
    let total = total.and_then(|Decimal(digits, exponent)| format!("{digits}e{exponent}").parse().ok());
    total.map(Value::Float).ok_or_else(|| failed("division by zero, or more than 38 digits"))
}

/// Digits and a power of ten. Sprig calculates in these, so that 0.1 + 0.2 is 0.3.
#[derive(Clone, Copy)]
struct Decimal(i128, i32);

impl Decimal {
    fn of(number: f64) -> Option<Self> {
        let scientific = format!("{number:e}");
        let (mantissa, exponent) = scientific.split_once('e')?;
        let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len()) as i32;
        Some(Self(mantissa.replace('.', "").parse().ok()?, exponent.parse::<i32>().ok()? - places))
    }

    /// The digits of both, at the lower of their exponents.
    fn aligned(self, other: Self) -> Option<(i128, i128, i32)> {
        let lower = self.1.min(other.1);
        let digits = |number: Self| number.0.checked_mul(10_i128.checked_pow(number.1.abs_diff(lower))?);
        Some((digits(self)?, digits(other)?, lower))
    }

    fn plus(self, other: Self) -> Option<Self> {
        let (a, b, exponent) = self.aligned(other)?;
        Some(Self(a.checked_add(b)?, exponent))
    }

    fn times(self, other: Self) -> Option<Self> {
        Some(Self(self.0.checked_mul(other.0)?, self.1.checked_add(other.1)?))
    }

    fn over(self, other: Self) -> Option<Self> {
        let (a, b, _) = Self(self.0, self.1.checked_add(QUOTIENT_PLACES)?).aligned(other)?;
        let rounds_away = a.checked_rem(b)?.unsigned_abs() * 2 >= b.unsigned_abs();
        Some(Self(a / b + i128::from(rounds_away) * a.signum() * b.signum(), -QUOTIENT_PLACES))
    }
}

fn steps(from: i64, before: i64, step: i64) -> impl Iterator<Item = i64> {
    let numbers = std::iter::successors(Some(from), move |number| number.checked_add(step));
    numbers.take_while(move |number| step != 0 && before.cmp(number) == step.cmp(&0))
}

fn series(call: &Call, from: i64, before: i64, step: i64) -> Result<Value> {
    call.heap.typed_list("[]int", steps(from, before, step).map(|number| Ok(Value::int(number))))
}
