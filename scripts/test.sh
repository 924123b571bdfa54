#!/bin/sh
# Lints, checks types and layers, and runs the tests. Arguments go to pytest.
set -e
. "$(dirname "$0")/environment.sh"
install_t0x test
ruff check .
ruff format --check .
mypy
lint-imports
pytest --numprocesses 2 --dist worksteal "$@"
