"""One module for each library that is measured. It runs in that library's environment, and imports no other.

A module has `over_http(lookup)` and, if the library takes any model, `in_process(lookup, script)`. Each returns an
async function from a request to its answer.
"""
