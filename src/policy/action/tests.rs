use super::*;
use crate::config::Config;
use crate::model::{Mode, NodeState, Outcome, Owner, Verdict};
use crate::policy::selection::rank;
use crate::policy::testing::*;

/// One action on a pod that takes 400 MiB a second, from the moment that its floor of 200 MiB comes due.
struct Bench {
    config: Config,
    node: NodeState,
    signals: BTreeMap<Signal, SignalState>,
    holds: Holds,
    action: Action,
}

const START_MS: i64 = 20_000;

fn bench(victim: Pod, disabled_rungs: &[Rung]) -> Bench {
    let config = Config { disabled_rungs: disabled_rungs.iter().copied().collect(), ..config(Mode::Enforce) };
    let (node, state) = (node(&[(victim, 5_000)]), fallen(signal(LineKind::Floor, 200), 400, 198));
    let (breach, attribution) = (state.breach().unwrap(), growing(&["leak"], 400));
    let ranking = rank(&node, &state, Some(breach.threshold), &sample(&node, START_MS), &attribution);
    let new = |context: &mut StepContext| Action::new(context, &breach, &ranking.order[0], &ranking, 0);
    let mut action = in_context(&config, &node, START_MS, new).0;
    action.add_thresholds(&breach, &attribution, &ranking);
    Bench { config, node, signals: [(state.signal, state)].into(), holds: Holds::default(), action }
}

fn leak() -> Pod {
    pod("leak", 0, 0)
}

impl Bench {
    /// What is done this long after the start, with two readings that find this much left.
    fn at(&mut self, ms: i64, left_mib: i64) -> String {
        let Self { config, node, signals, holds, action } = self;
        let mut done = Vec::new();
        for now_ms in [START_MS + ms, START_MS + ms + 1] {
            let state = signals.get_mut(&action.signal).unwrap();
            read(state, now_ms, left_mib * MIB);
            let (ending, commands) = in_context(config, node, now_ms, |context| {
                let ending = action.review(context, &signals[&action.signal], &sample(node, now_ms), holds);
                if ending.is_none() {
                    action.advance(context, signals, holds);
                }
                holds.settle(context, if ending.is_none() { action.holds.clone() } else { HoldSet::new() });
                ending
            });
            done.extend(commands.iter().filter_map(|command| match command {
                Command::Hold { kind, .. } => Some(format!("+{kind}")),
                Command::Release { kind, .. } => Some(format!("-{kind}")),
                Command::Evict { .. } => Some("evict".into()),
                Command::Override { .. } => Some("delete".into()),
                Command::Signal { stop, .. } => Some(stop.to_string()),
                _ => None,
            }));
            if let Some(ending) = ending {
                done.push(format!("{ending:?}"));
                break;
            }
        }
        done.join(" ")
    }

    fn answer(&mut self, ms: i64, rung: Rung, verdict: Verdict) {
        let outcome = Outcome { rung, pod: "leak".into(), resource: Resource::Memory, verdict, detail: String::new() };
        self.action.on_outcome(&outcome, START_MS + ms);
    }
}

#[test]
fn a_victim_is_frozen_and_then_thawed_for_its_sigterm_and_has_its_whole_grace() {
    let mut bench = bench(leak(), &[]);
    assert_eq!(bench.at(0, 198), "+memory.high +cgroup.freeze evict");
    bench.answer(50, Rung::Evict, Verdict::Done);
    assert_eq!(bench.at(100, 198), "");
    bench.action.on_signalled(START_MS + 400);
    assert_eq!(bench.at(400, 198), "-cgroup.freeze");
    assert_eq!(bench.at(10_400, 198), "");
    bench.node = node(&[(leak(), 0)]);
    assert_eq!(bench.at(10_500, 5_198), "-memory.high Relieved");
}

#[test]
fn a_victim_that_grows_on_is_killed_a_tenth_of_a_second_before_the_limit() {
    let mut bench = bench(leak(), &[]);
    bench.at(0, 198);
    bench.answer(50, Rung::Evict, Verdict::Done);
    assert_eq!(bench.at(2_050, 198), "-cgroup.freeze");
    assert_eq!([bench.at(2_100, 140), bench.at(2_200, 139)], ["", "+cgroup.freeze SIGKILL"]);
}

