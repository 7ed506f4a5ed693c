import pytest


# Not `pytest_plugins`, which pytest refuses when an editable install's suites are run from another project.
def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.import_plugin("safety_asserts.plugin")
