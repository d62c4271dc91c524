# For `promtool test rules`. Each case has series that must fire, and others that come close and must not.
rule_files: [rules.json]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'wharfinger_unhealthy_volumes{backend="b", node="a", reason="missing"}', values: 2+0x60 }
      - { series: 'wharfinger_unhealthy_volumes{backend="b", node="a", reason="unserved"}', values: 1 1 0+0x60 }
    alert_rule_test:
      - { alertname: WharfingerVolumeUnhealthy, eval_time: 1m }
      - alertname: WharfingerVolumeUnhealthy
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, backend: b, node: a, reason: missing }
            exp_annotations: { summary: 2 volumes of b on a are missing. Their PVs have events. }

  - interval: 1m
    input_series:
      - { series: 'wharfinger_backend_ready{backend="down", node="a"}', values: 0+0x60 }
      - { series: 'wharfinger_backend_ready{backend="down", node="b"}', values: 0+0x60 }
      - { series: 'wharfinger_backend_ready{backend="up", node="sound"}', values: 1+0x60 }
      - { series: 'wharfinger_backend_ready{backend="up", node="diskless"}', values: 0+0x60 }
      - { series: 'wharfinger_backend_ready{backend="up", node="failed"}', values: 1 1 0+0x60 }
      # It came back from a reboot with a new address, and without its disk.
      - { series: 'wharfinger_backend_ready{backend="up", node="rebooted", instance="192.0.2.1:9808"}', values: 1 1 stale }
      - { series: 'wharfinger_backend_ready{backend="up", node="rebooted", instance="192.0.2.2:9808"}', values: _ _ _ 0+0x60 }
    alert_rule_test:
      - { alertname: WharfingerBackendDown, eval_time: 9m }
      - alertname: WharfingerBackendDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, backend: down }
            exp_annotations: { summary: No host can serve down. See wharfinger status. }
      - { alertname: WharfingerHostCannotServe, eval_time: 9m }
      - alertname: WharfingerHostCannotServe
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, backend: up, node: failed }
            exp_annotations: { summary: The host on failed can no longer serve up. See wharfinger status. }
          - exp_labels: { severity: warning, backend: up, node: rebooted, instance: "192.0.2.2:9808" }
            exp_annotations: { summary: The host on rebooted can no longer serve up. See wharfinger status. }

  - interval: 1m
    input_series:
      - { series: 'wharfinger_operation_failures_total{backend="b", node="a", operation="delete"}', values: 0+1x60 }
      - { series: 'wharfinger_operation_failures_total{backend="b", node="a", operation="expand"}', values: 0+1x5 5+0x55 }
    alert_rule_test:
      - { alertname: WharfingerOperationsFailing, eval_time: 10m }
      - alertname: WharfingerOperationsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, backend: b, operation: delete }
            exp_annotations: { summary: delete keeps failing on b. See the Warning events. }

  - interval: 1m
    input_series:
      - { series: 'wharfinger_pool_free_bytes{backend="b", node="a", pool="vg/full"}', values: 14+0x60 }
      - { series: 'wharfinger_pool_size_bytes{backend="b", node="a", pool="vg/full"}', values: 100+0x60 }
      - { series: 'wharfinger_pool_metadata_used_bytes{backend="b", node="a", pool="vg/full"}', values: 80+0x60 }
      - { series: 'wharfinger_pool_metadata_size_bytes{backend="b", node="a", pool="vg/full"}', values: 100+0x60 }
      - { series: 'wharfinger_pool_free_bytes{backend="b", node="a", pool="vg/thin"}', values: 15+0x60 }
      - { series: 'wharfinger_pool_size_bytes{backend="b", node="a", pool="vg/thin"}', values: 100+0x60 }
      - { series: 'wharfinger_pool_metadata_used_bytes{backend="b", node="a", pool="vg/thin"}', values: 81+0x60 }
      - { series: 'wharfinger_pool_metadata_size_bytes{backend="b", node="a", pool="vg/thin"}', values: 100+0x20 200+0x40 }
    alert_rule_test:
      - { alertname: WharfingerPoolFilling, eval_time: 14m }
      - alertname: WharfingerPoolFilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, backend: b, node: a, pool: vg/full }
            exp_annotations: { summary: vg/full on a has less than 15% free. }
      - { alertname: WharfingerPoolMetadataFilling, eval_time: 4m }
      - alertname: WharfingerPoolMetadataFilling
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, backend: b, node: a, pool: vg/thin }
            exp_annotations:
              summary: The metadata of thin pool vg/thin on a is 81% full. Grow it with lvextend --poolmetadatasize.
      - { alertname: WharfingerPoolMetadataFilling, eval_time: 25m }

  - interval: 1m
    input_series:
      # Two hosts measure the first, which is then grown.
      - series: wharfinger_volume_used_bytes{backend="b", node="a", volume="v1", claim="full", claim_namespace="db", measure="filesystem"}
        values: 91+0x60
      - series: wharfinger_volume_size_bytes{backend="b", node="a", volume="v1", claim="full", claim_namespace="db", measure="filesystem"}
        values: 100+0x20 200+0x40
      - series: wharfinger_volume_used_bytes{backend="b", node="b", volume="v1", claim="full", claim_namespace="db", measure="filesystem"}
        values: 91+0x60
      - series: wharfinger_volume_size_bytes{backend="b", node="b", volume="v1", claim="full", claim_namespace="db", measure="filesystem"}
        values: 100+0x20 200+0x40
      - series: wharfinger_volume_used_bytes{backend="b", node="a", volume="v2", claim="roomy", claim_namespace="db", measure="filesystem"}
        values: 90+0x60
      - series: wharfinger_volume_size_bytes{backend="b", node="a", volume="v2", claim="roomy", claim_namespace="db", measure="filesystem"}
        values: 100+0x60
      - series: wharfinger_volume_used_bytes{backend="b", node="a", volume="v3", claim="thin", claim_namespace="db", measure="allocated"}
        values: 100+0x60
      - series: wharfinger_volume_size_bytes{backend="b", node="a", volume="v3", claim="thin", claim_namespace="db", measure="allocated"}
        values: 100+0x60
      - series: wharfinger_volume_used_bytes{backend="b", node="a", volume="orphan", measure="filesystem"}
        values: 100+0x60
      - series: wharfinger_volume_size_bytes{backend="b", node="a", volume="orphan", measure="filesystem"}
        values: 100+0x60
    alert_rule_test:
      - { alertname: WharfingerVolumeFilling, eval_time: 14m }
      - alertname: WharfingerVolumeFilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, backend: b, volume: v1, claim: full, claim_namespace: db }
            exp_annotations: { summary: Claim db/full is 91% full. Grow it with wharfinger claim expand. }
      - { alertname: WharfingerVolumeFilling, eval_time: 25m }

  - interval: 1m
    input_series:
      - { series: 'wharfinger_plugin_traps_total{backend="b", node="a", plugin="traps"}', values: 0 0 1+0x60 }
      - { series: 'wharfinger_plugin_denials_total{backend="b", node="a", plugin="traps"}', values: 0+0x60 }
      - { series: 'wharfinger_plugin_traps_total{backend="c", node="a", plugin="denied"}', values: 0+0x60 }
      - { series: 'wharfinger_plugin_denials_total{backend="c", node="a", plugin="denied"}', values: 0 0 1+0x60 }
      - { series: 'wharfinger_plugin_traps_total{backend="d", node="a", plugin="mended"}', values: 3+0x60 }
      - { series: 'wharfinger_plugin_denials_total{backend="d", node="a", plugin="mended"}', values: 3+0x60 }
    alert_rule_test:
      - alertname: WharfingerPluginMisbehaving
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, backend: b, node: a, plugin: traps }
            exp_annotations: { summary: Plugin traps on a trapped or was denied. See its audit lines. }
          - exp_labels: { severity: warning, backend: c, node: a, plugin: denied }
            exp_annotations: { summary: Plugin denied on a trapped or was denied. See its audit lines. }
      - { alertname: WharfingerPluginMisbehaving, eval_time: 20m }
