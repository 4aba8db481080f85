//! How much of a volume's growth one pod is certain to have caused.

/// Growth is set against the writes of at most this long, or of the time between two surveys.
const PERIOD_MS: i64 = 5_000;

/// In bytes, or in inodes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub charged: i64,
    /// When the present period began, the volume's size then, and what was charged.
    began: Option<(i64, i64, i64)>,
    /// What has been written since, anywhere: by the pod, by other pods that can write to the volume, and by the host.
    pub own: i64,
    pub sharers: i64,
    pub host: i64,
}

impl Share {
    /// The pod is charged what nobody else's writes can account for, and no more than it wrote.
    pub fn measure(&mut self, now_ms: i64, size: i64) {
        if let Some((_, size_then, charged_then)) = self.began {
            let growth = size - size_then;
            let part = (growth - self.sharers - self.host.max(0)).clamp(0, self.own) + growth.min(0);
            self.charged = (charged_then + part).clamp(0, size);
        }
        if self.began.is_none_or(|(began_ms, ..)| now_ms - began_ms >= PERIOD_MS) {
            *self = Self { charged: self.charged, began: Some((now_ms, size, self.charged)), ..Self::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After a second in which the volume grew by 100.
    fn charged(own: i64, sharers: i64, host: i64) -> i64 {
        let mut share = Share::default();
        share.measure(0, 5_000);
        (share.own, share.sharers, share.host) = (own, sharers, host);
        share.measure(1_000, 5_100);
        share.charged
    }

    #[test]
    fn a_writer_is_charged_the_growth_and_never_more_than_it_wrote() {
        assert_eq!([100, 900, 30, 0].map(|own| charged(own, 0, 0)), [100, 100, 30, 0]);
    }

    #[test]
    fn a_busy_pod_is_not_charged_what_another_pod_or_the_host_may_have_written() {
        assert_eq!(
            [charged(900, 100, 0), charged(900, 0, 100), charged(50, 50, 0), charged(900, 10, 20)],
            [0, 0, 50, 70]
        );
    }

    #[test]
    fn deleted_files_are_taken_off_and_old_writes_explain_no_later_growth() {
        let mut share = Share::default();
        share.measure(0, 0);
        share.own = 9_000;
        let sizes = [(PERIOD_MS, 100), (PERIOD_MS + 1, 900), (PERIOD_MS + 2, 60)];
        let charged = sizes.map(|(at_ms, size)| {
            share.measure(at_ms, size);
            share.charged
        });
        assert_eq!(charged, [100, 100, 60]);
    }
}
