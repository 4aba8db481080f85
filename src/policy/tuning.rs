//! Every number that the policy goes by, with its reason. A `_PPM` is in millionths of a signal's capacity.

/// Raise it with any change to what the policy decides or keeps, so that a replay knows an earlier policy's recording.
pub const REVISION: u32 = 5;

// Readings.

/// The smallest change of a signal that is surely not noise. It is called a step.
pub const STEP_PPM: i64 = 5_000;
/// A reading this old says nothing about the present.
pub const STALE_MS: i64 = 15_000;
/// Rates are taken over this long: enough to smooth a sample, short enough to see a pod stop.
pub const RATE_WINDOW_MS: i64 = 1_000;
/// How far back a signal's own readings are kept, which bounds what `timing.lead` can see.
pub const TREND_MS: i64 = 120_000;

// When a threshold is breached.

/// A threshold that is this long away is watched closely. That leaves time to trim, and to measure pods before it
/// matters.
pub const WATCH_MS: i64 = 12_000;
/// No threshold is watched from further away, whatever the rate.
pub const WATCH_PPM: i64 = 40_000;
/// From the first reading that finds a threshold due until a hold has taken effect.
pub const REACTION_MS: i64 = 30;
/// The same for a writer to a local volume. Nothing that it writes comes back, so a disk that it takes past the
/// threshold stays there.
pub const LOCAL_REACTION_MS: i64 = 1_000;
/// Such a writer may start again when there is this much room.
pub const LOCAL_RETURN_PPM: i64 = 20_000;
/// The least margin above a hard threshold. Kubelet's reading and the guard's differ by nearly this much.
pub const LEAST_MARGIN_PPM: i64 = 3_000;
/// On a small node the margin must also hold what the runtime itself takes to stop a pod.
pub const LEAST_MARGIN_BYTES: i64 = 16 << 20;
/// The greatest margin, so that a pod that stops 1% short is left alone. Only a guard with no brake goes from further,
/// and only to save a protected pod.
pub const GREATEST_MARGIN_PPM: i64 = 7_000;
/// The part of a floor that is never given up. The rest is room for a victim to stop in.
pub const FLOOR_KEPT_PERCENT: i64 = 50;
/// A node can live this far down its floor, since `MemAvailable` is an estimate. Only slow growth may come so far.
pub const FLOOR_TOLERATED_PERCENT: i64 = 75;
/// Growth is slow if the room under a floor would last this long.
pub const SLOW_MS: i64 = 60_000;
/// A soft threshold is met this long before its grace period ends, which is what an eviction takes.
pub const SOFT_LEAD_MS: i64 = 5_000;

/// A small node thrashes below about 100 MiB, which is the mapped code of kubelet and the runtime.
pub const MEMORY_FLOOR_BASE_BYTES: i64 = 96 << 20;
/// The default floors: a percentage of capacity, and the most that it comes to. 2% of 512 GiB is no emergency.
pub const MEMORY_FLOOR: (i64, i64) = (1, 2 << 30);
pub const DISK_FLOOR: (i64, i64) = (2, 2 << 30);
pub const INODES_FLOOR: (i64, i64) = (2, 50_000);
pub const PIDS_FLOOR: (i64, i64) = (5, 2_000);

/// Tasks that wait for memory a tenth of the time are thrashing.
pub const THRASHING_STALL_US_PER_S: i64 = 100_000;
/// So is a node that reads back this many steps of cache a second.
pub const THRASHING_REFAULT_STEPS_PER_S: i64 = 2;
/// A rate of either over less time would be noise.
pub const STRAIN_EVERY_MS: i64 = 500;
/// Pods are often denied swap, so it counts for only this many times what was taken of it lately.
pub const SWAP_TRUSTED_TIMES: i64 = 4;
pub const SWAP_WINDOW_MS: i64 = 10_000;
/// Kubelet looks every 10 s. Images that have outlasted a crossed threshold by this long are ones that it keeps.
pub const IMAGE_CLEANUP_MS: i64 = 25_000;
/// Kubelet counts an image's age from when its cleanup first lists it, which it does this often.
pub const IMAGE_NOTICED_MS: i64 = 300_000;

