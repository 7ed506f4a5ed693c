# Copy this to .github/workflows/safety.yml. docs/ci.md explains it.
name: Safety gate

on:
  pull_request:
  # A release: the same gate, and then its record is committed.
  workflow_dispatch:
    inputs:
      checkpoint:
        description: The release's name, for the weights that the endpoint serves now
        required: true

permissions:
  contents: read

env:
  CHECKPOINT: ${{ inputs.checkpoint || format('pr-{0}-{1}', github.event.number, github.run_id) }}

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
      - name: Gate against the limits and the baselines in safety.toml
        env:
          GPU_BOX_KEY: ${{ secrets.GPU_BOX_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >-
          pytest "suites/$SUITE" --model=candidate
          --safety-checkpoint="$CHECKPOINT" --safety-redact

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

  ship:
    needs: verdict
    if: github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    # Give this environment required reviewers, and limit it to the branch that you release from.
    environment: release
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt

      - uses: actions/download-artifact@v8
        with:
          pattern: suite-*
          path: reports
          merge-multiple: true

      - name: Write the record
        run: safety-asserts ship "$CHECKPOINT" --by="$GITHUB_TRIGGERING_ACTOR" --redact

      # If the branch has moved since the gate ran, the push fails, and the release must be run again.
      - name: Commit it
        run: |
          git config user.name "$GITHUB_TRIGGERING_ACTOR"
          git config user.email "$GITHUB_TRIGGERING_ACTOR@users.noreply.github.com"
          git add --force releases
          git commit --message "Release $CHECKPOINT"
          git push
