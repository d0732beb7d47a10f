"""Adapters: one file for each wire format. Each SDK is imported when it is first used."""