// Who is growing.

/// Less growth than this is drift, and blames nobody.
pub const MATERIAL_PPM: i64 = 2_500;
/// Nor do a few MiB on a small node, which one exec probe can take.
pub const MATERIAL_BYTES: i64 = 8 << 20;
/// On a large node a threshold can be smaller than that, so this part of one is material too.
pub const MATERIAL_PARTS_OF_THRESHOLD: i64 = 8;
/// With a limit this near, kubelet is about to evict somebody, and less will do: this part of what is material, or
/// even growth that would take a step in this time.
pub const LAST_MOMENT_MS: i64 = 2_000;
pub const LAST_MOMENT_PARTS: i64 = 8;
pub const LAST_MOMENT_STEP_MS: i64 = 60_000;
/// The host or a protected pod is named only for this many steps: the host's share is a difference of noisy figures,
/// and blame costs a protected pod its shield.
pub const BLAME_STEPS: i64 = 2;
/// Far from a threshold, `status` and `rank` show growth of this part of what is material.
pub const SHOWN_PARTS: i64 = 8;
/// A pod is growing now only if it has grown within this time, or between its last two readings.
pub const NOW_MS: i64 = 1_500;
/// In that time it must have kept up this part of its pace.
pub const PACE_KEPT_PARTS: i64 = 4;
/// A share of the growth counts if it is at least one part in this many.
pub const MAJOR_PARTS: i64 = 3;
/// How long a pod's peak is remembered. Coming back up to it is not new growth.
pub const PEAK_MS: i64 = 600_000;
/// It was a peak if the pod then gave back this many steps.
pub const TROUGH_STEPS: i64 = 2;
/// Each usage sample that is kept is at most this many times as old as the next, so a month takes about twenty.
pub const SAMPLE_AGE_RATIO: i64 = 4;
/// A leak that takes longer than this to be material is drift.
pub const HISTORY_MS: i64 = 30 * 86_400_000;
/// Pods' figures justify a decision for this long, plus the time that they took to gather.
pub const USAGE_FRESH_MS: i64 = 300;

// Whom to stop.

/// A steady pod makes room, and spare images count, only if that buys this long.
pub const WORTHWHILE_MS: i64 = 60_000;
/// A stand-in for pods that grow within their requests must buy this long, which is time enough to evict the next.
pub const STAND_IN_BUYS_MS: i64 = 2_000;
/// A pod whose eviction failed goes behind the others for this long. So do all steady pods when the server is silent.
pub const FAILURE_MS: i64 = 30_000;
/// The window of `maxVictims`. Kubelet forgets a container's crashes after as long.
pub const VICTIM_WINDOW_MS: i64 = 600_000;
/// A workload that has come straight back from this many evictions is pinned to the node.
pub const PINNED_AFTER_EVICTIONS: u32 = 2;
/// A pinned writer cannot be restarted in place, so it is held for this long, and then twice as long each time.
pub const FIRST_BACK_OFF_MS: i64 = 10_000;
pub const LONGEST_BACK_OFF_MS: i64 = 40_000;
/// This many actions in a row without relief open the breaker, for this long.
pub const BREAKER_FAILURES: u32 = 3;
pub const BREAKER_MS: i64 = 300_000;

// Stopping it.

