//! Making the guard thread run when little else on the node does.

use std::hint::black_box;
use std::time::Instant;

use rustix::mm::{Advice, MlockAllFlags, madvise, mlockall, munlockall};
use rustix::process::{Resource, Rlimit, getrlimit, setpriority_process, setrlimit};
use rustix::thread::CapabilitySet;
use thread_priority::{RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};

/// Returns what could not be done. Call it on the guard thread after the others have started, or they would
/// inherit its priority.
pub fn harden() -> Option<String> {
    let lacking = [
        (!lock_memory()).then_some("lock its memory (CAP_IPC_LOCK)"),
        (!hide_from_oom_killer()).then_some("set its oom_score_adj to -1000 (CAP_SYS_RESOURCE)"),
        (!raise_priority()).then_some("raise its scheduling priority (CAP_SYS_NICE)"),
    ];
    let lacking: Vec<_> = lacking.into_iter().flatten().collect();
    (!lacking.is_empty())
        .then(|| format!("the guard may be slow on a starved node, because it cannot {}", lacking.join(", or ")))
}

/// Lets go of the code that only start-up needed, which is a third of the program and would stay locked for good.
/// What is still needed comes back from the page cache as it runs.
pub fn shed_start_up_code() {
    let here = shed_start_up_code as *const () as usize;
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let code = maps.lines().filter(|line| line.contains(" r-xp ")).find_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
            .filter(|it| it.contains(&here))
    });
    let Some(code) = code else { return };
    munlockall().ok();
    // SAFETY: the range is the program's own read-only code, which is never written, so each page that is dropped
    // is read back from the file unchanged.
    #[expect(unsafe_code, reason = "no crate offers madvise on a mapping that it did not make")]
    let _best_effort = unsafe { madvise(code.start as *mut _, code.len(), Advice::LinuxDontNeed) };
    lock_memory();
}

fn lock_memory() -> bool {
    setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None }).ok();
    // Under a limit, locking future mappings would make a later allocation fail.
    let unlimited = getrlimit(Resource::Memlock).current.is_none()
        || rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    unlimited && mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT).is_ok()
}

fn hide_from_oom_killer() -> bool {
    const FILE: &str = "/proc/self/oom_score_adj";
    std::fs::write(FILE, "-1000").is_ok() || std::fs::read_to_string(FILE).is_ok_and(|score| score.trim() == "-1000")
}

/// The lowest real-time priority is ahead of every ordinary task, whatever the cgroups' weights.
fn raise_priority() -> bool {
    let policy = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::RoundRobin);
    thread_priority::set_thread_priority_and_policy(thread_priority::thread_native_id(), ThreadPriority::Min, policy)
        .is_ok()
        || setpriority_process(None, -20).is_ok()
}

/// The fastest that this machine's processes can take memory, which says how long it is safe to sleep. It differs a
/// hundredfold between machines, so it is measured.
pub fn measure_fill_rate() -> i64 {
    const HUGE_PAGE: usize = 2 << 20;
    /// Faults contend for the same locks, so more processors than this add little.
    const MAX_PROCESSORS: usize = 4;
    let fill = |_| {
        // Never touched but for one huge page, and so large that the allocator maps and unmaps it directly.
        let mut memory = vec![0_u8; 64 << 20];
        let start = memory.as_ptr().align_offset(HUGE_PAGE) + HUGE_PAGE;
        let began = Instant::now();
        memory[start..start + HUGE_PAGE].iter_mut().step_by(4096).for_each(|byte| *black_box(byte) = 1);
        began.elapsed()
    };
    let fastest = (0..4).map(fill).min().unwrap_or_default();
    // The node's processors, not those that this process's cgroup allows it.
    let processors = rustix::thread::sched_getaffinity(None).map_or(MAX_PROCESSORS, |set| set.count() as usize);
    ((HUGE_PAGE * processors.clamp(1, MAX_PROCESSORS)) as f64 / fastest.as_secs_f64().max(1e-5)) as i64
}
