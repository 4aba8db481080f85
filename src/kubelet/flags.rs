//! Command lines: those of running processes, and those that people saved.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

const MAX_SAVED_BYTES: usize = 1 << 20;

/// A command line, each word with where it came from. Only flags that are asked for are interpreted, so those of
/// any release pass.
#[derive(Clone, Debug, Default)]
pub struct Flags(Vec<(String, Arc<str>)>);

/// One use of a flag.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub value: &'a str,
    pub origin: &'a str,
}

impl Flags {
    pub fn new(words: impl IntoIterator<Item = String>, origin: &str) -> Self {
        let origin = Arc::<str>::from(origin);
        Self(words.into_iter().map(|word| (word, origin.clone())).collect())
    }

    pub fn append(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    pub fn push(&mut self, name: &str, value: &str, origin: &str) {
        self.0.push((format!("--{name}={value}"), origin.into()));
    }

    /// Every `--name=value` and `--name value`, in order.
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Use<'a>> {
        self.0.iter().enumerate().filter_map(move |(index, (word, origin))| {
            let value = attached_value(word, name)?.or_else(|| Some(&self.0.get(index + 1)?.0))?;
            Some(Use { value, origin })
        })
    }

    /// The last value, unless it is empty: kubelet takes that for not set.
    pub fn get<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).last().map(|it| it.value).filter(|value| !value.is_empty())
    }

    /// A boolean flag, which never takes the next word as its value.
    pub fn is_on(&self, name: &str) -> bool {
        let last = self.0.iter().rev().find_map(|(word, _)| attached_value(word, name));
        last.is_some_and(|value| value.is_none_or(is_true))
    }

    /// Drops every use of a flag that takes a value.
    pub fn remove(&mut self, name: &str) {
        let mut is_value = false;
        self.0.retain(|(word, _)| {
            let found = if is_value { Some(Some("")) } else { attached_value(word, name) };
            is_value = found == Some(None);
            found.is_none()
        });
    }

    /// Whether there is no flag at all.
    pub fn is_empty(&self) -> bool {
        !self.0.iter().any(|(word, _)| is_flag(word))
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.0.iter().any(|(word, _)| word.contains(text))
    }
}

/// `Some` if the word is this flag, holding what follows its `=`. Kubelet reads `_` in a name as `-`.
fn attached_value<'a>(word: &'a str, name: &str) -> Option<Option<&'a str>> {
    let flag = word.strip_prefix(if name.len() == 1 { "-" } else { "--" })?;
    let (written, value) = flag.split_once('=').map_or((flag, None), |(written, value)| (written, Some(value)));
    written.chars().map(|c| if c == '_' { '-' } else { c }).eq(name.chars()).then_some(value)
}

/// Go's spellings.
pub(super) fn is_true(text: &str) -> bool {
    matches!(text, "1" | "t" | "T" | "true" | "True" | "TRUE")
}

fn is_flag(word: &str) -> bool {
    word.strip_prefix("--").is_some_and(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()))
}

/// Splits saved arguments: a copy of `/proc/PID/cmdline`, a line of `ps`, a shell command, a JSON list, a file with
/// one flag a line, or an environment or unit file whose variables hold flags.
pub fn words(text: &str) -> Result<Vec<String>> {
    ensure!(text.len() <= MAX_SAVED_BYTES, "larger than the limit of 1MiB for flags");
    if text.contains('\0') {
        return Ok(text.split_terminator('\0').map(|word| word.trim_end().to_owned()).collect());
    }
    if let Ok(list) = serde_json::from_str(text) {
        return Ok(list);
    }
    Ok(unwrap_words(shlex::split(&join_lines(text)).context("a quote is not closed")?))
}

/// Splits the words that hold several flags.
pub fn unwrap_words(words: Vec<String>) -> Vec<String> {
    // Twice, for `Environment="ARGS=--a --b"`.
    let words: Vec<_> = words.into_iter().flat_map(unwrap).flat_map(unwrap).collect();
    // `ps` drops the quotes around `a<1, b<2`.
    words.chunk_by(|word, next| word.ends_with(',') && !next.starts_with('-')).map(<[_]>::concat).collect()
}

