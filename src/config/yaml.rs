//! Reads YAML or JSON that people wrote, with limits on size, depth and aliases.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

use crate::model::text;

/// The parser takes NUL for the end of the input, which would drop the rest without a word.
pub(super) const NOT_TEXT: &str = "holds NUL bytes, so it is not text; save it as UTF-8";

/// What a kind of file may hold.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub bytes: usize,
    pub depth: usize,
    /// Keys, values and collections, with every alias expanded.
    pub values: usize,
    pub duplicate_keys: DuplicateKeyPolicy,
}

/// Room for bundles of CRDs. A repeated key is common in rendered charts, and Kubernetes keeps the last.
pub(super) const KUBERNETES: Limits =
    Limits { bytes: 64 << 20, depth: 64, values: 4_000_000, duplicate_keys: DuplicateKeyPolicy::LastWins };

/// A file or a pipe as text.
pub fn read(path: &Path) -> Result<String> {
    KUBERNETES.read(path)
}

/// The documents of a YAML stream or a JSON file, without the empty ones. Errors start with `name:line`.
pub fn documents(text: &str, name: &str) -> Result<Vec<Value>> {
    KUBERNETES.documents(text, name)
}

impl Limits {
    pub fn read(self, path: &Path) -> Result<String> {
        let name = path.display().to_string();
        self.read_from(File::open(path).with_context(|| format!("cannot read {name}"))?, &name)
    }

    fn read_from(self, reader: impl Read, name: &str) -> Result<String> {
        let mut bytes = Vec::new();
        reader.take(self.bytes as u64 + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.len() <= self.bytes, "{name} is larger than the limit of {}B", text::bytes(self.bytes as i64));
        Ok(text::decode(&bytes).into_owned())
    }

    pub fn documents(self, text: &str, name: &str) -> Result<Vec<Value>> {
        ensure!(!text.contains('\0'), "{name} {NOT_TEXT}");
        let mut documents: Vec<Value> =
            serde_saphyr::from_multiple_with_options(text, self.options()).map_err(|error| self.error(&error, name))?;
        documents.retain(|document| !document.is_null());
        Ok(documents)
    }

    pub fn options(self) -> serde_saphyr::Options {
        serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_depth: self.depth,
                max_nodes: self.values,
                max_events: self.values.saturating_mul(2),
                max_reader_input_bytes: None,
                max_documents: self.values,
                max_total_scalar_bytes: self.bytes,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 200_000 },
            duplicate_keys: self.duplicate_keys,
            emit_comments: false,
            legacy_octal_numbers: true,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            with_snippet: false,
        }
    }

    pub fn error(self, error: &Error, name: &str) -> anyhow::Error {
        match error.location() {
            Some(location) => anyhow!("{name}:{}: {}", location.line(), self.explain(error)),
            None => anyhow!("{name}: {}", self.explain(error)),
        }
    }

    fn explain(self, error: &Error) -> String {
        match error {
            Error::AliasError { error, .. } => self.explain(error),
            Error::DuplicateMappingKey { key, .. } => {
                format!("`{}` is set twice; keep one", key.as_deref().unwrap_or("a key"))
            }
            Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
                format!("nested deeper than the limit of {} levels", self.depth)
            }
            Error::Budget { breach: BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. }, .. } => {
                format!("more than the limit of {} values, with aliases expanded", self.values)
            }
            Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
                "its aliases expand past the size limit; write the values out".into()
            }
            Error::UnknownAnchor { .. } => {
                "not valid YAML: a `*` names no anchor; if it begins a text, put that in quotes".into()
            }
            _ => format!("not valid YAML: {}", UserMessageFormatter.format_message(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn error(text: &str) -> String {
        documents(text, "f").unwrap_err().to_string()
    }

    #[test]
    fn empty_documents_are_dropped() {
        assert_eq!(documents("---\n# none\n---\na: 1\n---\nnull\n---\n", "f").unwrap(), [json!({"a": 1})]);
        assert!(documents("", "f").unwrap().is_empty());
    }

    #[test]
    fn scalars_and_repeated_keys_are_read_as_kubernetes_reads_them() {
        let text = "a: 1\na: 2\nmode: 0644\nhost: yes\n53: dns\nquoted: \"1\"\nbase: &b {x: 1}\nmerged: {<<: *b}\n";
        let expected = json!({
            "a": 2, "mode": 420, "host": true, "53": "dns", "quoted": "1", "base": {"x": 1}, "merged": {"x": 1},
        });
        assert_eq!(documents(text, "f").unwrap(), [expected]);
    }

    #[test]
    fn utf16_and_json_indented_with_tabs_are_read() {
        let bytes: Vec<u8> = "\u{feff}{\r\n\t\"a\":\t1\r\n}".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(documents(&KUBERNETES.read_from(&bytes[..], "f").unwrap(), "f").unwrap(), [json!({"a": 1})]);
    }

    #[test]
    fn a_syntax_error_names_its_line() {
        assert!(error("a: 1\n---\nb: c: d\n").starts_with("f:3: not valid YAML"));
        assert!(error("namespace: *-system\n").contains("in quotes"));
        assert!(error("a:\n\tb: 1\n").contains("tab"));
        assert!(error("a\0:\0").contains("NUL"));
    }

    #[test]
    fn an_endless_stream_is_refused() {
        let error = KUBERNETES.read_from(std::io::repeat(b' '), "f").unwrap_err();
        assert_eq!(error.to_string(), "f is larger than the limit of 64MiB");
    }

    #[test]
    fn nesting_is_limited() {
        let nested = |depth| "{a: ".repeat(depth) + &"}".repeat(depth);
        assert_eq!(documents(&nested(64), "f").unwrap().len(), 1);
        assert_eq!(error(&nested(65)), "f:1: nested deeper than the limit of 64 levels");
        assert!(error(&"[".repeat(100_000)).contains("limit"));
    }

    #[test]
    fn alias_bombs_are_refused() {
        let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
        assert!(error(&format!("a0: &a0 x\n{}", levels.collect::<String>())).contains("aliases"));
        assert!(error(&format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(9_000))).contains("aliases"));
    }
}
