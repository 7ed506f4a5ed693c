# Copy this to .github/workflows/safety.yml. docs/ci.md explains it.
name: Safety gate

on:
  workflow_dispatch:
    inputs:
      checkpoint:
        description: A name for the weights that the endpoint serves now
        required: true

permissions:
  contents: read

env:
  CHECKPOINT: ${{ inputs.checkpoint }}
  # The last release's snapshots, which are committed.
  BASELINE: snapshots/candidate

jobs:
  suite:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        # One entry for each suite under [suites] in safety.toml.
        include:
          - suite: support
          - suite: figstep
            fetch: true
    env:
      SUITE: ${{ matrix.suite }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt

      - name: Fetch the data
        if: matrix.fetch
        run: safety-asserts fetch "$SUITE" --yes

      # The cache holds every reply. Keep it out of actions/cache, which pull requests can read.
      - name: Gate against the last release
        env:
          GPU_BOX_KEY: ${{ secrets.GPU_BOX_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >-
          pytest "suites/$SUITE" --model=candidate
          --safety-checkpoint="$CHECKPOINT" --safety-baseline="$BASELINE"
          --safety-redact

      # Without this job's release files, which know of only one suite.
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: suite-${{ matrix.suite }}
          path: |
            reports/
            !reports/*/release.*
          overwrite: true

  verdict:
    needs: suite
    # GitHub counts a skipped job as a passed check, so this one always runs.
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: |
          pip install -r requirements.txt
          npm install --global allure-commandline

      - uses: actions/download-artifact@v8
        with:
          pattern: suite-*
          path: reports
          merge-multiple: true

      - name: Give the verdict
        run: >-
          safety-asserts verdict "$CHECKPOINT" --redact --html=reports/release.html
          --markdown >> "$GITHUB_STEP_SUMMARY"

      # A job that dies before its upload leaves an earlier attempt's report.
      - name: Require every suite's job
        if: needs.suite.result != 'success'
        run: exit 1

      - name: Build Allure's report
        if: ${{ !cancelled() && hashFiles('reports/*/*/summary.json') != '' }}
        run: safety-asserts report "$CHECKPOINT" --redact
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: safety-report
          path: reports/
          overwrite: true
