//! The `${VARIABLE}` syntax of clusterctl's templates.

mod operator;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::operator::Operator;
use crate::limits::{MAX_BYTES, MAX_DEPTH, MAX_MEBIBYTES};
use crate::{Problem, Source};

/// The names of the variables that a template uses, sorted.
pub fn names(template: &Source) -> Result<Vec<String>, Problem> {
    let (_, uses) = expand(template, &|_| None)?;
    Ok(uses.into_keys().map(str::to_owned).collect())
}

/// Fills a template in. Fails with the names of all variables that need a value and have none.
pub fn substitute(template: &Source, lookup: impl Fn(&str) -> Option<String>) -> Result<Source, Problem> {
    let (text, uses) = expand(template, &lookup)?;
    let missing = uses.into_iter().filter(|(name, need)| *need == Need::Required && lookup(name).is_none());
    let missing = missing.map(|(name, _)| name).collect::<Vec<_>>().join(", ");
    if !missing.is_empty() {
        let cause = format!("no value for {missing}; set each in the environment or in clusterctl.yaml");
        return Err(Problem::new(&template.name, None, cause));
    }
    Ok(Source { name: format!("{} (after substitution)", template.name), text })
}

/// As in clusterctl, a variable's first use outside another's operand decides whether it needs a value.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Required,
    Optional,
    OnlyNested,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("this is not a variable such as ${{NAME}} or ${{NAME:=default}}; write $${{ for a literal ${{")]
    Malformed,
    #[error("variables are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("the result would be larger than {MAX_MEBIBYTES} MiB")]
    TooLarge,
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

fn expand<'a>(template: &'a Source, lookup: Lookup) -> Result<(String, BTreeMap<&'a str, Need>), Problem> {
    let mut expander = Expander { rest: &template.text, lookup, uses: BTreeMap::new(), produced: 0 };
    let mut out = String::new();
    while let Some((text, after_dollar)) = expander.rest.split_once('$') {
        out += text;
        expander.rest = after_dollar;
        if expander.eat("{") {
            out += &expander.variable(0).map_err(|fault| {
                let before = template.text.strip_suffix(after_dollar).unwrap_or_default();
                Problem::new(&template.name, Some(before.matches('\n').count() + 1), fault)
            })?;
        } else {
            expander.eat("$");
            out.push('$');
        }
    }
    Ok((out + expander.rest, expander.uses))
}

struct Expander<'a, 'l> {
    rest: &'a str,
    lookup: Lookup<'l>,
    uses: BTreeMap<&'a str, Need>,
    /// The bytes that variables have given so far, nested ones included.
    produced: usize,
}

impl<'a> Expander<'a, '_> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Evaluates what follows `${`, up to and including its `}`.
    fn variable(&mut self, depth: usize) -> Result<String, Fault> {
        if depth >= MAX_DEPTH {
            return Err(Fault::TooDeep);
        }
        let length_of = self.eat("#");
        let name = self.name()?;
        let operator = if length_of { Operator::Length } else { self.operator(depth)? };
        if !self.eat("}") {
            return Err(Fault::Malformed);
        }
        let need = self.uses.entry(name).or_insert(Need::OnlyNested);
        if depth == 0 && *need == Need::OnlyNested {
            *need = if operator.has_operand() { Need::Optional } else { Need::Required };
        }
        let value = operator.apply(&(self.lookup)(name).unwrap_or_default())?;
        self.produced += value.len();
        if self.produced > MAX_BYTES { Err(Fault::TooLarge) } else { Ok(value) }
    }

    /// Older templates put spaces around the name.
    fn name(&mut self) -> Result<&'a str, Fault> {
        let start = self.rest.trim_start();
        let after = start.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
        self.rest = after.trim_start();
        start.strip_suffix(after).filter(|name| !name.is_empty()).ok_or(Fault::Malformed)
    }

    fn operator(&mut self, depth: usize) -> Result<Operator, Fault> {
        // Longer signs come before their prefixes.
        const SIGNS: [&str; 18] = [
            ":=", ":-", ":?", ":+", "=", ":", "^^", "^", ",,", ",", "##", "#", "%%", "%", "//", "/#", "/%",
            "/",
        ];
        let Some(sign) = SIGNS.into_iter().find(|sign| self.eat(sign)) else { return Ok(Operator::None) };
        let whole = sign.len() == 2;
        Ok(match sign {
            "^" | "^^" => Operator::Case { change: str::to_uppercase, whole },
            "," | ",," => Operator::Case { change: str::to_lowercase, whole },
            "#" | "##" => Operator::TrimStart { glob: self.operand('}', false, depth)?, longest: whole },
            "%" | "%%" => Operator::TrimEnd { glob: self.operand('}', false, depth)?, longest: whole },
            ":" => {
                let start = self.operand(':', false, depth)?.trim().parse().map_err(|_| Fault::Malformed)?;
                let length = self.eat(":").then(|| self.operand('}', false, depth)).transpose()?;
                let length =
                    length.map(|text| text.trim().parse()).transpose().map_err(|_| Fault::Malformed)?;
                Operator::Slice { start, length }
            }
            "/" | "//" | "/#" | "/%" => {
                let old = self.operand('/', true, depth)?;
                self.eat("/");
                Operator::Replace { sign, old, new: self.operand('}', true, depth)? }
            }
            _ => Operator::Default(self.operand('}', false, depth)?),
        })
    }

    /// Reads text and variables up to `end` or `}`, which stays unread.
    fn operand(&mut self, end: char, escapes: bool, depth: usize) -> Result<String, Fault> {
        let mut out = String::new();
        while !self.rest.starts_with([end, '}']) {
            if self.eat("${") {
                out += &self.variable(depth + 1)?;
                continue;
            }
            let mut chars = self.rest.chars();
            if escapes && ["\\/", "\\\\", "$$"].iter().any(|escape| self.rest.starts_with(escape)) {
                chars.next();
            }
            out.push(chars.next().ok_or(Fault::Malformed)?);
            self.rest = chars.as_str();
        }
        Ok(out)
    }
}
