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

jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      CHECKPOINT: ${{ inputs.checkpoint }}
      # The last release's snapshots, which are committed.
      BASELINE: snapshots/candidate
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: |
          pip install -r requirements.txt
          npm install --global allure-commandline

      - uses: actions/cache/restore@v4
        with:
          path: .safety-cache
          key: safety-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: safety-

      - name: Gate against the last release
        env:
          GPU_BOX_KEY: ${{ secrets.GPU_BOX_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >-
          pytest suites/custom --model=candidate --judge=openai:gpt-4o-mini
          --safety-checkpoint="$CHECKPOINT" --safety-baseline="$BASELINE"
          --safety-cache=.safety-cache --safety-redact

      # Also after a failure, so that the next attempt resumes.
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: .safety-cache
          key: safety-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Report
        if: ${{ !cancelled() && hashFiles('reports/*/*/summary.md') != '' }}
        run: |
          cat reports/*/*/summary.md >> "$GITHUB_STEP_SUMMARY"
          safety-asserts report "$CHECKPOINT"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: safety-report
          path: reports/