/// No hold lasts longer. A minute rides out a restart of the API server, and is within kubelet's own patience.
pub const HOLD_MS: i64 = 60_000;
/// A pod whose hold ran out or failed is not held again for this long.
pub const HOLD_REST_MS: i64 = 300_000;
/// A pod that was let go this recently is growing as soon as it takes anything more.
pub const RELEASED_MS: i64 = 10_000;
/// A held pod that is not the victim becomes one this long before its hold runs out.
pub const HOLD_WARNING_MS: i64 = 15_000;
/// A victim that is still held is signalled this long before its hold runs out.
pub const HOLD_LAST_MS: i64 = 1_000;
/// A pod is frozen when half the room is gone, or all of it would be in this time.
pub const FREEZE_AHEAD_MS: i64 = 250;
pub const FREEZE_AT_ROOM_PERCENT: i64 = 50;
/// A victim is killed when only this much of the room is left, or what it takes in this time if that is more: two
/// readings and a signal, on a busy node.
pub const KILL_AHEAD_MS: i64 = 100;
pub const KILL_AT_ROOM_PERCENT: i64 = 25;
/// A writer that restarts while it cannot be evicted gets this part of the room each time.
pub const RATION_PARTS: i64 = 4;
/// The kernel lets a pod this far over `memory.high` go unslowed, and slows it no further beyond the second figure.
pub const THROTTLE_EXCESS: (f64, f64) = (0.014, 0.18);
/// In between, a thread gets this many bytes a second, divided by the square of the excess.
pub const THROTTLE_BYTES_PER_S: f64 = 4096.0;
/// How long the API server has to answer before the guard goes on without it.
pub const API_PATIENCE_MS: i64 = 4_000;
/// Between two tries of a request or a signal.
pub const RETRY_MS: i64 = 2_000;
/// A frozen victim is thawed when SIGTERM is pending, or after this long: a `preStop` hook comes first, and needs it.
pub const SIGTERM_WAIT_MS: i64 = 2_000;
/// What kubelet and the runtime add to a grace period.
pub const TEARDOWN_MS: i64 = 3_000;
/// From a request until a victim that stops at once has gone.
pub const EVICTION_MS: i64 = 1_000;
/// A kill is repeated if the victim still grows this much later: a container may have restarted.
pub const KILL_AGAIN_MS: i64 = 300;
/// A throttled pod still gains a little every two seconds. One that has gained nothing for longer has stopped.
pub const STOPPED_MS: i64 = 3_500;
/// How long a victim's usage may take to fall, and may pause while it does. Kubelet deletes files one by one.
pub const RELEASE_MS: i64 = 20_000;
pub const RELEASE_PAUSE_MS: i64 = 300;
pub const DISK_RELEASE_MS: i64 = 120_000;
pub const DISK_RELEASE_PAUSE_MS: i64 = 3_000;
/// Between two requests to evict a pod that kept relapsing while the API server was away, before jitter.
pub const RELAPSE_RETRY_MS: i64 = 3_000;

// Trims, shields, reserves and reports.

/// Less cache than this many steps is not worth a trim.
pub const TRIM_LEAST_STEPS: i64 = 4;
/// What a trim usually takes.
pub const TRIM_MS: i64 = 1_000;
/// A trim that has not ended by now is no longer waited for.
pub const TRIM_PATIENCE_MS: i64 = 3_000;
/// A pod whose trim did harm, or this many in a row no good, is left alone for this long.
pub const TRIM_FRUITLESS: u32 = 3;
pub const TRIM_REST_MS: i64 = 60_000;
/// A protected pod that caused a shortage of memory stays open to the kernel for this long.
pub const UNSHIELDED_MS: i64 = 600_000;
/// All reserves together are at most this part of the node.
pub const RESERVE_OF_NODE_PERCENT: i64 = 20;
/// A pod that is reserved its whole limit would be killed there in place of dropping cache.
pub const RESERVE_OF_LIMIT_PERCENT: i64 = 90;
/// Room for what a pod reads back or takes before its reserve is next sized.
pub const RESERVE_SLACK_BYTES: i64 = 4 << 20;
/// A protected pod is reported when it uses this much of its own limit.
pub const NEAR_OWN_LIMIT_PERCENT: i64 = 90;
/// A standing condition is repeated this seldom, and said about another pod no sooner than the second figure.
pub const REPEAT_MS: i64 = 300_000;
pub const ANOTHER_POD_MS: i64 = 10_000;

// How often to look.

