//! Standing troubles, of the guard or of the node. Each is logged once when it begins and once when it ends.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Problems(BTreeMap<&'static str, String>);

impl Problems {
    /// Says whether anything changed.
    pub fn set(&mut self, key: &'static str, problem: Option<String>) -> bool {
        if self.0.get(key) == problem.as_ref() {
            return false;
        }
        match problem {
            Some(problem) => {
                tracing::warn!(problem = key, "{problem}");
                self.0.insert(key, problem);
            }
            None => {
                tracing::info!(problem = key, "no longer a problem: {}", self.0.remove(key).unwrap_or_default());
            }
        }
        true
    }

    pub fn get(&self, key: &str) -> Option<&String> {
        self.0.get(key)
    }

    pub fn all(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(key, problem)| (key.to_string(), problem.clone())).collect()
    }
}
