//! The node and its pods as the watches tell of them, saved so that a restart during an outage still knows them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::network::Circumstances;
use super::{Message, Shared};
use crate::cluster::{Change, TAINT_KEY};
use crate::model::{KubeletVersion, News, Pod, api};
use crate::node::clock;
use crate::policy::{Images, admit};
use crate::store::{PODS_FILE, saved};

const PAUSE_ANNOTATION: &str = "evictguard/paused";
const SAVE_DELAY: Duration = Duration::from_millis(300);
const IMAGES_EVERY: Duration = Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    version: Option<KubeletVersion>,
    paused: bool,
    pods: Vec<Arc<Pod>>,
}

#[derive(PartialEq)]
struct Known {
    /// Absent once it has finished. Its containers still keep their images from deletion.
    pod: Option<Arc<Pod>>,
    images: Vec<String>,
}

pub struct Roster {
    shared: Shared,
    circumstances: watch::Receiver<Circumstances>,
    /// By UID. `None` until the first list is complete.
    pods: Option<BTreeMap<String, Known>>,
    listing: BTreeMap<String, Known>,
    saved: Saved,
    changed: Rc<Notify>,
    images: Images,
    spare_images: BTreeMap<String, i64>,
    node_exists: bool,
    pub version: watch::Sender<Option<KubeletVersion>>,
    pub tainted: watch::Sender<bool>,
    pub up: watch::Sender<bool>,
}

impl Roster {
    pub fn restore(shared: Shared, circumstances: watch::Receiver<Circumstances>) -> Self {
        let saved: Option<Saved> = saved::load(&shared.state_dir.join(PODS_FILE));
        if let Some(saved) = &saved {
            shared.outbox.send(Message::PausedByAnnotation(saved.paused));
            shared.outbox.send(Message::News(News::KubeletVersion(saved.version.unwrap_or_default())));
            shared.outbox.send(Message::News(News::Pods(saved.pods.clone())));
        }
        let saved = saved.unwrap_or_default();
        let (listing, changed, images, spare_images, tainted, up) = Default::default();
        let version = watch::Sender::new(saved.version);
        Self {
            shared,
            circumstances,
            pods: None,
            listing,
            saved,
            changed,
            images,
            spare_images,
            node_exists: false,
            version,
            tainted,
            up,
        }
    }

    fn know(&self, pod: &api::Pod) -> Known {
        let admitted = admit(pod, &self.circumstances.borrow().config.protect, self.saved.version.unwrap_or_default());
        let earlier = self.pods.as_ref().and_then(|pods| pods.get(&pod.metadata.uid)?.pod.clone());
        // A relist then takes no more memory than the pods that changed.
        let shared = |new: Pod| earlier.filter(|earlier| **earlier == new).unwrap_or_else(|| Arc::new(new));
        Known { pod: admitted.map(shared), images: Images::used_by(pod) }
    }

    pub fn pod_changed(&mut self, change: Change<api::Pod>) {
        match change {
            Change::Relisting => return self.listing.clear(),
            Change::Listed(pod) => return drop(self.listing.insert(pod.metadata.uid.clone(), self.know(&pod))),
            Change::Synced => self.pods = Some(std::mem::take(&mut self.listing)),
            Change::Applied(pod) => {
                let known = self.know(&pod);
                let pods = self.pods.get_or_insert_default();
                if pods.get(&pod.metadata.uid) == Some(&known) {
                    return;
                }
                pods.insert(pod.metadata.uid, known);
            }
            Change::Deleted(pod) => drop(self.pods.get_or_insert_default().remove(&pod.metadata.uid)),
            Change::Down(why) => return self.set_up(Some(format!("the pods' watch is down: {why}"))),
            Change::Up => return self.set_up(None),
        }
        self.saved.pods = self.pods.iter().flatten().filter_map(|(_, known)| known.pod.clone()).collect();
        self.shared.outbox.send(Message::News(News::Pods(self.saved.pods.clone())));
        self.changed.notify_one();
    }

    fn set_up(&self, problem: Option<String>) {
        self.up.send_replace(problem.is_none());
        self.shared.outbox.problem("api", problem);
    }

    pub fn node_changed(&mut self, change: Change<api::Node>) {
        match change {
            Change::Listed(node) | Change::Applied(node) => self.set_node(&node),
            Change::Relisting => return self.node_exists = false,
            Change::Deleted(_) => self.node_exists = false,
            Change::Synced => {}
            Change::Down(why) if *self.up.borrow() && self.saved.version.is_none() => {
                return self.shared.outbox.problem(
                    "node",
                    Some(format!("cannot watch the Node, so its pause annotation is not seen: {why}")),
                );
            }
            Change::Down(_) | Change::Up => return,
        }
        let problem = "the API server has no Node of this name; pass the right one with --node";
        self.shared.outbox.problem("node", (!self.node_exists).then(|| problem.into()));
    }

    fn set_node(&mut self, node: &api::Node) {
        self.node_exists = true;
        let version = KubeletVersion::parse(&node.status.node_info.kubelet_version);
        let paused =
            node.metadata.annotations.get(PAUSE_ANNOTATION).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
        if (self.saved.version, self.saved.paused) != (version, paused) {
            (self.saved.version, self.saved.paused) = (version, paused);
            self.version.send_replace(version);
            self.shared.outbox.send(Message::News(News::KubeletVersion(version.unwrap_or_default())));
            self.shared.outbox.send(Message::PausedByAnnotation(paused));
        }
        let tainted = node.spec.taints.iter().any(|taint| taint.key == TAINT_KEY);
        self.tainted.send_if_modified(|known| std::mem::replace(known, tainted) != tainted);
        self.images.observe(&node.status.images, clock::monotonic_ms());
        self.changed.notify_one();
    }

    /// Saves after changes, and keeps up with images as they come of age.
    pub async fn keep_up(roster: &RefCell<Self>) {
        let changed = roster.borrow().changed.clone();
        loop {
            let unsaved = tokio::time::timeout(IMAGES_EVERY, changed.notified()).await.is_ok();
            if unsaved {
                tokio::time::sleep(SAVE_DELAY).await;
                roster.borrow().save();
            }
            roster.borrow_mut().count_spare_images();
        }
    }

    fn save(&self) {
        if self.pods.is_some() {
            let saved = saved::save(&self.shared.state_dir.join(PODS_FILE), &self.saved);
            self.shared.outbox.problem("saved-pods", saved.err().map(|error| format!("cannot save the pods: {error}")));
        }
    }

    fn count_spare_images(&mut self) {
        let Some((pods, kubelet)) = self.pods.as_ref().zip(self.circumstances.borrow().kubelet.clone()) else { return };
        let used = pods.values().flat_map(|known| &known.images).map(String::as_str).collect();
        let spare = self.images.spare(&used, clock::monotonic_ms() - kubelet.image_minimum_gc_age_ms);
        if spare != self.spare_images {
            self.spare_images = spare.clone();
            self.shared.outbox.send(Message::News(News::SpareImages(spare)));
        }
    }
}
