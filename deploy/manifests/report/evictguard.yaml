# Rendered from deploy/chart by deploy/render. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: evictguard
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: evictguard
    app.kubernetes.io/instance: "evictguard"
    app.kubernetes.io/version: "0.2.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: evictguard
  labels:
    app.kubernetes.io/name: evictguard
    app.kubernetes.io/instance: "evictguard"
    app.kubernetes.io/version: "0.2.0"
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: evictguard
  labels:
    app.kubernetes.io/name: evictguard
    app.kubernetes.io/instance: "evictguard"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: evictguard}
subjects:
  - {kind: ServiceAccount, name: evictguard, namespace: "kube-system"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: evictguard
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: evictguard
    app.kubernetes.io/instance: "evictguard"
    app.kubernetes.io/version: "0.2.0"
    evictguard/mode: report
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: evictguard
      app.kubernetes.io/instance: "evictguard"
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: evictguard
        app.kubernetes.io/name: evictguard
        app.kubernetes.io/version: 0.2.0
      annotations:
        # Each pod has its own copy of the config file, so a new one spreads no faster than the rollout.
        evictguard/config: |
          # Every key is optional: see docs/configuration.md.
    spec:
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      hostPID: true
      serviceAccountName: evictguard
      terminationGracePeriodSeconds: 15
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: evictguard
          args:
            - run
            - --mode=report
            - --listen=127.0.0.1:9857
            - --log-format=text
          ports:
            - {name: metrics, containerPort: 9857}
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          # Patient, because a starved node is the worst place for a restart.
          livenessProbe:
            httpGet:
              host: 127.0.0.1
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          image: "localhost/evictguard:0.2.0"
          imagePullPolicy: IfNotPresent
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - {name: EVICTGUARD_HOST_ROOT, value: /host}
            - {name: EVICTGUARD_STATE_DIR, value: /run/evictguard}
          resources:
            requests:
              cpu: 50m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            appArmorProfile:
              type: Unconfined
            capabilities:
              add:
              - CHECKPOINT_RESTORE
              - DAC_READ_SEARCH
              - IPC_LOCK
              - SYS_NICE
              - SYS_PTRACE
              - SYS_RESOURCE
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsUser: 0
            seLinuxOptions:
              type: spc_t
            seccompProfile:
              type: RuntimeDefault
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config-file, mountPath: /etc/evictguard, readOnly: true}
            # readOnly does not reach the mounts beneath, so those that control the node are listed too.
            - {name: root, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: run, mountPath: /host/run, readOnly: true, mountPropagation: HostToContainer}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: cgroup, mountPath: /host/sys/fs/cgroup, readOnly: true}
            - {name: state, mountPath: /run/evictguard}
            - {name: recordings, mountPath: /var/lib/evictguard}
      volumes:
        - name: config-file
          downwardAPI:
            items:
              - {path: config.yaml, fieldRef: {fieldPath: "metadata.annotations['evictguard/config']"}}
        - {name: root, hostPath: {path: /}}
        - {name: run, hostPath: {path: /run}}
        - {name: proc, hostPath: {path: /proc}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup}}
        - {name: state, hostPath: {path: /run/evictguard, type: DirectoryOrCreate}}
        - name: recordings
          hostPath: {path: "/var/lib/evictguard", type: DirectoryOrCreate}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: evictguard-nodes
  labels:
    app.kubernetes.io/name: evictguard
    app.kubernetes.io/instance: "evictguard"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: guard
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:') &&
        request.userInfo.username.endsWith(':evictguard')
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: otherTaints
      expression: >-
        [object, oldObject].map(node, node.spec.?taints.orValue([]).filter(taint,
        taint.key != 'evictguard/pressure' || taint.effect != 'PreferNoSchedule'))
    - name: annotations
      expression: "[object, oldObject].map(node, node.metadata.?annotations.orValue({}))"
    - name: ownKeys
      expression: "['evictguard/status', 'evictguard/history']"
  validations:
    - message: a guard may change only its own node
      reason: Forbidden
      expression: request.name == variables.node
    - message: a guard may change only the taint evictguard/pressure:PreferNoSchedule, its status and its history
      reason: Forbidden
      expression: >-
        variables.otherTaints[0] == variables.otherTaints[1] &&
        variables.annotations.all(each, each.all(key, key in variables.ownKeys ||
        variables.annotations[0][?key] == variables.annotations[1][?key])) &&
        [dyn(object.spec), dyn(oldObject.spec)].all(fields, fields.all(field,
        field in ['taints'] ||
        (field in dyn(object.spec) && field in dyn(oldObject.spec) &&
        dyn(object.spec)[field] == dyn(oldObject.spec)[field]))) &&
        [dyn(object.metadata), dyn(oldObject.metadata)].all(fields, fields.all(field,
        field in ['annotations', 'managedFields', 'resourceVersion', 'generation'] ||
        (field in dyn(object.metadata) && field in dyn(oldObject.metadata) &&
        dyn(object.metadata)[field] == dyn(oldObject.metadata)[field])))
    - message: a guard's status and its history may have 8192 characters each
      reason: Forbidden
      expression: variables.ownKeys.all(key, size(variables.annotations[0][?key].orValue('')) <= 8192)
    - message: a guard in report mode may not taint its node
      reason: Forbidden
      expression: size(object.spec.?taints.orValue([])) <= size(oldObject.spec.?taints.orValue([]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: evictguard-pods
  labels:
    app.kubernetes.io/name: evictguard
    app.kubernetes.io/instance: "evictguard"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: guard
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:') &&
        request.userInfo.username.endsWith(':evictguard')
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: otherConditions
      expression: >-
        [object, oldObject].map(pod, pod.status.?conditions.orValue([]).filter(condition,
        condition.type != 'DisruptionTarget'))
  validations:
    - message: a guard may touch only the pods of its own node
      reason: Forbidden
      expression: oldObject.spec.?nodeName == optional.of(variables.node)
    - message: a guard may not touch a critical pod
      reason: Forbidden
      expression: oldObject.spec.?priority.orValue(0) < 2000000000
    - message: a guard may change only the condition DisruptionTarget
      reason: Forbidden
      expression: >-
        request.operation == 'DELETE' ||
        variables.otherConditions[0] == variables.otherConditions[1] &&
        [dyn(object.status), dyn(oldObject.status)].all(fields, fields.all(field,
        field in ['conditions'] ||
        (field in dyn(object.status) && field in dyn(oldObject.status) &&
        dyn(object.status)[field] == dyn(oldObject.status)[field]))) &&
        [dyn(object.metadata), dyn(oldObject.metadata)].all(fields, fields.all(field,
        field in ['managedFields', 'resourceVersion', 'generation'] ||
        (field in dyn(object.metadata) && field in dyn(oldObject.metadata) &&
        dyn(object.metadata)[field] == dyn(oldObject.metadata)[field])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: evictguard-nodes
  labels:
    app.kubernetes.io/name: evictguard
    app.kubernetes.io/instance: "evictguard"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: evictguard-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: evictguard-pods
  labels:
    app.kubernetes.io/name: evictguard
    app.kubernetes.io/instance: "evictguard"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: evictguard-pods
  validationActions: [Deny]
