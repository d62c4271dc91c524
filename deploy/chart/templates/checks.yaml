{{- /* Renders nothing. It refuses what values.schema.json cannot, or not in clear words. */ -}}
{{- $aliases := list }}
{{- range $host := (include "wharfinger.hosts" . | fromJson).all }}
{{- range $name, $backend := $host.backends }}
  {{- range $alias, $target := $backend.aliases }}
    {{- if eq (toString $target) "mode" }}{{ $aliases = append $aliases $alias }}{{ end }}
  {{- end }}
  {{- with include "wharfinger.driverName" (list $name $backend) }}
    {{- if pick ($backend.grants | default dict) "csi" "publish" }}
      {{- fail (printf "backend %s: under `csi` and `publish` another driver mounts the volumes: remove `csiDriver`" $name) }}
    {{- else if and (ne $host.kind "DaemonSet") (not (pick ($backend.grants | default dict) "nfs" "iscsi")) }}
      {{- fail (printf "backend %s: with `csiDriver`, only its own host can mount its volumes: move it to `backends`, or give it an `nfs` grant" $name) }}
{{- else if not (regexMatch "^[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?$" .) }}
      {{- fail (printf "backend %s: a CSI driver's name is up to 63 lower-case letters, digits, `-` and `.`: change `provisioner`" $name) }}
    {{- end }}
  {{- end }}
  {{- with include "wharfinger.grantsProblem" ($backend.grants | default dict) }}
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
