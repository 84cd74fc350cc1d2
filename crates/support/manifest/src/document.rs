//! Kubernetes objects that know where they were written.

#[cfg(test)]
mod tests;

use std::fmt;
use std::path::PathBuf;

use serde_json::Value;

use crate::yaml::{Content, Node};
use crate::{Problem, Problems, Source, source};

/// An object from a manifest. It has an API version, a kind and a name.
#[derive(Clone)]
pub struct Document {
    file: String,
    pub(crate) node: Node,
    value: Value,
}

/// Reads files, folders and standard input (`-`), and puts each object to `check`.
/// Fails with the problems of all of them together.
pub fn read(paths: &[PathBuf], check: impl Fn(&Document) -> Vec<Problem>) -> Result<Vec<Document>, Problems> {
    let listed = paths.iter().flat_map(|path| match source::files(path) {
        Ok(files) => files.into_iter().map(Ok).collect(),
        Err(problem) => vec![Err(problem)],
    });
    gather(listed.map(|file| Source::read(&file?)), check)
}

/// Like [`read`], for text that is already at hand.
pub fn parse(source: Source, check: impl Fn(&Document) -> Vec<Problem>) -> Result<Vec<Document>, Problems> {
    gather([Ok(source)], check)
}

fn gather(
    sources: impl IntoIterator<Item = Result<Source, Problem>>,
    check: impl Fn(&Document) -> Vec<Problem>,
) -> Result<Vec<Document>, Problems> {
    let (mut documents, mut problems) = (Vec::new(), Vec::new());
    for source in sources {
        let found = source.and_then(|source| {
            let nodes = source.nodes()?;
            Ok(nodes
                .into_iter()
                .flat_map(|node| Document::new(&source.name, node).items())
                .collect::<Vec<_>>())
        });
        match found {
            Err(problem) => problems.push(problem),
            Ok(found) => {
                for document in found {
                    let lacking = document.identity_problems();
                    problems.extend(if lacking.is_empty() { check(&document) } else { lacking });
                    documents.push(document);
                }
            }
        }
    }
    Problems::check(problems).map(|()| documents)
}

