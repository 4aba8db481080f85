//! Gathers samples in any order and encodes them by family.

use std::collections::BTreeMap;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::model::text::printable;

#[derive(Debug, Default)]
pub struct Page(BTreeMap<String, Family>);

#[derive(Debug)]
pub struct Family {
    kind: MetricType,
    help: &'static str,
    samples: Vec<(Vec<(&'static str, String)>, f64)>,
    /// Only a histogram has these. Its one sample is their sum.
    buckets: Vec<(f64, u64)>,
}

impl Page {
    pub fn gauge(&mut self, name: &str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Gauge)
    }

    /// The encoder appends `_total`.
    pub fn counter(&mut self, name: &str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Counter)
    }

    pub fn histogram(&mut self, name: &str, help: &'static str, sum: f64, buckets: Vec<(f64, u64)>) {
        let family = self.family(name, help, MetricType::Histogram);
        family.add(&[], sum);
        family.buckets = buckets;
    }

    fn family(&mut self, name: &str, help: &'static str, kind: MetricType) -> &mut Family {
        self.0.entry(name.into()).or_insert(Family { kind, help, samples: Vec::new(), buckets: Vec::new() })
    }

    /// In the classic text format, which every scraper and `promtool` read.
    pub fn encode(self) -> String {
        let mut registry = Registry::with_prefix("evictguard");
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("a String takes every write");
        text
    }
}

impl Family {
    /// The first sample with these labels wins, because Prometheus rejects a second.
    pub fn add(&mut self, labels: &[(&'static str, &str)], value: f64) {
        let labels: Vec<_> = labels.iter().map(|(key, value)| (*key, printable(value))).collect();
        if self.samples.iter().all(|(known, _)| *known != labels) {
            self.samples.push((labels, value));
        }
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        for (name, family) in &self.0 {
            let mut encoder = encoder.encode_descriptor(name, family.help, None, family.kind)?;
            for (labels, value) in &family.samples {
                let mut encoder = encoder.encode_family(labels)?;
                match family.kind {
                    MetricType::Counter => encoder.encode_counter::<NoLabelSet, _, u64>(&(*value as u64), None),
                    MetricType::Histogram => {
                        let count = family.buckets.iter().map(|(_, count)| count).sum();
                        encoder.encode_histogram::<NoLabelSet>(*value, count, &family.buckets, None)
                    }
                    _ if value.fract() == 0.0 => encoder.encode_gauge(&(*value as i64)),
                    _ => encoder.encode_gauge(value),
                }?;
            }
        }
        Ok(())
    }
}
