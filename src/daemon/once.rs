//! The guard's picture of the node for a command that runs once, with no daemon.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::flags::{connect, node_name, places};
use crate::cluster;
use crate::config::Config;
use crate::kubelet::Settings;
use crate::model::{Detail, KubeletVersion, Mode, News, Orders, Pod, Resource, Snapshot, api};
use crate::node::disk::{Filesystems, Surveyor, Wanted};
use crate::node::sampler::Sampler;
use crate::node::{Root, clock, kubelet};
use crate::policy::{State, admit};

/// The least that the policy takes a rate over.
const BETWEEN_SAMPLES_MS: i64 = 500;

/// What protected pods use beyond their requests. The scheduler promises that memory to other pods.
pub fn unrequested_bytes(config: &Config, root: &Root, kubelet: &Settings) -> anyhow::Result<i64> {
    let (cluster, node) = (connect(config, Some(kubelet))?, node_name(config, root, Some(kubelet)));
    let mut pods = BTreeMap::new();
    let each = |pod: api::Pod| {
        let protected = admit(&pod, &config.protect, KubeletVersion::default()).filter(|pod| pod.protection.is_some());
        pods.extend(protected.map(|pod| (pod.id.clone(), Arc::new(pod))))
    };
    cluster::block_on(cluster.list_pods_on(&node, each))?;
    let census = Sampler::new(root.clone(), &kubelet.cgroup_root).census(&pods, false);
    let excess = |pod: &Arc<Pod>| Some((census.get(&pod.id)?.memory?.working_set - pod.requests.memory_bytes).max(0));
    Ok(pods.values().filter_map(excess).sum())
}

/// `warn` hears what could not be found.
pub fn orders(config: Config, root: &Root, resource: Resource, warn: impl Fn(String)) -> anyhow::Result<Orders> {
    let config = Config { mode: Mode::Report, ..config };
    let found = kubelet::discover(root, &config.kubelet).map_err(|error| warn(format!("{error:#}")));
    let settings = found.ok().map(|found| found.settings);
    let (cluster, node) = (connect(&config, settings.as_ref())?, node_name(&config, root, settings.as_ref()));
    let settings = settings.unwrap_or_default();
    let mut sampler = Sampler::new(root.clone(), &settings.cgroup_root);
    anyhow::ensure!(sampler.cgroups.parent.is_some(), "the pods' cgroups were not found; run this on a node");
    let filesystems = resource.is_on_disk().then(|| Filesystems::find(root, &places(&config, &settings)));
    let (mut state, mut surveyor) = (State::default(), Surveyor::new(root.clone()));
    let mut sample = |mut news: Vec<News>, version| {
        sampler.hugepage_aware = settings.counts_hugepages(version);
        state.step(&config, &Snapshot { news: std::mem::take(&mut news), ..Snapshot::default() });
        let census = Some(sampler.census(state.pods(), resource == Resource::Pids));
        let survey = filesystems.as_ref().map(|it| surveyor.survey(it, &sampler.pod_cgroups(), true, Wanted::Both));
        let at_ms = clock::monotonic_ms();
        let (mut readings, strain) = sampler.sample(at_ms);
        readings.extend(survey.iter().flat_map(|survey| &survey.readings));
        news.extend(survey.map(|survey| News::Survey(survey.into())));
        state.step(&config, &Snapshot { at_ms, unix_ms: clock::unix_ms(), readings, strain, census, news });
        at_ms
    };

    // The pods are fetched between the samples, in time that has to pass anyway.
    let first_ms = sample(vec![News::KubeletLines(settings.lines())], KubeletVersion::default());
    let (version, pods) = cluster::block_on(async {
        let object: Option<api::Node> = cluster.get(&format!("/api/v1/nodes/{node}")).await?;
        let object = object.ok_or_else(|| {
            anyhow::anyhow!("the API server has no Node named {node}; pass the right name with --node")
        })?;
        let version = KubeletVersion::parse(&object.status.node_info.kubelet_version).unwrap_or_default();
        let mut pods = Vec::new();
        let each = |pod: api::Pod| pods.extend(admit(&pod, &config.protect, version).map(Arc::new));
        cluster.list_pods_on(&node, each).await?;
        Ok((version, pods))
    })?;
    std::thread::sleep(Duration::from_millis((first_ms + BETWEEN_SAMPLES_MS - clock::monotonic_ms()).max(0) as u64));
    sample(vec![News::KubeletVersion(version), News::Pods(pods)], version);
    state.orders(resource, Detail::All).ok_or_else(|| anyhow::anyhow!("this node has no signal for {resource}"))
}
