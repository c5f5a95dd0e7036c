"""Risk grading and rules, as pure functions of a call, the facts about it and a profile. No I/O."""
