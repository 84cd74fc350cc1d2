//! Compiles and evaluates one entry of `x-kubernetes-validations`.

use keelwright_api::cluster::ValidationRule;
use kube_cel::cel;
use serde_json::Value;

use super::compiler;
use super::evaluator::Evaluator;
use super::expression::CompileError;
use super::schema::{Rule, Schema};

const MAX_MESSAGE: usize = 2048;

impl Rule {
    /// An error is the field of the rule that is wrong, and why.
    pub(super) fn compile(
        given: &ValidationRule,
        schema: &Schema,
        in_list: bool,
        evaluator: &Evaluator,
    ) -> Result<Self, (&'static str, CompileError)> {
        let compile = |part, source: &str| match compiler::compile(source, schema, evaluator) {
            Ok(compiled) if compiled.uses_old && in_list => Err((part, CompileError::OldSelfInList)),
            compiled => compiled.map_err(|cause| (part, cause)),
        };
        let message = given.message.as_deref().map(str::trim);
        if message.is_some_and(|message| !is_one_line(message)) {
            return Err(("message", CompileError::InvalidMessage { limit: MAX_MESSAGE }));
        }
        if message.is_none() && given.rule.trim().contains(['\n', '\r']) {
            return Err(("message", CompileError::MissingMessage));
        }
        let path = field_path(given.field_path.as_deref().unwrap_or_default(), schema);
        Ok(Self {
            source: given.rule.trim().to_owned(),
            test: compile("rule", &given.rule)?,
            message: message.map(str::to_owned),
            explanation: given
                .message_expression
                .as_ref()
                .map(|it| compile("messageExpression", it))
                .transpose()?,
            path: path.ok_or(("fieldPath", CompileError::InvalidFieldPath))?,
        })
    }

    /// Why the value breaks the rule. A rule about a change holds while there is no old value.
    pub(super) fn failure_message(
        &self,
        schema: &Schema,
        value: &Value,
        old: Option<&Value>,
        evaluator: &Evaluator,
    ) -> Option<String> {
        let old = old.filter(|old| !old.is_null());
        if value.is_null() || self.test.uses_old && old.is_none() {
            return None;
        }
        let run = |expression| evaluator.run(expression, schema, value, old);
        let source = || self.source.split_whitespace().collect::<Vec<_>>().join(" ");
        Some(match run(&self.test) {
            Ok(cel::Value::Bool(true)) => return None,
            Ok(cel::Value::Bool(false)) => match self.explanation.as_ref().map(run) {
                Some(Ok(cel::Value::String(text))) if is_one_line(text.trim()) => text.trim().to_owned(),
                _ => self.message.clone().unwrap_or_else(|| format!("must satisfy {}", source())),
            },
            Ok(_) => format!("the rule {} gives no boolean", source()),
            Err(cause) => format!("the rule {} cannot be evaluated: {cause}", source()),
        })
    }
}

fn is_one_line(message: &str) -> bool {
    (1..=MAX_MESSAGE).contains(&message.len()) && !message.contains(['\n', '\r'])
}

fn field_path(mut rest: &str, mut schema: &Schema) -> Option<String> {
    let mut path = String::new();
    while !rest.is_empty() {
        let name;
        (name, rest) = match rest.strip_prefix('.') {
            Some(after) => after.split_at(after.find(['.', '[']).unwrap_or(after.len())),
            None => rest.strip_prefix("['")?.split_once("']")?,
        };
        schema = schema.field(name)?;
        path.extend([".", name]);
    }
    Some(path)
}
