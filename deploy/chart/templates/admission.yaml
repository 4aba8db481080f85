{{- /*
RBAC cannot tie a service account to a node, but a pod's token names its node and admission can see that.
The policies for nodes and pods are there in every mode, so that they are in force before a change of mode grants
anything. The one for evictions costs other users time, so `report` goes without it.
*/ -}}

{{- /* Any namespace will do, so that moving the manifests with kustomize does not switch the policies off. */ -}}
{{- define "evictguard.isGuard" -}}
- name: guard
  expression: >-
    request.userInfo.username.startsWith('system:serviceaccount:') &&
    request.userInfo.username.endsWith(':{{ include "evictguard.name" . }}')
{{- end }}

{{- define "evictguard.ownNode" -}}
- name: node
  expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
{{- end }}

{{- /* True if a part of the object changed in no field but those listed. Takes the part and a CEL list. */ -}}
{{- define "evictguard.changesOnly" -}}
{{- $new := print "dyn(object." (first .) ")" }}{{ $old := print "dyn(oldObject." (first .) ")" -}}
[{{ $new }}, {{ $old }}].all(fields, fields.all(field,
field in {{ last . }} ||
(field in {{ $new }} && field in {{ $old }} &&
{{ $new }}[field] == {{ $old }}[field])))
{{- end }}

{{- if .Values.admissionPolicy.enabled }}
{{- $name := include "evictguard.name" . }}
{{- $policies := list "nodes" "pods" }}
{{- $bookkeeping := list "metadata" "['managedFields', 'resourceVersion', 'generation']" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "evictguard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions: {{- include "evictguard.isGuard" . | nindent 4 }}
  variables:
    {{- include "evictguard.ownNode" . | nindent 4 }}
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
        {{- include "evictguard.changesOnly" (list "spec" "['taints']") | nindent 8 }} &&
        {{- include "evictguard.changesOnly" (list "metadata" "['annotations', 'managedFields', 'resourceVersion', 'generation']") | nindent 8 }}
    - message: a guard's status and its history may have 8192 characters each
      reason: Forbidden
      expression: variables.ownKeys.all(key, size(variables.annotations[0][?key].orValue('')) <= 8192)
    {{- if eq .Values.mode "report" }}
    - message: a guard in report mode may not taint its node
      reason: Forbidden
      expression: size(object.spec.?taints.orValue([])) <= size(oldObject.spec.?taints.orValue([]))
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-pods
  labels: {{- include "evictguard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions: {{- include "evictguard.isGuard" . | nindent 4 }}
  variables:
    {{- include "evictguard.ownNode" . | nindent 4 }}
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
        {{- include "evictguard.changesOnly" (list "status" "['conditions']") | nindent 8 }} &&
        {{- include "evictguard.changesOnly" $bookkeeping | nindent 8 }}
{{- if and .Values.admissionPolicy.evictions (ne .Values.mode "report") }}
{{- $policies = append $policies "evictions" }}
---
# An Eviction does not name the node. So the pods of its namespace are the policy's parameters, and the one that it
# names is judged.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-evictions
  labels: {{- include "evictguard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    {{- include "evictguard.isGuard" . | nindent 4 }}
    - name: victim
      expression: params != null && params.metadata.name == request.name
  variables: {{- include "evictguard.ownNode" . | nindent 4 }}
  validations:
    - message: a guard may touch only the pods of its own node
      reason: Forbidden
      expression: params.spec.?nodeName == optional.of(variables.node)
    - message: a guard may not touch a critical pod
      reason: Forbidden
      expression: params.spec.?priority.orValue(0) < 2000000000
{{- end }}
{{- range $policies }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-{{ . }}
  labels: {{- include "evictguard.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}-{{ . }}
  validationActions: [Deny]
  {{- if eq . "evictions" }}
  # Deny would also hit other users, who expect NotFound from an empty namespace.
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}
{{- end }}
