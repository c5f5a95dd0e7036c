# For CI: there is nobody to ask, so what would ask is refused.
offer: all
lock: require
durable: false
root: allow
attended: false
defaults: {L1: allow, L2: allow, L3: deny}
rate_limits:
  writes: {risk: L2, calls: 60000, per: 1m}
  destructive: {risk: L3, calls: 600, per: 1m}
