//! The smallest objects that the API server accepts.

use serde_json::{Value, json};

/// `base` with `extra` merged in: maps are merged, and everything else is replaced.
pub fn with(mut base: Value, extra: Value) -> Value {
    match (&mut base, extra) {
        (Value::Object(fields), Value::Object(extra)) => {
            for (key, value) in extra {
                let old = fields.remove(&key).unwrap_or_default();
                fields.insert(key, with(old, value));
            }
            base
        }
        (_, extra) => extra,
    }
}

/// A Linux node that is ready.
pub fn node(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "allocatable": {"cpu": "2", "memory": "4Gi", "pods": "110"},
        },
    })
}

/// A pod that is running and ready on `node`.
pub fn pod(namespace: &str, name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": {"app": name}},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "app"}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// A DaemonSet or Deployment whose pods carry `k8s-app: NAME`, with `spec` merged into theirs.
pub fn workload(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let labels = json!({"k8s-app": name});
    let spec =
        with(json!({"containers": [{"name": name, "image": name, "resources": {"requests": {"cpu": "10m"}}}]}), spec);
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    })
}

/// The running pod that a workload, as the server returned it, would have on `node`. Its name is `WORKLOAD-NODE`.
pub fn pod_of(workload: &Value, node: &str) -> Value {
    let metadata = &workload["metadata"];
    let name = format!("{}-{node}", metadata["name"].as_str().unwrap());
    let mut pod = pod(metadata["namespace"].as_str().unwrap(), &name, node);
    pod["metadata"]["labels"] = json!({});
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": workload["apiVersion"],
        "kind": workload["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
        "controller": true,
    }]);
    with(pod, workload["spec"]["template"].clone())
}

/// A budget that allows no disruption of the pods with `labels`, with the status that its controller would write.
pub fn blocking_budget(namespace: &str, name: &str, labels: Value) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": labels}},
        "status": {
            "observedGeneration": 1,
            "disruptionsAllowed": 0,
            "currentHealthy": 1,
            "desiredHealthy": 1,
            "expectedPods": 1,
        },
    })
}
