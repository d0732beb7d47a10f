"""Whether an error says that a reply was lost, so that a person is asked at once.

Any other error may have acted too, and a person is asked before that call is made again. So a client that is missing
here cannot pay twice.

"Connection refused" means that the bank never heard of the payment. "Connection reset" means that it may have made it.
Errors are known by the names of their classes, so that no client library is imported.
"""

from __future__ import annotations

from collections.abc import Iterator

# The request was on its way, or had arrived.
_LOST = {
    "InDoubtError",
    *("TimeoutError", "ConnectionError", "TimeoutExpired", "IncompleteRead", "IncompleteReadError"),  # Python's own
    *("BadStatusLine", "SMTPServerDisconnected", "SSLEOFError", "SSLZeroReturnError"),
    *("TimeoutException", "NetworkError", "RemoteProtocolError", "DecodingError"),  # httpx
    *("Timeout", "ProtocolError", "ChunkedEncodingError", "ContentDecodingError", "RetryError"),  # requests
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("APIConnectionError", "HTTPClientError"),  # the provider SDKs, botocore
    *("ConnectionFailure", "WriteConcernError"),  # pymongo
    *("BrokenResourceError", "EndOfStream", "ConnectionClosed"),  # anyio, websockets
}
# No connection was made. These come first, as most of them derive from a class above.
_REFUSED = {"ConnectionRefusedError", "gaierror", "SSLCertVerificationError", "ServerSelectionTimeoutError"}
# The same, but each wraps a low-level time-out or reset, which then means nothing.
_NOT_CONNECTED = {
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "ConnectTimeoutError", "NewConnectionError"),
    *("ClientConnectorError", "ConnectionTimeoutError", "ConnectionTimeout", "EndpointConnectionError"),
}
_MYSQL_LOST = (2006, 2013, 2055)


def leaves_doubt(error: BaseException) -> bool:
    """Whether a time-out, a broken connection or a 5xx is anywhere among the error's causes, or in its group."""
    seen: set[tuple[int, bool]] = set()
    waiting = [(error, False)]
    while waiting:
        error, connecting = waiting.pop()
        if (id(error), connecting) in seen:
            continue
        seen.add((id(error), connecting))
        names = _names(error)
        if names & _REFUSED:
            connecting = False  # anything behind it is an earlier attempt
        elif names & _NOT_CONNECTED:
            connecting = True
        elif connecting and type(error).__module__ == "builtins" and names & _LOST:
            connecting = False
        elif _is_lost(error, names) and not _wraps_a_refusal(error):
            return True
        waiting += ((cause, connecting) for cause in _causes(error))
    return False


def _has_server_error(error: BaseException) -> bool:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        statuses = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:
        statuses = [getattr(response, "status_code", None)]
    own = (getattr(error, name, None) for name in ("status_code", "status", "http_status", "code"))
    statuses.append(next((status for status in own if isinstance(status, int)), None))
    return any(isinstance(status, int) and 500 <= status < 600 for status in statuses)


def _is_lost(error: BaseException, names: set[str]) -> bool:
    if _has_server_error(error):
        return True
    if isinstance(state := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None), str):
        return state.startswith(("08", "57P0", "40003")) and state not in ("08001", "08004", "57P03")
    if "OperationalError" in names and not type(error).__module__.startswith(("sqlite3", "sqlalchemy", "django")):
        if error.args and isinstance(error.args[0], int):
            return error.args[0] in _MYSQL_LOST
        return getattr(error, "pgconn", None) is None  # psycopg sets that when it fails to connect
    return bool(names & _LOST)


def _wraps_a_refusal(error: BaseException) -> bool:
    """A library's `ConnectionError` can mean either. If a reply was lost too, that is found by itself."""
    is_final = type(error).__module__ == "builtins" or "InDoubtError" in _names(error)
    if is_final or _has_server_error(error):
        return False
    for _ in range(10):
        if (cause := next(_causes(error), None)) is None:
            return False
        error = cause
        if _names(error) & (_REFUSED | _NOT_CONNECTED):
            return True
    return False


def _names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _causes(error: BaseException) -> Iterator[BaseException]:
    """`from None` hides a cause from the reader, but the request was sent all the same."""
    linked = (error.__cause__, getattr(error, "reason", None), *error.args, error.__context__)
    for cause in (*error.exceptions, *linked) if isinstance(error, BaseExceptionGroup) else linked:
        if isinstance(cause, BaseException):
            yield cause
