//! Walks the pods' files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use crate::daemon::{Message, Shared, spawn};
use crate::model::{News, PodId, Resource};
use crate::node::disk::{Filesystems, Surveyor, Wanted};
use crate::policy::SurveyNeed;

pub struct Walker {
    orders: mpsc::Sender<(Filesystems, BTreeMap<PodId, PathBuf>, SurveyNeed)>,
    hurry: Arc<AtomicBool>,
    pub busy: bool,
}

impl Walker {
    pub fn start(shared: Shared) -> anyhow::Result<Self> {
        let (orders, inbox) = mpsc::channel();
        let mut surveyor = Surveyor::new(shared.root.clone());
        let hurry = surveyor.hurry();
        spawn("walker", 256, move || {
            for (filesystems, cgroups, need) in inbox {
                let wanted = if need == SurveyNeed::InodesNow { Wanted::InodesOnly } else { Wanted::Both };
                let mut survey = surveyor.survey(&filesystems, &cgroups, need != SurveyNeed::Routine, wanted);
                // Old byte figures must not be set against a new level.
                survey.readings.retain(|signal, _| wanted == Wanted::Both || signal.resource() == Resource::Inodes);
                shared.outbox.send(Message::News(News::Survey(Arc::new(survey))));
            }
        })?;
        Ok(Self { orders, hurry, busy: false })
    }

    pub fn order(
        &mut self,
        filesystems: &Filesystems,
        need: SurveyNeed,
        cgroups: impl FnOnce() -> BTreeMap<PodId, PathBuf>,
    ) {
        if !self.busy {
            self.busy = self.orders.send((filesystems.clone(), cgroups(), need)).is_ok();
        } else if need != SurveyNeed::Routine {
            self.hurry.store(true, Ordering::Relaxed);
        }
    }
}
