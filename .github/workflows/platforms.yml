# Builds the wheels on Linux, and checks each on its own system as `make test-platforms` does.
name: Platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - run: PATH="$RUNNER_TEMP/bin:$PATH" make wheels
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  check:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        system: [windows-2025, macos-15, ubuntu-24.04-arm, ubuntu-24.04]
        # The newer Python gets a newer JAX.
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    env:
      PYTHONIOENCODING: utf-8
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: python -m tests.platforms wheel here
      - name: Install from source
        if: ${{ !cancelled() }}
        shell: bash
        env:
          LN_LAYERS_KERNELS: require
          LN_LAYERS_CUDA_ARCHS: none
        run: |
          python -m pip install --verbose '.[jax]'
          python -m ln_layers
          KERAS_BACKEND=jax python -m ln_layers
