name: Every page on the newest dependencies

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  pages:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.x"
          check-latest: true
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: pip install ".[notebooks]" nbval pytest-xdist
      # Every cell runs and every assertion must hold. A new matplotlib may move pixels
      - run: pytest --nbval-lax -n auto --dist loadscope notebooks
        env:
          OMP_NUM_THREADS: 1
