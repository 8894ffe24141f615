# Alerts on what the agents do. No rule counts an `interrupted` step: a pause never pages, and dilutes no rate.
groups:
  - name: truespan-agents
    rules:
      # Steps that succeeded or failed by themselves. A forced end is the failure of whatever forced it,
      # except that a run has nothing above it to blame. A call that a person declined is nobody's failure.
      - record: truespan:judged_steps:increase10m
        expr: |
          sum by (service_name, truespan_kind, truespan_outcome, gen_ai_tool_name, gen_ai_agent_name) (
            increase(truespan_steps_calls_total{truespan_outcome=~"success|error|cancelled", truespan_forced_end="", truespan_declined=""}[10m])
            or
            increase(truespan_steps_calls_total{truespan_outcome=~"success|error|cancelled", truespan_kind="run", truespan_declined=""}[10m])
          )

      # Invented names are pooled and always fail, so their rate says nothing.
      - alert: ToolFailureRateHigh
        expr: |
          (sum by (service_name, gen_ai_tool_name) (truespan:judged_steps:increase10m{
            truespan_kind="tool", truespan_outcome!="success", gen_ai_tool_name!="(unknown tool)"}) >= 5)
          / sum by (service_name, gen_ai_tool_name) (truespan:judged_steps:increase10m{truespan_kind="tool"})
          > 0.2
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.service_name }}: {{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_tool_name }} fail"

      - alert: DelegationFailureRateHigh
        expr: |
          (sum by (service_name, gen_ai_agent_name) (truespan:judged_steps:increase10m{
            truespan_kind="delegation", truespan_outcome!="success", gen_ai_agent_name!="(unknown agent)"}) >= 3)
          / sum by (service_name, gen_ai_agent_name) (truespan:judged_steps:increase10m{truespan_kind="delegation"})
          > 0.1
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.service_name }}: {{ $value | humanizePercentage }} of hand-offs to {{ $labels.gen_ai_agent_name }} fail"

      - alert: RunFailureRateHigh
        expr: |
          (sum by (service_name, gen_ai_agent_name) (truespan:judged_steps:increase10m{
            truespan_kind="run", truespan_outcome!="success"}) >= 3)
          / sum by (service_name, gen_ai_agent_name) (truespan:judged_steps:increase10m{truespan_kind="run"})
          > 0.1
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.service_name }}: {{ $value | humanizePercentage }} of runs of {{ $labels.gen_ai_agent_name }} fail"

      - record: truespan:unknown_steps:ratio10m
        expr: |
          (
            sum by (service_name) (increase(truespan_steps_calls_total{truespan_outcome="unknown"}[10m]))
            or 0 * sum by (service_name) (truespan_steps_calls_total{service_name!=""})
          )
          / (sum by (service_name) (increase(truespan_steps_calls_total{truespan_outcome!="interrupted"}[10m])) > 0)

      # Some runtimes always leave a share unknown, so compare with the service's own past, if it has one.
      - alert: UnknownOutcomesRising
        expr: |
          truespan:unknown_steps:ratio10m > 0.05
          and sum by (service_name) (increase(truespan_steps_calls_total{truespan_outcome="unknown"}[10m])) >= 5
          unless truespan:unknown_steps:ratio10m <= 2 * avg_over_time(truespan:unknown_steps:ratio10m[1d] offset 1h)
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.service_name }}: {{ $value | humanizePercentage }} of steps end with no known outcome"

      # A slow step is no failure, so this never pages.
      - alert: StepsStillRunning
        expr: sum by (service_name) (increase(truespan_records_calls_total{truespan_record="still_running"}[15m])) >= 3
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.service_name }}: steps have been running for long with no progress"

      - alert: AgentProcessDied
        expr: sum by (service_name) (increase(truespan_records_calls_total{truespan_record="process_died"}[15m])) > 0
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.service_name }}: a process died with steps open"