pub const LONGEST_SLEEP_MS: i64 = 2_000;
pub const LONGEST_DISK_SLEEP_MS: i64 = 10_000;
/// Near a threshold, and again when the signal is falling towards it.
pub const SHORTEST_SLEEP_MS: i64 = 10;
pub const SHORTEST_DISK_SLEEP_MS: i64 = 50;
pub const FALLING_SLEEP_MS: i64 = 2;
pub const FALLING_DISK_SLEEP_MS: i64 = 5;
/// After a reading that failed, since the sleep before it has used up the time that was safe.
pub const LOST_READING_SLEEP_MS: i64 = 100;
/// How long glances stand in for samples: on a calm node, and while something waits on a timer.
pub const LONGEST_GLANCING_MS: i64 = 30_000;
pub const BUSY_GLANCING_MS: i64 = 5_000;
/// How old the pods' cgroup figures get: on a calm node, and after the pods have changed.
pub const CALM_USAGE_MS: i64 = 120_000;
pub const NEW_PODS_USAGE_MS: i64 = 5_000;
/// The same for their files, and for a disk whose level has not moved on a node whose pods have not changed.
pub const CALM_SCAN_MS: i64 = 600_000;
pub const STILL_SCAN_MS: i64 = 3_600_000;
/// A scan that is not urgent rests for this many times its own length, and a still disk's for at least the second figure.
pub const SCAN_REST_TIMES: i64 = 10;
pub const STILL_BREACH_SCAN_MS: i64 = 10_000;
/// Pods are measured at every step from this many steps above a threshold, and further up at every so many.
pub const NEAR_STEPS: i64 = 20;
pub const FAR_STEPS: i64 = 8;
/// They are measured again a second after a move of this part of what is material, so that it is known who stopped.
pub const SETTLE_PARTS: i64 = 8;
pub const SETTLE_MS: i64 = 1_000;
/// How old their figures get while a threshold is watched, and when a decision is near or an action runs.
pub const WATCHED_USAGE_MS: i64 = 500;
pub const URGENT_USAGE_MS: i64 = 100;
/// How often a pod that is to be kept from starting is looked for, and its hold renewed.
pub const BARRED_SLEEP_MS: i64 = 50;
/// A decision that is this near is not kept waiting by a new measurement.
pub const IMMINENT_MS: i64 = 20;

const _: () = {
    // A pod that stops a step short is safe unless it is very fast, and one that stops two steps short always is.
    assert!(LEAST_MARGIN_PPM < STEP_PPM && STEP_PPM < GREATEST_MARGIN_PPM && GREATEST_MARGIN_PPM < 2 * STEP_PPM);
    assert!(2 * GREATEST_MARGIN_PPM < LOCAL_RETURN_PPM);
    // A pod that starts from a step away is seen to grow before it crosses.
    assert!(MATERIAL_PPM <= STEP_PPM / 2 && SETTLE_PARTS > 2 * MAJOR_PARTS);
    assert!(GREATEST_MARGIN_PPM < WATCH_PPM && WATCH_PPM < NEAR_STEPS * STEP_PPM && WATCH_MS < TREND_MS);
    assert!(KILL_AT_ROOM_PERCENT < FREEZE_AT_ROOM_PERCENT && FLOOR_KEPT_PERCENT < FLOOR_TOLERATED_PERCENT);
    assert!(2 * FALLING_DISK_SLEEP_MS < REACTION_MS && REACTION_MS < KILL_AHEAD_MS && KILL_AHEAD_MS < FREEZE_AHEAD_MS);
    assert!(URGENT_USAGE_MS < USAGE_FRESH_MS && 2 * WATCHED_USAGE_MS < NOW_MS && SETTLE_MS < NOW_MS);
    // Every wait that a held pod may be put through ends before its hold does.
    assert!(LONGEST_BACK_OFF_MS + API_PATIENCE_MS < HOLD_MS - HOLD_WARNING_MS);
    assert!(API_PATIENCE_MS + HOLD_LAST_MS < HOLD_WARNING_MS && HOLD_MS < HOLD_REST_MS);
};
