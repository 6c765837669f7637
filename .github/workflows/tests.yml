name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - python: "3.12"
          - python: "3.13"
          # pymc-extras holds PyMC back at 6.3, the oldest release that we support.
          - python: "3.12"
            beside: pymc-extras==0.15.1
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - if: matrix.beside
        run: ./run pip install ${{ matrix.beside }}
      - run: .ci/run
