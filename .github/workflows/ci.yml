# The targets that .ci/run calls, each in a job of its own.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.target }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
        target:
          - test
          - test-services
          - test-faults
          - test-browser
          - test-download
          - test-manual
          - test-install
        include:
          - { os: ubuntu-latest, target: test-cluster }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      - name: Make room for PyTorch's CUDA libraries, 7 GB in each environment
        if: runner.os == 'Linux'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet

      - name: Put Chrome on PATH as chromium
        if: matrix.target == 'test-browser'
        run: |
          chrome=$(command -v google-chrome || echo "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome")
          mkdir "$RUNNER_TEMP/bin"
          printf '#!/bin/sh\nexec "%s" "$@"\n' "$chrome" >"$RUNNER_TEMP/bin/chromium"
          chmod +x "$RUNNER_TEMP/bin/chromium"
          echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"

      - name: Install the Debian packages
        if: runner.os == 'Linux' && (matrix.target == 'test' || matrix.target == 'test-cluster')
        run: sudo .ci/install-packages

      # As root on Linux, these two also make namespaces and fill a disk of their own.
      - name: make ${{ matrix.target }}
        env:
          TARGET: ${{ matrix.target }}
        run: |
          case "$RUNNER_OS $TARGET" in
            "Linux test-cluster" | "Linux test-faults") sudo env "PATH=$PATH" make "$TARGET" ;;
            *) make "$TARGET" ;;
          esac