#[test]
fn one_low_reading_kills_only_after_another_that_called_for_a_freeze() {
    let urgency = |before_mib: i64, now_mib: i64| {
        let Bench { mut signals, mut action, .. } = bench(leak(), &[]);
        let state = signals.get_mut(&action.signal).unwrap();
        for (ms, left_mib) in [(10, before_mib), (20, now_mib)] {
            read(state, START_MS + ms, left_mib * MIB);
            action.kill_levels[0].record(state);
        }
        action.is_urgent(false)
    };
    assert_eq!([urgency(149, 139), urgency(148, 139), urgency(148, 140)], [false, true, false]);
}

#[test]
fn a_pod_whose_own_rate_lags_is_killed_as_early_as_the_signal_calls_for() {
    let mut bench = bench(leak(), &[]);
    bench.action.kill_levels[0].growers.values_mut().for_each(|growth| growth.per_s = MIB);
    bench.at(0, 198);
    bench.answer(50, Rung::Evict, Verdict::Done);
    bench.at(2_050, 198);
    assert_eq!([bench.at(2_100, 140), bench.at(2_200, 139)], ["", "+cgroup.freeze SIGKILL"]);
}

#[test]
fn a_refusal_is_overridden_only_after_the_pod_has_been_held_for_a_grace_period() {
    let mut bench = bench(leak(), &[]);
    bench.at(0, 198);
    bench.answer(50, Rung::Evict, Verdict::Refused);
    assert_eq!([bench.at(9_900, 198), bench.at(10_000, 198)], ["evict", "delete"]);
}

#[test]
fn with_no_override_a_refused_pod_is_never_signalled_and_its_hold_runs_out() {
    let mut bench = bench(leak(), &[Rung::Override]);
    bench.at(0, 198);
    bench.answer(50, Rung::Evict, Verdict::Refused);
    assert_eq!([bench.at(5_000, 90), bench.at(59_900, 90)], ["evict", ""]);
    assert_eq!(bench.at(60_000, 90), "-memory.high -cgroup.freeze Unsolved");
}

#[test]
fn with_no_answer_a_pod_that_restarts_gets_sigterm_and_a_job_is_held_and_then_killed() {
    let steps = |restarts| {
        let mut bench = bench(Pod { restarts, ..leak() }, &[]);
        bench.at(0, 198);
        [3_900, 4_000].map(|ms| bench.at(ms, 198)).join(",")
            + &if restarts { String::new() } else { bench.at(59_000, 198) }
    };
    assert_eq!([true, false].map(steps), [",SIGTERM", ",SIGKILL"]);
}

#[test]
fn a_daemonset_pod_is_restarted_in_place_or_evicted_if_the_signal_fails() {
    let mut daemon = leak();
    daemon.api.owner = Some(Owner { kind: "DaemonSet".into(), ..Owner::default() });
    let mut bench = bench(daemon, &[]);
    assert_eq!(bench.at(0, 198), "+memory.high SIGTERM");
    bench.answer(5, Rung::Signal, Verdict::Failed);
    assert_eq!(bench.at(10, 198), "+cgroup.freeze evict");
}

#[test]
fn a_pod_that_ignores_the_guards_own_sigterm_is_killed_even_if_the_signal_has_risen_meanwhile() {
    let mut bench = bench(leak(), &[]);
    bench.at(0, 198);
    assert_eq!(bench.at(4_000, 198), "SIGTERM");
    bench.answer(4_005, Rung::Signal, Verdict::Done);
    assert_eq!([bench.at(13_900, 4_000), bench.at(14_001, 4_000)], ["-memory.high -cgroup.freeze", "SIGKILL"]);
}

#[test]
fn a_refused_pod_is_let_go_when_the_shortage_ends() {
    let mut bench = bench(leak(), &[]);
    bench.at(0, 198);
    bench.answer(50, Rung::Evict, Verdict::Refused);
    assert_eq!(bench.at(3_000, 4_000), "-memory.high -cgroup.freeze Needless");
}
