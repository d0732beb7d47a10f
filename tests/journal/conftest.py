import pytest

from planner_core.agents.stores import store_from


@pytest.fixture(params=["memory", "sqlite", "mongo"])
async def store(request, tmp_path):
    urls = {"memory": "memory", "sqlite": f"sqlite:///{tmp_path / 'runs.db'}"}
    store = store_from(urls.get(request.param) or request.getfixturevalue("mongo_url"))
    yield store
    await store.aclose()
