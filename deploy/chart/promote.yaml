# Gives networking pods a critical priority class as they are created, so that kubelet never evicts them.
# Printed by `evictguard audit --policy`.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: evictguard-promote
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: ["kube-system","calico-system","calico-vpp-dataplane","cilium","cilium-system","coredns","coredns-system","frr-k8s-system","istio-cni","istio-system","kmesh-system","kube-flannel","kube-ovn","linkerd-cni","metallb-system","nsx-system","openelb-system","openshift-dns","openshift-frr-k8s","openshift-multus","openshift-ovn-kubernetes","openshift-sdn","openshift-sriov-network-operator","ovn-kubernetes","purelb","spiderpool","sriov-network-operator","submariner-operator"]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: isTrusted
      expression: >-
        request.namespace in ["kube-system"]
    - name: addons
      expression: |-
        [
          {"images":["calico/node","calico-node","tigera/cnx-node"],"labels":["k8s-app=calico-node","app.kubernetes.io/name=calico-node"],"namespaces":["calico-system"]},
          {"images":["calico/typha","calico-typha"],"labels":["k8s-app=calico-typha","app.kubernetes.io/name=calico-typha"],"namespaces":["calico-system"]},
          {"images":[],"labels":["k8s-app=canal","k8s-app=canal-node"],"namespaces":[]},
          {"images":[],"labels":["k8s-app=cilium","k8s-app=anetd","app.kubernetes.io/name=cilium-agent"],"namespaces":["cilium","cilium-system"]},
          {"images":[],"labels":["k8s-app=cilium-envoy","app.kubernetes.io/name=cilium-envoy"],"namespaces":["cilium","cilium-system"]},
          {"images":[],"labels":["io.cilium/app=operator","app.kubernetes.io/name=cilium-operator"],"namespaces":["cilium","cilium-system"]},
          {"images":["flannel"],"labels":["app=flannel","k8s-app=flannel"],"namespaces":["kube-flannel"]},
          {"images":["weave-kube"],"labels":["name=weave-net"],"namespaces":[]},
          {"images":["kube-router"],"labels":["k8s-app=kube-router"],"namespaces":[]},
          {"images":[],"labels":["component=antrea-agent"],"namespaces":[]},
          {"images":[],"labels":["component=antrea-controller"],"namespaces":[]},
          {"images":["amazon-k8s-cni"],"labels":["k8s-app=aws-node","app.kubernetes.io/name=aws-node"],"namespaces":[]},
          {"images":["azure-cns"],"labels":["k8s-app=azure-cns"],"namespaces":[]},
          {"images":[],"labels":["k8s-app=netd"],"namespaces":[]},
          {"images":[],"labels":["app=ovnkube-node"],"namespaces":["ovn-kubernetes","openshift-ovn-kubernetes"]},
          {"images":[],"labels":["app=ovs-node","app=ovs,component=network"],"namespaces":["ovn-kubernetes","kube-ovn"]},
          {"images":[],"labels":["name=ovnkube-master","name=ovnkube-db","name=ovnkube-control-plane","app=ovnkube-control-plane","app=ovn-central","app=kube-ovn-controller"],"namespaces":["ovn-kubernetes","openshift-ovn-kubernetes","kube-ovn"]},
          {"images":[],"labels":["app=kube-ovn-cni","app.kubernetes.io/name=kube-ovn-cni"],"namespaces":["kube-ovn"]},
          {"images":["multus-cni"],"labels":["app=multus","name=multus","app=rke2-multus"],"namespaces":["openshift-multus"]},
          {"images":["kindnetd","kindnet"],"labels":["app=kindnet","k8s-app=kindnet"],"namespaces":[]},
          {"images":["kube-proxy","kube-proxy-amd64","kube-proxy-arm64"],"labels":["k8s-app=kube-proxy","component=kube-proxy"],"namespaces":[]},
          {"images":["ip-masq-agent","ip-masq-agent-v2"],"labels":["k8s-app=ip-masq-agent","k8s-app=azure-ip-masq-agent"],"namespaces":[]},
          {"images":["k8s-dns-node-cache"],"labels":["k8s-app=node-local-dns","k8s-app=nodelocaldns","app.kubernetes.io/name=node-local-dns"],"namespaces":[]},
          {"images":["coredns"],"labels":["k8s-app=kube-dns","k8s-app=coredns","app.kubernetes.io/name=coredns","dns.operator.openshift.io/daemonset-dns=default"],"namespaces":["coredns","coredns-system","openshift-dns"]},
          {"images":["kas-network-proxy/proxy-agent","apiserver-network-proxy-agent"],"labels":["k8s-app=konnectivity-agent","app=konnectivity-agent"],"namespaces":[]},
          {"images":["metallb/speaker","metallb-speaker"],"labels":["app=metallb,component=speaker","app.kubernetes.io/name=metallb,app.kubernetes.io/component=speaker"],"namespaces":["metallb-system"]},
          {"images":["kube-vip","kube-vip-iptables"],"labels":["app.kubernetes.io/name=kube-vip-ds","app.kubernetes.io/name=kube-vip","name=kube-vip-ds"],"namespaces":[]},
          {"images":["istio/install-cni"],"labels":["k8s-app=istio-cni-node"],"namespaces":["istio-system","istio-cni"]},
          {"images":["ztunnel"],"labels":["app=ztunnel","app.kubernetes.io/name=ztunnel"],"namespaces":["istio-system"]},
          {"images":["linkerd/cni-plugin"],"labels":["k8s-app=linkerd-cni"],"namespaces":["linkerd-cni"]},
          {"images":["acs/terway"],"labels":["app=terway","app=terway-eni","app=terway-eniip"],"namespaces":[]},
          {"images":[],"labels":["app=vcn-native-ip-cni"],"namespaces":[]},
          {"images":[],"labels":["app=sdn,component=network"],"namespaces":["openshift-sdn"]},
          {"images":[],"labels":["component=nsx-node-agent"],"namespaces":["nsx-system"]},
          {"images":["squat/kilo"],"labels":["app.kubernetes.io/name=kilo"],"namespaces":[]},
          {"images":["calicovpp/vpp"],"labels":["k8s-app=calico-vpp-node"],"namespaces":["calico-vpp-dataplane"]},
          {"images":["whereabouts","hardened-whereabouts"],"labels":["app=whereabouts","name=whereabouts","app=rke2-whereabouts","app=whereabouts-reconciler"],"namespaces":[]},
          {"images":["spiderpool-agent"],"labels":["app.kubernetes.io/component=spiderpool-agent"],"namespaces":["spiderpool"]},
          {"images":["nvidia-k8s-ipam"],"labels":["name=nv-ipam-node"],"namespaces":[]},
          {"images":["sriov-cni","sriov-network-device-plugin"],"labels":["app=sriov-cni","app=sriovdp","app=sriov-device-plugin","app=sriov-network-config-daemon"],"namespaces":["sriov-network-operator","openshift-sriov-network-operator"]},
          {"images":["ovs-cni-plugin"],"labels":["app=ovs-cni"],"namespaces":[]},
          {"images":["kumahq/kuma-cni"],"labels":["app=kuma-cni"],"namespaces":[]},
          {"images":[],"labels":["app=consul,component=cni"],"namespaces":[]},
          {"images":["kmesh-net/kmesh"],"labels":["app=kmesh"],"namespaces":["kmesh-system"]},
          {"images":["kube-network-policies"],"labels":["app=kube-network-policies","k8s-app=kube-network-policies"],"namespaces":[]},
          {"images":["azure-npm"],"labels":["k8s-app=azure-npm"],"namespaces":[]},
          {"images":["multi-networkpolicy-iptables","multi-networkpolicy-nftables"],"labels":["app=multi-networkpolicy","app=multus-networkpolicy"],"namespaces":[]},
          {"images":["frr-k8s"],"labels":["app=frr-k8s","app.kubernetes.io/component=frr-k8s","app.kubernetes.io/name=frr-k8s"],"namespaces":["frr-k8s-system","metallb-system","openshift-frr-k8s"]},
          {"images":["purelb/lbnodeagent"],"labels":["app=purelb,component=lbnodeagent","app.kubernetes.io/name=purelb,app.kubernetes.io/component=lbnodeagent"],"namespaces":["purelb"]},
          {"images":["openelb-speaker"],"labels":["app=openelb-speaker","app=openelb,component=speaker"],"namespaces":["openelb-system"]},
          {"images":["loxilb-io/loxilb"],"labels":["app=loxilb-app"],"namespaces":[]},
          {"images":["klipper-lb"],"labels":["svccontroller.k3s.cattle.io/svcname=traefik"],"namespaces":[]},
          {"images":["submariner-gateway","submariner-route-agent"],"labels":["app=submariner-gateway","app=submariner-routeagent"],"namespaces":["submariner-operator"]}
        ]
    - name: labels
      expression: >-
        has(object.metadata.labels) ? object.metadata.labels.map(key, key + '=' + object.metadata.labels[key]) : []
    - name: repository
      expression: >-
        '/' + object.spec.containers[0].image.split('@')[0].find('^.*/[^/:]*|^[^/:]*')
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    - name: writtenHostPaths
      expression: >-
        object.spec.?volumes.orValue([]).filter(volume, has(volume.hostPath) && variables.containers.exists(container,
        container.?volumeMounts.orValue([]).exists(mount, mount.name == volume.name && !mount.?readOnly.orValue(false))))
        .map(volume, volume.hostPath.path)
    - name: hasHostNetwork
      expression: object.spec.?hostNetwork.orValue(false)
    - name: administersNetwork
      expression: >-
        variables.containers.exists(container, container.?securityContext.?privileged.orValue(false) ||
        container.?securityContext.?capabilities.?add.orValue([]).exists(name, name.matches('^(CAP_)?(NET_ADMIN|ALL)$')))
    - name: isNetworking
      expression: |-
        variables.addons.exists(addon, (variables.isTrusted || request.namespace in addon.namespaces) && (
          addon.labels.exists(set, set.split(',').all(label, label in variables.labels)) ||
          addon.images.exists(image, variables.repository.endsWith('/' + image))
        )) || variables.isTrusted && object.spec.?restartPolicy.orValue('Always') == 'Always' && (
          variables.hasHostNetwork && variables.writtenHostPaths.exists(path, path.matches('(/cni/net[.]d|/etc/cni|/args/cni-network)/*$')) ||
          variables.writtenHostPaths.exists(path, path.matches('(/cni/net[.]d|/etc/cni|/args/cni-network|/cni/bin|/opt/cni|/libexec/cni)/*$')) ||
          variables.hasHostNetwork && variables.administersNetwork && variables.writtenHostPaths.exists(path, path.matches('(^/etc)/*$')) && variables.writtenHostPaths.exists(path, path.matches('(^/opt)/*$')) && variables.writtenHostPaths.exists(path, path.matches('(/run/xtables[.]lock)/*$')) ||
          variables.hasHostNetwork && variables.administersNetwork && variables.writtenHostPaths.exists(path, path.matches('(/run/xtables[.]lock)/*$'))
        )
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: isCritical
      expression: object.spec.?priority.orValue(0) >= 2000000000
    - name: isPromoted
      expression: >-
        variables.isCritical && 'evictguard/promoted-from' in variables.annotations
    - name: isPerNode
      expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind in ['ReplicaSet', 'StatefulSet', 'Job'])
    - name: class
      expression: >-
        variables.isPerNode ? 'system-node-critical' : 'system-cluster-critical'
    # The rest is about one quota, which is the parameter.
    - name: quotaCountsClass
      expression: >-
        'PriorityClass' in params.spec.?scopes.orValue([]) ||
        params.spec.?scopeSelector.?matchExpressions.orValue([]).exists(scope, scope.scopeName == 'PriorityClass' &&
        (scope.operator == 'Exists' ||
        scope.operator == (variables.class in scope.?values.orValue([]) ? 'In' : 'NotIn')))
    # Only a count of pods is sure not to refuse one, and only with room for the others that are being created.
    - name: quotaHasRoom
      expression: >-
        params.spec.?hard.orValue({}).all(key, key in ['pods', 'count/pods'] && key in params.?status.?used.orValue({}) &&
        !quantity(string(params.spec.hard[key])).isLessThan(quantity(string(params.status.used[key])).add(100)))
    # A cluster that keeps such a quota in kube-system, as GKE does, refuses the class wherever there is none.
    - name: quotaMayRefuse
      expression: >-
        variables.quotaCountsClass && (params.metadata.namespace != request.namespace || !variables.quotaHasRoom)
    - name: action
      expression: >-
        variables.isCritical && !variables.isPromoted || 'kubernetes.io/config.mirror' in variables.annotations ||
        'evictguard/not-promoted' in variables.annotations || !variables.isNetworking ? 'none' :
        params == null ? (variables.isCritical ? 'none' : 'promote') :
        variables.quotaMayRefuse ? 'withhold' : 'none'
    - name: former
      expression: variables.annotations['evictguard/promoted-from'].split(',')
  # The bindings run in no fixed order, so a quota both forbids a promotion and takes back one that came first.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          variables.action == 'none' ? [] :
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
          (variables.action == 'promote' ? [
            JSONPatch{op: 'add', path: '/metadata/annotations/evictguard~1promoted-from', value:
              object.spec.?priorityClassName.orValue('') + ',' + string(object.spec.?priority.orValue(0)) + ',' +
              object.spec.?preemptionPolicy.orValue('PreemptLowerPriority')},
            JSONPatch{op: 'add', path: '/spec/priorityClassName', value: variables.class},
            JSONPatch{op: 'add', path: '/spec/priority', value: variables.isPerNode ? 2000001000 : 2000000000},
            JSONPatch{op: 'add', path: '/spec/preemptionPolicy', value: 'PreemptLowerPriority'}
          ] : [
            JSONPatch{op: 'add', path: '/metadata/annotations/evictguard~1not-promoted', value:
              'the ResourceQuota ' + params.metadata.namespace + '/' + params.metadata.name + ' may refuse ' + variables.class}
          ] + (!variables.isPromoted ? [] : [
            JSONPatch{op: 'remove', path: '/metadata/annotations/evictguard~1promoted-from'},
            JSONPatch{op: 'add', path: '/spec/priorityClassName', value: variables.former[0]},
            JSONPatch{op: 'add', path: '/spec/priority', value: int(variables.former[1])},
            JSONPatch{op: 'add', path: '/spec/preemptionPolicy', value: variables.former[2]}
          ]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: evictguard-promote-own-quotas
spec:
  policyName: evictguard-promote
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: evictguard-promote-system-quotas
spec:
  policyName: evictguard-promote
  paramRef: {namespace: kube-system, selector: {}, parameterNotFoundAction: Allow}
---
# Last, so that nothing is promoted before the quotas are looked at.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: evictguard-promote
spec:
  policyName: evictguard-promote
