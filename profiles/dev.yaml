# For a person at the keyboard: reads and contained writes go through, and the rest asks.
offer: all
lock: write
durable: false
root: allow
defaults: {L1: allow, L2: allow, L3: ask}
always_ask: []
approval:
  channels: [elicitation, terminal, dashboard, desktop, webhook]
  hosts: true
rate_limits:  # Far above what an agent does on purpose; they stop a runaway loop.
  writes: {risk: L2, calls: 60000, per: 1m}
  destructive: {risk: L3, calls: 600, per: 1m}
