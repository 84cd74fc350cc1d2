//! Sprig's functions on versions. Their ranges are not Cargo's.

use std::rc::Rc;

use semver::{BuildMetadata, Prerelease};

use super::{Call, Function, fixed};
use crate::error::{Result, failed};
use crate::value::Value;
use crate::version::Version;

/// Longest first, where one starts another.
const OPERATORS: [&str; 12] = ["!=", ">=", "=>", "<=", "=<", "~>", ">", "<", "=", "~", "^", ""];

pub(super) const FUNCTIONS: &[Function] = &[
    fixed("semver", 1, |call| Ok(Value::Version(Rc::new(version(call, 0)?)))),
    fixed("semverCompare", 2, |call| {
        let (range, version) = (call.text(0)?, version(call, 1)?);
        call.heap.spend_values(range.len())?;
        let alternatives: Option<Vec<_>> = range.split("||").map(conditions).collect();
        let alternatives = alternatives.ok_or_else(|| failed("argument 1 is not a range of versions"))?;
        Ok(Value::Bool(alternatives.iter().any(|all| {
            let admits_prereleases = all.iter().any(|condition| !condition.bound.prerelease.is_empty());
            (admits_prereleases || version.prerelease.is_empty())
                && all.iter().all(|it| it.holds_for(&version))
        })))
    }),
];

fn version(call: &Call, index: usize) -> Result<Version> {
    call.heap.spend_values(4)?;
    let parsed = Version::parse(call.text(index)?, false).map(|(version, _)| version);
    parsed.ok_or_else(|| failed(format!("argument {} is not a version", index + 1)))
}

impl Version {
    /// The next release at this position.
    fn after(&self, position: usize) -> Value {
        let mut numbers = self.numbers;
        let is_released_as_is = position == 2 && !self.prerelease.is_empty();
        numbers[position] = numbers[position].saturating_add((!is_released_as_is).into());
        numbers[position + 1..].fill(0);
        let (prerelease, metadata) = (Prerelease::EMPTY, BuildMetadata::EMPTY);
        let mut next = Self { numbers, prerelease, metadata, original: String::new() };
        next.original = format!("{}{next}", if self.original.starts_with('v') { "v" } else { "" });
        Value::Version(Rc::new(next))
    }

    pub(crate) fn method(&self, call: &Call) -> Result<Value> {
        let order = match call.all {
            [] => None,
            [Value::Version(other)] => Some(self.compare(other)),
            _ => return Err(failed(format!(".{} cannot take these arguments", call.name))),
        };
        call.heap.spend_values(4)?;
        match (call.name, order) {
            ("Major", None) => Ok(Value::Int(self.numbers[0], "uint64")),
            ("Minor", None) => Ok(Value::Int(self.numbers[1], "uint64")),
            ("Patch", None) => Ok(Value::Int(self.numbers[2], "uint64")),
            ("Prerelease", None) => call.give(self.prerelease.as_str()),
            ("Metadata", None) => call.give(self.metadata.as_str()),
            ("Original", None) => call.give(&self.original),
            ("String", None) => call.give(self.to_string()),
            ("IncMajor", None) => Ok(self.after(0)),
            ("IncMinor", None) => Ok(self.after(1)),
            ("IncPatch", None) => Ok(self.after(2)),
            ("Compare", Some(order)) => Ok(Value::int(order as i64)),
            ("Equal", Some(order)) => Ok(Value::Bool(order.is_eq())),
            ("LessThan", Some(order)) => Ok(Value::Bool(order.is_lt())),
            ("LessThanEqual", Some(order)) => Ok(Value::Bool(order.is_le())),
            ("GreaterThan", Some(order)) => Ok(Value::Bool(order.is_gt())),
            ("GreaterThanEqual", Some(order)) => Ok(Value::Bool(order.is_ge())),
            (name, _) => Err(failed(format!("a version has no .{name} with {} arguments", call.all.len()))),
        }
    }
}

/// Such as `>= 1.2`, which states two numbers.
struct Condition {
    operator: &'static str,
    bound: Version,
    stated: usize,
}

/// Conditions that must all hold: `>= 1.2, < 2`, `>=1.2 <2` or `1.2 - 1.4`.
fn conditions(text: &str) -> Option<Vec<Condition>> {
    let (mut rest, mut all) = (text.trim(), Vec::<Condition>::new());
    loop {
        let (operator, after) = match rest.strip_prefix("- ") {
            Some(after) => {
                all.last_mut().filter(|from| from.operator.is_empty())?.operator = ">=";
                ("<=", after)
            }
            None => OPERATORS.iter().find_map(|operator| Some((*operator, rest.strip_prefix(operator)?)))?,
        };
        let after = after.trim_start();
        let (bound, after) = after.split_at(after.find([' ', '\t', '\n', ',']).unwrap_or(after.len()));
        let (bound, stated) = Version::parse(bound, true)?;
        all.push(Condition { operator, bound, stated });
        if after.is_empty() {
            return Some(all);
        }
        rest = after.trim_start().strip_prefix(',').unwrap_or(after).trim_start();
    }
}

impl Condition {
    fn holds_for(&self, version: &Version) -> bool {
        let Self { operator, bound, stated } = self;
        let order = version.compare(bound);
        let order_of_first = |count: usize| version.numbers[..count].cmp(&bound.numbers[..count]);
        // `1.2` stands for all of 1.2.x.
        let order_as_stated = if matches!(stated, 1 | 2) { order_of_first(*stated) } else { order };
        let starts_within = |count| order.is_ge() && order_of_first(count).is_eq();
        match *operator {
            "<" => order.is_lt(),
            ">=" | "=>" => order.is_ge(),
            ">" => order_as_stated.is_gt(),
            "<=" | "=<" if *stated == 0 => order_of_first(2).is_le(),
            "<=" | "=<" => order_as_stated.is_le(),
            "!=" => order_as_stated.is_ne() || *stated == 2 && version.prerelease != bound.prerelease,
            "^" => {
                let first_not_zero = bound.numbers.iter().position(|number| *number != 0);
                starts_within(
                    first_not_zero.map_or(if *stated == 0 { 3 } else { *stated }, |index| index + 1),
                )
            }
            "" | "=" if *stated == 3 => order.is_eq(),
            _ if *stated == 3 && bound.numbers == [0; 3] => order.is_ge(),
            _ => starts_within(2.min(*stated)),
        }
    }
}
