# The quick tests on real machines. `.ci/workflows` checks this file, but it has not run yet.
name: Systems

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.system }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: ubuntu-24.04, python: "3.11", extras: test }
          - { system: ubuntu-24.04-arm, python: "3.13", extras: test }
          - { system: macos-15, python: "3.13", extras: "test,coreml" }
          - { system: windows-2025, python: "3.12", extras: "test,directml" }
          - { system: windows-11-arm, python: "3.14", extras: test }
    env:
      ORT_DISABLE_TELEMETRY: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: python -m pip install -e ".[${{ matrix.extras }}]"
      - run: python -m pytest -q -n auto -ra
      - if: ${{ !cancelled() }}
        run: python -m webnn backends --check
