import os

from specprof.collectors import architectures

collect_ignore_glob = [] if architectures.is_aarch64() else ["test_*.py"]


def pytest_runtest_logreport(report):
    if report.failed and "SPECPROF_TEST_GUEST" in os.environ:  # the summary can be minutes away
        print(f"\n{report.longreprtext}")
