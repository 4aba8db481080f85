//! The objects that scenarios create, and what became of them.

use serde_json::{Value, json};

/// A pod that runs `hog` with the given steps and has an emptyDir at `/scratch`.
#[derive(Clone)]
pub struct Pod(pub Value);

/// The pods that a scenario may lose are the ones whose names begin with `culprit`.
pub fn pod(name: &str, steps: &str) -> Pod {
    let container = json!({
        "name": "main", "image": "lab.local/hog:1", "args": steps.split_whitespace().collect::<Vec<_>>(),
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    });
    Pod(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default", "labels": {"lab": name}},
        "spec": {"containers": [container], "volumes": [{"name": "scratch", "emptyDir": {}}], "automountServiceAccountToken": false},
    }))
}

/// A pod that runs one of the node's own programs.
pub fn shell(name: &str, command: &str) -> Pod {
    let mut pod = pod(name, "");
    let container = &mut pod.0["spec"]["containers"][0];
    (container["command"], container["workingDir"]) =
        (json!(["/bin/sh", "-c", format!("exec {command}")]), "/scratch".into());
    ["/usr", "/bin", "/lib", "/lib64"].into_iter().fold(pod, Pod::reads)
}

/// A culprit of priority 1000, which kubelet evicts after the CNI.
pub fn culprit(steps: &str) -> Pod {
    pod("culprit", steps).class("business")
}

impl Pod {
    pub fn spec(mut self, field: &str, value: Value) -> Self {
        self.0["spec"][field] = value;
        self
    }

    pub fn class(self, class: &str) -> Self {
        self.spec("priorityClassName", class.into())
    }

    pub fn resource(mut self, kind: &str, resource: &str, mib: i64) -> Self {
        self.0["spec"]["containers"][0]["resources"][kind][resource] = format!("{mib}Mi").into();
        self
    }

    pub fn request(self, mib: i64) -> Self {
        self.resource("requests", "memory", mib)
    }

    pub fn limit(self, mib: i64) -> Self {
        self.resource("limits", "memory", mib)
    }

    pub fn cpu_request(mut self, amount: &str) -> Self {
        self.0["spec"]["containers"][0]["resources"]["requests"]["cpu"] = amount.into();
        self
    }

    /// Mounts a directory of the node in the same place, read-only.
    pub fn reads(mut self, path: &str) -> Self {
        let name = path.replace('/', "");
        let mounts = &mut self.0["spec"]["containers"][0]["volumeMounts"];
        *mounts = [items(mounts), &[json!({"name": name, "mountPath": path, "readOnly": true})]].concat().into();
        let volumes =
            [items(&self.0["spec"]["volumes"]), &[json!({"name": name, "hostPath": {"path": path}})]].concat();
        self.spec("volumes", volumes.into())
    }

    /// Makes `/scratch` a directory of the node, the same for every pod.
    pub fn local_volume(mut self) -> Self {
        self.0["spec"]["volumes"][0] =
            json!({"name": "scratch", "hostPath": {"path": "/ballast/volume", "type": "DirectoryOrCreate"}});
        self
    }

    /// Lets it ask for a real-time priority, and lock its memory.
    pub fn real_time(mut self) -> Self {
        self.0["spec"]["containers"][0]["securityContext"] = json!({"capabilities": {"add": ["SYS_NICE", "IPC_LOCK"]}});
        self
    }

    /// Makes it the pod of a networking add-on that has this `k8s-app` label and no priority class.
    pub fn addon(mut self, label: &str) -> Self {
        self.0["metadata"]["namespace"] = "kube-system".into();
        self.0["metadata"]["labels"]["k8s-app"] = label.into();
        self.spec("hostNetwork", true.into())
    }

    /// A Deployment, DaemonSet or Job that makes such pods.
    pub fn owned_by(self, kind: &str) -> Value {
        let (metadata, labels) = (&self.0["metadata"], &self.0["metadata"]["labels"]);
        let mut spec = json!({"template": {"metadata": {"labels": labels}, "spec": self.0["spec"]}});
        if kind != "Job" {
            spec["selector"] = json!({"matchLabels": labels});
        }
        json!({"apiVersion": if kind == "Job" { "batch/v1" } else { "apps/v1" }, "kind": kind, "metadata": metadata, "spec": spec})
    }

    /// A budget that forbids evicting it.
    pub fn budget(&self) -> Value {
        let metadata = &self.0["metadata"];
        json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata,
            "spec": {"minAvailable": 1, "selector": {"matchLabels": metadata["labels"]}},
        })
    }
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `ok`, `removed`, `killed xN`, or why it is not running.
pub fn fate(pod: Option<&Value>) -> String {
    let Some(pod) = pod.filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()) else { return "removed".into() };
    let status = &pod["status"];
    if status["phase"] != "Running" {
        return status["reason"].as_str().or(status["phase"].as_str()).unwrap_or_default().into();
    }
    let deaths = |container: &Value| {
        container["restartCount"].as_u64().unwrap_or(0) + u64::from(container["state"]["running"].is_null())
    };
    match items(&status["containerStatuses"]).iter().map(deaths).sum::<u64>() {
        0 => "ok".into(),
        deaths => format!("killed x{deaths}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_restarted_or_was_evicted_is_not_ok() {
        let running = |restarts| json!({"status": {"phase": "Running", "containerStatuses": [{"restartCount": restarts, "state": {"running": {}}}]}});
        let evicted = json!({"status": {"phase": "Failed", "reason": "Evicted"}});
        let fates = [Some(&running(0)), Some(&running(2)), Some(&evicted), None].map(fate);
        assert_eq!(fates, ["ok", "killed x2", "Evicted", "removed"]);
    }
}
