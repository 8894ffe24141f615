# Overlay: keeps a share of the healthy traces, and every failure.
#
# A tail sampler drops even an ERROR span that comes after its verdict. So failures go around it:
#
#   forward/all -+-> only failures ------------------------+-> forward/kept
#                +-> tail_sampling -> all but failures ----+
#
# The two filters must stay exact opposites, or a span is lost or sent twice.

processors:
  filter/all_but_failures:
    error_mode: ignore
    trace_conditions:
      # A cancelled step may have no ERROR status. A run that hid a failure is searched for by its own span.
      # A step that hangs has nothing to show but its record.
      - &failure >-
        span.status.code == STATUS_CODE_ERROR
        or span.attributes["truespan.outcome"] == "cancelled"
        or span.attributes["truespan.failed_steps"] > 0
        or span.attributes["truespan.record"] == "still_running"

  filter/only_failures:
    error_mode: ignore
    trace_conditions:
      - >-
        not (span.status.code == STATUS_CODE_ERROR
        or span.attributes["truespan.outcome"] == "cancelled"
        or span.attributes["truespan.failed_steps"] > 0
        or span.attributes["truespan.record"] == "still_running")

  tail_sampling:
    decision_wait: ${env:SAMPLING_WAIT:-10m}
    decision_wait_after_root_received: 30s
    num_traces: ${env:SAMPLING_MAX_TRACES:-50000}
    decision_cache:
      sampled_cache_size: 500000
      # Forget a "drop" at the next one, so that a late failure keeps what follows it. 0 would remember it.
      # A healthy trace gets the same verdict again, because the share goes by trace id.
      non_sampled_cache_size: 1
    policies:
      - name: failures
        type: ottl_condition
        ottl_condition:
          error_mode: ignore
          span: [*failure]
      - name: share
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:SAMPLING_PERCENT:-5}

service:
  pipelines:
    traces/keep:
      processors: [tail_sampling, filter/all_but_failures]
    traces/failures:
      receivers: [forward/all]
      processors: [filter/only_failures]
      exporters: [forward/kept]