/// Drops comment lines and undoes line continuations, in a shell script or a systemd unit.
pub fn join_lines(text: &str) -> String {
    let lines =
        text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';']));
    let joined = lines.map(|line| match line.strip_suffix('\\') {
        Some(start) if start.ends_with(',') => start.to_owned(),
        Some(start) => format!("{start} "),
        None => format!("{line}\n"),
    });
    joined.collect()
}

/// The words in `NAME=--a --b` or a quoted `--a --b`. `cpu=100m` holds no flag, so it is left as the value that it is.
fn unwrap(word: String) -> Vec<String> {
    let is_name = |name: &str| name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
    let assigned = word.split_once('=').filter(|(name, _)| is_name(name)).map(|(_, value)| value);
    let inner = assigned.or(word.contains(" --").then_some(&word)).and_then(shlex::split);
    match inner {
        Some(inner) if inner.iter().any(|it| is_flag(it) || it.contains("=--")) => inner,
        _ => vec![word],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(text: &str) -> Flags {
        Flags::new(words(text).unwrap(), "test")
    }

    #[test]
    fn every_way_of_saving_flags_gives_the_same_values() {
        let saved = [
            "/usr/bin/kubelet\0--eviction-hard\0memory.available<1Gi\0--kube-reserved\0cpu=1,pid=9\0",
            "root 812 2.1 ? Ssl 10:02 /usr/bin/kubelet --eviction-hard=memory.available<1Gi --kube-reserved cpu=1,pid=9",
            "kubelet \\ \r\n\t--eviction-hard 'memory.available<1Gi' \\\r\n\t--kube-reserved=cpu=1,pid=9\r\n",
            "# the node's flags\r--eviction_hard=\"memory.available<1Gi\"\r\r--kube-reserved=cpu=1,pid=9 # and more\r",
            "export KUBELET_EXTRA_ARGS=\"--eviction-hard='memory.available<1Gi' --kube-reserved cpu=1,pid=9\"",
            "KUBELET_FLAGS=--eviction-hard=memory.available<1Gi --kube-reserved=cpu=1,pid=9\nOTHER=1",
            "[Service]\n; don't edit\nEnvironment=\"A=--eviction-hard=memory.available<1Gi\"\n\
             ExecStart=/bin/kubelet \\\n#  --kube-reserved=cpu=2 \\\n  --kube-reserved=cpu=1,pid=9 $A",
            "level=info msg=\"Running kubelet --eviction-hard=memory.available<1Gi --kube-reserved=cpu=1,pid=9\"",
            "kubelet --eviction-hard=memory.available<1Gi --kube-reserved=cpu=1, pid=9",
            "bootstrap.sh a --kubelet-extra-args '--eviction-hard=memory.available<1Gi --kube-reserved=cpu=1,pid=9'",
            r#"["kubelet", "--eviction-hard", "memory.available<1Gi", "--kube-reserved=cpu=1,pid=9"]"#,
        ];
        for text in saved {
            let flags = flags(text);
            let values = ["eviction-hard", "kube-reserved"].map(|name| flags.get(name));
            assert_eq!(values, [Some("memory.available<1Gi"), Some("cpu=1,pid=9")], "{text}");
        }
    }

    #[test]
    fn a_longer_name_is_another_flag() {
        assert_eq!(flags("--config-dir=/d --kubeconfig /k").get("config"), None);
    }

    #[test]
    fn the_last_value_wins_and_an_empty_one_unsets() {
        assert_eq!(flags("--root-dir=/a --root-dir /b").get("root-dir"), Some("/b"));
        assert_eq!(flags("--hostname-override=a --hostname-override= --v=2").get("hostname-override"), None);
    }

    #[test]
    fn booleans_do_not_take_the_next_word() {
        let on = ["--on false", "--on=1", "--on --on=false", "--other"].map(|text| flags(text).is_on("on"));
        assert_eq!(on, [true, true, false, false]);
    }

    #[test]
    fn removing_a_flag_takes_its_value_along() {
        let mut flags = flags("--arg --config=/a --arg=x --config /b");
        flags.remove("arg");
        assert_eq!(flags.all("config").map(|it| it.value).collect::<Vec<_>>(), ["/b"]);
    }

    #[test]
    fn an_open_quote_or_a_huge_input_is_an_error() {
        assert!(words(&"--a ".repeat(1 << 20)).unwrap_err().to_string().contains("limit"));
        assert!(words("--a='b").unwrap_err().to_string().contains("quote"));
    }
}
