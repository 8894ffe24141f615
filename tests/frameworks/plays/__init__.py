"""One file for each framework. Only its own environment imports it, so the names in capitals are literals.

    ENVIRONMENT = "adk"                          # tests/peers/requirements/adk.txt
    SWITCHES = {"NO_GCE_CHECK": "true"}          # variables that turn its telemetry off
    NAMES = {"tool ask": "tool researcher"}      # optional: a cast member that the framework names itself
    SET_UPS = ("configure", "added", "beside")   # optional; the first two by default
    REQUESTS = {"tool lookup": ("MCP send",)}    # optional: alone, spans so named stand for this step
    LACKS = {"version_probe": "why"}             # the checklist's rows that it cannot play; "*" for the rest
    NOT_ON_OLDEST = {"pause": "why"}             # what ENVIRONMENT-oldest.txt is too old to have

    def trace_alone(provider): ...               # turn on its own tracing, or the best that exists

    @scenario("sync", "async", "stream")         # named as in `expected.SCENARIOS`, or given `expect=`
    def tool_raises(mode): ...                   # plain or async; an awaitable that it returns is awaited

A scenario lets the run's exception out. Text that it returns must be the same with and without truespan.
Its scripted model takes the token counts of each reply from `cast.usage()`.
"""
