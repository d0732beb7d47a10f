"""A plan is a graph of calls: its form, its references, its checks, and how a model's reply becomes one."""
