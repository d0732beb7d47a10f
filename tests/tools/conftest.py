from tests.certificates import no_certificates  # noqa: F401
