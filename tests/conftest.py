import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")

# Each needs an environment of its own. scripts/test-frameworks builds it, and names the file.
collect_ignore = ["frameworks"]
