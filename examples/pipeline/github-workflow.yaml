# Put this file in .github/workflows, and put `deploy` and `fleet` at the top of the repository. The
# runner needs towline on its PATH, and must be able to reach the hub. The GitHub secret below holds
# the config that `towline operator create git --role operator` prints.
name: fleet
on:
  pull_request:
  push:
    branches: [main]
concurrency: fleet-${{ github.ref }}
permissions: {contents: read}
jobs:
  deploy:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - env:
          CONFIG: ${{ secrets.TOWLINE_CONFIG }}
          STEP: ${{ github.event_name == 'push' && 'apply' || 'check' }}
        run: |
          export TOWLINE_CONFIG=$RUNNER_TEMP/towline.yaml
          (umask 077 && printenv CONFIG >"$TOWLINE_CONFIG")
          ./deploy "$STEP"
