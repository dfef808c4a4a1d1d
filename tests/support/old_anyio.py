"""A pytest plugin that gives anyio before 4.11 its `anyio_mode = "auto"`, for `make floors`."""


def pytest_addoption(parser):
    parser.addini("anyio_mode", "Every async test is run by anyio.")


def pytest_sessionstart(session):
    session.add_marker("anyio")
