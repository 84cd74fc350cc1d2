//! Executes a tree.

use crate::error::{Error, Result, failed};
use crate::functions::Call;
use crate::functions::Callee;
use crate::heap::{Buffer, Heap};
use crate::syntax::*;
use crate::{format, value::Value};

pub(crate) fn render(tree: &Tree, root: &Value, heap: &Heap) -> Result<String, Error> {
    let mut run = Run { tree, heap, variables: vec![root.clone()], output: Buffer::default(), line: 1 };
    let done = run.block(&tree.main, root).and_then(|_| heap.spend(run.output.as_ref().len()));
    done.map(|()| run.output.into_string()).map_err(|fault| fault.at(run.line))
}

struct Run<'a> {
    tree: &'a Tree,
    heap: &'a Heap,
    variables: Vec<Value>,
    output: Buffer,
    line: usize,
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

impl Run<'_> {
    fn block(&mut self, nodes: &[Node], dot: &Value) -> Result<Flow> {
        let _level = self.heap.descend()?;
        for node in nodes {
            self.line = node.line;
            self.heap.step()?;
            let flow = self.node(&node.kind, dot)?;
            if flow != Flow::Next {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    fn node(&mut self, node: &NodeKind, dot: &Value) -> Result<Flow> {
        match node {
            NodeKind::Text(text) => self.output.push(text)?,
            NodeKind::Action(pipeline) => match self.pipeline(pipeline, dot)? {
                _ if !pipeline.targets.is_empty() => {}
                Value::Nil => self.output.push("<no value>")?,
                value => format::plain(&mut self.output, &value, self.heap)?,
            },
            NodeKind::Choice { arms, otherwise, moves_dot } => {
                for arm in arms {
                    let value = self.pipeline(&arm.pipeline, dot)?;
                    if value.is_true() {
                        return self.block(&arm.body, if *moves_dot { &value } else { dot });
                    }
                }
                return self.block(otherwise, dot);
            }
            NodeKind::Range { arm, otherwise } => {
                if !self.range(arm, dot)? {
                    return self.block(otherwise, dot);
                }
            }
            NodeKind::Include { name, data } => self.include(name, data.as_ref(), dot)?,
            NodeKind::Break => return Ok(Flow::Break),
            NodeKind::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    fn include(&mut self, name: &str, data: Option<&Pipeline>, dot: &Value) -> Result<()> {
        self.heap.spend(name.len())?;
        let body = self.tree.defined.get(name).ok_or_else(|| failed(format!("no template {name:?}")))?;
        let dot = data.map_or(Ok(Value::Nil), |data| self.pipeline(data, dot))?;
        let outer = std::mem::replace(&mut self.variables, vec![dot.clone()]);
        self.block(body, &dot)?;
        self.variables = outer;
        Ok(())
    }

    /// Whether there was anything to go through.
    fn range(&mut self, arm: &Arm, dot: &Value) -> Result<bool> {
        let (value, targets) = (self.pipeline(&arm.pipeline, dot)?, &arm.pipeline.targets);
        let turns: Box<dyn Iterator<Item = (Value, Value)>> = match &value {
            Value::Nil => return Ok(false),
            Value::List(list) => Box::new((0..).map(Value::int).zip(list.items.iter().cloned())),
            Value::Map(map) => {
                Box::new(self.heap.entries(map)?.into_iter().map(|(key, item)| (Value::Text(key), item)))
            }
            Value::Int(count, go_type) if targets.len() < 2 => {
                Box::new((0..*count).map(|turn| (Value::Nil, Value::Int(turn, go_type))))
            }
            other => return Err(failed(format!("cannot range over {}", other.description()))),
        };
        let mut ran = false;
        for (key, item) in turns {
            ran = true;
            self.heap.step()?;
            for (slot, value) in targets.iter().rev().zip([item.clone(), key]) {
                self.store(*slot, value)?;
            }
            if self.block(&arm.body, &item)? == Flow::Break {
                break;
            }
        }
        Ok(ran)
    }

    fn store(&mut self, slot: Slot, value: Value) -> Result<()> {
        if self.variables.len() <= slot {
            self.heap.spend_values(slot + 1 - self.variables.len())?;
            self.variables.resize(slot + 1, Value::Nil);
        }
        self.variables[slot] = value;
        Ok(())
    }

    fn pipeline(&mut self, pipeline: &Pipeline, dot: &Value) -> Result<Value> {
        self.line = pipeline.line;
        let mut piped = None;
        for Command { head, arguments } in &pipeline.commands {
            if matches!(head.term, Term::Constant(Constant::Nil)) {
                return Err(failed("nil can only be an argument"));
            }
            piped = Some(self.evaluate(head, arguments, piped, dot)?);
        }
        let value = piped.unwrap_or(Value::Nil);
        pipeline.targets.iter().try_for_each(|slot| self.store(*slot, value.clone()))?;
        Ok(value)
    }

    /// The arguments go to the operand's last field if it has any, else to its term.
    fn evaluate(
        &mut self,
        operand: &Operand,
        arguments: &[Operand],
        piped: Option<Value>,
        dot: &Value,
    ) -> Result<Value> {
        self.heap.step()?;
        let Some((last, path)) = operand.fields.split_last() else {
            return self.term(&operand.term, arguments, piped, dot);
        };
        let start = self.term(&operand.term, &[], None, dot)?;
        let mut owner = Some(start).filter(|start| !start.is_nil());
        for name in path {
            owner = self.field(owner, name, &[])?;
        }
        let arguments = self.arguments(arguments, piped, dot)?;
        Ok(self.field(owner, last, &arguments)?.unwrap_or(Value::Nil))
    }

    /// `None` is a missing key. Its fields are missing too, while those of a null are an error.
    fn field(&self, owner: Option<Value>, name: &str, arguments: &[Value]) -> Result<Option<Value>> {
        self.heap.step().and_then(|()| self.heap.spend(name.len()))?;
        let found = match owner {
            None => None,
            Some(Value::Version(version)) => Some(version.method(&Call::new(name, arguments, self.heap))?),
            Some(Value::Map(map)) if arguments.is_empty() => map.get(name),
            Some(Value::Map(_)) => return Err(failed(format!(".{name} takes no arguments"))),
            Some(other) => return Err(failed(format!("cannot take .{name} of {}", other.go_type()))),
        };
        if found.is_none() && self.tree.strict {
            return Err(failed(format!("there is no .{name}")));
        }
        Ok(found)
    }

    fn term(
        &mut self,
        term: &Term,
        arguments: &[Operand],
        piped: Option<Value>,
        dot: &Value,
    ) -> Result<Value> {
        match term {
            Term::Call(Callee::Until(truth)) => self.until(*truth, arguments, piped, dot),
            Term::Call(Callee::Function(name, function)) => {
                function.call(&Call::new(name, &self.arguments(arguments, piped, dot)?, self.heap))
            }
            Term::Call(Callee::Extra(name, combine)) => {
                let arguments = self.arguments(arguments, piped, dot)?;
                let call = Call::new(name, &arguments, self.heap);
                call.expect(2, 2)?;
                self.heap.text(combine(call.text(0)?, call.text(1)?))
            }
            _ if !arguments.is_empty() || piped.is_some() => Err(failed("only a function takes arguments")),
            Term::Dot => Ok(dot.clone()),
            Term::Variable(slot) => Ok(self.variables.get(*slot).cloned().unwrap_or(Value::Nil)),
            Term::Constant(Constant::Nil) => Ok(Value::Nil),
            Term::Constant(Constant::Bool(truth)) => Ok(Value::Bool(*truth)),
            Term::Constant(Constant::Int(number)) => Ok(Value::int(*number)),
            Term::Constant(Constant::Float(number)) => Ok(Value::Float(*number)),
            Term::Constant(Constant::Text(text)) => Ok(Value::Text(text.clone())),
            Term::Nested(pipeline) => {
                let _level = self.heap.descend()?;
                self.pipeline(pipeline, dot)
            }
        }
    }

    fn arguments(&mut self, operands: &[Operand], piped: Option<Value>, dot: &Value) -> Result<Vec<Value>> {
        operands.iter().map(|operand| self.evaluate(operand, &[], None, dot)).chain(piped.map(Ok)).collect()
    }

    fn until(
        &mut self,
        truth: bool,
        operands: &[Operand],
        piped: Option<Value>,
        dot: &Value,
    ) -> Result<Value> {
        let mut last = None;
        for operand in operands {
            let value = self.evaluate(operand, &[], None, dot)?;
            if value.is_true() == truth {
                return Ok(value);
            }
            last = Some(value);
        }
        piped.or(last).ok_or_else(|| failed("`and` and `or` need an argument"))
    }
}
