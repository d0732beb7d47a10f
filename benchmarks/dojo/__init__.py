"""The defences against planted text, measured on AgentDojo. docs/threat-model.md has the method and the figures.

`programs` has what the planner writes for each task, `tools` says what each of the benchmark's tools may do, `answers`
and `model` play the model, `runs` runs one task, and `measure` counts. Only `measure` imports `agentdojo`.
"""
