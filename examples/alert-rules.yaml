# Try it on past events: tasktrail alert --dry-run --rules examples/alert-rules.yaml
rules:
  - name: payroll-read
    match: {kind: open, access: read, path: /srv/payroll, verdict: [allowed, would_deny]}
    severity: high

  - name: probing-files
    match: {kind: [open, change], verdict: denied}
    threshold: 100
    window: 1m

  - name: network-tool-in-production
    match:
      kind: exec
      exe: [nc, ncat, socat]
      label: env=production
    group: [task, exe]

  - name: user-keeps-being-blocked
    match: {layer: network, verdict: denied}
    group: user
    threshold: 500
    window: 1h
    severity: low

  - name: stopped-at-a-limit
    match: {ending: limit}

  - name: output-withheld
    match: {ending: withheld}
    severity: high

  # Built-in rules, by name.
  - {name: lost-events, severity: high}
  - {name: would-deny-egress, enabled: false}
