# docs/reference/mcp-conformance.md gives the reason for each.
server:
  - logging-set-level
  - tools-call-with-logging
  - tools-call-sampling
  - resources-subscribe
  - resources-unsubscribe
