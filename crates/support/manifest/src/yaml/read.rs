//! Builds trees that remember their lines from the parser's events.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag, options};

use super::{Fault, scalar};
use crate::limits::{MAX_BYTES, MAX_DEPTH, MAX_VALUES};

/// A fault comes with its line.
type Result<T> = std::result::Result<T, (usize, Fault)>;

/// A value and the line where it starts or, within a map, the line of its key.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) line: usize,
    /// Shared with aliases, so that they cost nothing before their size is known to be acceptable.
    pub(crate) content: Arc<Content>,
}

#[derive(Debug)]
pub(crate) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

impl Node {
    pub(crate) fn field(&self, key: &str) -> Option<&Self> {
        if let Content::Map(fields) = &*self.content { fields.get(key) } else { None }
    }

    pub(crate) fn to_value(&self) -> Value {
        match &*self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::to_value).collect(),
            Content::Map(fields) => fields.iter().map(|(key, node)| (key.clone(), node.to_value())).collect(),
        }
    }
}

/// Reads the documents that are not empty.
pub(crate) fn documents(text: &str) -> Result<Vec<Node>> {
    if text.len() > MAX_BYTES {
        return Err((1, Fault::TooLarge));
    }
    // Files joined with `cat` keep their byte-order marks.
    let text = &text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    let mut documents = Vec::new();
    let mut total = Size::default();
    let mut lines_before = 0;
    for part in json_stream(text).unwrap_or_else(|| vec![text]) {
        let options = options! { emit_comments: false };
        let parser = Parser::new_from_str_with_options(part, options);
        let mut reader = Reader { parser, lines_before, anchors: HashMap::new(), total, deepest: 0 };
        reader.read_into(&mut documents)?;
        total = reader.total;
        lines_before += part.matches('\n').count();
    }
    Ok(documents)
}

/// Splits JSON objects that follow each other, as `jq` prints them. YAML would want `---` between.
fn json_stream(text: &str) -> Option<Vec<&str>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut parts = Vec::new();
    let mut start = 0;
    while let Some(next) = stream.next() {
        // What is not JSON goes to the YAML parser, which reads it or names the line.
        let end = if next.is_ok() { stream.byte_offset() } else { text.len() };
        parts.push(text.get(start..end)?);
        start = end;
    }
    Some(parts)
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

#[derive(Clone)]
struct Anchor {
    content: Arc<Content>,
    size: Size,
    height: usize,
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    lines_before: usize,
    anchors: HashMap<usize, Anchor>,
    /// Everything read so far, with aliases expanded.
    total: Size,
    /// The greatest depth reached within the node being read.
    deepest: usize,
}

impl<'a> Reader<'a> {
    fn read_into(&mut self, documents: &mut Vec<Node>) -> Result<()> {
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(()),
                (event, line) if event.is_node() => {
                    let node = self.node(event, line, 0)?;
                    if !matches!(*node.content, Content::Scalar(Value::Null)) {
                        documents.push(node);
                    }
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, usize)> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.lines_before + span.start.line())),
            Some(Err(error)) => {
                let fault = Fault::Syntax { column: error.marker().col() + 1, cause: error.info() };
                Err((self.lines_before + error.marker().line(), fault))
            }
            None => Ok((Event::StreamEnd, self.lines_before)),
        }
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node> {
        if let Some(id) = event.alias_id() {
            let anchor = self.anchors.get(&id).cloned().ok_or((line, Fault::CircularAlias))?;
            self.grow(anchor.size, depth + anchor.height, line)?;
            return Ok(Node { line, content: anchor.content });
        }
        let (before, deepest_before) = (self.total, std::mem::take(&mut self.deepest));
        let bytes = event.scalar().map_or(0, |(text, _)| text.len());
        self.grow(Size { values: 1, bytes }, depth, line)?;
        let content = Arc::new(match &event {
            Event::SequenceStart(..) => self.list(depth + 1)?,
            Event::MappingStart(..) => self.map(depth + 1)?,
            Event::Scalar(text, style, _, tag) => {
                Content::Scalar(resolve(text, *style, tag.as_deref()).map_err(|fault| (line, fault))?)
            }
            _ => return Err((line, Fault::Syntax { column: 1, cause: "expected a value".into() })),
        });
        if let Some(id) = event.anchor_id() {
            let size =
                Size { values: self.total.values - before.values, bytes: self.total.bytes - before.bytes };
            self.anchors.insert(id, Anchor { content: content.clone(), size, height: self.deepest - depth });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(Node { line, content })
    }

    fn grow(&mut self, size: Size, depth: usize, line: usize) -> Result<()> {
        self.total.values += size.values;
        self.total.bytes += size.bytes;
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            Err((line, Fault::TooDeep))
        } else if self.total.values > MAX_VALUES || self.total.bytes > MAX_BYTES {
            Err((line, Fault::TooLarge))
        } else {
            Ok(())
        }
    }

    fn list(&mut self, depth: usize) -> Result<Content> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Content::List(items)),
                (event, line) => items.push(self.node(event, line, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Content> {
        let mut fields = BTreeMap::new();
        let mut written = HashMap::new();
        loop {
            let (event, line) = self.next()?;
            if event == Event::MappingEnd {
                return Ok(Content::Map(fields));
            }
            let merges = event.scalar() == Some(("<<", ScalarStyle::Plain));
            let key = match &*self.node(event, line, depth)?.content {
                Content::Scalar(Value::String(text)) => text.clone(),
                Content::Scalar(other) if !other.is_null() => other.to_string(),
                _ => return Err((line, Fault::ComplexKey)),
            };
            let (event, value_line) = self.next()?;
            let Node { content, .. } = self.node(event, value_line, depth)?;
            if merges {
                merge(&mut fields, &content).map_err(|fault| (line, fault))?;
            } else if let Some(first) = written.insert(key.clone(), line) {
                return Err((line, Fault::DuplicateKey { key, first }));
            } else {
                fields.insert(key, Node { line, content });
            }
        }
    }
}

/// As in kubectl, and against the YAML specification, a merge overrides keys written above it.
/// Within a list of maps, the earlier wins.
fn merge(fields: &mut BTreeMap<String, Node>, source: &Content) -> std::result::Result<(), Fault> {
    let sources = match source {
        Content::List(items) => items.iter().rev().map(|item| &*item.content).collect(),
        other => vec![other],
    };
    for source in sources {
        let Content::Map(merged) = source else { return Err(Fault::BadMerge) };
        fields.extend(merged.clone());
    }
    Ok(())
}

fn resolve(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> std::result::Result<Value, Fault> {
    match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")) {
        None if style == ScalarStyle::Plain => scalar::plain(text),
        Some(Some(name)) => scalar::tagged(&name, text),
        _ => Ok(text.into()),
    }
}
