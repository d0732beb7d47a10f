"""Stores: memory, SQLite and MongoDB."""
