//! What a node can run out of while it stays Ready, and no eviction is known to cure. These are only reported.

use std::fs;

use rustix::fs::inotify;
use rustix::io::Errno;

use super::Root;
use crate::model::Shortage;

/// A table this full drops entries in any burst.
const SHORT_PERCENT: u64 = 90;
/// Of the last minute.
const THRASHING_PERCENT: f64 = 10.0;

/// The shortage in a sentence, if there is one. What cannot be read is taken to be fine.
pub fn check(root: &Root, shortage: Shortage) -> Option<String> {
    let word = |path: &str, after: Option<&str>, skip: usize| {
        let text = fs::read_to_string(root.join(path)).ok()?;
        let text = after.map_or(Some(&*text), |mark| Some(text.split_once(mark)?.1))?;
        text.split_whitespace().nth(skip).map(String::from)
    };
    let number = |path, after, skip| word(path, after, skip)?.parse::<u64>().ok();
    let percent = |used: u64, limit: u64| used.saturating_mul(100).checked_div(limit).filter(|&it| it >= SHORT_PERCENT);
    match shortage {
        Shortage::Conntrack => {
            let limit = number("/proc/sys/net/netfilter/nf_conntrack_max", None, 0)?;
            let full = percent(number("/proc/sys/net/netfilter/nf_conntrack_count", None, 0)?, limit)?;
            Some(format!(
                "the conntrack table is {full}% full, and drops connections at {limit}; raise net.netfilter.nf_conntrack_max"
            ))
        }
        Shortage::TcpMemory => {
            let full = percent(
                number("/proc/net/sockstat", Some(" mem "), 0)?,
                number("/proc/sys/net/ipv4/tcp_mem", None, 2)?,
            )?;
            Some(format!(
                "TCP buffers are at {full}% of net.ipv4.tcp_mem, where packets are dropped; `ss -tm` shows who holds them"
            ))
        }
        Shortage::Inotify => inotify_setting(root).map(|setting| {
            format!("root can watch no more files, so kubelet and new pods may fail; raise fs.inotify.{setting}")
        }),
        // The node's own figure would also count a pod that is only at its own limit.
        Shortage::Thrashing => {
            let waiting: f64 = word("/sys/fs/cgroup/system.slice/memory.pressure", Some("avg60="), 0)?.parse().ok()?;
            (waiting >= THRASHING_PERCENT)
                .then(|| format!("the node's services waited for memory {waiting:.0}% of the last minute; reserve more for the system"))
        }
    }
}

/// The limit that has been reached. The kernel shows no count, so the only way to know is to ask for one more.
fn inotify_setting(root: &Root) -> Option<&'static str> {
    match inotify::init(inotify::CreateFlags::CLOEXEC) {
        // The same error means that this process has no descriptors left.
        Err(Errno::MFILE) if fs::File::open(root.join("/proc")).is_ok() => Some("max_user_instances"),
        Err(_) => None,
        Ok(instance) => {
            let watch = inotify::add_watch(instance, root.join("/proc"), inotify::WatchFlags::DELETE_SELF);
            (watch == Err(Errno::NOSPC)).then_some("max_user_watches")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(shortage: Shortage, files: &[(&str, &str)]) -> Option<String> {
        let directory = tempfile::tempdir().unwrap();
        let root = Root::new(directory.path());
        for (path, text) in files {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        check(&root, shortage)
    }

    #[test]
    fn conntrack_is_short_from_nine_tenths_and_never_without_a_limit() {
        let conntrack = |count, max| {
            let files = [
                ("/proc/sys/net/netfilter/nf_conntrack_count", count),
                ("/proc/sys/net/netfilter/nf_conntrack_max", max),
            ];
            checked(Shortage::Conntrack, &files)
        };
        assert!(conntrack("900\n", "1000\n").unwrap().contains("90% full"));
        assert_eq!([conntrack("899\n", "1000\n"), conntrack("900\n", "0\n")], [None, None]);
    }

    #[test]
    fn tcp_memory_is_measured_against_its_highest_level_and_apart_from_udp() {
        let tcp = |pages: u32| {
            let sockstat =
                format!("sockets: used 9\nTCP: inuse 3 orphan 0 tw 1 alloc 4 mem {pages}\nUDP: inuse 1 mem 5000\n");
            checked(
                Shortage::TcpMemory,
                &[("/proc/net/sockstat", &sockstat), ("/proc/sys/net/ipv4/tcp_mem", "500\t666\t1000\n")],
            )
        };
        assert_eq!([899, 900].map(|pages| tcp(pages).is_some()), [false, true]);
    }

    #[test]
    fn thrashing_is_a_tenth_of_the_last_minute() {
        let thrashing = |avg60: &str| {
            let pressure = format!(
                "some avg10=80.00 avg60={avg60} avg300=1.00 total=5\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=0\n"
            );
            checked(Shortage::Thrashing, &[("/sys/fs/cgroup/system.slice/memory.pressure", &pressure)]).is_some()
        };
        assert_eq!(["9.99", "10.00"].map(thrashing), [false, true]);
    }

    #[test]
    fn a_node_that_shows_none_of_them_is_short_of_none() {
        assert!(Shortage::ALL.iter().all(|&shortage| checked(shortage, &[("/proc/loadavg", "")]).is_none()));
    }
}
