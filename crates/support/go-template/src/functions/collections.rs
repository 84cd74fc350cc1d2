//! Sprig's functions on lists, dictionaries and values of any type.

use std::sync::Arc;

use super::{Call, Function, fixed, go, numbers, varying};
use crate::error::{Result, failed};
use crate::heap::Heap;
use crate::value::{ANY_LIST, Entries, Map, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    varying("default", 1, |call| Ok(call.any(usize::from(call.any(1).is_true())).clone())),
    fixed("empty", 1, |call| Ok(Value::Bool(!call.any(0).is_true()))),
    varying("coalesce", 0, |call| Ok(call.all.iter().find(|it| it.is_true()).cloned().unwrap_or(Value::Nil))),
    varying("all", 0, |call| Ok(Value::Bool(call.all.iter().all(Value::is_true)))),
    varying("any", 0, |call| Ok(Value::Bool(call.all.iter().any(Value::is_true)))),
    fixed("ternary", 3, |call| match call.any(2) {
        Value::Bool(truth) => Ok(call.any(usize::from(!truth)).clone()),
        _ => Err(call.mistyped(2, "a bool")),
    }),
    fixed("typeOf", 1, |call| call.give(call.any(0).go_type())),
    fixed("kindOf", 1, |call| call.give(call.any(0).go_kind())),
    fixed("typeIs", 2, |call| Ok(Value::Bool(call.text(0)? == call.any(1).go_type()))),
    fixed("kindIs", 2, |call| Ok(Value::Bool(call.text(0)? == call.any(1).go_kind()))),
    fixed("typeIsLike", 2, |call| {
        let (wanted, actual) = (call.text(0)?, call.any(1).go_type());
        Ok(Value::Bool(wanted == actual || Some(wanted) == actual.strip_prefix('*')))
    }),
    fixed("deepEqual", 2, |call| call.any(0).is_same(call.any(1), call.heap).map(Value::Bool)),
    fixed("deepCopy mustDeepCopy", 1, |call| copy(call.any(0), call.heap)),
    // Lists.
    varying("list tuple", 0, |call| list(call, call.all)),
    fixed("append push mustAppend mustPush", 2, |call| list(call, call.list(0)?.iter().chain(call.from(1)))),
    fixed("prepend mustPrepend", 2, |call| list(call, call.from(1).iter().chain(call.list(0)?))),
    fixed("first mustFirst", 1, |call| Ok(call.list(0)?.first().cloned().unwrap_or(Value::Nil))),
    fixed("last mustLast", 1, |call| Ok(call.list(0)?.last().cloned().unwrap_or(Value::Nil))),
    fixed("rest mustRest", 1, |call| remainder(call, call.list(0)?.split_first())),
    fixed("initial mustInitial", 1, |call| remainder(call, call.list(0)?.split_last())),
    fixed("reverse mustReverse", 1, |call| list(call, call.list(0)?.iter().rev())),
    fixed("compact mustCompact", 1, |call| list(call, call.list(0)?.iter().filter(|item| item.is_true()))),
    fixed("uniq mustUniq", 1, |call| retain(call, |kept, item| Ok(!has(call, kept, item)?))),
    varying("without mustWithout", 1, |call| retain(call, |_, item| Ok(!has(call, call.from(1), item)?))),
    fixed("has mustHas", 2, |call| {
        Ok(Value::Bool(!call.any(1).is_nil() && has(call, call.list(1)?, call.any(0))?))
    }),
    varying("concat", 0, |call| {
        let lists = (0..call.all.len()).map(|index| call.list(index)).collect::<Result<Vec<_>>>()?;
        let is_nil = lists.iter().all(|list| list.is_empty());
        if is_nil { call.heap.nil_list(ANY_LIST) } else { list(call, lists.into_iter().flatten()) }
    }),
    varying("slice mustSlice", 1, |call| {
        let Value::List(list) = call.any(0) else { return Err(call.mistyped(0, "a list")) };
        let bound =
            |index| numbers::whole(call, call.any(index)).map(|it| it.try_into().unwrap_or(usize::MAX));
        let (from, to) = (bound(1)?, if call.all.len() > 2 { bound(2)? } else { list.items.len() });
        if list.items.is_empty() { Ok(Value::Nil) } else { go::sublist(call, list, from, to) }
    }),
    fixed("chunk mustChunk", 2, |call| match call.count(0)? {
        0 => Err(failed("the size is 0")),
        size => call.heap.typed_list("[][]interface {}", call.list(1)?.chunks(size).map(|it| list(call, it))),
    }),
    // Dictionaries. Go gives keys and values in any order; here it is always that of the keys.
    varying("dict", 0, |call| {
        call.heap.map(call.all.chunks(2).map(|pair| {
            Ok((call.show(&pair[0])?.into(), pair.get(1).map_or_else(|| call.give(""), |it| Ok(it.clone()))?))
        }))
    }),
    fixed("get", 2, |call| get(call, 0, call.text(1)?)?.map_or_else(|| call.give(""), Ok)),
    fixed("hasKey", 2, |call| Ok(Value::Bool(get(call, 0, call.text(1)?)?.is_some()))),
    fixed("set", 3, |call| edit(call, Some(call.any(2).clone()))),
    fixed("unset", 2, |call| edit(call, None)),
    varying("pluck", 1, |call| {
        let key = call.text(0)?;
        call.heap.spend(key.len() * call.all.len())?;
        call.heap
            .typed_list(ANY_LIST, (1..call.all.len()).filter_map(|index| get(call, index, key).transpose()))
    }),
    varying("keys", 0, |call| {
        let maps = (0..call.all.len()).map(|index| entries(call, index)).collect::<Result<Vec<_>>>()?;
        call.heap.texts(maps.into_iter().flat_map(Entries::into_keys))
    }),
    fixed("values", 1, |call| call.heap.list(entries(call, 0)?.into_values())),
    varying("pick", 1, |call| select(call, true)),
    varying("omit", 1, |call| select(call, false)),
    varying("merge mustMerge", 1, |call| merge_all(call, false)),
    varying("mergeOverwrite mustMergeOverwrite", 1, |call| merge_all(call, true)),
    varying("dig", 3, |call| {
        let (default, start) = (call.all.len() - 2, call.all.len() - 1);
        let mut found = call.any(start).clone();
        for key in 0..default {
            let Value::Map(map) = &found else { return Err(failed("the path leads through no dictionary")) };
            let Some(next) = map.get(call.text(key)?) else { return Ok(call.any(default).clone()) };
            found = next;
        }
        Ok(found)
    }),
];

