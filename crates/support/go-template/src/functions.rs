//! The functions that templates can call, by name.

mod collections;
mod encodings;
mod go;
mod numbers;
mod patterns;
mod text;
mod versions;

use std::{collections::HashMap, sync::LazyLock};

use crate::error::{Fault, Result, failed};
use crate::value::{ANY_MAP, Map, Value};
use crate::{Combiner, Dialect, format, heap::Heap};

/// They depend on the time, chance or the host. A patch that used one would replace machines forever.
pub(crate) const UNREPEATABLE: &str = "ago bcrypt date dateInZone dateModify date_in_zone date_modify \
    encryptAES env expandenv genCA genCAWithKey genPrivateKey genSelfSignedCert genSelfSignedCertWithKey \
    genSignedCert genSignedCertWithKey getHostByName htmlDate htmlDateInZone htpasswd now randAlpha \
    randAlphaNum randAscii randBytes randInt randNumeric shuffle uuidv4";
pub(crate) const UNIMPLEMENTED: &str = "abbrevboth buildCustomCert call camelcase decryptAES derivePassword \
    duration durationRound kebabcase mustDateModify mustToDate must_date_modify snakecase swapcase toDate \
    unixEpoch urlJoin";

const MANY: usize = usize::MAX;

pub(crate) struct Function {
    /// Separated by spaces. Sprig's `must` variants mostly differ only in how Go passes on the error.
    names: &'static str,
    least: usize,
    most: usize,
    body: Body,
}

type Body = fn(&Call) -> Result<Value>;

const fn fixed(names: &'static str, count: usize, body: Body) -> Function {
    Function { names, least: count, most: count, body }
}

const fn varying(names: &'static str, least: usize, body: Body) -> Function {
    Function { names, least, most: MANY, body }
}

impl Function {
    pub(crate) fn call(&self, call: &Call) -> Result<Value> {
        call.expect(self.least, self.most)?;
        (self.body)(call).map_err(|fault| match fault {
            Fault::Failed(cause) => failed(format!("{}: {cause}", call.name)),
            limit => limit,
        })
    }
}

type Index = HashMap<&'static str, &'static Function>;

fn index(tables: &[&'static [Function]]) -> Index {
    let functions = tables.iter().copied().flatten();
    functions.flat_map(|function| function.names.split(' ').map(move |name| (name, function))).collect()
}

static GO: LazyLock<Index> = LazyLock::new(|| index(&[go::FUNCTIONS]));
/// Sprig's `slice` takes the place of Go's.
pub(crate) static SPRIG: LazyLock<Index> = LazyLock::new(|| {
    index(&[
        go::FUNCTIONS,
        collections::FUNCTIONS,
        encodings::FUNCTIONS,
        numbers::FUNCTIONS,
        patterns::FUNCTIONS,
        text::FUNCTIONS,
        versions::FUNCTIONS,
    ])
});

pub(crate) enum Callee {
    /// `or` and `and`, which stop at the first argument whose truth is this.
    Until(bool),
    Function(&'static str, &'static Function),
    Extra(&'static str, Combiner),
}

pub(crate) fn find(name: &str, dialect: Dialect) -> Result<Callee> {
    let among = |names: &str| dialect.sprig && names.split(' ').any(|listed| listed == name);
    match (name, dialect.extra, if dialect.sprig { &SPRIG } else { &GO }.get_key_value(name)) {
        ("and" | "or", ..) => Ok(Callee::Until(name == "or")),
        (_, Some((extra, combine)), _) if extra == name => Ok(Callee::Extra(extra, combine)),
        (_, _, Some((name, function))) => Ok(Callee::Function(name, function)),
        _ if among(UNREPEATABLE) => Err(Fault::UnrepeatableFunction(name.into())),
        _ if among(UNIMPLEMENTED) => Err(Fault::UnimplementedFunction(name.into())),
        _ => Err(Fault::UnknownFunction(name.into())),
    }
}

/// The arguments of one call. They are as strictly typed as in Go, and reading one counts as work.
pub(crate) struct Call<'a> {
    name: &'a str,
    all: &'a [Value],
    heap: &'a Heap,
}

impl<'a> Call<'a> {
    pub(crate) fn new(name: &'a str, all: &'a [Value], heap: &'a Heap) -> Self {
        Self { name, all, heap }
    }

    pub(crate) fn expect(&self, least: usize, most: usize) -> Result<()> {
        if (least..=most).contains(&self.all.len()) {
            return Ok(());
        }
        let (name, bound, given) = (self.name, if least == most { "" } else { "at least " }, self.all.len());
        let plural = if least == 1 { "" } else { "s" };
        Err(failed(format!("{name} takes {bound}{least} argument{plural}, not {given}")))
    }

    fn any(&self, index: usize) -> &'a Value {
        self.all.get(index).unwrap_or(&Value::Nil)
    }

    fn from(&self, index: usize) -> &'a [Value] {
        self.all.get(index..).unwrap_or_default()
    }

    fn mistyped(&self, index: usize, wanted: &str) -> Fault {
        failed(format!("argument {} must be {wanted}, not {}", index + 1, self.any(index).description()))
    }

    pub(crate) fn text(&self, index: usize) -> Result<&'a str> {
        match self.any(index) {
            Value::Text(text) => self.heap.spend(text.len()).map(|()| &**text),
            _ => Err(self.mistyped(index, "a string")),
        }
    }

    fn int(&self, index: usize) -> Result<i64> {
        match self.any(index) {
            Value::Int(number, "int") => Ok(*number),
            _ => Err(self.mistyped(index, "an int (the function int makes one)")),
        }
    }

    fn count(&self, index: usize) -> Result<usize> {
        self.int(index)?.try_into().map_err(|_| failed(format!("argument {} is negative", index + 1)))
    }

    fn list(&self, index: usize) -> Result<&'a [Value]> {
        match self.any(index) {
            Value::List(list) => self.heap.spend(list.items.len()).map(|()| &*list.items),
            _ => Err(self.mistyped(index, "a list")),
        }
    }

    /// A missing value is an empty dictionary.
    fn map(&self, index: usize) -> Result<Option<&'a Map>> {
        match self.any(index) {
            Value::Map(map) if map.go_type == ANY_MAP => Ok(Some(map)),
            Value::Nil => Ok(None),
            _ => Err(self.mistyped(index, "a dictionary")),
        }
    }

    /// Any value as text.
    fn show(&self, value: &Value) -> Result<String> {
        format::to_string(value, self.heap)
    }

    fn give(&self, text: impl AsRef<str>) -> Result<Value> {
        self.heap.text(text)
    }

    /// Go counts in bytes, and would give half a character.
    fn give_bytes(&self, text: &str, from: i64, to: i64) -> Result<Value> {
        let range = usize::try_from(from).ok().zip(usize::try_from(to).ok());
        let part = range.and_then(|(from, to)| text.get(from..to));
        self.give(part.ok_or_else(|| failed("the position is outside the string, or inside a character"))?)
    }
}
