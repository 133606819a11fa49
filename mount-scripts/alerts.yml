# Prometheus alert rules. To collect the metrics, have a timer copy MOUNTPOINT/.bookie/metrics
# into node_exporter's textfile directory, as docs/service.md shows. With several mounts on a host,
# give each its own metrics-label, or node_exporter drops the series of all but one.
groups:
  - name: bookiefs
    rules:
      - alert: BookiefsRefusingWrites
        expr: bookiefs_state{state="writable"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Appends to {{ or $labels.mount \"the mount\" }} are refused. .bookie/status says why, and what to do."
      - alert: BookiefsDirectoryFailed
        expr: bookiefs_dir_state{state="failed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The directory {{ $labels.path }} has failed."
      - alert: BookiefsDamage
        expr: bookiefs_damage_reports_total > 0
        labels: {severity: critical}
        annotations:
          summary: "Data on {{ or $labels.mount \"the mount\" }} is damaged. .bookie/events names the files and the ranges."
      - alert: BookiefsDirectoryFilling
        expr: bookiefs_dir_state{state=~"warn|full"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The directory {{ $labels.path }} is above warn-threshold."
      - alert: BookiefsFullWithinHours
        expr: predict_linear(bookiefs_available_bytes[1h], 4 * 3600) <= 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate, appends to {{ or $labels.mount \"the mount\" }} will be refused within four hours."
      - alert: BookiefsRationing
        expr: bookiefs_rationing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Only quiet logs can still write to {{ or $labels.mount \"the mount\" }}. `bookiefs top` shows who is flooding."
      - alert: BookiefsQuotaRefusing
        expr: increase(bookiefs_group_refusals_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A group of the rule {{ $labels.rule }} is losing lines to its quota. .bookie/usage says which."
      - alert: BookiefsQuotaFilling
        expr: bookiefs_fullest_group_ratio{over_quota="refuse"} > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A group of the rule {{ $labels.rule }} is above 90% of its quota. .bookie/usage says which."
      - alert: BookiefsNoSpareBookie
        expr: bookiefs_bookies{state="writable"} <= ignoring(state, quorum) bookiefs_quorum_bookies{quorum="ensemble"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "If one more bookie fails or fills, {{ or $labels.mount \"the mount\" }} will refuse writes."
      - alert: BookiefsWorkerDying
        expr: increase(bookiefs_worker_deaths_total[1h]) > 2
        labels: {severity: warning}
        annotations:
          summary: "The worker of {{ or $labels.mount \"the mount\" }} keeps dying and being replaced. The log says why."
      - alert: BookiefsWorkerHung
        expr: increase(bookiefs_worker_hangs_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ or $labels.mount \"the mount\" }} hung, and held up all writers until it was replaced. The log says how."
