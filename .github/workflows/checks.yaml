name: Checks

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The lab builds its node from Debian, and needs a network namespace of its own.
    container:
      image: rust:1.100-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup component add clippy rustfmt
      - run: .ci/run
