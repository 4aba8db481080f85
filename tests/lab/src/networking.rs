//! The real kube-proxy and CoreDNS, and a client that measures them.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::lab::{Lab, within};
use crate::pods::{fate, name, pod, shell};

/// In the lab's range for Services.
const DNS_ADDRESS: &str = "203.0.113.10";
const PROGRAMS: &str = "/usr/local/networking";
/// How the names of the networking pods begin.
pub const PODS: [&str; 3] = ["weave-net", "kube-proxy", "coredns"];

/// What the client saw in some time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Queries {
    pub answered: u64,
    pub lost: u64,
    pub slowest_ms: f64,
}

fn objects() -> Vec<Value> {
    let metadata = |name: &str| json!({"name": name, "namespace": "kube-system"});
    let binding = |role: &str| {
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": format!("lab-{role}")},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": "kube-system"}],
        })
    };
    let addon = |name, label, command: &str| {
        shell(name, command).addon(label).spec("automountServiceAccountToken", true.into())
    };

    let flags = "--cluster-cidr=198.51.100.0/24 --hostname-override=node1 --conntrack-max-per-core=0";
    // Not through the Service, whose rules would come too late for a first connection.
    let server = "KUBERNETES_SERVICE_HOST=192.0.2.1 KUBERNETES_SERVICE_PORT=6443";
    let mut proxy = addon("kube-proxy", "kube-proxy", &format!("env {server} {PROGRAMS}/kube-proxy {flags}"))
        .class("system-node-critical")
        .reads("/etc/alternatives");
    proxy.0["spec"]["containers"][0]["securityContext"] = json!({"privileged": true});

    let corefile = "echo '.:53 {\n kubernetes cluster.local\n}' >Corefile";
    let dns = addon("coredns", "kube-dns", &format!("sh -c \"{corefile}; exec env {server} {PROGRAMS}/coredns\""))
        .spec("hostNetwork", false.into())
        .class("system-cluster-critical")
        .request(70)
        .limit(170)
        .cpu_request("100m");
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": metadata("kube-dns"),
        "spec": {"clusterIP": DNS_ADDRESS, "selector": {"k8s-app": "kube-dns"}, "ports": [{"port": 53, "protocol": "UDP"}]},
    });
    // Only this class keeps the kernel from killing it, which would end the count.
    let client = pod("dns-client", &format!("dns:{DNS_ADDRESS}")).class("system-node-critical").real_time();
    vec![
        binding("system:node-proxier"),
        binding("view"),
        proxy.owned_by("DaemonSet"),
        dns.owned_by("Deployment"),
        service,
        client.0,
    ]
}

/// Replaces the stand-in for kube-proxy, and returns once names resolve.
pub fn install(lab: &Lab) -> Result<()> {
    // Without the module, an answer that crosses the bridge keeps the address of the pod.
    lab.node(&format!("modprobe br_netfilter && mount --mkdir -o ro /dev/vdc {PROGRAMS}"))?;
    lab.kubectl("delete daemonset kube-proxy -n kube-system")?;
    lab.apply(&objects())?;
    let is_sound = || {
        let lately = queries(lab, lab.unix_ms()? - 3_000.0..f64::INFINITY)?;
        Ok(lately.answered > 0 && lately.lost == 0)
    };
    ensure!(within(120, is_sound)?, "names do not resolve");
    Ok(())
}

/// Applies the guard's admission policy, and replaces the CNI's pod so that it takes effect.
pub fn promote(lab: &Lab) -> Result<()> {
    let beta =
        ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];
    lab.script(&["api", beta[0], beta[1]], b"")?;
    lab.local("$GUARD audit --policy | kubectl apply -f -")?;
    let is_promoted = |pod: &Value| {
        name(pod).starts_with("weave-net") && pod["spec"]["priorityClassName"].is_string() && fate(Some(pod)) == "ok"
    };
    // The API server takes a moment to load the policy.
    let replace = || {
        lab.kubectl("delete pod -n kube-system -l name=weave-net")?;
        within(20, || Ok(lab.list("pods")?.iter().any(is_promoted)))
    };
    ensure!(within(60, replace)?, "the CNI was not promoted");
    Ok(())
}

pub fn queries(lab: &Lab, unix_ms: std::ops::Range<f64>) -> Result<Queries> {
    Ok(sum(&lab.node("cat /var/log/pods/default_dns-client_*/*/*.log 2>/dev/null; true")?, unix_ms))
}

fn sum(log: &str, unix_ms: std::ops::Range<f64>) -> Queries {
    let rows = log.lines().filter_map(|line| {
        let numbers: Vec<f64> = line.split(' ').filter_map(|word| word.parse().ok()).collect();
        <[f64; 4]>::try_from(numbers).ok().filter(|[at_ms, ..]| unix_ms.contains(at_ms))
    });
    rows.fold(Queries::default(), |sum, [_, answered, lost, slowest_us]| Queries {
        answered: sum.answered + answered as u64,
        lost: sum.lost + lost as u64,
        slowest_ms: sum.slowest_ms.max(slowest_us / 1e3),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_seconds_that_are_asked_for_count() {
        let log = "T stdout F 1000 dns 50 7 9000000\nT stdout F 2000 dns 48 2 1500\nT stdout F 3000 dns 50 0 900\n";
        assert_eq!(sum(log, 2_000.0..4_000.0), Queries { answered: 98, lost: 2, slowest_ms: 1.5 });
    }
}
