# Fails a pull request that makes a tuned cubeops call wrong, or more than 5% slower.
name: regression
on: pull_request
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install --editable .
      # A project that commits its cache checks that file. Runners differ, so here each tunes for itself.
      - run: cubefarm sweep benchmarks/gpt2.toml --out results
      - run: cubefarm check results/tune.msgpack --base "$BASE" --markdown "$GITHUB_STEP_SUMMARY" --junit results/check.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: cubefarm
          path: |
            results/check.xml
            results/report.html
