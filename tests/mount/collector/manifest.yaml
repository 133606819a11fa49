# The smallest OpenTelemetry Collector that ships a file and remembers its place. ../shippers.rs builds it.
dist: { name: otelcol, output_path: . }
receivers:
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/receiver/filelogreceiver v0.166.0
extensions:
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/storage/filestorage v0.166.0
exporters:
  - gomod: go.opentelemetry.io/collector/exporter/debugexporter v0.166.0
