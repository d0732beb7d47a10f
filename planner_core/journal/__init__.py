"""The journal: what a thread has done, as a list of records that only grows.

Theory of operation
-------------------
There is no checkpoint of the engine's state. A turn writes down each thing that it could not work out a second time
(a model's reply, a tool's result, a person's decision), and everything else is computed again from those.

A record has a *kind* and a *key*. The key is a place in the work, such as `execute.1/s2` for step s2 on the first
visit to the node `execute`. It never depends on which of two parallel calls was quicker, so a second run of the same
code asks for the same keys.

A payment leaves two records at its key: an `intent` before the tool starts, and an `outcome` after it returns. So a
process that is killed leaves one of three things: nothing (the bank was not called), both (it was, and this is the
receipt), or the intent alone (nobody knows, and a person must find out).

An append names the number that its record must get. Of two processes on one thread, one therefore fails at its next
append, which comes before its next side effect.

    kinds.py      the body of each kind of record
    records.py    a record as text, in a chain of hashes
    legacy.py     records of earlier formats, upgraded as they are read
    log.py        `Journal`: one turn's records, to look up and to append to
    calls.py      `Call`: what the records at one key say of a call
    setbacks.py   what has failed or was rejected, and was not mended
    waits.py      `Wait`: what they say of an approval, a question or a doubt
    endings.py    the `Result` that a pause or an end stores (`results.py` reads the rest of it from the records)
    memory.py     what one turn hands to the next (`files.py` does so for attachments)

Nothing here calls a model or a tool, and no look-up changes anything. `runtime/` does the work.
"""
