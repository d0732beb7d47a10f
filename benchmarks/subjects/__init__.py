"""One module for each library that is measured. It runs in that library's environment, and imports no other.

A module has any of `over_http(tools)`, `in_process(tools, script)` and `async on_postgres(tools, script, url)`. Each
gives an async function from a request to its answer.
"""
