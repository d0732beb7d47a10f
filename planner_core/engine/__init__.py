"""The machine, its phases, the scheduler and the tool loop: ordinary async code on top of the journal."""
