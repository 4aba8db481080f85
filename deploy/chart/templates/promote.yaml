{{- $version := include "evictguard.promoteVersion" . }}
{{- if $version }}
{{- $trusted := prepend (dig "protect" "trustedNamespaces" list .Values.config | default list) "kube-system" }}
{{- /* Under another name than `audit --policy` prints, so that Helm can install it beside that. */}}
{{ .Files.Get "promote.yaml"
  | replace "admissionregistration.k8s.io/v1\n" (printf "admissionregistration.k8s.io/%s\n" $version)
  | replace "[\"kube-system\"" (toJson $trusted | trimSuffix "]")
  | replace "evictguard-promote" (printf "%s-networking" (include "evictguard.name" .)) }}
{{- end }}
