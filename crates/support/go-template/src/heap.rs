//! Makes every value and counts all work, so that the limits are kept in one place.

use std::cell::{Cell, RefCell};
use std::{collections::HashMap, rc::Rc, sync::Arc};

use crate::Pattern;
use crate::error::{Fault, Result, failed};
use crate::limits::{MAX_BYTES, MAX_DEPTH, MAX_STEPS, MAX_TEXT};
use crate::value::{ANY_LIST, ANY_MAP, Entries, List, Map, TEXT_LIST, Value};

/// What one value is reckoned to take, apart from its contents.
const VALUE_BYTES: usize = 32;
/// The smallest node of a `BTreeMap`.
const MAP_BYTES: usize = 16 * VALUE_BYTES;

#[derive(Default)]
pub(crate) struct Heap {
    steps: Cell<usize>,
    bytes: Cell<usize>,
    depth: Cell<usize>,
    edited: Cell<bool>,
    /// Every list and map, oldest first.
    containers: RefCell<Vec<Value>>,
    patterns: RefCell<HashMap<String, Rc<Pattern>>>,
}

/// Held while inside a block or value.
pub(crate) struct Level<'a>(&'a Cell<usize>);

impl Drop for Level<'_> {
    fn drop(&mut self) {
        self.0.update(|depth| depth - 1);
    }
}

impl Heap {
    pub(crate) fn step(&self) -> Result<()> {
        self.steps.update(|steps| steps + 1);
        if self.steps.get() > MAX_STEPS { Err(Fault::TooManySteps) } else { Ok(()) }
    }

    pub(crate) fn spend(&self, bytes: usize) -> Result<()> {
        self.bytes.update(|spent| spent.saturating_add(bytes));
        if self.bytes.get() > MAX_BYTES { Err(Fault::TooMuchData) } else { Ok(()) }
    }

    pub(crate) fn spend_values(&self, count: usize) -> Result<()> {
        self.spend(count.saturating_mul(VALUE_BYTES))
    }

    /// Every recursion passes through here. A value can hold itself, or one list many times over.
    pub(crate) fn descend(&self) -> Result<Level<'_>> {
        self.spend_values(1)?;
        if self.depth.get() > MAX_DEPTH {
            return Err(Fault::TooDeep);
        }
        self.depth.update(|depth| depth + 1);
        Ok(Level(&self.depth))
    }

    pub(crate) fn text(&self, text: impl AsRef<str>) -> Result<Value> {
        let text = text.as_ref();
        if text.len() > MAX_TEXT {
            return Err(Fault::TooLong);
        }
        self.spend(text.len() + VALUE_BYTES).map(|()| Value::Text(text.into()))
    }

    pub(crate) fn list(&self, items: impl IntoIterator<Item = Value>) -> Result<Value> {
        self.typed_list(ANY_LIST, items.into_iter().map(Ok))
    }

    pub(crate) fn texts(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Value> {
        self.typed_list(TEXT_LIST, texts.into_iter().map(|text| self.text(text)))
    }

    pub(crate) fn typed_list(
        &self,
        go_type: &'static str,
        items: impl IntoIterator<Item = Result<Value>>,
    ) -> Result<Value> {
        let items = items.into_iter().map(|item| self.spend_values(1).and(item)).collect::<Result<_>>()?;
        self.keep(Value::List(Rc::new(List { items, go_type, is_nil: false })))
    }

    pub(crate) fn nil_list(&self, go_type: &'static str) -> Result<Value> {
        self.keep(Value::List(Rc::new(List { items: Vec::new(), go_type, is_nil: true })))
    }

    pub(crate) fn map(&self, entries: impl IntoIterator<Item = Result<(Arc<str>, Value)>>) -> Result<Value> {
        self.typed_map(ANY_MAP, entries)
    }

    pub(crate) fn typed_map(
        &self,
        go_type: &'static str,
        entries: impl IntoIterator<Item = Result<(Arc<str>, Value)>>,
    ) -> Result<Value> {
        self.spend(MAP_BYTES)?;
        let mut all = Entries::new();
        for entry in entries {
            let (key, value) = entry?;
            self.spend(key.len() + 2 * VALUE_BYTES)?;
            all.insert(key, value);
        }
        self.keep(Value::Map(Rc::new(Map { entries: all.into(), go_type })))
    }

    fn keep(&self, container: Value) -> Result<Value> {
        self.containers.borrow_mut().push(container.clone());
        self.spend_values(4).map(|()| container)
    }

    /// A copy to go through while the map itself may change.
    pub(crate) fn entries(&self, map: &Map) -> Result<Entries> {
        let entries = map.entries.borrow();
        self.spend_values(2 * entries.len()).map(|()| entries.clone())
    }

    /// Sets a key, or removes it.
    pub(crate) fn edit(&self, map: &Map, key: &str, value: Option<Value>) -> Result<()> {
        self.edited.set(true);
        match value {
            Some(value) => map.entries.borrow_mut().insert(key.into(), value),
            None => map.entries.borrow_mut().remove(key),
        };
        self.spend(key.len() + 2 * VALUE_BYTES)
    }

    /// Whether a map has changed since this was last asked.
    pub(crate) fn take_edited(&self) -> bool {
        self.edited.take()
    }

    pub(crate) fn pattern(&self, source: &str) -> Result<Rc<Pattern>> {
        if let Some(known) = self.patterns.borrow().get(source) {
            return Ok(known.clone());
        }
        let pattern = Rc::new(Pattern::new(source).map_err(failed)?);
        self.spend(pattern.memory())?;
        self.patterns.borrow_mut().insert(source.into(), pattern.clone());
        Ok(pattern)
    }
}

impl Drop for Heap {
    /// Emptying the maps breaks every cycle. A list holds only older lists, so dropping the newest first
    /// never recurses, however deep they are nested.
    fn drop(&mut self) {
        let containers = self.containers.get_mut();
        for container in containers.iter() {
            if let Value::Map(map) = container {
                map.entries.take();
            }
        }
        while containers.pop().is_some() {}
    }
}

/// A string under construction, which cannot outgrow the limit.
#[derive(Default)]
pub(crate) struct Buffer(String);

impl Buffer {
    pub(crate) fn push(&mut self, text: &str) -> Result<()> {
        self.repeat(text, 1)
    }

    pub(crate) fn repeat(&mut self, text: &str, times: usize) -> Result<()> {
        if text.len().saturating_mul(times) > MAX_TEXT - self.0.len() {
            return Err(Fault::TooLong);
        }
        match times {
            1 => self.0.push_str(text),
            _ => self.0.push_str(&text.repeat(times)),
        }
        Ok(())
    }

    pub(crate) fn joined(parts: impl IntoIterator<Item = impl AsRef<str>>, between: &str) -> Result<Self> {
        let mut buffer = Self::default();
        for (index, part) in parts.into_iter().enumerate() {
            buffer.push(if index == 0 { "" } else { between })?;
            buffer.push(part.as_ref())?;
        }
        Ok(buffer)
    }

    pub(crate) fn into_string(self) -> String {
        self.0
    }
}

impl AsRef<str> for Buffer {
    fn as_ref(&self) -> &str {
        &self.0
    }
}
