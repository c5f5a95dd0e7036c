"""The verdict on a call."""

import math

from msgspec.structs import replace

from orchestrator.config.profile import Profile
from orchestrator.policy.model import Call, Decision, Facts
from orchestrator.policy.rules import offered as offered
from orchestrator.policy.rules import plan


def decide(call: Call, facts: Facts, profile: Profile) -> Decision:
    narrowed = plan(call, profile)
    risk = narrowed.grade.risk
    if not narrowed.offered:
        return Decision(risk, "deny", "not-offered", f"{call.tool.qualified} is not offered", "Use another tool.")
    if call.method == "sampling/createMessage" and profile.sampling != "allow":
        return Decision(risk, "deny", "sampling", "servers may not use the client's model")
    decision = Decision(risk, profile.defaults.get(risk, "ask"), f"default:{risk}", narrowed.grade.why)
    for rule in narrowed.matching(narrowed.rules, call.arguments, risk) if narrowed.rules else ():
        if rule.verdict:
            decision = Decision(risk, rule.verdict, rule.name, rule.reason, rule.instead)
            break
    for name in narrowed.limits[risk]:
        if name in facts.waits:
            instead = f"Wait {math.ceil(facts.waits[name])} s."
            return replace(decision, verdict="deny", rule="rate-limit", reason=f"{name} is used up", instead=instead)
    return decision
