//! The chart on a real API server, through Helm and as rendered YAML. `helm` must be on the path.

mod control_plane;
mod program;

use std::process::Command;

use control_plane::objects::{node, with};
use control_plane::{ControlPlane, eventually, said};
use evictguard::cluster::TAINT_KEY;
use serde_json::{Value, json};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
const KINDS: &str = "daemonsets,jobs,serviceaccounts,configmaps,resourcequotas,clusterroles,clusterrolebindings,\
                     validatingadmissionpolicies,validatingadmissionpolicybindings";

fn helm(plane: &ControlPlane, arguments: &str) -> String {
    let mut command = Command::new("helm");
    command.args(arguments.split_whitespace()).arg(CHART).env("KUBECONFIG", &plane.kubeconfig);
    let output = command.env("KUBECACHEDIR", plane.directory.join("cache")).output().unwrap();
    assert!(output.status.success(), "helm {arguments}: {}", said(output).1);
    String::from_utf8(output.stdout).unwrap()
}

/// With a node for each pool, named after it.
fn cluster(pools: &[&str]) -> ControlPlane {
    let mut plane = ControlPlane::start();
    for pool in pools {
        plane.create(with(node(pool), json!({"metadata": {"labels": {"pool": pool}}})));
    }
    plane.start_controllers("daemonset");
    plane.start_scheduler();
    plane
}

fn guard_on(plane: &ControlPlane, node: &str) -> Value {
    let find = || plane.list("/api/v1/pods").into_iter().find(|pod| pod["spec"]["nodeName"] == node);
    eventually("a guard's pod", || find().is_some());
    find().unwrap()
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_report_release_that_selects_no_node_can_be_upgraded() {
    let plane = cluster(&["a"]);
    for level in ["text", "json"] {
        helm(
            &plane,
            &format!("upgrade --install none -n kube-system --timeout 30s --set nodeSelector.pool=z,logFormat={level}"),
        );
    }
    let hooks =
        helm(&plane, "template none --set nodeSelector.pool=z,config.publishStatus=false -s templates/hooks.yaml");
    let hooks = evictguard::config::yaml::documents(&hooks, "hooks").unwrap();
    let selectors =
        hooks.iter().filter(|it| it["kind"] == "Job").map(|job| &job["spec"]["template"]["spec"]["nodeSelector"]);
    assert_eq!(selectors.collect::<Vec<_>>(), [&json!({"kubernetes.io/os": "linux"}); 2]);
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn cleaning_up_after_one_release_leaves_the_others_alone() {
    let pools = ["acting", "demoted", "removed", "service"];
    let plane = cluster(&pools);
    for (pool, mode) in pools.into_iter().zip(["enforce", "report", "evict"]) {
        helm(&plane, &format!("install {pool} -n kube-system --set nodeSelector.pool={pool},mode={mode}"));
        guard_on(&plane, pool);
    }
    for pool in pools {
        let status = json!({
            "version": "1", "mode": "enforce", "state": "calm", "paused": false, "in_pod": pool != "service",
            "exposed_pods": [], "problems": {},
        });
        let annotations = json!({"evictguard/status": status.to_string()});
        let taints = json!([{"key": TAINT_KEY, "effect": "PreferNoSchedule"}]);
        plane.patch(
            &format!("/api/v1/nodes/{pool}"),
            json!({"metadata": {"annotations": annotations}, "spec": {"taints": taints}}),
        );
    }
    // Its pod outlives it, as on a large cluster. The hook's rights come from the hook's own role.
    plane.delete("/apis/apps/v1/namespaces/kube-system/daemonsets/removed-evictguard");
    let hooks = plane.directory.join("hooks.yaml");
    std::fs::write(&hooks, helm(&plane, "template removed -n kube-system -s templates/hooks.yaml")).unwrap();
    plane.kubectl(&["apply", "-f", hooks.to_str().unwrap()]);
    let token = plane.kubectl(&["-n", "kube-system", "create", "token", "removed-evictguard-cleanup"]);
    let mut undo = plane.evictguard_command();
    undo.args(["undo", "--abandoned", "--taints", "--annotations", "--kubeconfig"]);
    let (code, text) = said(undo.arg(plane.kubeconfig_with("hook", json!({"token": token.trim()}))).output().unwrap());
    assert_eq!(code, 0, "{text}");
    let left = pools.map(|pool| plane.get(&format!("/api/v1/nodes/{pool}")).unwrap());
    let left = left.map(|node| (node["spec"]["taints"].is_array(), node["metadata"]["annotations"].is_object()));
    assert_eq!(left, [(true, true), (false, true), (false, false), (false, true)]);
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn a_new_config_reaches_a_node_only_with_its_new_pod() {
    let plane = cluster(&["a"]);
    let config = || guard_on(&plane, "a")["metadata"]["annotations"]["evictguard/config"].take();
    for victims in [3, 9] {
        helm(
            &plane,
            &format!(
                "upgrade --install it -n kube-system --set updateStrategy.type=OnDelete,config.maxVictims={victims}"
            ),
        );
        assert_eq!(config(), "maxVictims: 3\n");
    }
    let old = guard_on(&plane, "a");
    assert!(old["spec"]["volumes"].as_array().unwrap().iter().all(|volume| volume["configMap"].is_null()));
    plane.delete(&control_plane::path_of(&with(old, json!({"apiVersion": "v1", "kind": "Pod"}))));
    assert_eq!(config(), "maxVictims: 9\n");
}

#[test]
#[ignore = "needs a control plane: set EVICTGUARD_K8S_BIN"]
fn rendered_it_installs_upgrades_and_deletes_with_or_without_its_hooks() {
    let plane = ControlPlane::start();
    plane.kubectl(&["create", "namespace", "guards"]);
    let file = plane.directory.join("rendered.yaml");
    let extras = "dashboard.enabled=true,extraEnv[0].name=A,extraEnv[0].value=b,mountPropagation.root=None,\
                  extraVolumes[0].name=v,extraVolumes[0].hostPath.path=/v,\
                  extraVolumeMounts[0].name=v,extraVolumeMounts[0].mountPath=/v";
    for hooks in ["--no-hooks", ""] {
        for values in ["mode=report,image.tag=1", "mode=enforce,image.tag=2,config.maxVictims=2"] {
            std::fs::write(&file, helm(&plane, &format!("template it -n guards {hooks} --set {values},{extras}")))
                .unwrap();
            plane.kubectl(&["apply", "--validate=strict", "-f", file.to_str().unwrap()]);
        }
        assert!(plane.get("/api/v1/namespaces/guards/resourcequotas/it-evictguard").is_some());
        plane.kubectl(&["delete", "-f", file.to_str().unwrap()]);
        let left = plane.kubectl(&["get", KINDS, "-A", "-l", "app.kubernetes.io/name=evictguard", "-o", "json"]);
        let left: Value = serde_json::from_str(&left).unwrap();
        let expires = |object: &Value| object["spec"]["ttlSecondsAfterFinished"].is_number();
        assert!(left["items"].as_array().unwrap().iter().all(|it| hooks.is_empty() && expires(it)), "{left}");
    }
}
