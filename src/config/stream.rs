//! Reads Kubernetes objects from YAML or JSON of any length, with one object in memory at a time.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Result, anyhow};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::yaml::{KUBERNETES, Limits, NOT_TEXT};

/// etcd takes objects of 1.5 MiB, and indentation can make several times that of them.
const MAX_OBJECT_MIB: usize = 16;
const BUFFER_BYTES: usize = 64 << 10;
/// How far the parser may get ahead of whoever takes the objects.
const PARTS_AHEAD: usize = 4;

pub enum Part {
    /// An item of the document that is being read, with that document's `kind` if it has come yet.
    Item(Value, Option<String>),
    /// A document, with its `items` left empty.
    Document(Value),
}

/// The error for text that is not YAML and holds a template's braces.
#[derive(Debug)]
pub struct Unrendered(pub String);

thread_local! {
    /// The parser makes each document from its type alone, so that is the only way to hand it anything.
    static PARTS: RefCell<Option<SyncSender<Part>>> = const { RefCell::new(None) };
    /// Of the next part so far: its text, and the values that were made of it.
    static BYTES_READ: Cell<usize> = const { Cell::new(0) };
    static BYTES_HELD: Cell<usize> = const { Cell::new(0) };
}

/// `name` stands for the source in errors.
pub fn read(source: impl Read + Send, name: &str, each: impl FnMut(Part) -> Result<()>) -> Result<()> {
    let (sender, parts) = sync_channel(PARTS_AHEAD);
    std::thread::scope(|scope| {
        let parser = scope.spawn(move || {
            PARTS.set(Some(sender));
            let result = parse(source, name);
            PARTS.set(None);
            result
        });
        parts.into_iter().try_for_each(each)?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse(source: impl Read, name: &str) -> Result<()> {
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let source = decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(source);
    let mut text = BufReader::with_capacity(BUFFER_BYTES, Text { source, has_braces: false, fault: None });
    let result = if is_long_json(text.fill_buf().unwrap_or_default()) {
        // It reads byte by byte, which is fast only from a buffer that it owns.
        let mut documents = serde_json::Deserializer::from_reader(BufReader::new(&mut text)).into_iter::<Document>();
        documents.try_for_each(|it| it.map(drop)).map_err(|error| anyhow!("{name}: not valid JSON: {error}"))
    } else {
        // The length of each object is limited instead.
        let limits = Limits { bytes: usize::MAX, values: usize::MAX, ..KUBERNETES };
        let mut documents = serde_saphyr::read_with_options::<_, Document>(&mut text, limits.options());
        documents.try_for_each(|it| it.map(drop)).map_err(|error| limits.error(&error, name))
    };
    match (result, text.into_inner()) {
        _ if is_too_large() => {
            Err(anyhow!("{name} holds an object that is larger than the limit of {MAX_OBJECT_MIB}MiB"))
        }
        (_, Text { fault: Some(fault), .. }) => Err(anyhow!("{name} {fault}")),
        (Err(error), Text { has_braces: true, .. }) => Err(Unrendered(error.to_string()).into()),
        (result, _) => result,
    }
}

/// JSON is YAML too, but its own parser is many times faster, which matters for the dump of a cluster.
fn is_long_json(start: &[u8]) -> bool {
    let is_json = serde_json::from_slice::<IgnoredAny>(start).is_err_and(|error| error.is_eof());
    start.len() == BUFFER_BYTES && is_json && start.trim_ascii_start().starts_with(b"{")
}

/// What the parser reads, with what it would not notice or explain.
struct Text<R> {
    source: R,
    has_braces: bool,
    /// Completes a sentence about the source.
    fault: Option<String>,
}

impl<R: Read> Text<R> {
    fn fill(&mut self, buffer: &mut [u8]) -> Result<usize, String> {
        let mut rest = &mut *buffer;
        let mut source = self.source.by_ref().take(rest.len() as u64);
        let length = io::copy(&mut source, &mut rest).map_err(|error| format!("cannot be read: {error}"))? as usize;
        let text = String::from_utf8_lossy(&buffer[..length]);
        self.has_braces = self.has_braces || text.contains("{{") || text.contains("{%");
        BYTES_READ.set(BYTES_READ.get() + length);
        match text {
            _ if text.contains('\0') => Err(NOT_TEXT.into()),
            // Its directives are comments, so it would be read as a manifest with values missing.
            _ if text.contains("\n#@ load(") || text.starts_with("#@ load(") => {
                Err("is a ytt template; render it with `ytt -f DIRECTORY`".into())
            }
            _ if is_too_large() => Err(String::new()),
            _ => Ok(length),
        }
    }
}

impl<R: Read> Read for Text<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let result = self.fault.take().map_or_else(|| self.fill(buffer), Err);
        result.map_err(|fault| io::Error::other(self.fault.insert(fault).clone()))
    }
}

fn is_too_large() -> bool {
    BYTES_READ.get().max(BYTES_HELD.get()) > MAX_OBJECT_MIB << 20
}

fn send<E: de::Error>(part: Part) -> Result<(), E> {
    BYTES_READ.set(0);
    BYTES_HELD.set(0);
    PARTS.with_borrow(|parts| parts.as_ref()?.send(part).ok()).ok_or_else(|| E::custom("no more is wanted"))
}

/// Reading one sends its parts.
struct Document;

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = Level::Top.deserialize(deserializer)?;
        send(Part::Document(fields)).map(|()| Self)
    }
}

