//! Splits a template into text and the tokens of its actions.

use crate::error::{Error, Result, syntax};
use crate::syntax::Constant;

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Token<'a> {
    Text(&'a str),
    Open,
    Close,
    Word(&'a str),
    Variable(&'a str),
    /// Also stands before the first field of `.a.b`.
    Dot,
    Field(&'a str),
    Constant(Constant),
    Symbol(&'static str),
    End,
}

/// The tokens with their lines. The last is always `End`.
pub(crate) fn tokens(source: &str) -> Result<Vec<(Token<'_>, usize)>, Error> {
    let mut scanner = Scanner { rest: source, line: 1, tokens: Vec::new() };
    scanner.template().map_err(|fault| fault.at(scanner.line))?;
    scanner.push(Token::End);
    Ok(scanner.tokens)
}

struct Scanner<'a> {
    rest: &'a str,
    line: usize,
    tokens: Vec<(Token<'a>, usize)>,
}

impl<'a> Scanner<'a> {
    fn push(&mut self, token: Token<'a>) {
        self.tokens.push((token, self.line));
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.line += taken.bytes().filter(|byte| *byte == b'\n').count();
        self.rest = rest;
        taken
    }

    fn take_while(&mut self, mut wanted: impl FnMut(char) -> bool) -> &'a str {
        self.take(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()))
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest.starts_with(prefix);
        self.take(if found { prefix.len() } else { 0 });
        found
    }

    fn skip_space(&mut self) {
        self.take_while(|c| SPACE.contains(&c));
    }

    fn template(&mut self) -> Result<()> {
        loop {
            let text = self.take(self.rest.find("{{").unwrap_or(self.rest.len()));
            let opened = self.eat("{{");
            let trims = self.rest.strip_prefix('-').is_some_and(|rest| rest.starts_with(SPACE));
            let text = if trims { text.trim_end_matches(SPACE) } else { text };
            self.take(if trims { 2 } else { 0 });
            if !text.is_empty() {
                self.push(Token::Text(text));
            }
            match opened {
                false => return Ok(()),
                true if self.eat("/*") => self.comment()?,
                true => self.action()?,
            }
        }
    }

    fn close(&mut self) -> bool {
        if self.rest.strip_prefix(SPACE).is_some_and(|rest| rest.starts_with("-}}")) {
            self.take(4);
            self.skip_space();
            return true;
        }
        self.eat("}}")
    }

    fn comment(&mut self) -> Result<()> {
        let end = self.rest.find("*/").ok_or_else(|| syntax("the comment has no end"))?;
        self.take(end + 2);
        if self.close() { Ok(()) } else { Err(syntax("a comment must end right before }}")) }
    }

    fn action(&mut self) -> Result<()> {
        let opened_at = self.line;
        self.push(Token::Open);
        while !self.close() {
            let Some(next) = self.rest.chars().next() else {
                self.line = opened_at;
                return Err(syntax("{{ is never closed"));
            };
            if SPACE.contains(&next) {
                self.take(1);
            } else if let Some(symbol) = ["(", "|", ",", ":=", "="].into_iter().find(|it| self.eat(it)) {
                self.push(Token::Symbol(symbol));
            } else {
                self.operand(next)?;
            }
        }
        self.push(Token::Close);
        Ok(())
    }

    fn operand(&mut self, first: char) -> Result<()> {
        let digit_follows = self.rest[first.len_utf8()..].starts_with(|c: char| c.is_ascii_digit());
        let token = match first {
            ')' if self.eat(")") => Token::Symbol(")"),
            '$' if self.eat("$") => Token::Variable(self.take_while(is_word)),
            '"' | '\'' | '`' => Token::Constant(self.quoted(first)?),
            '0'..='9' | '+' | '-' => Token::Constant(self.number()?),
            '.' if digit_follows => Token::Constant(self.number()?),
            '.' if self.at_field() => Token::Dot,
            '.' if self.eat(".") && !self.at_field() => Token::Dot,
            _ if is_word(first) => match self.take_while(is_word) {
                "true" => Token::Constant(Constant::Bool(true)),
                "false" => Token::Constant(Constant::Bool(false)),
                "nil" => Token::Constant(Constant::Nil),
                word => Token::Word(word),
            },
            _ => return Err(syntax(format!("{first:?} is out of place"))),
        };
        let takes_fields = !matches!(token, Token::Constant(_));
        self.push(token);
        while takes_fields && self.at_field() {
            self.take(1);
            let name = self.take_while(is_word);
            self.push(Token::Field(name));
        }
        match self.rest.chars().next() {
            Some('-') => Err(syntax("'-' cannot be part of a name; use index for such a key")),
            Some(next) if !SPACE.contains(&next) && !"|),:}".contains(next) => {
                Err(syntax(format!("{next:?} is out of place")))
            }
            _ => Ok(()),
        }
    }

    fn at_field(&self) -> bool {
        self.rest
            .strip_prefix('.')
            .is_some_and(|rest| rest.starts_with(|c| is_word(c) && !c.is_ascii_digit()))
    }

    fn number(&mut self) -> Result<Constant> {
        let mut previous = 'e';
        let text = self.take_while(|c| {
            let is_sign = matches!(c, '+' | '-') && matches!(previous, 'e' | 'E');
            previous = c;
            is_sign || is_word(c) || c == '.'
        });
        let float = || text.replace('_', "").parse().ok().filter(|number: &f64| number.is_finite());
        let float = || float().filter(|_| text.contains(['.', 'e', 'E'])).map(Constant::Float);
        integer(text).map(Constant::Int).or_else(float).ok_or_else(|| syntax(format!("bad number {text}")))
    }

    fn quoted(&mut self, quote: char) -> Result<Constant> {
        self.take(1);
        let mut escaped = false;
        let inner = self.take_while(|c| {
            let inside = if quote == '`' { c != quote } else { c != '\n' && (escaped || c != quote) };
            escaped = !escaped && c == '\\';
            inside
        });
        if !self.rest.starts_with(quote) {
            return Err(syntax(format!("the closing {quote} is missing")));
        }
        self.take(1);
        if quote == '`' {
            return Ok(Constant::Text(inner.replace('\r', "").into()));
        }
        let text = unescape(inner, quote).ok_or_else(|| syntax("bad escape; a backslash is written \\\\"))?;
        match (quote, text.parse::<char>()) {
            ('"', _) => Ok(Constant::Text(text.into())),
            (_, Ok(only)) => Ok(Constant::Int(u32::from(only).into())),
            (_, Err(_)) => Err(syntax("single quotes hold one character; a string takes double quotes")),
        }
    }
}

fn is_word(c: char) -> bool {
    c == '_' || c.is_alphanumeric()
}

/// An integer as Go source writes it: `-12`, `0x1f`, `0644`, `1_000`.
pub(crate) fn integer(text: &str) -> Option<i64> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let (radix, skipped) = match digits.as_bytes() {
        [b'0', b'x', ..] => (16, 2),
        [b'0', b'o', ..] => (8, 2),
        [b'0', b'b', ..] => (2, 2),
        [b'0', ..] => (8, 0),
        [b'1'..=b'9', ..] => (10, 0),
        _ => return None,
    };
    if digits.ends_with('_') || digits.contains("__") || digits.contains(['+', '-']) {
        return None;
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    i64::from_str_radix(&format!("{sign}{}", digits[skipped..].replace('_', "")), radix).ok()
}

fn unescape(mut rest: &str, quote: char) -> Option<String> {
    let mut bytes = Vec::new();
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.as_bytes());
        let code = |from, to, radix| u32::from_str_radix(escape.get(from..to)?, radix).ok();
        let (code, length) = match escape.chars().next()? {
            'x' => (code(1, 3, 16)?, 3),
            '0'..='7' => (code(0, 3, 8)?, 3),
            'u' => (code(1, 5, 16)?, 5),
            'U' => (code(1, 9, 16)?, 9),
            c if c == quote || c == '\\' => (c.into(), 1),
            c => ("abtnvfr".find(c)? as u32 + 7, 1),
        };
        match length {
            5 | 9 => bytes.extend(char::from_u32(code)?.to_string().as_bytes()),
            _ => bytes.push(code.try_into().ok()?),
        }
        rest = &escape[length..];
    }
    bytes.extend(rest.as_bytes());
    String::from_utf8(bytes).ok()
}
