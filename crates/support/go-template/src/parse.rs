//! From tokens to a tree.

use std::{collections::BTreeMap, mem, sync::Arc};

use crate::error::{Error, Fault, Result, syntax};
use crate::limits::{MAX_DEPTH, MAX_TEXT, MAX_VARIABLES};
use crate::scan::{self, Token};
use crate::syntax::*;
use crate::{Dialect, functions};

pub(crate) fn tree(source: &str, dialect: Dialect) -> Result<Tree, Error> {
    if source.len() > MAX_TEXT {
        return Err(Fault::TooLong.at(1));
    }
    let mut parser = Parser {
        tokens: scan::tokens(source)?,
        position: 0,
        dialect,
        depth: 0,
        scope: Scope::new(),
        defined: BTreeMap::new(),
    };
    let main = parser.block().and_then(|(main, closer)| match closer {
        Closer::Nothing => Ok(main),
        Closer::Else | Closer::End => Err(syntax("this {{ else }} or {{ end }} belongs to nothing")),
    });
    let main = main.map_err(|fault| fault.at(parser.line()))?;
    Ok(Tree { main, defined: parser.defined, strict: dialect.strict })
}

struct Parser<'a> {
    tokens: Vec<(Token<'a>, usize)>,
    position: usize,
    dialect: Dialect,
    depth: usize,
    scope: Scope<'a>,
    defined: BTreeMap<Arc<str>, Vec<Node>>,
}

/// What a `define` does not share with its surroundings.
struct Scope<'a> {
    variables: Vec<&'a str>,
    loops: usize,
}

impl Scope<'_> {
    fn new() -> Self {
        Self { variables: vec![""], loops: 0 }
    }
}

/// What ended a block.
#[derive(PartialEq)]
enum Closer {
    Else,
    End,
    Nothing,
}

