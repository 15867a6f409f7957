# Builds the wheels, the binaries and the image, and keeps them as the run's artifacts. It publishes nothing.
# It also runs the tests on Windows and macOS, which `.ci/run` cannot.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    name: Tests on ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: macos-15}
          - {runner: windows-2025, suffix: .exe}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    env:
      PYTHONUTF8: "1"
      SERVER_BINARY: ${{ github.workspace }}/target/debug/gpt2-server${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup update stable
      - run: python -m pip install -r tests/clients/requirements.txt
      - run: cargo test --locked --no-fail-fast
      # The manual's examples and Spark's tests need Linux's tools.
      - run: python -m pytest -q tests/python --ignore-glob='*/test_docs.py' --ignore-glob='*/test_spark*.py'
        if: ${{ !cancelled() }}

  wheel:
    name: Wheel and binary for ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        # Each target has a runner of its own kind, so that what was built can be run.
        include:
          - {target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04}
          - {target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm}
          - {target: x86_64-apple-darwin, runner: macos-15-intel}
          - {target: aarch64-apple-darwin, runner: macos-15}
          - {target: x86_64-pc-windows-msvc, runner: windows-2025, suffix: .exe}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      TARGET: ${{ matrix.target }}
      BINARY: gpt2-server${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          # This is the oldest version that the wheel supports.
          python-version: "3.10"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: stable
          # On Linux it builds in a container with glibc 2.28, so that the binary runs on older systems than the runner's.
          manylinux: "2_28"
          args: --release --locked --out dist
      - name: Install the wheel and generate
        run: |
          python -m pip install --no-index dist/*.whl
          python - <<'END'
          import gpt2_server

          with gpt2_server.Model("tests/fixtures/plain") as model:
              print(ascii(model.generate("a")))
          END
      - name: Pack the wheel's binary, and run it alone
        # An artifact loses its files' modes, and a tar archive keeps them.
        run: |
          python -m zipfile --extract dist/*.whl unpacked
          folder=gpt2-server-$TARGET
          mkdir "$folder"
          cp unpacked/*.data/scripts/"$BINARY" LICENSE README.md "$folder"
          chmod +x "$folder/$BINARY"
          "$folder/$BINARY" generate --model tests/fixtures/plain a
          if grep -qai 'vcruntime[0-9]*\.dll' "$folder/$BINARY"; then echo "it needs Visual C++'s runtime" && exit 1; fi
          tar -czf "$folder.tar.gz" "$folder"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            dist/*.whl
            gpt2-server-*.tar.gz
          if-no-files-found: error

  image:
    name: Image for ${{ matrix.architecture }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --tag gpt2-server .
      - name: Get a completion from the image
        run: |
          docker run --detach --name server --publish 127.0.0.1:8000:8000 \
            --volume "$PWD/tests/fixtures/plain:/model:ro" gpt2-server --model /model
          trap 'docker logs server' EXIT
          curl --fail --retry 30 --retry-delay 1 --retry-all-errors 127.0.0.1:8000/v1/completions -d '{"prompt": "a"}'
          docker exec server gpt2-server health
      - run: docker save gpt2-server | gzip >gpt2-server-image.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.architecture }}
          path: gpt2-server-image.tar.gz
          if-no-files-found: error
