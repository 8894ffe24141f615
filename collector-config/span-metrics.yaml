# Overlay: counts and durations of steps for Prometheus, taken before any sampling.

processors:
  filter/steps:
    error_mode: ignore
    trace_conditions:
      - span.attributes["truespan.kind"] == nil

  filter/records:
    error_mode: ignore
    trace_conditions:
      - span.attributes["truespan.record"] == nil

  # Edits the copy that is counted. The backend still gets the names as they were.
  transform/labels:
    error_mode: ignore
    trace_statements:
      # Otherwise each process would start series of its own.
      - keep_keys(resource.attributes, ["service.name"])
      # A model can invent these names.
      - set(span.attributes["gen_ai.tool.name"], "(unknown tool)")
        where span.attributes["truespan.kind"] == "tool" and span.attributes["error.type"] == "unknown_tool"
      - set(span.attributes["gen_ai.agent.name"], "(unknown agent)")
        where span.attributes["truespan.kind"] == "delegation"
        and (span.attributes["error.type"] == "unknown_agent" or span.attributes["error.type"] == "unknown_tool")
      # A person's "no" is a failure of the call, and none of the system's.
      - set(span.attributes["truespan.declined"], true) where span.attributes["error.type"] == "approval_rejected"
      - truncate_all(span.attributes, 128)

  # Keeps only durations that were measured. The overflow series mixes both sorts.
  filter/estimated_durations:
    error_mode: ignore
    metric_conditions:
      - metric.name == "truespan.steps.duration" and (datapoint.attributes["truespan.forced_end"] != nil
        or datapoint.attributes["truespan.inferred"] == true or datapoint.attributes["otel.metric.overflow"] == true)

connectors:
  span_metrics/steps:
    <<: &counting
      # Span names hold invented tool names too.
      exclude_dimensions: [span.name, span.kind, status.code, collector.instance.id]
      aggregation_cardinality_limit: ${env:METRICS_SERIES_LIMIT:-2000}
      series_expiration: 24h
      # A new counter shows 0 for one flush. Scrape more often than this, or rate() misses its first counts.
      metrics_flush_interval: 15s
    namespace: truespan.steps
    dimensions:
      - name: truespan.kind
      - name: truespan.outcome
      - name: truespan.forced_end
      - name: gen_ai.tool.name
      - name: gen_ai.agent.name
    calls_dimensions:
      - name: truespan.has_failed_delegation
      - name: truespan.has_unrecovered_delegation
      - name: truespan.declined
    histogram:
      unit: s
      dimensions:
        - name: truespan.inferred
      explicit:
        buckets: [10ms, 50ms, 250ms, 500ms, 1s, 2500ms, 5s, 10s, 30s, 1m, 2m, 5m, 15m, 1h]

  # Records are no steps. Counting them apart also keeps a death out of the overflow series.
  span_metrics/records:
    <<: *counting
    namespace: truespan.records
    dimensions:
      - name: truespan.record
    histogram:
      disable: true

exporters:
  prometheus:
    endpoint: ${env:COLLECTOR_HOST:-localhost}:8889
    without_scope_info: true

service:
  pipelines:
    traces/steps:
      receivers: [forward/all]
      processors: [filter/steps, transform/labels]
      exporters: [span_metrics/steps]
    traces/records:
      receivers: [forward/all]
      processors: [filter/records, transform/labels]
      exporters: [span_metrics/records]
    metrics:
      receivers: [span_metrics/steps, span_metrics/records]
      processors: [filter/estimated_durations]
      exporters: [prometheus]
