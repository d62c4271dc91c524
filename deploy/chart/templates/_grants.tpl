{{/* Takes a backend's grants. Prints the name of the one whose storage is elsewhere, or nothing. */}}
{{- define "wharfinger.remoteGrant" -}}
{{- if hasKey . "api" -}}
  api
{{- else if and .commands .publish (not (pick .commands "directory" "device" "locate")) -}}
  commands
{{- end -}}
{{- end -}}

{{/* Takes a backend's grants. Prints why the host would refuse them, or nothing. */}}
{{- define "wharfinger.grantsProblem" -}}
{{- $commands := .commands | default dict -}}
{{- $stores := keys (pick . "dirs" "lvm" "commands") | sortAlpha -}}
{{- /* The chart cannot read a file of templates, which may give a `device`. */ -}}
{{- $mayHaveDevices := or .lvm $commands.device $commands.locate (and $commands.templates (not $commands.directory)) -}}
{{- if include "wharfinger.remoteGrant" . -}}
  {{- include "wharfinger.remoteProblem" . -}}
{{- else if and .csi (gt (len .) 1) -}}
  a CSI driver does all the work: remove the grants other than `csi`
{{- else if gt (len $stores) 1 -}}
  one backend has one kind of storage: keep one of {{ join ", " $stores }}
{{- else if and .publish $commands -}}
  `commands` with `directory`, `device` or `locate` is for a node's own storage: remove that key, or `publish`
{{- else if and (or .publish (.nfs | default dict).path) (not .dirs) -}}
  `publish`, and `nfs` with a `path`, serve directories: add a `dirs` grant
{{- else if and (pick . "filesystem" "iscsi") (not $mayHaveDevices) -}}
  `filesystem` and `iscsi` need devices: add an `lvm` grant, or `commands` with `device` or `locate`
{{- else if .publish -}}
  {{- /* `${...}` is the driver's. */ -}}
  {{- include "wharfinger.unknownPlaceholders" (list "publish" (toJson .publish | replace "${" "") (list "volume" "path")) -}}
{{- else if $commands -}}
  {{- include "wharfinger.templatesProblem" (dict "name" "commands" "grant" $commands) -}}
{{- end -}}
{{- end -}}

{{/* The same, for storage that is elsewhere. */}}
{{- define "wharfinger.remoteProblem" -}}
{{- $name := include "wharfinger.remoteGrant" . -}}
{{- $grant := get . $name -}}
{{- $others := keys (omit . $name "publish") | sortAlpha -}}
{{- $url := $grant.url | default "" | trim | lower -}}
{{- if $others -}}
  the storage is elsewhere, so only `publish` goes with `{{ $name }}`: remove {{ join ", " $others }}
{{- else if not .publish -}}
  `api` needs a `publish` grant, which says how pods reach the volumes
{{- else if and (regexMatch "^(https|wss):" $url) (not (pick $grant "ca" "fingerprint")) -}}
  say whom to trust at `api.url`: add `ca`, with the text of a PEM file, or `fingerprint`
{{- else if and (regexMatch "^(http|ws):" $url) (not (regexMatch `://(127\.|\[[0:]+1\])` $url)) -}}
  without TLS, `api.url` must be a loopback address: use https:// or wss://
{{- else if and .publish.iscsi $grant.probe (not (hasKey $grant.probe "size")) -}}
  a disk must never shrink, so with `publish.iscsi` give the probe a `size`, which points at its bytes
{{- else -}}
  {{- include "wharfinger.templatesProblem" (dict "name" $name "grant" $grant "publish" .publish) -}}
{{- end -}}
{{- end -}}

{{/* Takes the `name` of a `grant` of commands or requests, and its `publish` if the storage is elsewhere. */}}
{{- define "wharfinger.templatesProblem" -}}
{{- $grant := .grant -}}
{{- $snapshotProbe := ($grant.snapshots).probe | default dict -}}
{{- $lookups := dict "probe" ($grant.probe | default dict) -}}
{{- range $name, $lookup := $grant.lookups }}{{ $_ := set $lookups (print "lookups." $name) $lookup }}{{ end -}}

