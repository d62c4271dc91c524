# Prometheus rules. They expect the label `node` on each host's series, which the chart's PodMonitor adds.
groups:
  - name: wharfinger
    rules:
      - alert: WharfingerVolumeUnhealthy
        expr: wharfinger_unhealthy_volumes > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} volumes of {{ $labels.backend }} on {{ $labels.node }} are {{ $labels.reason }}. Their PVs have events."
      - alert: WharfingerBackendDown
        expr: max by (backend) (wharfinger_backend_ready) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "No host can serve {{ $labels.backend }}. See wharfinger status."
      - alert: WharfingerHostCannotServe
        # Not for a node that never could, such as one with no disks for the backend.
        # A pod's name and address do not outlast a reboot or an upgrade.
        expr: wharfinger_backend_ready == 0 and on (backend, node) max_over_time(wharfinger_backend_ready[1d]) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The host on {{ $labels.node }} can no longer serve {{ $labels.backend }}. See wharfinger status."
      - alert: WharfingerOperationsFailing
        expr: sum by (backend, operation) (increase(wharfinger_operation_failures_total[10m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.operation }} keeps failing on {{ $labels.backend }}. See the Warning events."
      - alert: WharfingerPoolFilling
        expr: wharfinger_pool_free_bytes / wharfinger_pool_size_bytes < 0.15
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pool }} on {{ $labels.node }} has less than 15% free."
      - alert: WharfingerPoolMetadataFilling
        # At 90% the host makes no new volume in the pool.
        expr: wharfinger_pool_metadata_used_bytes / wharfinger_pool_metadata_size_bytes > 0.8
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The metadata of thin pool {{ $labels.pool }} on {{ $labels.node }} is {{ $value | humanizePercentage }} full. Grow it with lvextend --poolmetadatasize."
      - alert: WharfingerVolumeFilling
        # What a thin LV has allocated says nothing of how full it is. Several hosts may measure one shared volume.
        expr: |
          max by (backend, volume, claim, claim_namespace) (
            wharfinger_volume_used_bytes{measure="filesystem", claim!=""} / wharfinger_volume_size_bytes
          ) > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Claim {{ $labels.claim_namespace }}/{{ $labels.claim }} is {{ $value | humanizePercentage }} full. Grow it with wharfinger claim expand."
      - alert: WharfingerPluginMisbehaving
        expr: increase(wharfinger_plugin_traps_total[15m]) + increase(wharfinger_plugin_denials_total[15m]) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Plugin {{ $labels.plugin }} on {{ $labels.node }} trapped or was denied. See its audit lines."