impl Document {
    fn new(file: &str, node: Node) -> Self {
        Self { file: file.into(), value: node.to_value(), node }
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    /// This document with another value that means the same, and with the same file and lines.
    #[must_use]
    pub fn respelt(&self, value: Value) -> Self {
        Self { file: self.file.clone(), node: self.node.clone(), value }
    }

    pub fn api_version(&self) -> &str {
        self.text("/apiVersion")
    }

    /// The API group, which is empty for the core kinds.
    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn version(&self) -> &str {
        self.api_version().rsplit('/').next().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn namespace(&self) -> Option<&str> {
        Some(self.text("/metadata/namespace")).filter(|namespace| !namespace.is_empty())
    }

    /// The string at a JSON pointer, or the empty string if there is none.
    pub fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// `file:line` of the object's start.
    pub fn location(&self) -> String {
        format!("{}:{}", self.file, self.node.line)
    }

    /// A problem with `field`, which is a path as the API server spells it: `spec.files[0].path`,
    /// `metadata.labels[a.b/c]`, `.ports[name="http"].port`. For a field that is not in the
    /// manifest, the line is that of its nearest parent.
    pub fn problem(&self, field: &str, cause: impl fmt::Display) -> Problem {
        let (mut node, mut rest) = (&self.node, field);
        while let Some(next) = step(node, rest) {
            (node, rest) = next;
        }
        self.problem_at(node, field.trim_start_matches('.'), cause)
    }

    pub(crate) fn problem_at(&self, node: &Node, field: &str, cause: impl fmt::Display) -> Problem {
        let text = if let Content::Scalar(Value::String(text)) = &*node.content { text.as_str() } else { "" };
        let problem = Problem::new(&self.file, Some(node.line), cause).noting_variables(text);
        Problem { object: self.to_string(), field: field.into(), ..problem }
    }

    /// The objects within a list, such as `kubectl get -o yaml` prints; any other object by itself.
    fn items(self) -> Vec<Self> {
        let (Some(item_kind), Some(items)) = (self.kind().strip_suffix("List"), self.node.field("items"))
        else {
            return vec![self];
        };
        let nodes = match &*items.content {
            Content::List(nodes) => nodes.as_slice(),
            Content::Scalar(Value::Null) => &[],
            _ => return vec![self],
        };
        let items = nodes.iter().flat_map(|node| {
            let mut item = Self::new(&self.file, node.clone());
            // The API server leaves the type out of the items of a `ConfigMapList` and its like.
            if !item_kind.is_empty()
                && let Some(fields) = item.value.as_object_mut()
            {
                fields.entry("apiVersion").or_insert(self.api_version().into());
                fields.entry("kind").or_insert(item_kind.into());
            }
            item.items()
        });
        items.collect()
    }

    fn identity_problems(&self) -> Vec<Problem> {
        if !self.value.is_object() {
            return vec![
                self.problem("", "expected a Kubernetes object, with apiVersion, kind and metadata"),
            ];
        }
        let fields = ["apiVersion", "kind", "metadata.name", "metadata.namespace"];
        let problems = fields.into_iter().filter_map(|field| {
            let cause = match self.value.pointer(&format!("/{}", field.replace('.', "/"))) {
                Some(Value::String(text)) if text.contains("${") => "is still a template",
                Some(Value::String(text)) if !fits_in_url(text, usize::from(field == "apiVersion")) => {
                    "must be printable ASCII, without spaces or any of / % ? #"
                }
                Some(Value::String(text)) if !text.is_empty() => return None,
                None | Some(Value::Null | Value::String(_)) if field == "metadata.namespace" => return None,
                None | Some(Value::Null | Value::String(_)) => "is required",
                Some(_) => "expected a string; put the value in quotes",
            };
            Some(self.problem(field, cause))
        });
        problems.collect()
    }
}

/// `Kind/name`, as far as those are known.
impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = [self.kind(), self.name()].into_iter().filter(|part| !part.is_empty());
        write!(f, "{}", known.collect::<Vec<_>>().join("/").escape_debug())
    }
}

/// Leaves the content out, since it may be secret.
impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} at {}", self.location())
    }
}

/// Whether `text` stands for itself in the path of a URL, with no more than so many `slashes`.
fn fits_in_url(text: &str, slashes: usize) -> bool {
    text.matches('/').count() <= slashes && text.chars().all(|c| c.is_ascii_graphic() && !"%?#".contains(c))
}

/// Follows the first step of `path`, giving the child and the rest of the path.
fn step<'n, 'p>(node: &'n Node, path: &'p str) -> Option<(&'n Node, &'p str)> {
    let bracketed = path.strip_prefix('[').and_then(|path| path.split_once(']'));
    match (&*node.content, bracketed) {
        (Content::Map(fields), Some((key, rest))) => Some((fields.get(key)?, rest)),
        (Content::Map(fields), None) => {
            let path = path.strip_prefix('.').unwrap_or(path);
            // Keys may hold dots, so the longest that fits is meant; a prefix sorts before it.
            fields.iter().rev().filter(|(key, _)| !key.is_empty()).find_map(|(key, child)| {
                let rest = path.strip_prefix(key.as_str())?;
                (rest.is_empty() || rest.starts_with(['.', '['])).then_some((child, rest))
            })
        }
        (Content::List(items), Some((selector, rest))) => {
            let has = |item: &Node, pair: &str| {
                let wanted = pair.split_once('=').and_then(|(key, value)| Some((item.field(key)?, value)));
                wanted
                    .is_some_and(|(field, value)| serde_json::from_str(value).ok() == Some(field.to_value()))
            };
            let item = match selector.parse::<usize>() {
                Ok(index) => items.get(index),
                Err(_) => items.iter().find(|item| selector.split(',').all(|pair| has(item, pair))),
            };
            Some((item?, rest))
        }
        _ => None,
    }
}
