//! Label selectors in kubectl's syntax. They are matched here, because the server cannot match a DaemonSet's template.

use std::fmt;
use std::str::FromStr;

use super::api::{Labels, Requirement};

/// The default selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    text: String,
    requirements: Vec<Requirement>,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.requirements.iter().all(|wanted| meets(wanted, labels.get(&wanted.key)))
    }

    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let parse = |term: &str| {
            requirement(term.trim()).ok_or_else(|| {
                format!("{term:?} is none of KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY notin (A,B), KEY and !KEY")
            })
        };
        Ok(Self { text: text.trim().to_owned(), requirements: terms.map(parse).collect::<Result<_, _>>()? })
    }
}

fn requirement(term: &str) -> Option<Requirement> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    let (negated, term) = term.strip_prefix('!').map_or((false, term), |rest| (true, rest.trim_start()));
    let (key, rest) = term.split_at(term.find(|c| !in_word(c)).unwrap_or(term.len()));
    let rest = rest.trim_start();
    let (operator, values) = if rest.is_empty() {
        (if negated { "DoesNotExist" } else { "Exists" }, Vec::new())
    } else if negated {
        return None;
    } else if let Some((word, set)) = rest.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
        let (_, operator) = [("in", "In"), ("notin", "NotIn")].into_iter().find(|(name, _)| *name == word.trim())?;
        (operator, set.split(',').collect())
    } else {
        let signs = [("==", "In"), ("=", "In"), ("!=", "NotIn"), (">", "Gt"), ("<", "Lt")];
        signs.into_iter().find_map(|(sign, operator)| Some((operator, vec![rest.strip_prefix(sign)?])))?
    };
    let values: Vec<_> = values.into_iter().map(|value| value.trim().to_owned()).collect();
    let valid = !key.is_empty() && values.iter().all(|value| value.chars().all(in_word));
    valid.then(|| Requirement { key: key.into(), operator: operator.into(), values })
}

/// Whether a label's value, or its absence, meets the requirement.
pub fn meets(requirement: &Requirement, value: Option<&String>) -> bool {
    let listed = value.is_some_and(|value| requirement.values.contains(value));
    match requirement.operator.as_str() {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        operator => {
            value.zip(requirement.values.first()).is_some_and(|(value, bound)| compares(value, operator, bound))
        }
    }
}

/// `Gt` and `Lt`, which hold only between whole numbers.
pub fn compares(value: &str, operator: &str, bound: &str) -> bool {
    match (value.parse::<i64>(), operator, bound.parse::<i64>()) {
        (Ok(value), "Gt", Ok(bound)) => value > bound,
        (Ok(value), "Lt", Ok(bound)) => value < bound,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_that_kubectl_takes_is_matched() {
        let labels = Labels::from([("a.io/app".into(), "web".into()), ("n".into(), "7".into())]);
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in ["", "a.io/app=web", " a.io/app == web , n", "n!=8", "x!=1", "n in (6, 7),!x", "n notin(1)", "n>6"]
        {
            assert!(matches(text), "{text}");
        }
        for text in ["a.io/app=", "n=7,x", "!n", "n in (1,2)", "n notin (1,7)", "n<7"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn a_malformed_selector_is_refused() {
        for text in ["=web", "a=b,", "a: b", "a in b", "a in (b", "a of (b)", "!a=b", "a=b=c", "a=\"b\"", "é"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn no_text_causes_a_panic(text in "[a-c!=<>(), é]{0,12}|.{0,12}") {
            let _ = text.parse::<Selector>();
        }
    }
}
