import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")

# Each of these tests needs its own environment. scripts/test-frameworks builds it, and passes the file to pytest.
collect_ignore = ["frameworks"]


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    from support.servers import S3Server  # after its asserts have been registered for rewriting

    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(autouse=True)
def quick_python(request, monkeypatch):
    """See support/quick_python.pth."""
    if not request.node.get_closest_marker("plain_python"):
        monkeypatch.setenv("TESTS_QUICK_PYTHON", "1")


def pytest_configure():
    # Under nohup or a script's `&` these are ignored, and the jobs that the tests signal would inherit that.
    # A handler is not inherited, and protects pytest just as well.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