{{- $captures := list -}}
{{- range $lookups }}{{ $captures = concat $captures (keys (.capture | default dict) | sortAlpha) }}{{ end -}}
{{- $files := keys (($grant.credential).files | default dict) | sortAlpha -}}
{{- $ofVolume := concat (ternary (list "volume" "path") (list "volume") (empty .publish)) $captures $files -}}
{{- $ofOrigin := list "origin" -}}
{{- range $captures }}{{ $ofOrigin = append $ofOrigin (print "origin" (title .)) }}{{ end -}}
{{- $ofSnapshot := concat (list "snapshot") $ofOrigin (keys ($snapshotProbe.capture | default dict) | sortAlpha) $files -}}

{{- /* Each is a key, a map that spells a command or a request, and the placeholders that it may have. */ -}}
{{- $actions := list (list "login" $grant.login (list "token" "username" "password")) (list "jobs" $grant.jobs (list "job")) -}}
{{- range $key, $action := pick $grant "store" "locate" "activate" -}}
  {{- $actions = append $actions (list $key (ternary $action (dict "argv" $action) (kindIs "map" $action)) $ofVolume) -}}
{{- end -}}
{{- $page := ternary list (list "page") (empty .publish) -}}
{{- range $key, $lookup := $lookups }}{{ $actions = append $actions (list $key $lookup (concat $ofVolume $page)) }}{{ end -}}
{{- $actions = append $actions (list "snapshots" $snapshotProbe (concat $ofSnapshot $page)) -}}
{{- $label := ternary list (list "label") (empty .publish) -}}
{{- $byEffect := dict "snapshot" $ofSnapshot "destroysnapshot" $ofSnapshot "restore" (concat $ofSnapshot $ofVolume (list "bytes")) -}}
{{- range $name, $template := $grant.run -}}
  {{- $byHost := concat (get $byEffect ($template.effect | trim | lower) | default (concat $ofVolume (list "bytes") $ofOrigin)) $label -}}
  {{- $known := dict "steps" (concat $byHost (keys ($template.values | default dict) | sortAlpha)) "cleanup" $byHost -}}
  {{- range $key, $steps := dict "steps" ($template.steps | default $template) "cleanup" $template.cleanup -}}
    {{- range ternary $steps (list $steps) (kindIs "slice" $steps) -}}
      {{- $actions = append $actions (list (print "run." $name) . (get $known $key | uniq)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- /* A file of templates for storage that is elsewhere has captures that the chart cannot see. */ -}}
{{- $knowsAll := not (and .publish $grant.templates) -}}
{{- $isJsonRpc := $grant.url | default "" | trim | lower | hasPrefix "ws" -}}
{{- range $actions -}}
  {{- $key := print $.name "." (first .) -}}
  {{- $known := last . -}}
  {{- with index . 1 -}}
    {{- $text := toJson (list (pick . "argv" "get" "post" "put" "patch" "delete" "query" "body" "params") (.list).where) -}}
    {{- if $grant.templates }}{{ $text = replace "${" "" $text }}{{ end -}}
    {{- if ne $isJsonRpc (hasKey . "call") -}}
      {{- printf "%s does not fit the `url`: use `call` with wss://, and `get`, `post` and the like with https://. " $key -}}
    {{- else if $knowsAll -}}
      {{- include "wharfinger.unknownPlaceholders" (list $key $text $known) -}}
    {{- end -}}
    {{- /* Once Helm has written it out, the host cannot tell this from a map that was meant. */ -}}
    {{- range $known -}}
      {{- if contains (printf `{"%s":null}` .) $text }}{{ printf "%s: YAML reads {%s} as a map: put it in quotes. " $key . }}{{ end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if and .publish $knowsAll -}}
  {{- include "wharfinger.unknownPlaceholders" (list "publish" (toJson .publish | replace "${" "") (prepend $captures "volume")) -}}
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
