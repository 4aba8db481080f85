# Gives networking pods a critical priority class as they are created, so that kubelet never evicts them.
# Printed by `evictguard audit --policy`.
apiVersion: admissionregistration.k8s.io/@VERSION@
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
          values: @NAMESPACES@
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: isTrusted
      expression: >-
        request.namespace in @TRUSTED@
    - name: addons
      expression: |-
        [
@ADDONS@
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
@TRAITS@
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
apiVersion: admissionregistration.k8s.io/@VERSION@
kind: MutatingAdmissionPolicyBinding
metadata:
  name: evictguard-promote-own-quotas
spec:
  policyName: evictguard-promote
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
---
apiVersion: admissionregistration.k8s.io/@VERSION@
kind: MutatingAdmissionPolicyBinding
metadata:
  name: evictguard-promote-system-quotas
spec:
  policyName: evictguard-promote
  paramRef: {namespace: kube-system, selector: {}, parameterNotFoundAction: Allow}
---
# Last, so that nothing is promoted before the quotas are looked at.
apiVersion: admissionregistration.k8s.io/@VERSION@
kind: MutatingAdmissionPolicyBinding
metadata:
  name: evictguard-promote
spec:
  policyName: evictguard-promote
