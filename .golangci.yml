version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      # Imports point down only. docs/internals/architecture.md has the layers.
      rules:
        clients:
          list-mode: lax
          files: ["$all", "!**/internal/core/**", "!**/internal/collective/**", "!**/internal/dgram/**", "!**/internal/engine/**", "!**/internal/hook/**", "!**/internal/mux/**", "!**/internal/testing/**", "!$test"]
          deny:
            - {pkg: github.com/weft/weft/internal/engine, desc: only core may call what runs under its lock}
            - {pkg: github.com/weft/weft/internal/progress, desc: only core may call what runs under its lock}
            - {pkg: github.com/weft/weft/internal/mux, desc: only core may call what runs under its lock}
            - {pkg: github.com/weft/weft/internal/dgram, desc: only core may call what runs under its lock}
        job:
          list-mode: lax
          files: ["**/internal/job/**", "!$test"]
          deny:
            - {pkg: github.com/weft/weft, desc: job is a client of core and is below the public packages}
          allow:
            - github.com/weft/weft/internal/atomics
            - github.com/weft/weft/internal/collective
            - github.com/weft/weft/internal/connect$
            - github.com/weft/weft/internal/connect/tcpport
            - github.com/weft/weft/internal/core
            - github.com/weft/weft/internal/fault
            - github.com/weft/weft/internal/link$
            - github.com/weft/weft/internal/mem
            - github.com/weft/weft/internal/param
        core:
          list-mode: lax
          files: ["**/internal/core/**", "!$test"]
          deny:
            - {pkg: github.com/weft/weft$, desc: core is below the public packages}
            - {pkg: github.com/weft/weft/ofi, desc: core is below the public packages}
            - {pkg: github.com/weft/weft/weftnet, desc: core is below the public packages}
            - {pkg: github.com/weft/weft/hmem, desc: core is below the public packages}
            - {pkg: github.com/weft/weft/provider, desc: core is below the public packages}
            - {pkg: github.com/weft/weft/internal/job, desc: job is a client of core}
        protocols:
          list-mode: lax
          files: ["**/internal/collective/**", "**/internal/dgram/**", "**/internal/hook/**", "**/internal/mux/**", "!$test"]
          deny:
            - {pkg: github.com/weft/weft, desc: these are state machines below core}
          allow:
            - github.com/weft/weft/internal/atomics
            - github.com/weft/weft/internal/collective
            - github.com/weft/weft/internal/connect$
            - github.com/weft/weft/internal/connect/av
            - github.com/weft/weft/internal/engine
            - github.com/weft/weft/internal/fault
            - github.com/weft/weft/internal/link$
            - github.com/weft/weft/internal/link/udp
            - github.com/weft/weft/internal/mem
            - github.com/weft/weft/internal/param
            - github.com/weft/weft/internal/progress
            - github.com/weft/weft/internal/wire
        engine:
          list-mode: lax
          files: ["**/internal/engine/**", "**/internal/progress/**", "!$test"]
          deny:
            - {pkg: github.com/weft/weft, desc: the engine and the poller see only the seam}
          allow:
            - github.com/weft/weft/internal/atomics
            - github.com/weft/weft/internal/fault
            - github.com/weft/weft/internal/link$
            - github.com/weft/weft/internal/mem
            - github.com/weft/weft/internal/wire
        links:
          list-mode: lax
          files: ["**/internal/link/**", "!$test"]
          deny:
            - {pkg: github.com/weft/weft, desc: a link only moves frames}
          allow:
            - github.com/weft/weft/internal/connect
            - github.com/weft/weft/internal/link
            - github.com/weft/weft/internal/fault
            - github.com/weft/weft/internal/hmem$
            - github.com/weft/weft/internal/mem
            - github.com/weft/weft/internal/param
            - github.com/weft/weft/internal/rdma
            - github.com/weft/weft/internal/wire
        connect:
          list-mode: lax
          files: ["**/internal/connect/**", "!$test"]
          deny:
            - {pkg: github.com/weft/weft, desc: connecting knows no link}
          allow:
            - github.com/weft/weft/internal/connect
            - github.com/weft/weft/internal/fault
            - github.com/weft/weft/internal/link$
            - github.com/weft/weft/internal/link/stream
            - github.com/weft/weft/internal/param
        base:
          list-mode: lax
          files: ["**/internal/atomics/**", "**/internal/fault/**", "**/internal/hmem/**", "**/internal/mem/**", "**/internal/param/**", "**/internal/rdma/**", "**/internal/wire/**", "!$test"]
          deny:
            - {pkg: github.com/weft/weft, desc: these are the lowest floor}
          allow:
            - github.com/weft/weft/internal/fault
            - github.com/weft/weft/internal/mem
            - github.com/weft/weft/internal/rdma
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
