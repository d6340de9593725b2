"""What holds for every test: nothing of the developer's own set-up reaches it, and in CI it may not skip."""

import os
import re

import pytest

SETTINGS_AND_KEYS = re.compile(r"REGNEXE_.*|.*_(KEY|BASE_URL|BEARER_TOKEN)")


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_outside(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(filter(SETTINGS_AND_KEYS.fullmatch, os.environ)):
            patch.delenv(name)
        patch.setenv("REGNEXE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_example_package(tmp_path_factory):
    """`make run` installs examples/toolbox. A namesake with no entry points, earlier on the path, hides it."""
    folder = tmp_path_factory.mktemp("namesake")
    (folder / "regnexe_toolbox-0.dist-info").mkdir()
    (folder / "regnexe_toolbox-0.dist-info/METADATA").write_text("Name: regnexe-toolbox\nVersion: 0\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def _scratch_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("REGNEXE_HOME", str(tmp_path_factory.mktemp("home")))


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") == "true" and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nIn CI a skipped test fails the run.", red=True)
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
