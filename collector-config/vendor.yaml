# Overlay: sends to a vendor in place of Jaeger. docs/pipeline.md has the values.

processors:
  # One huge value from another library would get its span, or its whole request, refused.
  transform/vendor_limits:
    error_mode: ignore
    trace_statements:
      - statements:
          - truncate_all(resource.attributes, ${env:VENDOR_MAX_VALUE_BYTES:-4095})
      - statements:
          - truncate_all(span.attributes, ${env:VENDOR_MAX_VALUE_BYTES:-4095})
          # By way of a map, as truncate_all never cuts inside a character.
          - set(span.cache["message"], span.status.message)
          - truncate_all(span.cache, ${env:VENDOR_MAX_VALUE_BYTES:-4095})
          - set(span.status.message, span.cache["message"])
      - statements:
          - truncate_all(spanevent.attributes, ${env:VENDOR_MAX_VALUE_BYTES:-4095})

exporters:
  otlp_http/backend:
    endpoint: ${env:VENDOR_ENDPOINT}
    headers: ${env:VENDOR_HEADERS:-[]}
    sending_queue:
      batch:
        max_size: ${env:VENDOR_MAX_REQUEST_BYTES:-950000}

service:
  pipelines:
    traces/out:
      processors: [transform/vendor_limits]