impl<'a> Parser<'a> {
    fn ahead(&self, by: usize) -> &Token<'a> {
        self.tokens.get(self.position + by).map_or(&Token::End, |(token, _)| token)
    }

    fn next(&mut self) -> Token<'a> {
        let token = self.ahead(0).clone();
        self.position = self.tokens.len().min(self.position + 1);
        token
    }

    /// The line of the last token taken.
    fn line(&self) -> usize {
        self.tokens.get(self.position.saturating_sub(1)).map_or(1, |(_, line)| *line)
    }

    fn eat(&mut self, token: &Token) -> bool {
        let found = self.ahead(0) == token;
        self.position += usize::from(found);
        found
    }

    fn close(&mut self) -> Result<()> {
        if self.eat(&Token::Close) { Ok(()) } else { Err(syntax("expected }}")) }
    }

    fn deeper<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(Fault::TooDeep);
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn block(&mut self) -> Result<(Vec<Node>, Closer)> {
        let (mut nodes, variables) = (Vec::new(), self.scope.variables.len());
        let closer = loop {
            let (token, line) = (self.next(), self.line());
            match token {
                Token::Text(text) => nodes.push(Node { line, kind: NodeKind::Text(text.into()) }),
                Token::End => break Closer::Nothing,
                _ if self.eat(&Token::Word("else")) => break Closer::Else,
                _ if self.eat(&Token::Word("end")) => break self.close().map(|()| Closer::End)?,
                _ if self.depth == 0 && self.eat(&Token::Word("define")) => {
                    let name = self.name()?;
                    self.define(name)?;
                }
                _ => nodes.push(Node { line, kind: self.deeper(Self::action)? }),
            }
        };
        self.scope.variables.truncate(variables);
        Ok((nodes, closer))
    }

    /// The rest of an action, and the block from there to `{{ end }}`.
    fn last_block(&mut self) -> Result<Vec<Node>> {
        self.close()?;
        match self.block()? {
            (nodes, Closer::End) => Ok(nodes),
            _ => Err(syntax("expected {{ end }}")),
        }
    }

    fn action(&mut self) -> Result<NodeKind> {
        let kind = match self.next() {
            Token::Word(keyword @ ("if" | "with")) => return self.choice(keyword),
            Token::Word("range") => return self.range(),
            Token::Word("block") => {
                let (name, data) = (self.name()?, Some(self.pipeline(1)?));
                return self.define(name.clone()).map(|()| NodeKind::Include { name, data });
            }
            Token::Word("template") => {
                let name = self.name()?;
                let data = (*self.ahead(0) != Token::Close).then(|| self.pipeline(1)).transpose()?;
                NodeKind::Include { name, data }
            }
            Token::Word("define") => return Err(syntax("define is allowed only at the top level")),
            Token::Word(keyword @ ("break" | "continue")) if self.scope.loops == 0 => {
                return Err(syntax(format!("{keyword} is allowed only inside range")));
            }
            Token::Word("break") => NodeKind::Break,
            Token::Word("continue") => NodeKind::Continue,
            _ => {
                self.position -= 1;
                NodeKind::Action(self.pipeline(1)?)
            }
        };
        self.close().map(|()| kind)
    }

    fn name(&mut self) -> Result<Arc<str>> {
        match self.next() {
            Token::Constant(Constant::Text(name)) => Ok(name),
            _ => Err(syntax("expected a template's name in quotes")),
        }
    }

    fn define(&mut self, name: Arc<str>) -> Result<()> {
        let outer = mem::replace(&mut self.scope, Scope::new());
        let body = self.deeper(Self::last_block)?;
        self.scope = outer;
        let is_blank = |node: &Node| matches!(&node.kind, NodeKind::Text(text) if text.trim().is_empty());
        if self.defined.get(&name).is_none_or(|earlier| earlier.iter().all(is_blank)) {
            self.defined.insert(name, body);
        } else if !body.iter().all(is_blank) {
            return Err(syntax(format!("the template {name:?} is defined twice")));
        }
        Ok(())
    }

    /// A pipeline and its block, and whether an `else` follows.
    fn arm(&mut self, keyword: &str) -> Result<(Arm, bool)> {
        let (line, loops) = (self.line(), usize::from(keyword == "range"));
        let pipeline = self.pipeline(1 + loops)?;
        self.close()?;
        self.scope.loops += loops;
        let (body, closer) = self.block()?;
        self.scope.loops -= loops;
        if closer == Closer::Nothing {
            return Err(syntax(format!("the {keyword} on line {line} has no {{{{ end }}}}")));
        }
        Ok((Arm { pipeline, body }, closer == Closer::Else))
    }

    fn choice(&mut self, keyword: &str) -> Result<NodeKind> {
        let (mut arms, variables) = (Vec::new(), self.scope.variables.len());
        let otherwise = loop {
            let (arm, has_else) = self.arm(keyword)?;
            arms.push(arm);
            if !has_else {
                break Vec::new();
            } else if !self.eat(&Token::Word(keyword)) {
                break self.last_block()?;
            }
        };
        self.scope.variables.truncate(variables);
        Ok(NodeKind::Choice { arms, otherwise, moves_dot: keyword == "with" })
    }

    fn range(&mut self) -> Result<NodeKind> {
        let variables = self.scope.variables.len();
        let (arm, has_else) = self.arm("range")?;
        let otherwise = if has_else { self.last_block()? } else { Vec::new() };
        self.scope.variables.truncate(variables);
        Ok(NodeKind::Range { arm, otherwise })
    }

    fn pipeline(&mut self, max_targets: usize) -> Result<Pipeline> {
        use Token::{Symbol, Variable};
        let line = self.line();
        let (names, sign) = match [0, 1, 2, 3].map(|by| self.ahead(by)) {
            [Variable(name), Symbol(sign @ (":=" | "=")), ..] => (vec![*name], *sign),
            [Variable(key), Symbol(","), Variable(item), Symbol(sign @ (":=" | "="))] if max_targets > 1 => {
                (vec![*key, *item], *sign)
            }
            _ => (Vec::new(), ""),
        };
        self.position += 2 * names.len();
        let mut commands = vec![self.command()?];
        while self.eat(&Symbol("|")) && !matches!(self.ahead(0), Token::Close | Symbol(")")) {
            let command = self.command()?;
            if matches!(command.head.term, Term::Dot | Term::Constant(_)) && command.head.fields.is_empty() {
                return Err(syntax("expected a function after |"));
            }
            commands.push(command);
        }
        // Declared last, so that `$a := $a` reads the outer one.
        let slot = |name| if sign == "=" { self.slot(name) } else { self.declare(name) };
        Ok(Pipeline { line, targets: names.into_iter().map(slot).collect::<Result<_>>()?, commands })
    }

    fn declare(&mut self, name: &'a str) -> Result<Slot> {
        let slot = self.scope.variables.len();
        self.scope.variables.push(name);
        if slot > MAX_VARIABLES { Err(Fault::TooManyVariables) } else { Ok(slot) }
    }

    fn slot(&self, name: &str) -> Result<Slot> {
        let slot = self.scope.variables.iter().rposition(|declared| *declared == name);
        slot.ok_or_else(|| syntax(format!("the variable ${name} is not declared")))
    }

    fn command(&mut self) -> Result<Command> {
        let mut command = Command { head: self.operand()?, arguments: Vec::new() };
        while !matches!(self.ahead(0), Token::Close | Token::Symbol("|" | ")")) {
            command.arguments.push(self.operand()?);
        }
        Ok(command)
    }

    fn operand(&mut self) -> Result<Operand> {
        let term = match self.next() {
            Token::Dot => Term::Dot,
            Token::Variable(name) => Term::Variable(self.slot(name)?),
            Token::Constant(constant) => Term::Constant(constant),
            Token::Word(name) => Term::Call(functions::find(name, self.dialect)?),
            Token::Symbol("(") => {
                let pipeline = self.deeper(|parser| parser.pipeline(1))?;
                if !self.eat(&Token::Symbol(")")) {
                    return Err(syntax("( is never closed"));
                }
                Term::Nested(pipeline)
            }
            Token::Symbol(symbol) => return Err(syntax(format!("{symbol} is out of place"))),
            _ => return Err(syntax("expected a value")),
        };
        let mut fields = Vec::new();
        while let Token::Field(name) = *self.ahead(0) {
            fields.push(name.to_owned());
            self.position += 1;
        }
        Ok(Operand { term, fields })
    }
}