fn list<'a>(call: &Call, items: impl IntoIterator<Item = &'a Value>) -> Result<Value> {
    call.heap.list(items.into_iter().cloned())
}

fn remainder(call: &Call, split: Option<(&Value, &[Value])>) -> Result<Value> {
    split.map_or_else(|| call.heap.nil_list(ANY_LIST), |(_, rest)| list(call, rest))
}

fn has(call: &Call, items: &[Value], wanted: &Value) -> Result<bool> {
    items
        .iter()
        .map(|item| item.is_same(wanted, call.heap))
        .find(|same| *same != Ok(false))
        .unwrap_or(Ok(false))
}

/// `keeps` is given what has been kept so far.
fn retain(call: &Call, keeps: impl Fn(&[Value], &Value) -> Result<bool>) -> Result<Value> {
    let mut kept = Vec::new();
    for item in call.list(0)? {
        if keeps(&kept, item)? {
            kept.push(item.clone());
        }
    }
    call.heap.list(kept)
}

fn copy(value: &Value, heap: &Heap) -> Result<Value> {
    let _level = heap.descend()?;
    match value {
        Value::List(list) if !list.is_nil => {
            heap.typed_list(list.go_type, list.items.iter().map(|it| copy(it, heap)))
        }
        Value::Map(map) => {
            let copies = heap.entries(map)?.into_iter().map(|(key, item)| Ok((key, copy(&item, heap)?)));
            heap.typed_map(map.go_type, copies)
        }
        unchanging => Ok(unchanging.clone()),
    }
}

