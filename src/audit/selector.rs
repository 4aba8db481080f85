//! kubectl's label selectors, for objects that no API server has filtered.

use std::str::FromStr;

use crate::model::api::{Labels, Requirement};
use crate::protection::scheduling::meets;

/// The default selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    pub text: String,
    requirements: Vec<Requirement>,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.requirements.iter().all(|requirement| meets(requirement, labels.get(&requirement.key)))
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_list = false;
        let terms = text.trim().split_terminator(|c| {
            in_list = c == '(' || (in_list && c != ')');
            c == ',' && !in_list
        });
        let read = |term: &str| {
            requirement(term.trim()).ok_or_else(|| format!("write {term:?} like a=b, a!=b, a, !a or a in (b,c)"))
        };
        Ok(Self { text: text.into(), requirements: terms.map(read).collect::<Result<_, _>>()? })
    }
}

fn requirement(term: &str) -> Option<Requirement> {
    const SIGNS: [(&str, &str); 5] = [("!=", "NotIn"), ("==", "In"), ("=", "In"), (">", "Gt"), ("<", "Lt")];
    let (key, operator, values) = if let Some((head, list)) = term.split_once('(') {
        let values = list.strip_suffix(')')?.split(',').collect();
        match head.trim_end().rsplit_once(' ')? {
            (key, "in") => (key, "In", values),
            (key, "notin") => (key, "NotIn", values),
            _ => return None,
        }
    } else if let Some(((key, value), operator)) =
        SIGNS.iter().find_map(|&(sign, op)| Some((term.split_once(sign)?, op)))
    {
        (key, operator, vec![value])
    } else {
        term.strip_prefix('!').map_or((term, "Exists", vec![]), |key| (key, "DoesNotExist", vec![]))
    };
    let word = |text: &str| {
        let text = text.trim();
        text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)).then(|| text.to_owned())
    };
    Some(Requirement {
        key: word(key).filter(|key| !key.is_empty())?,
        operator: operator.into(),
        values: values.into_iter().map(word).collect::<Option<_>>()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_kubectl_is_read() {
        let labels = Labels::from([("app".into(), "dns".into()), ("a.b/tier".into(), "2".into())]);
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in ["", "app=dns", "app == dns, a.b/tier", "app in (web, dns),!x", "x notin (y),x!=y", "a.b/tier>1"] {
            assert!(matches(text), "{text}");
        }
        for text in ["app=", "app!=dns", "!app", "app=dns,x", "app notin (a,dns)"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["=a", "a b", "a in (b", "a=b=c", "a,,b", "a within (b)"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
