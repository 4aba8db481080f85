//! Making the guard thread run when little else on the node does.

use std::hint::black_box;
use std::ops::Range;
use std::time::Instant;

use rustix::mm::{Advice, MlockAllFlags, madvise, mlockall, munlockall};
use rustix::process::{Resource, Rlimit, getrlimit, setpriority_process, setrlimit};
use rustix::thread::CapabilitySet;
use thread_priority::{RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};

/// No setting of the guard's would help, so it is a note and not a problem.
const NOT_REAL_TIME: &str = "the kernel refuses the guard real-time priority, as kernels built with CONFIG_RT_GROUP_SCHED \
    do outside the root cgroup. It runs at nice -20, so on a node with no CPU to spare it can react later; a larger CPU \
    request, or CPUWeight= under systemd, makes up for that";

#[derive(PartialEq)]
enum Priority {
    RealTime,
    Nice,
    Ordinary,
}

/// Returns what could not be done. Call it on the guard thread after the others have started, or they would
/// inherit its priority.
pub fn harden() -> Option<String> {
    let priority = raise_priority();
    if priority == Priority::Nice {
        tracing::warn!("{NOT_REAL_TIME}");
    }
    let lacking = [
        (!lock_memory()).then_some("lock its memory (CAP_IPC_LOCK)"),
        (!hide_from_oom_killer()).then_some("set its oom_score_adj to -1000 (CAP_SYS_RESOURCE)"),
        (priority == Priority::Ordinary).then_some("raise its scheduling priority (CAP_SYS_NICE)"),
    ];
    let lacking: Vec<_> = lacking.into_iter().flatten().collect();
    (!lacking.is_empty())
        .then(|| format!("the guard may be slow on a starved node, because it cannot {}", lacking.join(", or ")))
}

/// A thread's stack would otherwise be backed, and locked, 2 MiB at a time. Call it before any thread starts.
pub fn refuse_huge_pages() {
    rustix::thread::disable_transparent_huge_pages(true).ok();
}

/// Lets go of the code and tables that only start-up needed, which would stay locked for good. What is still needed
/// comes back from the page cache as it runs.
pub fn shed_start_up_code() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    munlockall().ok();
    for range in unwritten_parts(&maps, shed_start_up_code as *const () as usize) {
        // SAFETY: the range is a read-only part of the program's own file that is never written, so each page that
        // is dropped is read back unchanged.
        #[expect(unsafe_code, reason = "no crate offers madvise on a mapping that it did not make")]
        let _best_effort = unsafe { madvise(range.start as *mut _, range.len(), Advice::LinuxDontNeed) };
    }
    lock_memory();
}

/// The code at this address, and the start of its file. Later read-only parts hold addresses that the loader wrote.
fn unwritten_parts(maps: &str, code: usize) -> Vec<Range<usize>> {
    let mappings = maps.lines().filter_map(|line| {
        let [range, access, offset, device, inode] = *line.split(' ').collect::<Vec<_>>().first_chunk()?;
        let (start, end) = range.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let is_unwritten = access == "r-xp" || (access == "r--p" && u64::from_str_radix(offset, 16) == Ok(0));
        is_unwritten.then_some((range, (device, inode)))
    });
    let program = mappings.clone().find(|(range, _)| range.contains(&code)).map(|(_, file)| file);
    mappings.filter(|(_, file)| Some(*file) == program && file.1 != "0").map(|(range, _)| range).collect()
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
fn raise_priority() -> Priority {
    let policy = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::RoundRobin);
    let thread = thread_priority::thread_native_id();
    if thread_priority::set_thread_priority_and_policy(thread, ThreadPriority::Min, policy).is_ok() {
        Priority::RealTime
    } else if setpriority_process(None, -20).is_ok() {
        Priority::Nice
    } else {
        Priority::Ordinary
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_programs_unwritten_parts_are_shed() {
        let maps = "1000-2000 r--p 00000000 fe:00 7 /guard\n2000-3000 r-xp 00001000 fe:00 7 /guard\n\
                    3000-4000 r--p 00002000 fe:00 7 /guard\n4000-5000 rw-p 00003000 fe:00 7 /guard\n\
                    5000-6000 r--p 00000000 00:00 0 \n6000-7000 r-xp 00000000 fe:00 8 /libc\n7000-8000 r-xp 00000000 00:00 0 ";
        assert_eq!(unwritten_parts(maps, 0x2800), [0x1000..0x2000, 0x2000..0x3000]);
        assert!(unwritten_parts(maps, 0x7800).is_empty(), "anonymous code could not be read back");
    }
}
