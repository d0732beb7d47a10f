"""Web search through Tavily."""

import os
from collections.abc import Sequence
from typing import Any

from planner_core.core.errors import ConfigError, ProviderError, describe, require, scrub
from planner_core.core.retry import retry_after
from planner_core.core.tool import Tool
from planner_core.core.values import Object


def web_search(
    *,
    max_results: int = 5,
    include_raw_content: bool = False,
    include_domains: Sequence[str] = (),
    exclude_domains: Sequence[str] = (),
    api_key: str | None = None,
    base_url: str | None = None,
    name: str = "web_search",
    **settings: Any,
) -> Tool:
    """A search tool. The model gives only the query. `settings`, such as `topic` or `timeout`, go to Tavily's SDK."""
    tavily = require("tavily", "tavily")
    # Without a key the SDK would send the query all the same.
    key = (os.environ.get("TAVILY_API_KEY", "") if api_key is None else api_key).strip()
    if not key:
        raise ConfigError("Web search needs a Tavily key. Set TAVILY_API_KEY, or pass api_key.")
    if not isinstance(max_results, int) or max_results < 1:
        raise ConfigError(f"max_results must be a positive whole number, got {max_results!r}.")
    settings |= {"max_results": max_results, "include_raw_content": include_raw_content}
    for option, domains in {"include_domains": include_domains, "exclude_domains": exclude_domains}.items():
        settings[option] = [domains] if isinstance(domains, str) else list(domains) or None
    url = base_url or os.environ.get("TAVILY_BASE_URL")
    fields = ["title", "url", "content", *(["raw_content"] if include_raw_content else [])]

    async def search(query: str) -> list[Object]:
        """Search the web. Cite the url of each result that you use."""
        if not query.strip():
            raise ValueError("The query is empty. Give the words to search for.")
        try:
            async with tavily.AsyncTavilyClient(key, api_base_url=url) as client:  # a client serves only one loop
                client._client.event_hooks["response"].append(_raise_if_busy)  # the SDK's errors drop the headers
                answer = await client.search(query, **settings)
        except Exception as error:
            cure = " Check TAVILY_API_KEY." if isinstance(error, tavily.InvalidAPIKeyError) else ""
            message = f"The search failed ({scrub(describe(error), key):.600}).{cure}"
            raise ProviderError(message, retry_after=getattr(error, "retry_after", None)) from None
        return [{field: found.get(field) or "" for field in fields} for found in answer["results"]]

    page = {"type": "object", "properties": {field: {"type": "string"} for field in fields}, "required": fields}
    # Anyone can write a page, and a query can carry data out: so it is not trusted, and accepts nothing untrusted.
    return Tool(name, function=search, returns={"type": "array", "items": page}, read_only=True, retries=2)


async def _raise_if_busy(response: Any) -> None:
    if response.status_code == 429 or response.status_code >= 500:
        wait, said = retry_after(response.headers), (await response.aread()).decode(errors="replace")
        advice = f" Try again in {wait:.0f} s." if wait else ""
        raise ProviderError(f"HTTP {response.status_code}.{advice} {said}", retry_after=wait)
