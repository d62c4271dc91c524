{{/*
Helm has parsed the values before the chart sees them, so 0770 and 504 look alike. This fails on a number that
has probably lost its meaning. Takes `value`, its `path`, whether it `isMode`, and the `aliases` of `mode`.
*/}}
{{- define "wharfinger.checkNumbers" -}}
{{- if kindIs "map" .value -}}
  {{- range $key, $value := .value -}}
    {{- $isMode := or (has $key $.aliases) (regexMatch "(?i)((^|dir|directory|file)[-_]?mode|perm(ission)?s?|umask)$" $key) -}}
    {{- include "wharfinger.checkNumbers" (dict "value" $value "path" (print $.path "." $key) "isMode" $isMode "aliases" $.aliases) -}}
  {{- end -}}
{{- else if kindIs "slice" .value -}}
  {{- $program := first .value | toString | base -}}
  {{- $previous := "" -}}
  {{- range $index, $value := .value -}}
    {{- $followsFlag := and (has $program (list "mkdir" "install")) (has $previous (list "-m" "--mode")) -}}
    {{- $isMode := or $.isMode (eq $program "chmod") $followsFlag -}}
    {{- include "wharfinger.checkNumbers" (dict "value" $value "path" (printf "%s[%d]" $.path $index) "isMode" $isMode "aliases" $.aliases) -}}
    {{- $previous = toString $value -}}
  {{- end -}}
{{- else if kindIs "float64" .value -}}
  {{- /* From 2^53 on, a float cannot hold every whole number. */ -}}
  {{- if or (ge .value 9007199254740992.0) (le .value -9007199254740992.0) -}}
    {{- fail (printf "%s: Helm rounds a number this long, to %s. Put it in quotes" .path (toJson .value)) -}}
  {{- end -}}
  {{- /*
  Refused: 010 to 0777, and longer octals whose owner has r-x or more. So a bare 755 or 2770 passes, since
  nobody means 01363 or 05322.
  */ -}}
  {{- $number := int .value -}}
  {{- $octal := printf "0%o" $number -}}
  {{- if and .isMode (regexMatch "^0([0-7]{2,3}|[0-7][5-7][0-7]{2})$" $octal) -}}
    {{- fail (printf "%s: Helm reads both %s and %d as the number %d. Put the mode in quotes as you typed it: %q or \"%d\"" .path $octal $number $number $octal $number) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
