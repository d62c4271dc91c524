name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The guest and Ceph need root on Debian 12.
    container:
      image: debian:12
      options: --privileged
    steps:
      - run: apt-get update -qq && apt-get install -y -qq build-essential ca-certificates git
      - uses: actions/checkout@v4
      - run: .ci/run

  install:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup toolchain install 1.95.0 --profile minimal
      - run: cargo +1.95.0 install --locked --git "file://$PWD" wharfinger
      - run: wharfinger --version
