# These Prometheus rules use the metrics of `towline hub --metrics-listen`. They take the `max`,
# because every replica reports on the whole fleet.
groups:
  - name: towline
    rules:
      - alert: TowlineHubDown
        expr: absent(towline_hub_database_up == 1)
        for: 5m
        annotations: {summary: No hub is running with a working database.}
      - alert: TowlineWritesFail
        expr: increase(towline_hub_failed_writes_total[10m]) > 0
        annotations: {summary: The hub cannot store changes; its disk may be full.}
      - alert: TowlineWritesSlow
        expr: rate(towline_hub_write_seconds_sum[10m]) > 0.8
        for: 15m
        annotations: {summary: The write lock is nearly always taken.}
      - alert: TowlineManyDisconnected
        expr: max(towline_hub_clusters{link="disconnected"}) > 0.1 * max(towline_hub_clusters{link="connected"})
        for: 15m
        annotations: {summary: More than a tenth of the fleet has lost its link.}
      - alert: TowlineClustersHeld
        expr: max(towline_hub_clusters_stopped{reason="held"}) > 0
        annotations: {summary: The hub has lost history; see `towline resume cluster --all --dry-run`.}
      - alert: TowlineRolloutFailed
        expr: max(towline_hub_rollouts{phase="failed"}) > 0
        annotations: {summary: A rollout has stopped; see `towline get profiles`.}
      - alert: TowlineReleasesFail
        expr: max(towline_hub_releases{state="Failed"}) > 0
        for: 30m
        annotations: {summary: Releases keep failing; see `towline get releases`.}
      - alert: TowlineChartUnavailable
        expr: max(towline_hub_charts_unavailable) > 0
        for: 30m
        annotations: {summary: The hub cannot get a chart; see `towline get charts`.}