fn get(call: &Call, index: usize, key: &str) -> Result<Option<Value>> {
    Ok(call.map(index)?.and_then(|map| map.get(key)))
}

fn entries(call: &Call, index: usize) -> Result<Entries> {
    call.map(index)?.map_or(Ok(Entries::new()), |map| call.heap.entries(map))
}

fn edit(call: &Call, value: Option<Value>) -> Result<Value> {
    match call.map(0)? {
        Some(map) => call.heap.edit(map, call.text(1)?, value).map(|()| call.any(0).clone()),
        None if value.is_none() => call.heap.map([]),
        None => Err(call.mistyped(0, "a dictionary")),
    }
}

fn select(call: &Call, keeps_named: bool) -> Result<Value> {
    let mut others = entries(call, 0)?;
    let mut named: Vec<(Arc<str>, Value)> = Vec::new();
    for index in 1..call.all.len() {
        named.extend(others.remove_entry(call.text(index)?));
    }
    if keeps_named {
        call.heap.map(named.into_iter().map(Ok))
    } else {
        call.heap.map(others.into_iter().map(Ok))
    }
}

fn merge_all(call: &Call, overwrites: bool) -> Result<Value> {
    let merged = if call.map(0)?.is_some() { call.any(0).clone() } else { call.heap.map([])? };
    for index in 1..call.all.len() {
        if let (Value::Map(target), Some(source)) = (&merged, call.map(index)?) {
            merge(target, source, overwrites, call.heap)?;
        }
    }
    Ok(merged)
}

/// Even without `overwrites`, an empty value such as `false` gives way.
fn merge(target: &Map, source: &Map, overwrites: bool, heap: &Heap) -> Result<()> {
    let _level = heap.descend()?;
    for (key, new) in heap.entries(source)? {
        heap.spend(key.len())?;
        match (target.get(&key), &new) {
            (Some(Value::Map(old)), Value::Map(new)) => merge(&old, new, overwrites, heap)?,
            (old, _) if overwrites || !new.is_nil() && !old.as_ref().is_some_and(Value::is_true) => {
                heap.edit(target, &key, Some(new))?;
            }
            _ => {}
        }
    }
    Ok(())
}

impl Value {
    /// Whether both have the same type and contents, so `1` is not `1.0`.
    fn is_same(&self, other: &Self, heap: &Heap) -> Result<bool> {
        let _level = heap.descend()?;
        if self.go_type() != other.go_type() || self.len() != other.len() {
            return Ok(false);
        }
        let first_difference = match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => return Ok(a == b),
            (Self::Int(a, _), Self::Int(b, _)) => return Ok(a == b),
            (Self::Float(a), Self::Float(b)) => return Ok(a == b),
            (Self::Text(a), Self::Text(b)) => return heap.spend(a.len()).map(|()| a == b),
            (Self::Version(a), Self::Version(b)) => return Ok(a == b),
            (Self::List(a), Self::List(b)) if a.is_nil != b.is_nil => return Ok(false),
            (Self::List(a), Self::List(b)) => {
                a.items.iter().zip(&b.items).map(|(a, b)| a.is_same(b, heap)).find(|same| *same != Ok(true))
            }
            (Self::Map(a), Self::Map(b)) => (a.entries.borrow().iter())
                .map(|(key, a)| {
                    heap.spend(key.len())?;
                    b.get(key).map_or(Ok(false), |b| a.is_same(&b, heap))
                })
                .find(|same| *same != Ok(true)),
            _ => None,
        };
        first_difference.unwrap_or(Ok(true))
    }
}
