{{- /* Renders nothing. It refuses what values.schema.json cannot, or not in clear words. */ -}}
{{- $aliases := list }}
{{- range $host := (include "wharfinger.hosts" . | fromJson).all }}
{{- range $name, $backend := $host.backends }}
  {{- range $alias, $target := $backend.aliases }}
    {{- if eq (toString $target) "mode" }}{{ $aliases = append $aliases $alias }}{{ end }}
  {{- end }}
  {{- $grants := $backend.grants | default dict }}
  {{- $isRemote := include "wharfinger.remoteGrant" $grants }}
  {{- if and $isRemote (eq ($backend.scope | default "" | trim | lower) "node") }}
    {{- fail (printf "backend %s: this storage lies on no node: remove `scope`" $name) }}
  {{- end }}
  {{- with include "wharfinger.driverName" (list $name $backend) }}
    {{- if and $isRemote ($grants.publish).csi }}
      {{- fail (printf "backend %s: with `publish.csi` another driver mounts the volumes: remove that, or `csiDriver`" $name) }}
    {{- else if and (not $isRemote) (pick $grants "csi" "publish") }}
      {{- fail (printf "backend %s: under `csi` and `publish` another driver mounts the volumes: remove `csiDriver`" $name) }}
    {{- else if and (ne $host.kind "DaemonSet") (not $isRemote) (not (pick $grants "nfs" "iscsi")) }}
      {{- fail (printf "backend %s: with `csiDriver`, only its own host can mount its volumes: move it to `backends`, or give it an `nfs` grant" $name) }}
    {{- else if not (regexMatch "^[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?$" .) }}
      {{- fail (printf "backend %s: a CSI driver's name is up to 63 lower-case letters, digits, `-` and `.`: change `provisioner`" $name) }}
    {{- end }}
  {{- end }}
  {{- with include "wharfinger.grantsProblem" $grants }}
    {{- fail (printf "backend %s: %s" $name .) }}
  {{- end }}
{{- end }}
{{- end }}

{{- $checked := dict "backends" .Values.backends }}
{{- range $key, $inner := dict "deployments" "backends" "sidecars" "backends" "storageClasses" "parameters" }}
  {{- range $name, $entry := get $.Values $key | default dict }}
    {{- $_ := set $checked (join "." (list $key $name $inner)) (get ($entry | default dict) $inner) }}
  {{- end }}
{{- end }}
{{- range $path, $value := $checked }}
  {{- include "wharfinger.checkNumbers" (dict "value" $value "path" $path "aliases" $aliases) }}
{{- end }}
