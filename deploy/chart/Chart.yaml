apiVersion: v2
name: evictguard
description: Stops the right pod before kubelet or the kernel takes out a Kubernetes node's networking
type: application
version: 0.2.0
appVersion: 0.2.0
# Admission policies, node names in tokens and the appArmorProfile field all arrived in 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [eviction, oom, node-pressure]
