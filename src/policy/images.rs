//! Which images kubelet will delete before it evicts a pod, as far as the Node's status shows.

use std::collections::{BTreeMap, BTreeSet};

use super::tuning::IMAGE_NOTICED_MS;
use crate::model::api;

#[derive(Default)]
pub struct Images(BTreeMap<Vec<String>, Seen>);

struct Seen {
    first_ms: i64,
    bytes: i64,
}

impl Images {
    /// Every name by which a pod refers to an image. Statuses have the full names that the Node lists.
    pub fn used_by(pod: &api::Pod) -> Vec<String> {
        let reported = pod.status.all_containers().flat_map(|status| [&status.image, &status.image_id]);
        let mounted = pod.spec.volumes.iter().filter_map(|volume| Some(&volume.image.as_ref()?.reference));
        let named = pod.spec.all_containers().map(|container| &container.image);
        let names: BTreeSet<_> = named.chain(mounted).chain(reported).collect();
        names
            .into_iter()
            .filter(|name| !name.is_empty())
            .map(|name| name.rsplit("://").next().unwrap_or(name).to_owned())
            .collect()
    }

    pub fn observe(&mut self, images: &[api::Image], now_ms: i64) {
        let seen = images.iter().filter_map(|image| {
            let names = image.names.clone().filter(|names| !names.is_empty())?;
            let first_ms = self.0.get(&names).map_or(now_ms, |seen| seen.first_ms);
            Some((names, Seen { first_ms, bytes: image.size_bytes }))
        });
        self.0 = seen.collect();
    }

    /// The sizes of the images that no pod uses and that kubelet has surely known of since `old_enough_ms`.
    ///
    /// An image's size includes the layers that it shares, and the tags of one repository share most. So only the
    /// largest of those counts.
    pub fn spare(&self, used: &BTreeSet<&str>, old_enough_ms: i64) -> BTreeMap<String, i64> {
        // A spec may leave out the registry and the tag.
        let is_used = |name: &String| {
            let short = name.match_indices('/').map(|(slash, _)| &name[slash + 1..]).chain([name.as_str()]);
            short.flat_map(|name| [name, name.trim_end_matches(":latest")]).any(|name| used.contains(name))
        };
        let spare = self
            .0
            .iter()
            .filter(|(names, seen)| seen.first_ms + IMAGE_NOTICED_MS <= old_enough_ms && !names.iter().any(is_used));
        let mut largest = BTreeMap::<&str, (i64, &String)>::new();
        for (names, seen) in spare {
            let so_far = largest.entry(api::repository(&names[0])).or_insert((seen.bytes, &names[0]));
            *so_far = (*so_far).max((seen.bytes, &names[0]));
        }
        // Runtimes pin the sandbox's image, which no pod names.
        largest.retain(|repository, _| !repository.rsplit('/').next().is_some_and(|name| name.contains("pause")));
        largest.into_values().map(|(bytes, name)| (name.clone(), bytes)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_layers_image_volumes_and_the_sandbox_are_not_spare() {
        let sizes = [("r:5000/app@sha256:1", 500), ("r:5000/app:2", 510), ("r/pause:3", 9), ("r/model:1", 900)];
        let mut images = Images::default();
        images.observe(&sizes.map(|(name, size_bytes)| api::Image { names: Some(vec![name.into()]), size_bytes }), 0);
        let pod = serde_json::json!({"spec": {"volumes": [{"image": {"reference": "r/model:1"}}]}});
        let used = Images::used_by(&serde_json::from_value(pod).unwrap());
        let spare = images.spare(&used.iter().map(String::as_str).collect(), IMAGE_NOTICED_MS);
        assert_eq!(spare, [("r:5000/app:2".into(), 510)].into());
    }

    #[test]
    fn only_old_images_that_no_pod_names_are_spare() {
        let image = |name: &str| api::Image { names: Some(vec![name.into()]), size_bytes: 7 };
        let mut listed = vec![image("r.example/library/nginx:latest"), image("r.example/old:1")];
        let mut images = Images::default();
        images.observe(&listed, 0);
        listed.push(image("r.example/young:1"));
        images.observe(&listed, 100);
        assert!(images.spare(&["nginx"].into(), 50).is_empty(), "kubelet may not have noticed any yet");
        assert_eq!(images.spare(&["nginx"].into(), IMAGE_NOTICED_MS + 50), [("r.example/old:1".into(), 7)].into());
    }
}
