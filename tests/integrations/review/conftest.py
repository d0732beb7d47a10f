from tests.integrations.review.browsing import browser, serve, visit  # noqa: F401