/// Makes a value without its nulls, which Kubernetes reads as fields that were left out.
enum Level {
    Top,
    Items { list_kind: Option<String> },
    Inner,
}

impl<'de> DeserializeSeed<'de> for Level {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let value = deserializer.deserialize_any(self)?;
        weigh(value.as_str().map_or(0, str::len)).map(|()| value)
    }
}

/// Aliases, and many tiny values, make an object much larger than its text.
fn weigh<E: de::Error>(text_bytes: usize) -> Result<(), E> {
    BYTES_HELD.set(BYTES_HELD.get() + size_of::<Value>() + text_bytes);
    if is_too_large() { Err(E::custom("too large")) } else { Ok(()) }
}

macro_rules! scalars {
    ($($method:ident($kind:ty)),+) => {$(
        fn $method<E>(self, scalar: $kind) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )+};
}

impl<'de> Visitor<'de> for Level {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut kept = Vec::new();
        while let Some(item) = items.next_element_seed(Self::Inner)? {
            match &self {
                Self::Top => send(Part::Item(item, Some("List".into())))?,
                Self::Items { list_kind } => send(Part::Item(item, list_kind.clone()))?,
                Self::Inner => kept.extend(Some(item).filter(|item| !item.is_null())),
            }
        }
        Ok(kept.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            weigh(key.len())?;
            let value = match (&self, key.as_str()) {
                (Self::Top, "items") => {
                    let list_kind = fields.get("kind").and_then(Value::as_str).map(String::from);
                    map.next_value_seed(Self::Items { list_kind })?
                }
                // A third of an object in a dump, and of no use here.
                (_, "managedFields") => map.next_value::<IgnoredAny>().map(|_| Value::Null)?,
                _ => map.next_value_seed(Self::Inner)?,
            };
            if value.is_null() {
                fields.remove(&key)
            } else {
                fields.insert(key, value)
            };
        }
        Ok(fields.into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str), visit_string(String));
}

impl fmt::Display for Unrendered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; if it is a template, render it first, as `helm template CHART` does", self.0)
    }
}

impl std::error::Error for Unrendered {}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(source: impl Read + Send) -> Result<Vec<String>> {
        let mut kinds = Vec::new();
        read(source, "f", |part| {
            kinds.push(match part {
                Part::Item(item, list) => format!("{} in {}", item["kind"], list.unwrap_or("?".into())),
                Part::Document(document) => document["kind"].to_string(),
            });
            Ok(())
        })?;
        Ok(kinds.iter().map(|kind| kind.replace('"', "")).collect())
    }

    #[test]
    fn items_come_before_their_document_whichever_key_is_first() {
        let text = "items: [{kind: A}]\nkind: List\n---\nkind: BList\nitems: [{}]\n---\nwords\n---\nitems: {a: 1}";
        assert_eq!(kinds(text.as_bytes()).unwrap(), ["A in ?", "List", "null in BList", "BList", "null", "null"]);
    }

    #[test]
    fn long_json_gives_the_same_in_any_encoding() {
        let items = vec![r#"{"kind": "Pod", "é": "{{"}"#; 5_000].join(",\r\n\t");
        let text = format!("\u{feff}{{\"kind\": \"List\", \"items\": [{items}]}}");
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &wide] {
            assert_eq!(kinds(bytes).unwrap().len(), 5_001);
        }
        assert!(kinds(&text.as_bytes()[..text.len() - 2]).is_err(), "a list that is cut short is no shorter list");
    }

    #[test]
    fn only_an_object_is_limited_in_length() {
        let error = kinds(br#"{"a": ""#.chain(io::repeat(b'x'))).unwrap_err();
        assert_eq!(error.to_string(), "f holds an object that is larger than the limit of 16MiB");
        let bomb = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(9_000));
        assert_eq!(kinds(bomb.as_bytes()).unwrap_err().to_string(), error.to_string());
        let item = format!(r#"{{"a": "{}"}}"#, "x".repeat(15 << 20));
        assert_eq!(kinds(format!(r#"{{"items": [{item}, {item}]}}"#).as_bytes()).unwrap().len(), 3);
    }

    #[test]
    fn what_is_not_a_manifest_is_named() {
        assert!(kinds(&b"a: {{ .b }}"[..]).unwrap_err().is::<Unrendered>());
        assert!(!kinds(&b"a: b: c"[..]).unwrap_err().is::<Unrendered>());
        assert!(kinds(&b"a: 1\0"[..]).unwrap_err().to_string().contains("NUL"));
        assert!(kinds(&b"#@ load(\"x\")\na: #@ b"[..]).unwrap_err().to_string().contains("ytt"));
        assert_eq!(kinds(&b"# caf\xe9\nkind: A"[..]).unwrap(), ["A"]);
    }
}
