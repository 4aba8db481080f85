//! Standing troubles, of the guard or of the node. Each is logged once when it begins and once when it ends.

use std::collections::BTreeMap;

use crate::model::is_usual_off_node;

#[derive(Default)]
pub struct Problems {
    standing: BTreeMap<&'static str, String>,
    is_off_node: bool,
}

impl Problems {
    /// Says whether anything changed.
    pub fn set(&mut self, key: &'static str, problem: Option<String>) -> bool {
        if self.standing.get(key) == problem.as_ref() {
            return false;
        }
        let earlier = self.standing.remove(key).unwrap_or_default();
        match &problem {
            _ if self.is_off_node && is_usual_off_node(key) => tracing::debug!(problem = key, now = problem),
            Some(problem) => tracing::warn!(problem = key, "{problem}"),
            None => tracing::info!(problem = key, "no longer a problem: {earlier}"),
        }
        self.standing.extend(problem.map(|problem| (key, problem)));
        true
    }

    /// What is usual on a machine that is no node is logged only once it turns out to be one.
    pub fn set_off_node(&mut self, is_off_node: bool) {
        if std::mem::replace(&mut self.is_off_node, is_off_node) && !is_off_node {
            let unlogged = self.standing.iter().filter(|(key, _)| is_usual_off_node(key));
            unlogged.for_each(|(key, problem)| tracing::warn!(problem = key, "{problem}"));
        }
    }

    pub fn get(&self, key: &str) -> Option<&String> {
        self.standing.get(key)
    }

    pub fn all(&self) -> BTreeMap<String, String> {
        self.standing.iter().map(|(key, problem)| (key.to_string(), problem.clone())).collect()
    }
}
