{{/* Takes a backend's grants. Prints why the host would refuse them, or nothing. */}}
{{- define "wharfinger.grantsProblem" -}}
{{- $commands := .commands | default dict -}}
{{- $stores := keys (pick . "dirs" "lvm" "commands") | sortAlpha -}}
{{- if and .csi (gt (len .) 1) -}}
  a CSI driver does all the work: remove the grants other than `csi`
{{- else if gt (len $stores) 1 -}}
  one backend has one kind of storage: keep one of {{ join ", " $stores }}
{{- else if and (or .publish (.nfs | default dict).path) (not .dirs) -}}
  `publish`, and `nfs` with a `path`, serve directories: add a `dirs` grant
{{- else if and (pick . "filesystem" "iscsi") (not (or .lvm $commands.device $commands.locate)) -}}
  `filesystem` and `iscsi` need devices: add an `lvm` grant, or `commands` with `device` or `locate`
{{- else if .publish -}}
  {{- /* `${...}` is the driver's. */ -}}
  {{- include "wharfinger.unknownPlaceholders" (list "publish" (toJson .publish | replace "${" "") (list "volume" "path")) -}}
{{- else if $commands -}}
  {{- $own := list $commands.store $commands.probe.argv $commands.locate $commands.activate -}}
  {{- include "wharfinger.unknownPlaceholders" (list "commands" (toJson $own) (list "volume" "path")) -}}
  {{- $ofSnapshot := list "snapshot" "origin" -}}
  {{- include "wharfinger.unknownPlaceholders" (list "commands.snapshots" (toJson (dig "snapshots" "probe" "argv" list $commands)) $ofSnapshot) -}}
  {{- $byEffect := dict "snapshot" $ofSnapshot "destroysnapshot" $ofSnapshot "restore" (concat $ofSnapshot (list "volume" "path" "bytes")) -}}
  {{- range $name, $template := $commands.run -}}
    {{- $byHost := get $byEffect ($template.effect | trim | lower) | default (list "volume" "path" "bytes" "origin") -}}
    {{- $known := concat $byHost (keys ($template.values | default dict) | sortAlpha) -}}
    {{- include "wharfinger.unknownPlaceholders" (list (print "commands.run." $name) (toJson $template.argv) $known) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes a key, its text, and the placeholders that it may have. */}}
{{- define "wharfinger.unknownPlaceholders" -}}
{{- range regexFindAll `\{[A-Za-z][A-Za-z0-9]*\}` (index . 1) -1 | uniq -}}
  {{- if not (has (trimAll "{}" .) (last $)) -}}
    {{- printf "%s has the unknown placeholder %s: use one of %s. " (first $) . (join ", " (last $)) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
