//! Finds the line on which a setting stands.

use serde_saphyr::granit_parser::{Event, Parser};

/// The line of the key or list item at `path`, such as `["protect", "selectors", "0"]`. If an alias supplies it,
/// the line of its nearest parent.
pub fn find(text: &str, path: &[String]) -> usize {
    /// A collection that has begun and not ended.
    struct Open {
        is_mapping: bool,
        children: usize,
        on_path: bool,
    }
    let mut open: Vec<Open> = Vec::new();
    let mut line = 1;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        match event {
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => drop(open.pop()),
            Event::Scalar { .. } | Event::Alias { .. } | Event::MappingStart { .. } | Event::SequenceStart { .. } => {
                if let Some((current, parents)) = open.split_last_mut() {
                    let wanted = path.get(parents.len()).filter(|_| parents.iter().all(|parent| parent.on_path));
                    let is_value = current.is_mapping && current.children % 2 == 1;
                    if !is_value {
                        current.on_path = wanted.is_some_and(|wanted| match &event {
                            Event::Scalar { value: key, .. } if current.is_mapping => key == wanted,
                            _ => !current.is_mapping && current.children.to_string() == *wanted,
                        });
                        if current.on_path {
                            line = span.start.line();
                        }
                    }
                    current.children += 1;
                }
                if matches!(event, Event::MappingStart { .. } | Event::SequenceStart { .. }) {
                    let is_mapping = matches!(event, Event::MappingStart { .. });
                    open.push(Open { is_mapping, children: 0, on_path: false });
                }
            }
            _ => {}
        }
    }
    line
}
