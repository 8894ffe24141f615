name: Tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  default:
    name: Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python dev.py test -q -n auto

  newest:
    name: The newest release of each framework
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install uv
      - name: Install Temporal's development server
        run: |
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/temporal" --override-channels --channel conda-forge temporalio-cli
          echo "$RUNNER_TEMP/temporal/bin" >>"$GITHUB_PATH"
      - run: NEWEST=1 python dev.py test -q -n auto --dist loadgroup -m frameworks
