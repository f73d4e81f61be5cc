name: The README's two commands

on:
  workflow_dispatch:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  readme:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: macos-15, programs: .venv/bin } # arm64
          - { os: windows-2022, programs: .venv/Scripts }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: |
          python3 -m venv .venv
          ${{ matrix.programs }}/pip install .
          ${{ matrix.programs }}/canonical-llama generate -t 0 --schema examples/order.schema.json \
            "Extract the order: Ada Okafor in Lisbon orders 3 kettles."
      - run: scripts/test
