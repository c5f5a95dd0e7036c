# For real systems: only listed tools are offered, and every write asks.
offer: listed
lock: require
durable: true
root: manifest
defaults: {L1: allow, L2: ask, L3: ask}
always_ask: [L3]
approval:
  channels: [terminal, dashboard, desktop, webhook]  # Not elicitation: some clients answer it by themselves.
rate_limits:
  reads: {risk: L1, calls: 60000, per: 1m}
  writes: {risk: L2, calls: 600, per: 1m}
  destructive: {risk: L3, calls: 60, per: 1m}
